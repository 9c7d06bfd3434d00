//! All that the status page shows, in one reply.

use serde_json::{Value, json};

use super::Node;
use super::messages::{Advice, counters};

/// `query` may have `seconds=N`: how far back the history should reach.
pub(super) fn gather(node: &Node, query: Option<&str>) -> Value {
    let seconds =
        query.and_then(|query| query.split('&').find_map(|pair| pair.strip_prefix("seconds=")?.parse().ok()));
    let history = node.history.lock().covering(seconds.unwrap_or(0));
    let disks = node.cache.disks().into_iter().map(|disk| {
        json!({
            "path": disk.path.to_string_lossy(),
            "healthy": disk.healthy,
            "quota_bytes": disk.quota_bytes,
            "used_bytes": disk.used_bytes,
            "pinned_bytes": disk.pinned_bytes,
            "blocks": disk.blocks,
            "queue": disk.queue,
            "latency_seconds": disk.latency.as_secs_f64(),
        })
    });
    let prefixes = node.cache.busiest_prefixes().into_iter().map(|traffic| {
        json!({
            "prefix": traffic.prefix,
            "bytes": traffic.bytes,
            "hit_bytes": traffic.hit_bytes,
            "share": traffic.share,
        })
    });
    let members = node.cache.members().into_iter().map(|member| {
        json!({
            "id": member.id,
            "address": member.address,
            "weight": member.weight,
            "is_self": member.is_self,
            "draining": member.draining,
            "avoided": member.avoided,
        })
    });
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "ready": node.cache.is_ready(),
        "stopping": node.is_stopping(),
        "traffic": node.traffic(),
        "uptime_seconds": node.started.elapsed().as_secs_f64(),
        "stats": counters(&node.cache.stats()),
        "history": history,
        "disks": disks.collect::<Value>(),
        "members": members.collect::<Value>(),
        "prefixes": prefixes.collect::<Value>(),
        "advice": Advice::from(node.cache.advice()),
    })
}
