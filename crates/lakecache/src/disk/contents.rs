//! What the tier knows about objects, and the calls that change it: versions, pins and eviction.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures::future::join_all;

use super::record::{Description, MAX_DESCRIPTION_BYTES, Name};
use super::state::Goal;
use super::{DiskTier, FillOutcome};
use crate::error::{Error, ErrorKind, Result};
use crate::info::ObjectInfo;
use crate::version::{BlockKey, ObjectName, Version};

impl DiskTier {
    /// If `version` is current, no other version of its object is, on any drive.
    pub(super) fn supersede(&self, version: &Version) {
        for drive in self.drives().filter(|_| version.is_current()) {
            drive.state.lock().forget(&version.name, Some(version.key));
        }
    }

    /// A version of the object that has blocks here, and whether it is recorded as the current one.
    pub fn known_version(&self, name: &ObjectName) -> Option<(ObjectInfo, bool)> {
        let known = self.drives().filter_map(|drive| drive.serving()?.index.known_version(name.into()));
        let mut known: Vec<_> = known.collect();
        known.sort_by_key(|(_, info, current)| (*current, info.last_modified));
        let (key, info, current) = known.pop()?;
        // Drives disagree when one was left out of a run in which the object changed.
        Some((info, current && known.iter().all(|(other, _, current)| !current || *other == key)))
    }

    /// Refreshes the headers of a revalidated version, and marks it current if it is.
    pub fn confirm(&self, version: &Arc<Version>) {
        self.supersede(version);
        let description = Description::encode(&version.name, &version.info);
        for drive in self.drives().filter(|_| description.len() <= MAX_DESCRIPTION_BYTES) {
            drive.state.lock().confirm(version, Description(&description));
        }
    }

    /// From now on no version of the object is current. Its blocks stay.
    pub fn forget(&self, name: &ObjectName) {
        self.drives().for_each(|drive| drive.state.lock().forget(name, None));
    }

    /// Makes the forgets, pins and removals so far durable.
    pub async fn sync(&self) -> Result<()> {
        let requests: Vec<_> = self.drives().map(|drive| drive.request(|_| Goal::Durable)).collect();
        let kept = join_all(requests).await;
        match self.drives().zip(kept).find(|(_, kept)| !kept) {
            Some((drive, _)) if self.shared.persistent => Err(Error::new(
                ErrorKind::Directory,
                format!(
                    "the change is in effect, but a restart may undo it: the cache directory {} cannot be written",
                    drive.device.path().display()
                ),
            )),
            _ => Ok(()),
        }
    }

    /// Durably removes the blocks of the objects under a prefix, and gives their keys and lengths.
    pub async fn evict(&self, store: &str, prefix: &str) -> Result<Vec<(BlockKey, u32)>> {
        self.ready().await;
        let (prefix, mut removed) = (Name { store: store.as_bytes(), key: prefix.as_bytes() }, Vec::new());
        for drive in &self.shared.drives {
            let fills = drive.state.lock().begin_eviction(prefix);
            for fill in fills {
                removed.push((fill.version.block_key(fill.number), fill.data.len() as u32));
                (fill.done)(FillOutcome::Dropped);
            }
            let mut next = Some(0);
            while let Some(from) = next {
                next = drive.state.lock().index.evict(prefix, from, &mut removed);
            }
        }
        removed.sort_unstable_by_key(|(key, _)| (key.version, key.number));
        removed.dedup();
        self.sync().await.map(|()| removed)
    }

    /// False if the block is absent, or half of its drive's quota is pinned already.
    pub fn pin(&self, key: BlockKey, until: SystemTime) -> bool {
        self.drives().any(|drive| drive.serving().is_some_and(|mut state| state.pin(key, until)))
    }

    /// The stored blocks, from the last that would be evicted. Drives are interleaved by rank.
    pub fn hottest_first(&self) -> Vec<BlockKey> {
        let mut orders: Vec<Vec<_>> = (self.drives().filter_map(|drive| drive.serving()))
            .map(|state| state.index.entries().map(|id| state.index.key(id)).collect())
            .collect();
        let mut keys = Vec::new();
        while orders.iter().any(|order| !order.is_empty()) {
            keys.extend(orders.iter_mut().filter_map(Vec::pop));
        }
        keys
    }

    /// The object that a stored block belongs to, and until when the block is pinned.
    pub fn describe(&self, key: BlockKey) -> Option<(ObjectName, ObjectInfo, Option<SystemTime>)> {
        self.drives().find_map(|drive| {
            let index = &drive.serving()?.index;
            let id = index.find(key)?;
            let (description, until_ms) = (index.description(id), index.entry(id).pinned_until_ms());
            let until = UNIX_EPOCH.checked_add(Duration::from_millis(until_ms)).filter(|_| until_ms > 0);
            Some((description.name().to_object_name()?, description.info()?, until))
        })
    }
}
