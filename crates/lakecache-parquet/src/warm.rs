//! Picks the bytes of some columns, for warming.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_trait::async_trait;
use lakecache::{Error, ErrorKind, Object, Result, WarmSelector, join_ranges};

use crate::footer::{FooterError, Outline};

const MAX_FOOTER_BYTES: u64 = 256 << 20;

/// A [`WarmSelector`] that picks, from each Parquet file, the footer, the page index, and the chunks and
/// bloom filters of the named columns.
///
/// A name is a top-level column or a dotted path into one, and case is ignored. A file may lack some of the
/// names, as after a column was added. Objects that are not Parquet are skipped. A Parquet file whose footer
/// is damaged or encrypted is an error.
#[derive(Debug)]
pub struct ColumnSelector {
    names: Vec<Name>,
}

#[derive(Debug)]
struct Name {
    given: String,
    lowercase: String,
    matched: AtomicBool,
}

impl ColumnSelector {
    /// A selector for these columns.
    pub fn new(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let name = |given: String| Name { lowercase: given.to_lowercase(), given, matched: false.into() };
        Self { names: names.into_iter().map(Into::into).map(name).collect() }
    }

    /// The names, as given, that no file so far has had. After a warm, they are probably misspelt.
    pub fn unmatched(&self) -> Vec<String> {
        self.names.iter().filter(|name| !name.matched.load(Relaxed)).map(|name| name.given.clone()).collect()
    }

    fn selects(&self, path: &str) -> bool {
        let path = path.to_lowercase();
        let mut selected = false;
        for name in &self.names {
            if path.strip_prefix(&name.lowercase).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
            {
                name.matched.store(true, Relaxed);
                selected = true;
            }
        }
        selected
    }
}

#[async_trait]
impl WarmSelector for ColumnSelector {
    async fn ranges(&self, object: &Object) -> Result<Vec<Range<u64>>> {
        let outline = match Outline::locate(object, MAX_FOOTER_BYTES).await? {
            Ok(footer) => Outline::parse(&object.peek(footer).await?, object.size()),
            Err(error) => Err(error),
        };
        let outline = match outline {
            Ok(outline) => outline,
            Err(FooterError::NotParquet) => return Ok(Vec::new()),
            Err(error) => {
                let message =
                    format!("cannot find the columns of {}: {error}; warm it whole instead", object.key());
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
        };
        let selected: Vec<bool> = outline.columns.iter().map(|path| self.selects(path)).collect();
        let ranges = outline.ranges_for(|chunk| selected[chunk % selected.len()]);
        // Engines guess at the footer's length, and read up to this much of the end.
        let size = object.size();
        let tail = size.saturating_sub((size / 64).clamp(64 << 10, 512 << 10))..size;
        Ok(join_ranges(ranges.into_iter().chain([tail]), 0))
    }
}
