//! Each rule of the read-ahead cache, checked by the requests that reach its source.

#![allow(clippy::single_range_in_vec_init)]

mod blocks;
mod ranges;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{RangeSource, ReadAheadCache, ReadAheadOptions};
use crate::{Error, ErrorKind, Result};

const SIZE: u64 = 10_050;

fn content(range: Range<u64>) -> Bytes {
    range.map(|offset| (offset * 31 + offset / 251) as u8).collect()
}

/// A file that logs its requests, sends ten bytes at a time, and can stall or fail.
struct Source {
    size: Option<u64>,
    requests: Mutex<Vec<Range<u64>>>,
    /// Requests that start at these offsets fail.
    failing: Mutex<Vec<u64>>,
    /// Bytes from here on wait. Each open request holds a receiver.
    stall_at: watch::Sender<u64>,
    budget: Arc<tokio::sync::Semaphore>,
}

impl Source {
    fn new(size: Option<u64>, budget: u64) -> Arc<Self> {
        Arc::new(Self {
            size,
            requests: Mutex::default(),
            failing: Mutex::default(),
            stall_at: watch::Sender::new(u64::MAX),
            budget: Arc::new(tokio::sync::Semaphore::new(budget as usize)),
        })
    }

    /// The requests since the last call, once every task has come to rest.
    async fn requests(&self) -> Vec<Range<u64>> {
        rest().await;
        let mut requests = std::mem::take(&mut *self.requests.lock());
        requests.sort_by_key(|range| range.start);
        requests
    }

    fn open_requests(&self) -> usize {
        self.stall_at.receiver_count()
    }

    fn reserved(&self) -> u64 {
        SIZE - self.budget.available_permits() as u64
    }
}

impl RangeSource for Arc<Source> {
    fn size(&self) -> Option<u64> {
        self.size
    }

    fn read(&self, range: Range<u64>) -> BoxStream<'static, Result<Bytes>> {
        self.requests.lock().push(range.clone());
        if self.failing.lock().contains(&range.start) || range.end > SIZE {
            return stream::iter([Err(Error::new(ErrorKind::Origin, format!("no {range:?}")))]).boxed();
        }
        let pieces = stream::unfold((range, self.stall_at.subscribe()), |(rest, mut stall_at)| async move {
            let end = rest.end.min(rest.start + 10);
            if rest.is_empty() || stall_at.wait_for(|&limit| end <= limit).await.is_err() {
                return None;
            }
            Some((Ok(content(rest.start..end)), (end..rest.end, stall_at)))
        });
        pieces.boxed()
    }

    fn reserve(&self, bytes: u64) -> Option<Box<dyn Send + Sync>> {
        Some(Box::new(self.budget.clone().try_acquire_many_owned(bytes as u32).ok()?))
    }
}

/// The paused clock moves only when no task can run.
async fn rest() {
    tokio::time::sleep(Duration::from_secs(1)).await;
}

fn options() -> ReadAheadOptions {
    ReadAheadOptions::default()
        .with_hole_size_limit(10)
        .with_range_size_limit(100)
        .with_pre_buffer_limit(300)
        .with_block_size(100)
        .with_block_cache_limit(300)
}

fn open(options: ReadAheadOptions) -> (Arc<Source>, ReadAheadCache) {
    let source = Source::new(Some(SIZE), SIZE);
    (source.clone(), ReadAheadCache::new(source, options))
}

async fn assert_served(cache: &ReadAheadCache, range: Range<u64>) {
    assert_eq!(cache.try_read(range.clone()).await, Some(content(range.clone())), "{range:?}");
}

async fn assert_declined(cache: &ReadAheadCache, range: Range<u64>) {
    assert_eq!(cache.try_read(range.clone()).await, None, "{range:?}");
}
