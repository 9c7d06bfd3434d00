//! All that the status page shows but the space by table, in one reply.

use serde_json::{Value, json};

use super::messages::{Advice, counters};
use super::{Node, health};

/// `query` may have `seconds=N`: how far back the history should reach.
pub(super) fn gather(node: &Node, advice: Advice, query: Option<&str>) -> Value {
    let seconds =
        query.and_then(|query| query.split('&').find_map(|pair| pair.strip_prefix("seconds=")?.parse().ok()));
    let history = node.history.lock().covering(seconds.unwrap_or(0));
    let last_second = node.history.lock().last_second();
    let traffic = node.traffic();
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
    let live = node.cache.members().into_iter().map(|member| (member, false));
    let lost = node.cache.lost_members().into_iter().map(|member| (member, true));
    let members = live.chain(lost).map(|(member, is_lost)| {
        json!({
            "id": member.id,
            "address": member.address,
            "weight": member.weight,
            "is_self": member.is_self,
            "draining": member.draining,
            "avoided": member.avoided,
            "lost": is_lost,
        })
    });
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "ready": node.cache.is_ready(),
        "stopping": node.is_stopping(),
        "health": health::check(node, &traffic),
        "traffic": traffic,
        "uptime_seconds": node.started.elapsed().as_secs_f64(),
        "stats": counters(&node.cache.stats()),
        "history": history,
        "last_second": last_second,
        "disks": disks.collect::<Value>(),
        "members": members.collect::<Value>(),
        "prefixes": prefixes.collect::<Value>(),
        "advice": advice,
    })
}

/// Working out the advice can replay many reads, so it runs where it holds up no request.
pub(super) async fn advice(cache: &lakecache::Cache) -> Advice {
    let cache = cache.clone();
    tokio::task::spawn_blocking(move || cache.advice()).await.unwrap_or_default().into()
}
