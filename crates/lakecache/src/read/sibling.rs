//! What prefetch across files needs from the read layer: a folder's files, and opening one that nobody has asked for.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::{Context, Object, check, folder_check};
use crate::prefetch::ListedFile;
use crate::version::{FRAGMENT_BYTES, ObjectName};
use crate::versions::{CheckRequest, Freshness};

/// How many pages are listed for the prefetcher, however few files have been read.
const MIN_PAGES: u32 = 4;

/// The files that recent listings show in the table folder of `file`, sorted by key.
/// If none shows the file, the folder is listed first. A whole bucket is never listed for this.
pub(super) async fn list_table_folder(context: &Arc<Context>, file: &ObjectName) -> Vec<ListedFile> {
    let path = &context.path;
    let folder = file.table_folder();
    if path.listings.page_with(&file.store, &file.key).is_none() && !folder.key.is_empty() {
        let listing = path.folders.lock().folder_of(file).plan_listing_for_prefetch();
        if let Some(listing) = listing {
            folder_check::list_folder(context.clone(), file.clone(), listing, MIN_PAGES).await;
        }
    }
    let mut sizes = BTreeMap::new();
    for page in path.listings.pages_under(&folder.store, &folder.key) {
        for (key, info) in
            page.starting_at(&folder.key).iter().take_while(|(key, _)| key.starts_with(&*folder.key))
        {
            sizes.entry(key.clone()).or_insert(info.size);
        }
    }
    sizes.into_iter().map(|(key, size)| ListedFile { key, size }).collect()
}

/// Opens a file for prefetching. If no version of it is known, a GET of `range` finds one.
///
/// The version may be stale, since it is never served without the reader's own check.
pub(super) async fn open(context: &Arc<Context>, listed: &ListedFile, range: Range<u64>) -> Option<Object> {
    let path = &context.path;
    if context.bypass(&listed.key).is_some() || context.origin.is_throttling() {
        return None;
    }
    let name = ObjectName { store: context.origin.name.clone(), key: listed.key.clone() };
    path.versions
        .load_from_disk(&name, context.freshness_by_settings(&name.key).unwrap_or(Freshness::AlwaysCheck));
    let known = path.versions.get(&name.store, &name.key, None, Freshness::AlwaysCheck);
    if let Some(known) = known.filter(|known| known.version.info.size == listed.size) {
        return Some(Object::new(context.clone(), known.version, None));
    }
    let block_size = path.blocks.block_size;
    let start = range.start - range.start % block_size;
    let mut end = range.end.next_multiple_of(block_size).min(listed.size);
    end = end.min(start + u64::from(path.fetcher.part_blocks()) * block_size);
    // The first block is fetched whole, unless fragments save a quarter of it.
    let skipped = (range.start - start) / FRAGMENT_BYTES * FRAGMENT_BYTES;
    let is_sparse = skipped * 4 >= block_size.min(end - start) && path.fetcher.peers().is_none();
    let request = match context.peer_client() {
        Some(peers) if peers.needs_version(&name.key, start) => CheckRequest::Head,
        Some(peers) => CheckRequest::Prefetch(start..end.min(peers.stripe_end(start))),
        None if is_sparse => CheckRequest::Prefetch(start + skipped..end),
        None => CheckRequest::Prefetch(start..end),
    };
    let mut joined = path.versions.join_check(&name, None, request, Freshness::AlwaysCheck, |_, _| true);
    if let Some(check) = joined.started.take() {
        check::start(context, &name, check, check::Guess::Nothing);
    }
    let (version, _) = joined.answer.wait().await.as_ref()?.as_ref().ok()?;
    Some(Object::new(context.clone(), version.clone(), None))
}
