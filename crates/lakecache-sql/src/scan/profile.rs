//! What a scan decided and what it counted, for `EXPLAIN` and profiles.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use lakecache::internal::peers::NodeId;
use parking_lot::Mutex;

use super::population::{Decision, Share};
use crate::storage::Reads;
use crate::units;

const SHOWN_BY_NODE: [&str; 4] =
    ["BytesRead", "DataCacheReadBytes", "DataCacheReadPeerBytes", "RemoteReadBytes"];

/// One partition of a scan's execution.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Partition {
    Files(usize),
    /// Read by the table format's own reader.
    Merges(usize),
}

/// It holds no data, so it may outlive its query. Fills that end later still count in it.
#[derive(Debug)]
pub(crate) struct ScanProfile {
    /// The same on every node that runs a part of the scan.
    pub id: u64,
    pub table: String,
    pub partitions: Share,
    pub cardinality: usize,
    pub average_row_bytes: f64,
    pub decision: Decision,
    /// The reads of planning. The first partition to start keeps counting in them.
    pub planning: Arc<Reads>,
    pub executions: Mutex<BTreeMap<Partition, Arc<Reads>>>,
    /// This node, if the scan is distributed.
    pub coordinator: OnceLock<NodeId>,
    /// The nodes that then read its splits, each with its counts once they are gathered.
    pub workers: Mutex<BTreeMap<NodeId, Option<Vec<u64>>>>,
}

impl ScanProfile {
    /// A profile without the planner's estimates.
    pub fn new(id: u64, table: String, decision: Decision, planning: Arc<Reads>) -> Self {
        Self {
            id,
            table,
            partitions: Share { read: 0, total: 0 },
            cardinality: 0,
            average_row_bytes: 0.0,
            decision,
            planning,
            executions: Mutex::default(),
            coordinator: OnceLock::new(),
            workers: Mutex::default(),
        }
    }

    pub fn reads(&self, partition: Partition) -> Arc<Reads> {
        let mut executions = self.executions.lock();
        let is_first = executions.is_empty();
        let new = || {
            if is_first {
                Arc::clone(&self.planning)
            } else {
                self.planning.sibling(self.planning.options.clone())
            }
        };
        Arc::clone(executions.entry(partition).or_insert_with(new))
    }

    pub fn workers(&self) -> Vec<NodeId> {
        self.workers.lock().keys().copied().collect()
    }

    pub fn summary(&self) -> Vec<String> {
        let mut lines = vec![
            format!("table={}", self.table),
            format!("partitions={}", self.partitions),
            format!("cardinality={}", self.cardinality),
            format!("avgRowSize={:.1}", self.average_row_bytes),
            format!("dataCacheOptions={{populate: {}}}", self.decision.populates()),
            format!("populateReason=[{}]", self.decision.reason()),
        ];
        lines.extend(self.coordinator.get().map(|_| format!("nodes={:?}", self.workers())));
        lines
    }

    /// In the order of [`Reads::counts`].
    fn counts_by_partition(&self) -> Vec<Vec<u64>> {
        let values = |reads: &Arc<Reads>| reads.counts().into_iter().map(|(_, value)| value).collect();
        match &*self.executions.lock() {
            executions if executions.is_empty() => vec![values(&self.planning)],
            executions => executions.values().map(values).collect(),
        }
    }

    /// The totals of the partitions that ran with this profile.
    pub fn own_counts(&self) -> Vec<u64> {
        self.counts_by_partition().into_iter().reduce(add).unwrap_or_default()
    }

    /// Each count's total, with its highest and lowest value in any partition, or on any node if there are several.
    pub fn counters(&self) -> Vec<String> {
        let names: Vec<_> = self.planning.counts().into_iter().map(|(name, _)| name).collect();
        let mut lines = Vec::new();
        let mut nodes = self.workers.lock().clone();
        let parts = match self.coordinator.get() {
            None => self.counts_by_partition(),
            Some(&this) => {
                let as_worker = nodes.remove(&this).flatten();
                nodes.insert(this, as_worker.into_iter().chain([self.own_counts()]).reduce(add));
                nodes.values().flatten().cloned().collect()
            }
        };
        for (node, counts) in &nodes {
            lines.push(match counts {
                Some(counts) => {
                    let shown = names.iter().zip(counts).filter(|(name, _)| SHOWN_BY_NODE.contains(name));
                    let shown: Vec<_> =
                        shown.map(|(name, &value)| format!("{name}={}", readable(name, value))).collect();
                    format!("node {node}: {}", shown.join(", "))
                }
                None => format!("node {node}: not counted, since it is gone or has forgotten this scan"),
            });
        }
        for (index, name) in names.into_iter().enumerate() {
            let values = || parts.iter().filter_map(|part| part.get(index).copied());
            lines.push(format!("- {name}: {}", readable(name, values().sum())));
            lines.push(format!("  - __MAX_OF_{name}: {}", readable(name, values().max().unwrap_or(0))));
            lines.push(format!("  - __MIN_OF_{name}: {}", readable(name, values().min().unwrap_or(0))));
        }
        lines
    }
}

fn add(left: Vec<u64>, right: Vec<u64>) -> Vec<u64> {
    left.into_iter().zip(right).map(|(left, right)| left + right).collect()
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
