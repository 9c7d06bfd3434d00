//! Writes through the cache that are running or were never answered. Every read of their keys is checked.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::version::ObjectName;

/// How long the origin may still apply a write whose answer never came.
const UNANSWERED_PERIOD: Duration = Duration::from_secs(300);

/// For each shard. Past it, every key of the shard counts as having such a write.
const MAX_UNANSWERED: usize = 1024;

#[derive(Default)]
pub(super) struct PendingWrites {
    /// How many writes of each object are running.
    running: HashMap<ObjectName, u32>,
    /// Until when each object may still change.
    unanswered: HashMap<ObjectName, Instant>,
    all_unanswered: Option<Instant>,
}

impl PendingWrites {
    pub fn contains(&self, name: &ObjectName, now: Instant) -> bool {
        let until = self.unanswered.get(name).copied().max(self.all_unanswered);
        self.running.contains_key(name) || until.is_some_and(|until| now < until)
    }

    pub fn begin(&mut self, name: &ObjectName) {
        *self.running.entry(name.clone()).or_default() += 1;
    }

    pub fn end(&mut self, name: &ObjectName, outcome_known: bool, now: Instant) {
        match self.running.get_mut(name) {
            Some(writers) if *writers > 1 => *writers -= 1,
            _ => _ = self.running.remove(name),
        }
        if outcome_known {
            return;
        }
        if self.unanswered.len() >= MAX_UNANSWERED {
            self.unanswered.retain(|_, until| now < *until);
        }
        if self.unanswered.len() < MAX_UNANSWERED {
            self.unanswered.insert(name.clone(), now + UNANSWERED_PERIOD);
        } else {
            self.all_unanswered = Some(now + UNANSWERED_PERIOD);
        }
    }
}
