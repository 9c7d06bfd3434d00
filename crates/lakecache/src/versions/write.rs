//! Writes through the cache. From the start of a write until its outcome is known, every read of the
//! key asks the origin; once it is acknowledged, no read returns the old object.

use std::collections::HashMap;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::Instant;

use super::freshness::Trust;
use crate::Store;
use crate::peers::{Order, PeerObject};
use crate::version::ObjectName;

/// How long the origin may still apply a write whose answer never came.
const DOUBT_PERIOD: Duration = Duration::from_secs(300);

/// For each shard. Past it, the whole shard is doubted and not each key.
const MAX_IN_DOUBT: usize = 1024;

/// The objects that may change at any moment.
#[derive(Default)]
pub(super) struct Unsettled {
    /// One count for each guard that is alive.
    under_way: HashMap<ObjectName, u32>,
    in_doubt: HashMap<ObjectName, Instant>,
    all_in_doubt: Option<Instant>,
}

impl Unsettled {
    pub fn contains(&self, name: &ObjectName, now: Instant) -> bool {
        let until = self.in_doubt.get(name).copied().max(self.all_in_doubt);
        self.under_way.contains_key(name) || until.is_some_and(|until| now < until)
    }

    fn end(&mut self, name: &ObjectName, outcome_known: bool, now: Instant) {
        match self.under_way.get_mut(name) {
            Some(writers) if *writers > 1 => *writers -= 1,
            _ => _ = self.under_way.remove(name),
        }
        if outcome_known {
            return;
        }
        if self.in_doubt.len() >= MAX_IN_DOUBT {
            self.in_doubt.retain(|_, until| now < *until);
        }
        if self.in_doubt.len() < MAX_IN_DOUBT {
            self.in_doubt.insert(name.clone(), now + DOUBT_PERIOD);
        } else {
            self.all_in_doubt = Some(now + DOUBT_PERIOD);
        }
    }
}

/// A write under way. Dropping it unfinished means that its outcome is unknown.
#[doc(hidden)]
#[derive(Debug)]
#[must_use]
pub struct WriteGuard {
    store: Store,
    name: ObjectName,
    outcome_known: bool,
}

impl WriteGuard {
    pub(crate) fn begin(store: &Store, key: &str) -> Self {
        let name = store.name_of(key);
        let versions = &store.shared().versions;
        versions.note_write(&name, |unsettled, _| *unsettled.under_way.entry(name.clone()).or_default() += 1);
        Self { store: store.clone(), name, outcome_known: false }
    }

    /// The origin has answered, with success or not. Acknowledge the write only after this.
    pub async fn finish(mut self) {
        let (store, name) = (self.store.clone(), self.name.clone());
        self.outcome_known = true;
        drop(self);
        store.order_all(|| changed(&name, true)).await;
        // Any other path is revalidated after a restart, so only these need the disk to remember.
        let immutable = Trust::of(&store, &name.key, &store.shared().settings.load()) == Trust::Forever;
        if let Some(disk) = store.shared().disk.as_ref().filter(|_| immutable)
            && let Err(error) = disk.sync().await
        {
            tracing::warn!(object = %name, %error, "could not record a write to an immutable path on disk");
        }
    }
}

fn changed(name: &ObjectName, outcome_known: bool) -> Order {
    Order::Changed { object: PeerObject::new(name, None), outcome_known }
}

impl Drop for WriteGuard {
    fn drop(&mut self) {
        let versions = &self.store.shared().versions;
        versions.note_write(&self.name, |unsettled, now| unsettled.end(&self.name, self.outcome_known, now));
        if !self.outcome_known && self.store.shared().peers().is_some() && Handle::try_current().is_ok() {
            let (store, name) = (self.store.clone(), self.name.clone());
            self.store
                .shared()
                .tasks
                .spawn(async move { drop(store.order_all(|| changed(&name, false)).await) });
        }
    }
}
