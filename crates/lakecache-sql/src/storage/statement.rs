//! What one statement has learned from the origin. To the cache a statement is one scan: it sees every change that
//! was finished before it began, and asks about each folder and file once.

use std::collections::HashMap;
use std::sync::Arc;

use lakecache::Store;
use parking_lot::Mutex;

use super::listing::Listings;
use super::location::Location;
use super::root::Root;

#[derive(Default)]
pub(crate) struct StatementScan {
    stores: Mutex<HashMap<String, Store>>,
    /// The folders that are read with a catalog's credentials, and their stores.
    pub grants: Mutex<HashMap<Location, Arc<Root>>>,
    pub listings: Listings,
    /// Each is held while its folder is listed, so that two uses of a table share one listing.
    folder_locks: Mutex<HashMap<Location, Arc<tokio::sync::Mutex<()>>>>,
    /// The files whose right to read is checked: by the cache, with their versions, or by a HEAD of ours.
    pub access_checks: Mutex<HashMap<Location, AccessCheck>>,
}

#[derive(Clone)]
pub(crate) enum AccessCheck {
    WithVersion,
    Head(Arc<tokio::sync::OnceCell<lakecache::Result<()>>>),
}

impl StatementScan {
    pub fn store(&self, url: &str, root: &Root) -> Store {
        self.stores.lock().entry(root.id(url)).or_insert_with(|| root.cached.begin_scan()).clone()
    }

    pub async fn lock_folder(&self, folder: &Location) -> tokio::sync::OwnedMutexGuard<()> {
        let lock = Arc::clone(self.folder_locks.lock().entry(folder.clone()).or_default());
        lock.lock_owned().await
    }
}
