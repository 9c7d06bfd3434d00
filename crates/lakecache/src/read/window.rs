//! The flights that one reader holds ahead of its position.
//!
//! They count against the budget until they are read, and a stalled client never reads them.
//! So while the budget is tight, a watchdog shrinks an idle window to the reader's actual pace.
//! The dropped blocks are in the tiers by then, and the reader finds them there.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::budget::Budget;
use crate::fetch::Flight;
use crate::host::Mutex;
use crate::tasks::Tasks;

/// How long a block may lie unread before its window counts as idle.
const IDLE_TIME: Duration = Duration::from_millis(500);

struct State {
    flights: BTreeMap<u32, Arc<Flight>>,
    /// How many blocks the reader may look ahead. At first there is no limit.
    limit: u32,
    /// The block that the reader is at.
    position: u32,
    /// Where it was when the watchdog last looked.
    watched_position: u32,
}

pub(super) struct Window(Arc<Mutex<State>>);

impl Window {
    pub fn new(tasks: &Tasks, budget: Arc<Budget>, position: u32) -> Self {
        let state = State { flights: BTreeMap::new(), limit: u32::MAX, position, watched_position: position };
        let state = Arc::new(Mutex::new(state));
        tasks.spawn_detached(watch(Arc::downgrade(&state), budget));
        Self(state)
    }

    pub fn hold(&self, flights: impl IntoIterator<Item = Arc<Flight>>) {
        self.0.lock().flights.extend(flights.into_iter().map(|flight| (flight.number, flight)));
    }

    /// Moves on to block `number`, and returns its flight if the window has it.
    pub fn advance_to(&self, number: u32) -> Option<Arc<Flight>> {
        let mut state = self.0.lock();
        state.position = number;
        while let Some(passed) = state.flights.first_entry().filter(|first| *first.key() < number) {
            passed.remove();
        }
        state.flights.get(&number).cloned()
    }

    pub fn first(&self) -> Option<Arc<Flight>> {
        self.0.lock().flights.values().next().cloned()
    }

    pub fn contains(&self, number: u32) -> bool {
        self.0.lock().flights.contains_key(&number)
    }

    pub fn clear(&self) {
        self.0.lock().flights.clear();
    }

    pub fn limit(&self) -> u32 {
        self.0.lock().limit
    }

    /// Doubles the limit, because the reader had to wait for the origin.
    pub fn widen(&self) {
        let limit = &mut self.0.lock().limit;
        *limit = limit.saturating_mul(2).max(1);
    }
}

async fn watch(window: Weak<Mutex<State>>, budget: Arc<Budget>) {
    loop {
        tokio::time::sleep(IDLE_TIME).await;
        let Some(window) = window.upgrade() else { return };
        let state = &mut *window.lock();
        let taken = state.position - std::mem::replace(&mut state.watched_position, state.position);
        let unread_for = state.flights.values().next().and_then(|first| first.time_since_arrival());
        if unread_for.is_some_and(|time| time >= IDLE_TIME) && budget.is_tight() {
            state.limit = taken;
            state.flights.split_off(&(state.position + taken));
        }
    }
}
