//! The changes to an index that its file does not have yet.

use crate::disk::record::Record;

/// Past this the records are dropped, and a snapshot takes their place.
const MAX_JOURNAL_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(in crate::disk) struct Journal {
    records: Vec<u8>,
    /// Whether appending would not bring the file up to date.
    pub needs_snapshot: bool,
    /// Whether the eviction order has changed, or objects have expired, since the last snapshot.
    pub reordered: bool,
    /// Counts the changes that must survive a crash: removals, invalidations and pins. A lost fill is only a miss.
    pub durable_changes: u64,
}

impl Journal {
    pub fn bytes(&self) -> u64 {
        self.records.len() as u64
    }

    pub fn push(&mut self, record: Record<'_>) {
        self.needs_snapshot |= self.records.len() > MAX_JOURNAL_BYTES;
        if !self.needs_snapshot {
            record.encode(&mut self.records);
        }
    }

    pub fn push_durable(&mut self, record: Record<'_>) {
        self.durable_changes += 1;
        self.push(record);
    }

    pub fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.records)
    }

    /// Drops the records, because a snapshot that contains them begins.
    pub fn reset(&mut self) {
        *self = Self { durable_changes: self.durable_changes, ..Self::default() };
    }
}
