//! `max_inflight_bytes`: one budget for fetches, read-ahead and unwritten fills.
//!
//! Only the one block that a reader needs now may wait for room, and it waits in order. Everything
//! else asks without waiting, and within a share: read-ahead a half, unwritten fills a quarter. So
//! neither stalled clients nor a hung disk can take the room that the next reader needs.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::oneshot;

use crate::host::Mutex;

/// What room is wanted for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    /// The block that a reader waits for.
    Now,
    /// That block and the missing ones after it, in one request.
    Run,
    /// Bytes that nobody waits for yet.
    Ahead,
    /// Leave for a block, whose bytes are reserved already, to go on waiting for the disk.
    Fill,
}

#[derive(Debug, Default)]
struct State {
    limit: u64,
    used: u64,
    ahead: u64,
    fills: u64,
    /// At most one for each reader.
    waiters: VecDeque<(u64, oneshot::Sender<Reservation>)>,
}

impl State {
    fn fits(&self, bytes: u64, need: Need) -> bool {
        match need {
            // A block larger than the whole budget still moves, alone.
            Need::Now => self.used + bytes <= self.limit || self.used == 0,
            Need::Fill => self.fills + bytes <= self.limit / 4 || self.fills == 0,
            Need::Run => self.used + bytes <= self.limit / 4 * 3,
            Need::Ahead => self.fits(bytes, Need::Run) && self.ahead + bytes <= self.limit / 2,
        }
    }

    fn accounts(&mut self, need: Need) -> impl Iterator<Item = &mut u64> {
        match need {
            Need::Now | Need::Run => [Some(&mut self.used), None],
            Need::Ahead => [Some(&mut self.used), Some(&mut self.ahead)],
            Need::Fill => [Some(&mut self.fills), None],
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

    /// Whether holding room idly is likely to cost another reader.
    pub fn is_tight(&self) -> bool {
        let state = self.0.lock();
        !state.waiters.is_empty() || state.used > state.limit / 8 * 3
    }

    /// Whether a reader that needed `bytes` now would get them without waiting.
    pub fn has_room(&self, bytes: u64) -> bool {
        let state = self.0.lock();
        state.waiters.is_empty() && state.fits(bytes, Need::Now)
    }

    pub fn try_reserve(self: &Arc<Self>, bytes: u64, need: Need) -> Option<Reservation> {
        let mut state = self.0.lock();
        let first_in_line = state.waiters.is_empty() || need == Need::Fill;
        (first_in_line && bytes < u64::MAX / 2 && state.fits(bytes, need))
            .then(|| self.take(&mut state, bytes, need))
    }

    /// Waits for room. The caller must hold no other reservation meanwhile.
    pub async fn reserve(self: &Arc<Self>, bytes: u64) -> Reservation {
        let (sender, receiver) = oneshot::channel();
        self.change(|state| state.waiters.push_back((bytes, sender)));
        receiver.await.expect("a waiter leaves the queue only with its reservation, or once it is gone")
    }

    fn take(self: &Arc<Self>, state: &mut State, bytes: u64, need: Need) -> Reservation {
        state.accounts(need).for_each(|account| *account += bytes);
        Reservation { budget: self.clone(), bytes, need }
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
            if !state.fits(bytes, Need::Now) {
                state.waiters.push_front((bytes, waiter));
                break;
            }
            granted.push((waiter, self.take(&mut state, bytes, Need::Now)));
        }
        // A reservation that finds its waiter gone is dropped, which takes the lock.
        drop(state);
        for (waiter, reservation) in granted {
            let _ = waiter.send(reservation);
        }
    }
}

/// A part of `max_inflight_bytes`, given back when this is dropped.
#[doc(hidden)]
#[derive(Debug)]
pub struct Reservation {
    budget: Arc<Budget>,
    bytes: u64,
    need: Need,
}

impl Reservation {
    /// Moves `bytes` to a reservation of their own, if this one has that many.
    pub(crate) fn split(&mut self, bytes: u64) -> Option<Self> {
        self.bytes = self.bytes.checked_sub(bytes)?;
        Some(Self { budget: self.budget.clone(), bytes, need: self.need })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.bytes > 0 {
            self.budget.change(|state| state.accounts(self.need).for_each(|account| *account -= self.bytes));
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
        let _ahead = budget.try_reserve(50, Need::Ahead).unwrap();
        assert!(budget.try_reserve(1, Need::Ahead).is_none());
        let _fill = budget.try_reserve(25, Need::Fill).unwrap();
        assert!(budget.try_reserve(1, Need::Fill).is_none());
        assert!(budget.try_reserve(26, Need::Run).is_none());
        assert!(budget.try_reserve(50, Need::Now).is_some());
    }

    #[test]
    fn waiters_go_in_order_before_any_read_ahead_and_may_leave() {
        let budget = Budget::new(100);
        let mut held = budget.try_reserve(100, Need::Now).unwrap();
        let [mut gone, mut large, mut small] = [90, 95, 1].map(|bytes| Box::pin(budget.reserve(bytes)));
        assert!([&mut gone, &mut large, &mut small].iter_mut().all(|waiter| waiter.now_or_never().is_none()));
        drop(gone);
        drop(held.split(90));
        assert!((&mut small).now_or_never().is_none());
        assert!(budget.try_reserve(1, Need::Ahead).is_none());
        drop(held);
        assert_eq!(budget.used(), 96);
        assert!(large.now_or_never().is_some() && small.now_or_never().is_some());
        assert_eq!(budget.used(), 0);
    }
}
