//! The columns that were scanned in a table's latest files. It does no I/O, and the time is passed in.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Instant;

use super::columns::HISTORY_PERIOD;
use crate::VersionKey;

const MAX_TABLES: usize = 256;

/// With parallel threads, the latest file may have shown only its first column so far, so several are kept.
/// The cost is that a narrower query prefetches too many columns for this many files.
const FILES_PER_TABLE: usize = 3;

/// Identifies a table by its store and its column names. Paths would not do, since table formats scatter files.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SchemaKey(u64);

impl SchemaKey {
    pub fn new(store: &str, columns: &[String]) -> Self {
        let mut hasher = DefaultHasher::new();
        (store, columns).hash(&mut hasher);
        Self(hasher.finish())
    }
}

struct ScannedFile {
    file: VersionKey,
    columns: Vec<usize>,
    at: Instant,
}

/// For each table, the latest first.
#[derive(Default)]
pub(super) struct ColumnHistory(BTreeMap<SchemaKey, VecDeque<ScannedFile>>);

impl ColumnHistory {
    pub fn record(&mut self, table: SchemaKey, file: VersionKey, columns: Vec<usize>, now: Instant) {
        if self.0.len() == MAX_TABLES && !self.0.contains_key(&table) {
            let stalest = self.0.iter().min_by_key(|(_, files)| files.front().map(|scanned| scanned.at));
            if let Some((&stalest, _)) = stalest {
                self.0.remove(&stalest);
            }
        }
        let files = self.0.entry(table).or_default();
        files.retain(|scanned| scanned.file != file);
        files.truncate(FILES_PER_TABLE - 1);
        files.push_front(ScannedFile { file, columns, at: now });
    }

    /// The columns that were read together with `column` in the table's other files.
    pub fn columns_used_with(
        &self,
        table: SchemaKey,
        file: VersionKey,
        column: usize,
        now: Instant,
    ) -> Vec<usize> {
        let files = self.0.get(&table).into_iter().flatten();
        let fitting = files.filter(|scanned| {
            scanned.file != file && now - scanned.at < HISTORY_PERIOD && scanned.columns.contains(&column)
        });
        fitting
            .map(|scanned| &scanned.columns)
            .max_by_key(|columns| columns.len())
            .cloned()
            .unwrap_or_default()
    }
}
