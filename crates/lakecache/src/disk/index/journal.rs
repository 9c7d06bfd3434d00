//! The changes to an index that its file does not have yet.

use crate::disk::record::Record;

/// Past this the records are dropped, and a snapshot takes their place.
const MAX_JOURNAL_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(in crate::disk) struct Journal {
    records: Vec<u8>,
    /// Whether appending would not bring the file up to date.
    pub needs_snapshot: bool,
    /// Whether there were accesses since the last snapshot.
    pub reordered: bool,
    /// Counts the changes that checksums cannot stand in for: removals, forgets and pins.
    pub promises: u64,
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

    pub fn push_promise(&mut self, record: Record<'_>) {
        self.promises += 1;
        self.push(record);
    }

    pub fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.records)
    }

    /// Starts afresh, since a snapshot begins.
    pub fn reset(&mut self) {
        *self = Self { promises: self.promises, ..Self::default() };
    }
}
