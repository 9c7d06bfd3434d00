//! The listings that scans take their files and versions from: one statement's, or with `metadata_ttl_seconds` those
//! of all statements. The requests, their retries and the listings for an outage are the cache's.
//!
//! A listing's age counts from when it was asked for, and one that began before a write of ours is never kept.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use lakecache::ObjectInfo;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::location::Location;

/// Files in all kept listings together: some 250 bytes each.
const MAX_KEPT_FILES: usize = 500_000;

/// Every file under a folder, by key.
pub(crate) type Listing = BTreeMap<String, ObjectInfo>;

#[derive(Default)]
pub(crate) struct Listings(Mutex<State>);

#[derive(Default)]
struct State {
    folders: HashMap<Location, (Instant, Arc<Listing>)>,
    writes: u64,
}

/// Taken before a listing is asked for.
pub(crate) struct Ticket {
    asked: Instant,
    writes: u64,
}

impl Listings {
    pub fn get(&self, folder: &Location, ttl: Duration) -> Option<Arc<Listing>> {
        let state = self.0.lock();
        let (asked, listing) = state.folders.get(folder)?;
        (asked.elapsed() < ttl).then(|| Arc::clone(listing))
    }

    /// What a fresh listing of any folder above this file says of it.
    pub fn find(&self, file: &Location, ttl: Duration) -> Option<ObjectInfo> {
        file.key.rmatch_indices('/').find_map(|(slash, _)| {
            let folder = Location { root: file.root.clone(), key: file.key[..=slash].to_owned() };
            self.get(&folder, ttl)?.get(&file.key).cloned()
        })
    }

    pub fn ticket(&self) -> Ticket {
        Ticket { asked: Instant::now(), writes: self.0.lock().writes }
    }

    pub fn keep(&self, folder: Location, listing: Arc<Listing>, ticket: Ticket, ttl: Duration) {
        let mut state = self.0.lock();
        state.folders.retain(|_, (asked, _)| asked.elapsed() < ttl);
        if state.writes != ticket.writes || ttl.is_zero() {
            return;
        }
        state.folders.insert(folder, (ticket.asked, listing));
        let mut files: usize = state.folders.values().map(|(_, listing)| listing.len() + 1).sum();
        while files > MAX_KEPT_FILES {
            let oldest =
                state.folders.iter().min_by_key(|(_, (asked, _))| *asked).map(|(folder, _)| folder.clone());
            let Some((_, listing)) = oldest.and_then(|folder| state.folders.remove(&folder)) else { break };
            files -= listing.len() + 1;
        }
    }

    /// Drops the listings above and below something that changed.
    pub fn forget(&self, changed: &Location) {
        let mut state = self.0.lock();
        state.writes += 1;
        state.folders.retain(|folder, _| !folder.contains(changed) && !changed.contains(folder));
    }

    pub fn clear(&self) {
        let mut state = self.0.lock();
        state.writes += 1;
        state.folders.clear();
    }
}
