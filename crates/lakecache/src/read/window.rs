//! The flights that one reader holds ahead of its position.
//!
//! They take room in the budget until they are read, and a stalled client never reads them. So while
//! the budget is tight, a watchdog cuts an idle window back to what its reader really takes. The blocks
//! are in the tiers by then, and the reader finds them there.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::{Budget, Flight};
use crate::cache::Shared;
use crate::host::Mutex;

/// How long a block may lie unread before its window counts as idle.
const PATIENCE: Duration = Duration::from_millis(500);

struct State {
    flights: BTreeMap<u32, Arc<Flight>>,
    /// How many blocks the reader may look ahead. It starts without a bound of its own.
    reach: u32,
    /// The block that the reader is at, and where it was when the watchdog last looked.
    position: u32,
    watched_position: u32,
}

pub(super) struct Window(Arc<Mutex<State>>);

impl Window {
    pub fn new(shared: &Shared, position: u32) -> Self {
        let state = State { flights: BTreeMap::new(), reach: u32::MAX, position, watched_position: position };
        let state = Arc::new(Mutex::new(state));
        shared.tasks.spawn_unwaited(watch(Arc::downgrade(&state), shared.budget.clone()));
        Self(state)
    }

    pub fn hold(&self, flights: impl IntoIterator<Item = Arc<Flight>>) {
        self.0.lock().flights.extend(flights.into_iter().map(|flight| (flight.number, flight)));
    }

    /// Moves on to block `number`, and returns its flight if it is held.
    pub fn advance_to(&self, number: u32) -> Option<Arc<Flight>> {
        let mut state = self.0.lock();
        state.position = number;
        while state
            .flights
            .first_entry()
            .filter(|first| *first.key() < number)
            .map(|first| first.remove())
            .is_some()
        {}
        state.flights.get(&number).cloned()
    }

    pub fn first(&self) -> Option<Arc<Flight>> {
        self.0.lock().flights.values().next().cloned()
    }

    pub fn holds(&self, number: u32) -> bool {
        self.0.lock().flights.contains_key(&number)
    }

    pub fn clear(&self) {
        self.0.lock().flights.clear();
    }

    pub fn reach(&self) -> u32 {
        self.0.lock().reach
    }

    /// The reader had to wait for the origin, so it can use more.
    pub fn widen(&self) {
        let reach = &mut self.0.lock().reach;
        *reach = reach.saturating_mul(2).max(1);
    }
}

async fn watch(window: Weak<Mutex<State>>, budget: Arc<Budget>) {
    loop {
        tokio::time::sleep(PATIENCE).await;
        let Some(window) = window.upgrade() else { return };
        let state = &mut *window.lock();
        let taken = state.position - std::mem::replace(&mut state.watched_position, state.position);
        let waited = state.flights.values().next().and_then(|first| first.arrived_for());
        if waited.is_some_and(|waited| waited >= PATIENCE) && budget.is_tight() {
            state.reach = taken;
            state.flights.split_off(&(state.position + taken));
        }
    }
}
