//! What outlasts the cache's restarts: the origin, the disks and the settings.

use std::sync::Arc;

use super::dice::{below, one_in, pick};
use super::disk::Disk;
use super::lake::KEYS;
use super::life::run_cache;
use super::origin::Origin;
use super::trace::note;
use crate::Settings;

const KIB: u64 = 1 << 10;
/// Slots from 64K on are sparse.
const BLOCK_SIZES: [u64; 5] = [4 * KIB, 8 * KIB, 16 * KIB, 64 * KIB, 64 * KIB];

pub struct World {
    pub origin: Origin,
    pub disks: Vec<Arc<Disk>>,
    pub settings: Settings,
    /// For each key, the oldest write that may be served after a restart.
    pub durable_oldest: Vec<usize>,
}

impl World {
    fn set(&mut self, name: &str, value: impl ToString) {
        note(format_args!("set {name} {}", value.to_string()));
        self.settings.set(name, &value.to_string()).unwrap();
    }

    fn choose_sizes(&mut self, block_size: u64) {
        self.set("datacache_block_size", block_size);
        for (name, value) in live_settings(block_size) {
            self.set(name, value);
            self.disks.iter().filter(|_| name == "datacache_disk_size").for_each(|disk| disk.allow(value));
        }
    }
}

/// Sizes at which the tiers and the budget overflow all the time.
fn live_settings(block_size: u64) -> [(&'static str, u64); 4] {
    let unit = block_size.max(24 * KIB);
    [
        (
            "datacache_disk_size",
            if one_in(12) { below(2 * unit) } else { 48 * KIB + unit * pick(&[3, 6, 10, 40]) },
        ),
        ("datacache_mem_size", unit * pick(&[0, 0, 1, 3, 20])),
        ("max_inflight_bytes", block_size * pick(&[1, 3, 16, 64, 4096])),
        ("datacache_inline_item_count_limit", pick(&[0, 1, 100])),
    ]
}

pub fn any_live_setting(block_size: u64) -> (&'static str, u64) {
    live_settings(block_size)[pick(&[0, 0, 0, 1, 1, 2, 3])]
}

/// All that one seed does.
pub fn run() {
    let block_size = pick(&BLOCK_SIZES);
    let mut world = World {
        origin: Origin::new(block_size),
        disks: (0..pick(&[0, 1, 1, 1, 1, 1, 1, 2, 2, 2])).map(Disk::mount).collect(),
        settings: Settings::default(),
        durable_oldest: vec![0; KEYS.len()],
    };
    world.settings = world.settings.with_directories(world.disks.iter().map(|disk| &disk.path));
    world.choose_sizes(block_size);
    world.set("immutable_paths", "lake/frozen/**");
    world.set("trust_modification_time", one_in(2));
    world.set("datacache_eviction_policy", pick(&["lirs", "lru", "slru"]));
    world.set("datacache_persistence_enable", !one_in(15));
    world.set("datacache_auto_adjust_enable", one_in(6));
    world.set("datacache_min_disk_quota_for_adjustment", 0);
    world.set("datacache_disk_adjust_interval_seconds", pick(&[1, 10]));
    world.set("datacache_disk_idle_seconds_for_expansion", 1);
    let mut expected = None;
    for _ in 0..2 + below(3) {
        world.set("metadata_ttl_seconds", pick(&["auto", "auto", "auto", "auto", "0", "1", "4", "3600"]));
        world.set("serve_stale_seconds", pick(&[0, 5]));
        world.set("origin_timeout_seconds", pick(&[1, 3]));
        world.set("origin_max_retries", pick(&[0, 3, 3]));
        world.set("origin_throttle_seconds", pick(&[0, 2]));
        expected = run_cache(&mut world, expected);
        world.origin.recover();
        if expected.is_none() && one_in(4) {
            let block_size =
                if one_in(5) { pick(&BLOCK_SIZES) } else { world.settings.datacache_block_size() };
            world.choose_sizes(block_size);
        }
    }
}
