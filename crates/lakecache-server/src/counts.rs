//! Counters by label, for the admin API.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

/// Clients can influence labels. Past this many, new ones are counted under the default label.
const MAX_LABELS: usize = 1000;

#[derive(Debug, Default)]
pub(crate) struct Counts<Label>(RwLock<BTreeMap<Label, AtomicU64>>);

impl<Label: Ord + Clone + Default> Counts<Label> {
    pub fn increment(&self, label: Label) {
        if let Some(count) = self.0.read().get(&label) {
            count.fetch_add(1, Relaxed);
            return;
        }
        let mut counts = self.0.write();
        let label = if counts.len() < MAX_LABELS { label } else { Label::default() };
        *counts.entry(label).or_default().get_mut() += 1;
    }

    pub fn snapshot(&self) -> Vec<(Label, u64)> {
        self.0.read().iter().map(|(label, count)| (label.clone(), count.load(Relaxed))).collect()
    }
}

/// Requests by the call's name and the reply's status.
pub(crate) type RequestCounts = Counts<(&'static str, u16)>;

/// How many requests of one call got one status.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestCount {
    /// S3's name for the call, such as `GetObject`, or `Other`.
    pub call: String,
    /// The HTTP status, or 0 if there was no reply.
    pub status: u16,
    /// Since the node started.
    pub count: u64,
}

impl RequestCount {
    pub(crate) fn list(counts: &RequestCounts) -> Vec<Self> {
        let row = |((call, status), count): ((&str, u16), u64)| Self { call: call.to_owned(), status, count };
        counts.snapshot().into_iter().map(row).collect()
    }
}
