//! Removing the objects whose time under `prefix_expiry` is over.

use super::Index;
use crate::disk::objects::ObjectId;
use crate::disk::record::Name;
use crate::expiry::Deadline;
use crate::settings::types::{Lifetime, PrefixRules};

#[derive(Default)]
pub(in crate::disk) struct Expiry {
    rules: PrefixRules<Lifetime>,
    /// No sweep is needed before this.
    due_ms: u64,
}

impl Expiry {
    pub fn set_rules(&mut self, rules: &PrefixRules<Lifetime>) {
        if self.rules != *rules {
            *self = Self { rules: rules.clone(), due_ms: 0 };
        }
    }

    /// An object that was cached before its rule applied has a time of 0, and so expires at once.
    pub fn deadline(&self, name: Name<'_>, cached_at_ms: u64) -> Option<Deadline> {
        if self.rules.is_empty() {
            return None;
        }
        let rule = self.rules.find(name.bucket().as_bytes(), name.key)?;
        Some(Deadline::new(cached_at_ms, rule.value))
    }

    pub(super) fn schedule(&mut self, name: Name<'_>, cached_at_ms: u64) {
        if let Some(deadline) = self.deadline(name, cached_at_ms) {
            self.due_ms = self.due_ms.min(deadline.due_ms);
        }
    }

    pub fn is_active(&self) -> bool {
        !self.rules.is_empty()
    }

    /// Whether a sweep is due. If so the caller must make a whole one, which schedules the next.
    pub fn begin_sweep(&mut self, now_ms: u64) -> bool {
        let is_due = self.is_active() && self.due_ms <= now_ms;
        if is_due {
            self.due_ms = u64::MAX;
        }
        is_due
    }
}

/// Sweeps one batch of objects, so that readers get the lock in between. Start at 0. Returns the next `from`.
pub(in crate::disk) fn sweep(index: &mut Index, now_ms: u64, from: ObjectId) -> Option<ObjectId> {
    let mut due_ms = u64::MAX;
    let expiry = std::mem::take(&mut index.expiry);
    let mut removed = Vec::new();
    let next = index.remove_objects(from, &mut removed, |object| {
        let Some(deadline) = expiry.deadline(object.description().name(), object.cached_at_ms()) else {
            return false;
        };
        let is_over = deadline.earliest_ms <= now_ms;
        if !is_over {
            due_ms = due_ms.min(deadline.due_ms);
        }
        is_over
    });
    index.expiry = Expiry { due_ms: expiry.due_ms.min(due_ms), ..expiry };
    // Expired names and inline blocks stay in the index file until a snapshot replaces it, so ask for one.
    index.journal.reordered |= !removed.is_empty();
    next
}
