//! Fetching what has not been asked for yet. Prefetchers guess; the budget decides.

mod sequential;

use std::ops::Range;

pub(crate) use self::sequential::Runs;
use crate::read::{Claim, Fetch, Keep, Need, part_blocks};
use crate::usage::Pass;
use crate::{Counter, Object, ResolvedOptions, Store};

/// Watches reads and fetches ahead of them. `lakecache-parquet` has one for Parquet columns.
///
/// Only lakecache's own crates implement it: its methods may change in any release.
pub trait Prefetcher: Send + Sync + 'static {
    /// Called at the start of each read, hit or miss, inside the reader's runtime. It must be quick.
    #[doc(hidden)]
    fn on_read(&self, object: &Object, range: Range<u64>);

    /// A caller asks for the size of an object of which nothing is cached. If its next step is likely a read
    /// of the object's end, this many bytes of that are fetched in place of a HEAD.
    #[doc(hidden)]
    fn on_first_head(&self, _key: &str) -> Option<u64> {
        None
    }
}

/// Shows a read to the prefetchers.
pub(crate) fn announce(object: &Object, options: &ResolvedOptions, range: &Range<u64>) {
    if !options.prefetch || !options.block_fill {
        return;
    }
    for prefetcher in &object.shared().prefetchers {
        prefetcher.on_read(object, range.clone());
    }
    if let Some(ahead) = object.version.runs.advance(range, object.block_size()) {
        fetch_ahead(object, &ahead);
    }
}

/// How much of an unknown object's end to fetch in place of a HEAD, if any.
pub(crate) fn tail_to_guess(store: &Store, key: &str) -> Option<u64> {
    let (shared, options) = (store.shared(), store.options());
    // In a cluster the owner may have those bytes, and cannot be found without the size.
    let is_worthwhile =
        options.prefetch && options.block_fill && shared.has_tier() && shared.peers().is_none();
    shared.prefetchers.iter().filter(|_| is_worthwhile).find_map(|prefetcher| prefetcher.on_first_head(key))
}

/// A read that was announced has to wait for the origin, so it may be the first of a run.
pub(crate) fn note_miss(object: &Object, options: &ResolvedOptions, range: &Range<u64>) {
    if options.prefetch && options.block_fill {
        object.version.runs.begin(range);
    }
}

/// Starts to fetch the missing blocks of `range`. False if some were declined.
pub(crate) fn fetch_ahead(object: &Object, range: &Range<u64>) -> bool {
    let (shared, options) = (object.shared(), object.options());
    if !options.block_fill || !shared.has_tier() {
        return false;
    }
    let keep = Keep { awaited: false, ..Keep::for_read(&options) };
    let fetch = Fetch { pass: Pass::PREFETCHED, ..Fetch::new(object, keep) };
    let (mut blocks, part) = (object.version.blocks(range), part_blocks(shared));
    while !blocks.is_empty() {
        let reserve = |bytes| {
            let room = shared.budget.try_reserve(bytes, Need::Ahead)?;
            object.store.count(Counter::PrefetchBytes, bytes);
            Some(room)
        };
        blocks.start += match fetch.claim(blocks.start..blocks.end.min(blocks.start + part), reserve) {
            Claim::NoRoom => return false,
            Claim::Cached | Claim::Joined(_) => 1,
            Claim::Started(flights) => flights.len() as u32,
        };
    }
    true
}
