//! What a scan decided and what it counted, for `EXPLAIN` and profiles.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::population::{Decision, Share};
use crate::storage::Reads;
use crate::units;

/// One partition of a scan's execution.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lane {
    Files(usize),
    /// Read by the table format's own reader.
    Merges(usize),
}

/// It holds no data, so it may outlive its query. Fills that end later still count in it.
#[derive(Debug)]
pub(crate) struct ScanProfile {
    pub table: String,
    pub partitions: Share,
    pub cardinality: usize,
    pub average_row_bytes: f64,
    pub decision: Decision,
    /// The first lane to start goes on with these counters.
    pub planning: Arc<Reads>,
    pub lanes: Mutex<BTreeMap<Lane, Arc<Reads>>>,
}

impl ScanProfile {
    pub fn reads(&self, lane: Lane) -> Arc<Reads> {
        let mut lanes = self.lanes.lock();
        let is_first = lanes.is_empty();
        let new = || if is_first { Arc::clone(&self.planning) } else { self.planning.sibling() };
        Arc::clone(lanes.entry(lane).or_insert_with(new))
    }

    pub fn summary(&self) -> [String; 6] {
        [
            format!("table={}", self.table),
            format!("partitions={}", self.partitions),
            format!("cardinality={}", self.cardinality),
            format!("avgRowSize={:.1}", self.average_row_bytes),
            format!("dataCacheOptions={{populate: {}}}", self.decision.populates()),
            format!("populateReason=[{}]", self.decision.reason()),
        ]
    }

    /// Each figure's total, with its highest and lowest value in any lane.
    pub fn counters(&self) -> Vec<String> {
        let mut lanes: Vec<_> = self.lanes.lock().values().map(|reads| reads.figures()).collect();
        if lanes.is_empty() {
            lanes.push(self.planning.figures());
        }
        let mut lines = Vec::new();
        for (index, &(name, _)) in lanes[0].iter().enumerate() {
            let values = || lanes.iter().map(|lane| lane[index].1);
            lines.push(format!("- {name}: {}", readable(name, values().sum())));
            lines.push(format!("  - __MAX_OF_{name}: {}", readable(name, values().max().unwrap_or(0))));
            lines.push(format!("  - __MIN_OF_{name}: {}", readable(name, values().min().unwrap_or(0))));
        }
        lines
    }
}

fn readable(name: &str, value: u64) -> String {
    if name.contains("Bytes") || name.ends_with("bytes") {
        units::bytes(value)
    } else if name.ends_with("Timer") {
        units::time(Duration::from_nanos(value))
    } else {
        units::count(value)
    }
}
