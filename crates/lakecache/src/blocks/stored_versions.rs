//! The record of object versions that the disk tier keeps beside their blocks. It outlives a restart.

use std::sync::Arc;

use crate::disk::DiskTier;
use crate::version::{ObjectName, Version};
use crate::{ObjectInfo, Result};

/// Without a disk tier, it is always empty.
pub(crate) struct StoredVersions(pub(super) Option<Arc<DiskTier>>);

impl StoredVersions {
    /// A version of the object that has blocks on disk, and whether it is recorded as the current one.
    pub fn get(&self, name: &ObjectName) -> Option<(ObjectInfo, bool)> {
        self.0.as_ref()?.known_version(name)
    }

    /// Records that this version is the current one, and refreshes its headers.
    pub fn confirm(&self, version: &Arc<Version>) {
        let Some(disk) = &self.0 else { return };
        if self.get(&version.name).is_some_and(|(stored, _)| !stored.is_same_version(&version.info)) {
            disk.forget(&version.name);
        }
        disk.confirm(version);
    }

    /// Records that no version of the object is known to be current. Its blocks stay.
    pub fn invalidate(&self, name: &ObjectName) {
        if let Some(disk) = &self.0 {
            disk.forget(name);
        }
    }

    /// Makes the changes so far durable.
    pub async fn sync(&self) -> Result<()> {
        match &self.0 {
            Some(disk) => disk.sync().await,
            None => Ok(()),
        }
    }
}
