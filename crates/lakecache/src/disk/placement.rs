//! Which drive takes a new block. Lookups ask every drive, so the choice may change at any time.

use std::time::Duration;

/// A write backlog or a read wait of this size halves a drive's share of new blocks.
const BUSY_BACKLOG_BYTES: f64 = (16 << 20) as f64;
const BUSY_WAIT: Duration = Duration::from_millis(20);
/// How much a drive with room is preferred to one that would have to evict.
const ROOM_FACTOR: f64 = 256.0;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Load {
    /// 0 for a drive that takes nothing.
    pub quota_bytes: u64,
    pub has_room: bool,
    pub backlog_bytes: u64,
    pub read_wait: Duration,
}

impl Load {
    fn weight(&self) -> f64 {
        let busy =
            self.backlog_bytes as f64 / BUSY_BACKLOG_BYTES + self.read_wait.div_duration_f64(BUSY_WAIT);
        self.quota_bytes as f64 * if self.has_room { ROOM_FACTOR } else { 1.0 } / (1.0 + busy)
    }
}

/// Picks a drive in proportion to its weight, by the uniform `hash` of a block.
pub(super) fn choose(loads: &[Load], hash: u64) -> Option<usize> {
    let mut point = hash as f64 / u64::MAX as f64 * loads.iter().map(Load::weight).sum::<f64>();
    let mut chosen = None;
    for (index, load) in loads.iter().enumerate().filter(|(_, load)| load.quota_bytes > 0) {
        chosen = Some(index);
        point -= load.weight();
        if point < 0.0 {
            break;
        }
    }
    chosen
}
