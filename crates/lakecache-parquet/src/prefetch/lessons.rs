//! The columns that were scanned in a table's latest files. Plain logic, with the time passed in.

use std::collections::{HashMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Instant;

use lakecache::VersionKey;

use super::learner::MEMORY;

const MAX_TABLES: usize = 256;

/// Threads scan files side by side, so the very latest may have shown only its first column so far. The
/// price is that a narrower query has this many files guessed too wide.
const FILES_PER_TABLE: usize = 3;

/// The files of one store that have the same columns. Paths say less: table formats scatter their files.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct TableKey(u64);

impl TableKey {
    pub fn new(store: &str, columns: &[String]) -> Self {
        let mut hasher = DefaultHasher::new();
        (store, columns).hash(&mut hasher);
        Self(hasher.finish())
    }
}

struct Lesson {
    file: VersionKey,
    columns: Vec<usize>,
    at: Instant,
}

/// For each table, the latest first.
#[derive(Default)]
pub(super) struct Lessons(HashMap<TableKey, VecDeque<Lesson>>);

impl Lessons {
    pub fn record(&mut self, table: TableKey, file: VersionKey, columns: Vec<usize>, now: Instant) {
        if self.0.len() == MAX_TABLES && !self.0.contains_key(&table) {
            let stalest = self.0.iter().min_by_key(|(_, lessons)| lessons.front().map(|lesson| lesson.at));
            if let Some((&stalest, _)) = stalest {
                self.0.remove(&stalest);
            }
        }
        let lessons = self.0.entry(table).or_default();
        lessons.retain(|lesson| lesson.file != file);
        lessons.truncate(FILES_PER_TABLE - 1);
        lessons.push_front(Lesson { file, columns, at: now });
    }

    /// The columns that went with `column` in the table's other files.
    pub fn recall(&self, table: TableKey, file: VersionKey, column: usize, now: Instant) -> Vec<usize> {
        let lessons = self.0.get(&table).into_iter().flatten();
        let fitting = lessons.filter(|lesson| {
            lesson.file != file && now - lesson.at < MEMORY && lesson.columns.contains(&column)
        });
        fitting.map(|lesson| &lesson.columns).max_by_key(|columns| columns.len()).cloned().unwrap_or_default()
    }
}
