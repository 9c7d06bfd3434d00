//! Checks that a table's files may still be read.
//!
//! A listing shows versions, but not the right to read, and a file that is cached costs no other request. So each
//! statement sends a HEAD for a sample of the files that it reads. The next statement sends the same HEADs beside its
//! listing, so that they cost no round trip of their own.

use std::sync::Arc;
use std::time::Duration;

use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt};
use lakecache::{ErrorKind, Get, ReadOptions};
use parking_lot::Mutex;

use super::location::Location;
use super::reads::{Reads, cannot_read};
use super::root::File;
use super::statement::{AccessCheck, StatementScan};
use crate::error::external;

/// A scan checks one file in this many, but at least `MIN_CHECKS` of them.
const FILES_PER_CHECK: usize = 50;
const MIN_CHECKS: usize = 4;
const CONCURRENT_CHECKS: usize = 32;
const MAX_REMEMBERED: usize = 256;

/// The files of one table that were checked last.
#[derive(Default)]
pub(crate) struct AccessSample(Mutex<Vec<Location>>);

/// Only a refusal, or an outage that `serve_stale_seconds` does not cover, is an error.
async fn check(reads: &Reads, statement: &StatementScan, file: &Location) -> Result<()> {
    let check = statement
        .access_checks
        .lock()
        .entry(file.clone())
        .or_insert(AccessCheck::Head(Arc::default()))
        .clone();
    let AccessCheck::Head(outcome) = check else { return Ok(()) };
    let store = reads.root(file).await?.cached.scoped(ReadOptions::default().with_scan_datacache(false));
    let key = file.key.clone();
    let head = async move { Ok(store.head(&key, Get::default()).await.map(drop)) };
    let outcome = outcome.get_or_try_init(|| reads.storage.on_io_threads(head)).await?.clone();
    let serves_stale = reads.storage.cache.settings().serve_stale_seconds() > Duration::ZERO;
    match outcome {
        Err(error) if serves_stale && error.kind() == ErrorKind::Unavailable => Ok(()),
        other => other.map_err(|error| cannot_read(file, external(error))),
    }
}

/// A TTL or an immutable path says not to ask the origin on each statement.
fn needs_check(reads: &Reads, file: &File) -> bool {
    let settings = reads.storage.cache.settings();
    let immutable = settings.immutable_paths();
    settings.metadata_ttl_seconds().is_none_or(|ttl| ttl.is_zero())
        && (immutable.is_empty() || !immutable.matches(&file.root.cache_path(&file.location.key)))
}

impl AccessSample {
    /// Repeats the last statement's checks. A failure counts only if this statement reads that file.
    pub async fn check_ahead(&self, reads: &Reads) {
        let statement = &*reads.statement();
        let files = self.0.lock().clone();
        let check = |file: Location| async move { drop(check(reads, statement, &file).await) };
        futures::stream::iter(files).for_each_concurrent(CONCURRENT_CHECKS, check).await;
    }

    /// Fails if the origin refuses one of a sample of `files`.
    pub async fn check(&self, reads: &Reads, files: Vec<&File>) -> Result<()> {
        let statement = &*reads.statement();
        let files: Vec<_> = files.into_iter().filter(|file| needs_check(reads, file)).collect();
        let wanted = files.len().div_ceil(FILES_PER_CHECK).max(MIN_CHECKS).min(files.len());
        let (mut sample, others): (Vec<_>, Vec<_>) = {
            let checked = statement.access_checks.lock();
            files.iter().map(|file| file.location.clone()).partition(|file| checked.contains_key(file))
        };
        let missing = wanted.saturating_sub(sample.len());
        sample.extend((0..missing).map(|number| others[number * others.len() / missing].clone()));
        let check = |file: Location| async move { check(reads, statement, &file).await };
        futures::stream::iter(sample.clone())
            .map(check)
            .buffered(CONCURRENT_CHECKS)
            .try_collect::<()>()
            .await?;
        let checked = statement.access_checks.lock();
        sample.retain(|file| matches!(checked.get(file), Some(AccessCheck::Head(_))));
        sample.truncate(MAX_REMEMBERED);
        *self.0.lock() = sample;
        Ok(())
    }
}
