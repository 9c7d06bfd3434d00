//! Decides, for each folder, how its files are checked: by one listing, or by a HEAD for each.
//!
//! A listing shows versions, but not the right to read. So it counts only together with an *access check*:
//! a real check of one of the folder's files. This file does no I/O.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::SetOnce;
use tokio::time::Instant;

use super::scan::MAX_LAG;
use super::{Freshness, Moment, Validity};
use crate::host::{Mutex, MutexGuard};
use crate::version::ObjectName;

const MAX_FOLDERS: usize = 4096;
/// For all folders together.
const MAX_SUCCESSORS: usize = 100_000;

/// Of the files that a listing checks, one in this many gets an access check too.
const FILES_PER_ACCESS_CHECK: u32 = 50;

/// For how long a folder is not listed again after that was refused or it was too large, and after a fault.
pub(crate) const REFUSAL_PERIOD: Duration = Duration::from_secs(600);
pub(crate) const FAULT_PERIOD: Duration = Duration::from_secs(10);

/// A request in the background, whose outcome readers can wait for.
#[derive(Clone)]
pub(crate) struct Pending {
    pub sent: Moment,
    /// Whether it succeeded. For a listing, this is set after its first page.
    pub outcome: Arc<SetOnce<bool>>,
}

impl Pending {
    fn new() -> Self {
        Self { sent: Moment::now(), outcome: Arc::default() }
    }

    fn validity(&self, freshness: Freshness) -> Validity {
        if self.outcome.get() == Some(&false) {
            Validity::Expired
        } else {
            freshness.judge(self.sent, Instant::now())
        }
    }

    /// Whether its task, or a reader that waits for it, still holds it.
    fn is_running(&self) -> bool {
        Arc::strong_count(&self.outcome) > 1
    }
}

/// Whether a request can be relied on or waited for, and whether the caller must send a new one.
#[derive(Default)]
pub(crate) struct Plan {
    pub usable: Option<Pending>,
    pub to_send: Option<Pending>,
}

#[derive(Default)]
pub(crate) struct Folder {
    /// The last file that needed a check, and when.
    last_file: Option<(Arc<str>, Moment)>,
    /// How many different files have needed one in the current scan.
    files_in_scan: u32,
    /// The latest access check, and the one before it.
    access_checks: [Option<Pending>; 2],
    files_since_access_check: u32,
    listing: Option<Pending>,
    /// A listing has checked a file since we last sent one, so the next scan will probably need one too.
    was_listing_used: bool,
    no_listing_until: Option<Instant>,
    /// The origin denied access to a file, so listings confirm none of the folder's files until then.
    no_trust_until: Option<Instant>,
}

impl Folder {
    pub fn files_in_scan(&self) -> u32 {
        self.files_in_scan
    }

    pub fn trusts_listings(&self) -> bool {
        self.no_trust_until.is_none_or(|until| until <= Instant::now())
    }

    pub fn can_be_listed(&self) -> bool {
        self.trusts_listings() && self.no_listing_until.is_none_or(|until| until <= Instant::now())
    }

    pub fn stop_listing(&mut self, period: Duration) {
        self.no_listing_until = Some(Instant::now() + period);
    }

    /// Records that a listing checked one of its files.
    pub fn note_listing_used(&mut self) {
        self.was_listing_used = true;
        self.files_since_access_check += 1;
    }

    /// The access check that a read can rely on. One that has ended is preferred to a newer one.
    pub fn plan_access_check(&mut self, freshness: Freshness) -> Plan {
        let latest = self.access_checks[0].as_ref().map(|check| check.validity(freshness));
        let is_due =
            latest != Some(Validity::Fresh) || self.files_since_access_check >= FILES_PER_ACCESS_CHECK;
        let to_send = is_due.then(Pending::new);
        if to_send.is_some() {
            let [latest, earlier] = std::mem::take(&mut self.access_checks);
            let has_ended =
                |check: &Option<Pending>| check.as_ref().is_some_and(|check| check.outcome.initialized());
            let keeps_earlier = has_ended(&earlier) && !has_ended(&latest);
            self.access_checks = [to_send.clone(), if keeps_earlier { earlier } else { latest }];
            self.files_since_access_check = 0;
        }
        let fresh =
            || self.access_checks.iter().flatten().filter(|check| check.validity(freshness).is_fresh());
        let usable = fresh().find(|check| check.outcome.initialized()).or(fresh().next_back());
        Plan { usable: usable.cloned(), to_send }
    }

    /// A listing of our own, if one will probably save requests.
    pub fn plan_listing(&mut self, freshness: Freshness) -> Plan {
        let validity = self.listing.as_ref().map(|listing| listing.validity(freshness));
        let is_running = self.listing.as_ref().is_some_and(Pending::is_running);
        // One that is still paging is left to finish, so that slow listings do not pile up.
        let has_first_page = self.listing.as_ref().is_some_and(|listing| listing.outcome.initialized());
        let is_due = validity != Some(Validity::Fresh) && !(is_running && has_first_page);
        let pays = self.files_in_scan >= 2 || self.was_listing_used;
        let to_send = (is_due && pays && self.can_be_listed()).then(Pending::new);
        let usable = self.listing.clone().filter(|_| validity.is_some_and(Validity::is_fresh));
        if to_send.is_some() {
            self.listing = to_send.clone();
            self.was_listing_used = false;
        }
        Plan { usable, to_send }
    }

    /// A listing for the prefetcher, unless one was sent in the last few seconds.
    pub fn plan_listing_for_prefetch(&mut self) -> Option<Pending> {
        let is_recent =
            self.listing.as_ref().is_some_and(|listing| listing.sent.time.elapsed() < FAULT_PERIOD);
        let to_send = (!is_recent && self.can_be_listed()).then(Pending::new)?;
        self.listing = Some(to_send.clone());
        Some(to_send)
    }
}

#[derive(Default)]
pub(crate) struct Folders(Mutex<FolderTable>);

#[derive(Default)]
pub(crate) struct FolderTable {
    folders: BTreeMap<ObjectName, Folder>,
    /// In folders that cannot be listed, the file that was last checked after each file.
    successors: HashMap<ObjectName, Arc<str>>,
}

impl Folders {
    pub fn lock(&self) -> MutexGuard<'_, FolderTable> {
        self.0.lock()
    }
}

impl FolderTable {
    /// The table folder of this file.
    pub fn folder_of(&mut self, file: &ObjectName) -> &mut Folder {
        let name = file.table_folder();
        if self.folders.len() == MAX_FOLDERS && !self.folders.contains_key(&name) {
            let mut by_last_use: Vec<_> = self
                .folders
                .iter()
                .map(|(name, folder)| (folder.last_file.as_ref().map(|last| last.1), name.clone()))
                .collect();
            by_last_use.sort_unstable();
            by_last_use[..MAX_FOLDERS / 2].iter().for_each(|(_, name)| drop(self.folders.remove(name)));
        }
        self.folders.entry(name).or_default()
    }

    /// Records that a read by a scan which began at `since` needs a check of this file.
    pub fn note_check_needed(&mut self, file: &ObjectName, since: Moment) {
        let now = Moment::now();
        let folder = self.folder_of(file);
        let last = folder.last_file.replace((file.key.clone(), now));
        let Some((last, _)) = last.filter(|(_, at)| *at > since && now.time - at.time < MAX_LAG) else {
            folder.files_in_scan = 1;
            return;
        };
        if last == file.key {
            return;
        }
        folder.files_in_scan = folder.files_in_scan.saturating_add(1);
        if !folder.can_be_listed() {
            if self.successors.len() == MAX_SUCCESSORS {
                self.successors.clear();
            }
            self.successors.insert(ObjectName { store: file.store.clone(), key: last }, file.key.clone());
        }
    }

    /// The files that were checked after this one the last time.
    pub fn successors(&self, file: &ObjectName, count: usize) -> Vec<Arc<str>> {
        let next = |key: &Arc<str>| {
            self.successors.get(&ObjectName { store: file.store.clone(), key: key.clone() }).cloned()
        };
        std::iter::successors(next(&file.key), next).take(count).collect()
    }

    /// One file from each of a few folders under `prefix` whose files were last checked by a listing.
    pub fn files_to_check_access(&self, prefix: &ObjectName) -> Vec<ObjectName> {
        const MAX_ACCESS_CHECKS: usize = 4;
        let folders = self
            .folders
            .range(prefix.clone()..)
            .take_while(|(name, _)| name.is_under(&prefix.store, &prefix.key));
        let keys = folders
            .filter(|(_, folder)| folder.was_listing_used)
            .filter_map(|(_, folder)| folder.last_file.as_ref());
        keys.take(MAX_ACCESS_CHECKS)
            .map(|(key, _)| ObjectName { store: prefix.store.clone(), key: key.clone() })
            .collect()
    }

    /// Records that the origin denied access to this file.
    pub fn note_denial(&mut self, file: &ObjectName) {
        self.folder_of(file).no_trust_until = Some(Instant::now() + REFUSAL_PERIOD);
    }
}
