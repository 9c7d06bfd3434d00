//! `max_inflight_bytes`: one budget for fetches, read-ahead and unwritten fills.
//!
//! Only the block that a reader needs now may wait for room, in a FIFO queue. Any other request fails at once.
//! Prefetch may use half of the budget, and unwritten fills a quarter.
//! So neither stalled clients nor a hung disk can starve the next reader.
//!
//! A fetch pauses briefly before the fills reach their share, so that a disk that nearly keeps up loses no block.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::host::Mutex;

/// How often a paused fetch looks at the fills again.
const FILL_POLL_INTERVAL: Duration = Duration::from_millis(1);

/// Once a pause was not enough, the disk is slower than the origin. No fetch pauses for this long then.
const SLOW_DISK_PERIOD: Duration = Duration::from_secs(2);

/// What room is wanted for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Demand {
    /// The block that a reader waits for.
    Blocking,
    /// That block and the missing ones after it, in one request.
    Adjacent,
    /// Bytes that nobody waits for yet.
    Prefetch,
    /// A block that waits to be written to disk. Its bytes are reserved already, so this only limits their share.
    Fill,
}

#[derive(Debug, Default)]
struct State {
    limit: u64,
    used: u64,
    ahead: u64,
    fills: u64,
    slow_disk_until: Option<Instant>,
    /// At most one for each reader.
    waiters: VecDeque<(u64, oneshot::Sender<Reservation>)>,
}

impl State {
    fn fits(&self, bytes: u64, demand: Demand) -> bool {
        match demand {
            // A block larger than the whole budget is admitted when nothing else is in flight.
            Demand::Blocking => self.used + bytes <= self.limit || self.used == 0,
            Demand::Fill => self.fills + bytes <= self.limit / 4 || self.fills == 0,
            Demand::Adjacent => self.used + bytes <= self.limit / 4 * 3,
            Demand::Prefetch => self.fits(bytes, Demand::Adjacent) && self.ahead + bytes <= self.limit / 2,
        }
    }

    /// Whether fills are near their share. The rest of it is left for the blocks that are about to arrive.
    fn should_pause_fetches(&self) -> bool {
        self.fills > self.limit / 16 * 3 && self.slow_disk_until.is_none_or(|until| until <= Instant::now())
    }

    fn accounts(&mut self, demand: Demand) -> impl Iterator<Item = &mut u64> {
        match demand {
            Demand::Blocking | Demand::Adjacent => [Some(&mut self.used), None],
            Demand::Prefetch => [Some(&mut self.used), Some(&mut self.ahead)],
            Demand::Fill => [Some(&mut self.fills), None],
        }
        .into_iter()
        .flatten()
    }
}

#[derive(Debug)]
pub(crate) struct Budget(Mutex<State>);

impl Budget {
    pub fn new(limit: u64) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State { limit, ..State::default() })))
    }

    pub fn set_limit(self: &Arc<Self>, limit: u64) {
        self.change(|state| state.limit = limit);
    }

    pub fn used(&self) -> u64 {
        self.0.lock().used
    }

    /// Whether the budget is so full that idle reservations may hold up other readers.
    pub fn is_tight(&self) -> bool {
        let state = self.0.lock();
        !state.waiters.is_empty() || state.used > state.limit / 8 * 3
    }

    /// Whether a reader that needed `bytes` now would get them without waiting.
    pub fn has_room(&self, bytes: u64) -> bool {
        let state = self.0.lock();
        state.waiters.is_empty() && state.fits(bytes, Demand::Blocking)
    }

    pub fn try_reserve(self: &Arc<Self>, bytes: u64, demand: Demand) -> Option<Reservation> {
        let mut state = self.0.lock();
        let first_in_line = state.waiters.is_empty() || demand == Demand::Fill;
        (first_in_line && bytes < u64::MAX / 2 && state.fits(bytes, demand))
            .then(|| self.take(&mut state, bytes, demand))
    }

    /// Waits for room. The caller must hold no other reservation meanwhile.
    pub async fn reserve(self: &Arc<Self>, bytes: u64) -> Reservation {
        let (sender, receiver) = oneshot::channel();
        self.change(|state| state.waiters.push_back((bytes, sender)));
        receiver.await.expect("a waiter leaves the queue only with its reservation, or once it is gone")
    }

    /// Waits while unwritten fills are near their share, for at most `patience`. Returns how long it waited.
    pub async fn wait_for_fills(&self, patience: Duration) -> Duration {
        let mut started = None;
        while self.0.lock().should_pause_fetches() {
            if started.get_or_insert_with(Instant::now).elapsed() >= patience {
                self.0.lock().slow_disk_until = Some(Instant::now() + SLOW_DISK_PERIOD);
                break;
            }
            tokio::time::sleep(FILL_POLL_INTERVAL).await;
        }
        started.map_or(Duration::ZERO, |started| started.elapsed())
    }

    fn take(self: &Arc<Self>, state: &mut State, bytes: u64, demand: Demand) -> Reservation {
        state.accounts(demand).for_each(|account| *account += bytes);
        Reservation { budget: self.clone(), bytes, demand }
    }

    /// Applies a change, then serves the waiters that now fit.
    fn change(self: &Arc<Self>, change: impl FnOnce(&mut State)) {
        let mut granted = Vec::new();
        let mut state = self.0.lock();
        change(&mut state);
        while let Some((bytes, waiter)) = state.waiters.pop_front() {
            if waiter.is_closed() {
                continue;
            }
            if !state.fits(bytes, Demand::Blocking) {
                state.waiters.push_front((bytes, waiter));
                break;
            }
            granted.push((waiter, self.take(&mut state, bytes, Demand::Blocking)));
        }
        // If a waiter is gone, its reservation is dropped here, and that takes the lock.
        drop(state);
        for (waiter, reservation) in granted {
            let _ = waiter.send(reservation);
        }
    }
}

/// A part of `max_inflight_bytes`, given back when this is dropped.
#[derive(Debug)]
pub struct Reservation {
    budget: Arc<Budget>,
    bytes: u64,
    demand: Demand,
}

impl Reservation {
    /// Moves `bytes` to a reservation of their own, if this one has that many.
    pub(crate) fn split(&mut self, bytes: u64) -> Option<Self> {
        self.bytes = self.bytes.checked_sub(bytes)?;
        Some(Self { budget: self.budget.clone(), bytes, demand: self.demand })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.bytes > 0 {
            self.budget
                .change(|state| state.accounts(self.demand).for_each(|account| *account -= self.bytes));
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn read_ahead_takes_at_most_half_and_fills_a_quarter() {
        let budget = Budget::new(100);
        let _ahead = budget.try_reserve(50, Demand::Prefetch).unwrap();
        assert!(budget.try_reserve(1, Demand::Prefetch).is_none());
        let _fill = budget.try_reserve(25, Demand::Fill).unwrap();
        assert!(budget.try_reserve(1, Demand::Fill).is_none());
        assert!(budget.try_reserve(26, Demand::Adjacent).is_none());
        assert!(budget.try_reserve(50, Demand::Blocking).is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn fetches_pause_for_a_disk_that_catches_up_and_not_again_for_one_that_does_not() {
        let budget = Budget::new(100);
        let patience = Duration::from_millis(50);
        let fill = budget.try_reserve(20, Demand::Fill).unwrap();
        let write = async {
            tokio::time::sleep(patience / 5).await;
            drop(fill);
        };
        let (waited, ()) = tokio::join!(budget.wait_for_fills(patience), write);
        assert!((patience / 5..patience / 2).contains(&waited), "{waited:?}");

        let _stuck = budget.try_reserve(20, Demand::Fill).unwrap();
        assert!(budget.wait_for_fills(patience).await >= patience);
        assert_eq!(budget.wait_for_fills(patience).await, Duration::ZERO);
        tokio::time::sleep(SLOW_DISK_PERIOD).await;
        assert!(budget.wait_for_fills(patience).await >= patience);
    }

    #[test]
    fn waiters_go_in_order_before_any_read_ahead_and_may_leave() {
        let budget = Budget::new(100);
        let mut held = budget.try_reserve(100, Demand::Blocking).unwrap();
        let [mut gone, mut large, mut small] = [90, 95, 1].map(|bytes| Box::pin(budget.reserve(bytes)));
        assert!([&mut gone, &mut large, &mut small].iter_mut().all(|waiter| waiter.now_or_never().is_none()));
        drop(gone);
        drop(held.split(90));
        assert!((&mut small).now_or_never().is_none());
        assert!(budget.try_reserve(1, Demand::Prefetch).is_none());
        drop(held);
        assert_eq!(budget.used(), 96);
        assert!(large.now_or_never().is_some() && small.now_or_never().is_some());
        assert_eq!(budget.used(), 0);
    }
}
