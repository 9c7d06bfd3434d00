//! Short reads from a quick device, without a thread of the pool.
//!
//! A read that does not wait still starts the device on what it missed. If the device answers in a few tens
//! of microseconds, waking a thread and being woken by it takes longer than that. So the reader lets its
//! runtime's other tasks run, and looks again. It never blocks, and after a few looks it turns to the pool.
//! A device that keeps it looking in vain is soon tried only rarely.

use std::future::poll_fn;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;

use super::drive::Drive;
use super::read::Look;
use super::{DiskHit, DiskRead, ReadMode};
use crate::host::Instant;
use crate::version::BlockKey;

/// Beside the transfer of more than this, a thread costs little.
const MAX_BYTES: usize = 128 << 10;
/// Bounds the processor time that one read can waste, to about a quarter of a millisecond.
const MAX_LOOKS: u32 = 256;
/// Bounds how long a busy runtime keeps a read from the pool, where a slow or hung device is noticed.
const MAX_WAIT: Duration = Duration::from_millis(2);
/// At worst, one read in two to the power of this looks in vain.
const MAX_FAILURES: u32 = 8;

/// Which reads may look again. Races between readers only blur it.
#[derive(Default)]
pub(super) struct Backoff {
    /// Failures, less successes.
    failures: AtomicU32,
    /// How many reads are yet to go straight to the pool.
    pause: AtomicU32,
}

impl Backoff {
    pub fn admits(&self, bytes: usize) -> bool {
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

/// Waits for a read that the device has been started on. `None` as for [`DiskRead::Waiting`].
pub(super) async fn look_again(
    drive: Arc<Drive>,
    key: BlockKey,
    range: Range<u32>,
    mode: ReadMode,
) -> Option<DiskHit> {
    let since = Instant::now();
    for _ in 0..MAX_LOOKS {
        let_others_run().await;
        let (look, waited) = (drive.look(key, &range, mode.touch, |_, _| true), since.elapsed());
        match look {
            Look::Hit(hit) => {
                // A longer wait says more of the runtime than of the device.
                if waited < MAX_WAIT {
                    drive.backoff.succeeded();
                    drive.pool.record(waited);
                }
                return Some(hit);
            }
            Look::Nothing => return None,
            Look::WouldWait if waited < MAX_WAIT => {}
            Look::WouldWait => break,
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
async fn let_others_run() {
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
        let admitted = (0..10_000).filter(|_| backoff.admits(4096));
        admitted.inspect(|&read| if is_quick(read) { backoff.succeeded() } else { backoff.failed() }).count()
    };
    assert!(tried(|_| false) < 50);
    assert!(tried(|read| read % 100 != 0) > 9500);
    assert!(!backoff.admits(MAX_BYTES + 1));
}
