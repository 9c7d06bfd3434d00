//! Keeps the cache right across a write that goes through it.
//!
//! From the start of a write until its outcome is known, every read of the key is checked.
//! Once the write is acknowledged, no read returns the old object.

use std::fmt;
use std::sync::Arc;

use tokio::runtime::Handle;

use crate::peers::{Command, PeerObject};
use crate::read::Context;
use crate::version::ObjectName;
use crate::versions::Freshness;

/// A write that is running. Dropping it unfinished means that its outcome is unknown.
#[must_use]
pub struct WriteGuard {
    context: Arc<Context>,
    name: ObjectName,
    outcome_known: bool,
}

impl WriteGuard {
    pub(super) fn begin(context: &Arc<Context>, key: &str) -> Self {
        let name = context.origin.name_of(key);
        context.path.versions.begin_write(&name);
        Self { context: context.clone(), name, outcome_known: false }
    }

    /// Call this once the origin has answered, with success or not. Acknowledge the write only afterwards.
    pub async fn finish(mut self) {
        let context = self.context.clone();
        let name = self.name.clone();
        self.outcome_known = true;
        drop(self);
        context.path.listings.drop_saved(&name);
        context.broadcast(|| changed(&name, true)).await;
        // Any other path is checked after a restart, so only these need the change to be durable.
        if context.freshness_by_settings(&name.key) == Some(Freshness::Immutable)
            && let Err(error) = context.path.blocks.stored_versions().sync().await
        {
            tracing::warn!(object = %name, %error, "could not record a write to an immutable path on disk");
        }
    }
}

fn changed(name: &ObjectName, outcome_known: bool) -> Command {
    Command::Changed { object: PeerObject::new(name, None), outcome_known }
}

impl Drop for WriteGuard {
    fn drop(&mut self) {
        let path = &self.context.path;
        path.versions.end_write(&self.name, self.outcome_known);
        if !self.outcome_known && path.fetcher.peers().is_some() && Handle::try_current().is_ok() {
            let context = self.context.clone();
            let name = self.name.clone();
            path.tasks.spawn(async move { drop(context.broadcast(|| changed(&name, false)).await) });
        }
    }
}

impl fmt::Debug for WriteGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("WriteGuard").field(&self.name).finish()
    }
}
