//! Recent listings. One page checks the versions of a thousand files, and gives the prefetcher their order.
//!
//! If `serve_stale_seconds` is set, whole replies are also saved for an outage.
//! Pages and saved replies each have a fixed limit, outside the memory tier's budget. The oldest are dropped first.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{Freshness, Moment};
use crate::ObjectInfo;
use crate::host::Mutex;
use crate::version::ObjectName;

/// For the pages, and again for the saved replies.
pub(crate) const MAX_LISTING_BYTES: usize = 32 << 20;
const MAX_PAGES: usize = 1024;
const MAX_SAVED: usize = 4096;
const PAGE_LIFETIME: Duration = Duration::from_secs(60);

/// How many writes are remembered, so that a listing that missed one is not saved.
const MAX_RECENT_WRITES: usize = 256;

/// Some entries of one listing.
pub(crate) struct Page {
    store: Arc<str>,
    /// When the listing was asked for.
    pub sent: Moment,
    /// Sorted by key.
    entries: Vec<(Arc<str>, ObjectInfo)>,
    bytes: usize,
}

impl Page {
    pub fn get(&self, key: &str) -> Option<&ObjectInfo> {
        let (first, last) = self.entries.first().zip(self.entries.last())?;
        if key < &*first.0 || key > &*last.0 {
            return None;
        }
        let index = self.entries.binary_search_by(|(other, _)| (**other).cmp(key)).ok()?;
        Some(&self.entries[index].1)
    }

    /// The entries from `key` on.
    pub fn starting_at(&self, key: &str) -> &[(Arc<str>, ObjectInfo)] {
        &self.entries[self.entries.partition_point(|(other, _)| &**other < key)..]
    }
}

/// A whole reply, in the caller's own form.
pub(crate) struct SavedListing {
    /// The store, and the text that all listed keys start with.
    pub prefix: ObjectName,
    /// Tells this listing from others of the same prefix.
    pub request: String,
    pub sent: Moment,
    pub items: Arc<dyn Any + Send + Sync>,
    pub bytes: usize,
}

#[derive(Default)]
struct State {
    /// Oldest first, here and below.
    pages: VecDeque<Arc<Page>>,
    page_bytes: usize,
    saved: VecDeque<SavedListing>,
    recent_writes: VecDeque<(ObjectName, Moment)>,
}

#[derive(Default)]
pub(crate) struct Listings(Mutex<State>);

impl Listings {
    pub fn add_page(&self, store: &Arc<str>, sent: Moment, mut entries: Vec<(Arc<str>, ObjectInfo)>) {
        if entries.is_empty() {
            return;
        }
        entries.sort_unstable_by(|(first, _), (second, _)| first.cmp(second));
        entries.shrink_to_fit();
        let texts: usize = entries.iter().map(|(key, info)| 48 + key.len() + info.heap_bytes()).sum();
        let bytes = size_of_val(&*entries) + texts;
        let state = &mut *self.0.lock();
        state.pages.push_back(Arc::new(Page { store: store.clone(), sent, entries, bytes }));
        state.page_bytes += bytes;
        let now = Instant::now();
        while let Some(oldest) = state.pages.front()
            && (state.page_bytes > MAX_LISTING_BYTES
                || state.pages.len() > MAX_PAGES
                || (state.pages.len() > 1 && now - oldest.sent.time > PAGE_LIFETIME))
        {
            state.page_bytes -= oldest.bytes;
            state.pages.pop_front();
        }
    }

    /// The newest page that lists the object.
    pub fn page_with(&self, store: &str, key: &str) -> Option<Arc<Page>> {
        let state = self.0.lock();
        state.pages.iter().rev().find(|page| &*page.store == store && page.get(key).is_some()).cloned()
    }

    /// The pages that list anything under `prefix`, newest first.
    pub fn pages_under(&self, store: &str, prefix: &str) -> Vec<Arc<Page>> {
        let has_key =
            |page: &Page| page.starting_at(prefix).first().is_some_and(|(key, _)| key.starts_with(prefix));
        self.0
            .lock()
            .pages
            .iter()
            .rev()
            .filter(|page| &*page.store == store && has_key(page))
            .cloned()
            .collect()
    }

    /// Saves a reply, unless a write through the cache may have changed it since it was asked for.
    pub fn save(&self, listing: SavedListing) {
        let state = &mut *self.0.lock();
        let ObjectName { store, key: prefix } = &listing.prefix;
        let later_writes = || state.recent_writes.iter().filter(|(_, at)| *at > listing.sent);
        if later_writes().count() == MAX_RECENT_WRITES
            || later_writes().any(|(name, _)| name.is_under(store, prefix))
        {
            return;
        }
        state.saved.retain(|other| other.prefix != listing.prefix || other.request != listing.request);
        state.saved.push_back(listing);
        let mut bytes: usize = state.saved.iter().map(|saved| saved.bytes).sum();
        while bytes > MAX_LISTING_BYTES || state.saved.len() > MAX_SAVED {
            bytes -= state.saved.pop_front().map_or(0, |oldest| oldest.bytes);
        }
    }

    /// A saved reply that `freshness` accepts.
    pub fn saved(
        &self,
        prefix: &ObjectName,
        request: &str,
        freshness: Freshness,
    ) -> Option<Arc<dyn Any + Send + Sync>> {
        let state = self.0.lock();
        let saved = state.saved.iter().find(|saved| saved.prefix == *prefix && saved.request == request)?;
        freshness.judge(saved.sent, Instant::now()).is_fresh().then(|| saved.items.clone())
    }

    /// Drops the saved replies that would list this key or prefix, because it changed or was refused.
    pub fn drop_saved(&self, name: &ObjectName) {
        let state = &mut *self.0.lock();
        state.saved.retain(|saved| !name.is_under(&saved.prefix.store, &saved.prefix.key));
        if state.recent_writes.len() == MAX_RECENT_WRITES {
            state.recent_writes.pop_front();
        }
        state.recent_writes.push_back((name.clone(), Moment::now()));
    }
}

#[tokio::test]
async fn a_million_keys_fit_the_limit_and_the_last_are_found() {
    let listings = Listings::default();
    for page in 0..1000 {
        let entry = |number| (format!("t/{page:03}-{number:03}").into(), ObjectInfo::new(1));
        listings.add_page(&"s".into(), Moment::now(), (0..1000).map(entry).collect());
    }
    assert!(listings.0.lock().page_bytes <= MAX_LISTING_BYTES);
    assert!(listings.page_with("s", "t/999-500").is_some() && listings.page_with("s", "t/000-500").is_none());
}
