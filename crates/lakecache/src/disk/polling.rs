//! Serves short reads from a fast device by polling, without a thread of the pool.
//!
//! A non-blocking read that misses the page cache still starts the I/O.
//! A fast device completes it in tens of microseconds, which is quicker than a hand-off to another thread.
//! So the reader yields to its runtime and tries again. After a bounded number of polls, it uses the pool.
//! If polling keeps failing on a device, it backs off exponentially.

use std::future::poll_fn;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;

use super::drive::Drive;
use super::read::{self, CachedRead};
use super::{DiskHit, DiskRead, ReadMode};
use crate::host::Instant;
use crate::version::BlockKey;

/// For a larger read, the cost of waking a thread is small beside the transfer.
const MAX_BYTES: usize = 128 << 10;
/// Bounds the processor time that one read can waste, to about a quarter of a millisecond.
const MAX_POLLS: u32 = 256;
/// Bounds how long a busy runtime keeps a read from the pool, where a slow or hung device is noticed.
const MAX_WAIT: Duration = Duration::from_millis(2);
/// On a slow device, one read in two to the power of this still polls.
const MAX_FAILURES: u32 = 8;

/// Decides which reads may poll. A lost update between readers is harmless.
#[derive(Default)]
pub(super) struct Backoff {
    /// Failures, less successes.
    failures: AtomicU32,
    /// How many reads are yet to go straight to the pool.
    pause: AtomicU32,
}

impl Backoff {
    pub fn allows(&self, bytes: usize) -> bool {
        bytes <= MAX_BYTES && self.pause.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_err()
    }

    fn succeeded(&self) {
        self.failures.store(self.failures.load(Relaxed).saturating_sub(1), Relaxed);
    }

    fn failed(&self) {
        let failures = (self.failures.load(Relaxed) + 1).min(MAX_FAILURES);
        self.failures.store(failures, Relaxed);
        self.pause.store((1 << failures) - 1, Relaxed);
    }
}

/// Polls for a read whose I/O has started. `None` means the same as in [`DiskRead::Waiting`].
pub(super) async fn poll(
    drive: Arc<Drive>,
    key: BlockKey,
    range: Range<u32>,
    mode: ReadMode,
) -> Option<DiskHit> {
    let since = Instant::now();
    for _ in 0..MAX_POLLS {
        yield_once().await;
        let attempt = read::try_cached(&drive, key, &range, mode.touch, |_, _| true);
        let waited = since.elapsed();
        match attempt {
            CachedRead::Hit(hit) => {
                // A longer wait comes from a busy runtime, and says nothing about the device.
                if waited < MAX_WAIT {
                    drive.backoff.succeeded();
                    drive.pool.record(waited);
                }
                return Some(hit);
            }
            CachedRead::Miss => return None,
            CachedRead::WouldWait if waited < MAX_WAIT => {}
            CachedRead::WouldWait => break,
        }
    }
    drive.backoff.failed();
    match drive.pool.read(&drive, key, range, mode) {
        DiskRead::Waiting(read) => read.await,
        DiskRead::Hit(hit) => Some(hit),
        DiskRead::Miss | DiskRead::Diverted => None,
    }
}

/// Tokio's `yield_now` would never return under another executor's `block_on` inside a task.
async fn yield_once() {
    let mut has_yielded = false;
    poll_fn(|context| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

#[test]
fn a_slow_device_is_rarely_tried_and_a_quick_one_nearly_always() {
    let backoff = Backoff::default();
    let tried = |is_quick: fn(u32) -> bool| {
        let admitted = (0..10_000).filter(|_| backoff.allows(4096));
        admitted.inspect(|&read| if is_quick(read) { backoff.succeeded() } else { backoff.failed() }).count()
    };
    assert!(tried(|_| false) < 50);
    assert!(tried(|read| read % 100 != 0) > 9500);
    assert!(!backoff.allows(MAX_BYTES + 1));
}
