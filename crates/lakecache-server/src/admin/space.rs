//! The space that each table takes. Measuring it walks every cached object, so a costly result is used for longer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use lakecache::Cache;
use tokio::sync::Mutex;

use super::messages::{PrefixSpace, Space};
use super::reply::ApiError;

/// A result is used for this many times as long as it took.
const REUSE_FACTOR: u32 = 100;
/// A quicker walk is not worth a stale answer.
const MIN_COST_TO_REUSE: Duration = Duration::from_millis(50);
const MAX_ROWS: usize = 1000;

/// The latest result, and until when it is used.
#[derive(Default)]
pub(super) struct SpaceReport(Arc<Mutex<Option<(Space, Instant)>>>);

impl SpaceReport {
    pub async fn get(&self, cache: &Cache) -> Result<Space, ApiError> {
        // The walk owns the lock, so that clients which give up cannot start one walk after another.
        let mut latest = self.0.clone().lock_owned().await;
        if let Some((space, _)) = latest.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return Ok(space.clone());
        }
        let cache = cache.clone();
        let walk = tokio::task::spawn_blocking(move || {
            let started = Instant::now();
            let space = measure(&cache);
            let took = started.elapsed();
            *latest = (took >= MIN_COST_TO_REUSE).then(|| (space.clone(), started + took * REUSE_FACTOR));
            space
        });
        walk.await.map_err(|error| {
            ApiError(StatusCode::INTERNAL_SERVER_ERROR, format!("measuring the space failed: {error}"))
        })
    }
}

fn measure(cache: &Cache) -> Space {
    let disk_quota_bytes = cache.disks().iter().map(|disk| disk.quota_bytes).sum();
    let mut space = Space { disk_quota_bytes, prefixes: Vec::new(), others: None };
    for row in cache.space_by_prefix() {
        let lakecache::PrefixSpace { prefix, objects, disk_bytes, memory_bytes, quota_bytes, .. } = row;
        if space.prefixes.len() < MAX_ROWS {
            space.prefixes.push(PrefixSpace { prefix, objects, disk_bytes, memory_bytes, quota_bytes });
        } else {
            let others = space.others.get_or_insert_default();
            others.objects += objects;
            others.disk_bytes += disk_bytes;
            others.memory_bytes += memory_bytes;
        }
    }
    space
}
