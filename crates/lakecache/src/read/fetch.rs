//! Single flight: a missing block is fetched once, with its missing neighbours, by a task of its own.
//!
//! A block leaves the table of flights only after the tiers have it, and a claim looks at the tiers
//! under the table's lock. So no reader can miss a block in both places.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use bytes::Buf;

use super::relay::{Offer, Promise};
use super::{Download, Flight, Keep, Reservation};
use crate::cache::Shared;
use crate::host::Mutex;
use crate::peers::Sharing;
use crate::usage::Pass;
use crate::version::{BlockKey, Version};
use crate::{Error, Object, Result};

/// How many requests a large read keeps going.
pub(crate) const PARTS_IN_FLIGHT: u32 = 8;

/// Long enough to outweigh a round trip, short enough that several run side by side.
const MAX_PART_BYTES: u64 = 4 << 20;

/// The most blocks in one request.
pub(crate) fn part_blocks(shared: &Shared) -> u32 {
    let share = shared.settings.load().max_inflight_bytes() / 2 / u64::from(PARTS_IN_FLIGHT);
    (share.min(MAX_PART_BYTES) / shared.block_size).max(1) as u32
}

/// Whether every block of `range` is in a tier or being fetched.
pub(crate) fn is_at_hand(shared: &Shared, version: &Version, range: &Range<u64>) -> bool {
    let mut blocks = version.blocks(range).map(|number| version.block_key(number));
    blocks.all(|key| shared.holds(key) || shared.flights.0.lock().contains_key(&key) || shared.holds(key))
}

/// The blocks that are being fetched. The budget bounds them.
#[derive(Default)]
pub(crate) struct Flights(Mutex<HashMap<BlockKey, Arc<Flight>>>);

impl Flights {
    /// Keeps the blocks under way of the versions that `doomed` picks out of the tiers.
    pub fn evict_where(&self, doomed: impl Fn(&Version) -> bool) {
        self.0.lock().values().filter(|flight| doomed(&flight.version)).for_each(|flight| flight.evict());
    }
}

/// What became of the first block that was asked for.
pub(crate) enum Claim {
    Cached,
    Joined(Arc<Flight>),
    /// Its flight, and those of the missing blocks right after it.
    Started(Vec<Arc<Flight>>),
    NoRoom,
}

/// How blocks of one object are to be fetched.
pub(crate) struct Fetch<'a> {
    pub object: &'a Object,
    pub keep: Keep,
    pub pass: Pass,
    /// Fetch the first block even if a tier claims to have it.
    pub forced: bool,
}

impl<'a> Fetch<'a> {
    pub fn new(object: &'a Object, keep: Keep) -> Self {
        Self { object, keep, pass: Pass::UNREAD, forced: false }
    }

    /// Sees to the first of `blocks`. `reserve` is given the bytes of the missing run that starts
    /// there; if it finds room for fewer, the run is cut to them.
    pub fn claim(&self, mut blocks: Range<u32>, reserve: impl FnOnce(u64) -> Option<Reservation>) -> Claim {
        let (shared, version) = (self.object.shared(), &self.object.version);
        let first = version.block_key(blocks.start);
        if !self.forced && shared.holds(first) {
            return Claim::Cached;
        }
        // One request goes to one owner.
        if let Some(sharing) = Sharing::of(&self.object.store, self.object.options()) {
            blocks.end =
                blocks.end.min(version.block_at(sharing.stripe_end(version.block_range(blocks.start).start)));
        }
        let mut table = shared.flights.0.lock();
        if let Some(flight) = table.get(&first) {
            flight.join(self.keep);
            return Claim::Joined(flight.clone());
        }
        let missing = |&number: &u32| {
            let key = version.block_key(number);
            (self.forced && key == first) || !(table.contains_key(&key) || shared.holds(key))
        };
        let run: Vec<u32> = blocks.take_while(missing).collect();
        if run.is_empty() {
            return Claim::Cached;
        }
        let Some(mut room) = reserve(run.iter().map(|&number| u64::from(version.block_length(number))).sum())
        else {
            return Claim::NoRoom;
        };
        let flights: Vec<_> =
            run.into_iter().map_while(|number| self.register(&mut table, number, &mut room)).collect();
        drop(table);
        if flights.is_empty() {
            return Claim::NoRoom;
        }
        let transfer = Transfer::new(Download::pinned(self.object, 0..0).shared(self.object), &flights);
        shared.tasks.spawn(transfer.run());
        Claim::Started(flights)
    }

    /// Takes over a reply that is already open, for those of `blocks` that nobody has.
    pub fn adopt(
        &self,
        download: Download,
        blocks: Range<u32>,
        mut room: Reservation,
    ) -> (Vec<Arc<Flight>>, Transfer) {
        let shared = self.object.shared();
        let mut table = shared.flights.0.lock();
        let mut flights = Vec::new();
        for number in blocks {
            let key = self.object.version.block_key(number);
            if !table.contains_key(&key) && !shared.holds(key) {
                flights.extend(self.register(&mut table, number, &mut room));
            }
        }
        drop(table);
        let transfer = Transfer::new(download.shared(self.object), &flights);
        (flights, transfer)
    }

    fn register(
        &self,
        table: &mut HashMap<BlockKey, Arc<Flight>>,
        number: u32,
        room: &mut Reservation,
    ) -> Option<Arc<Flight>> {
        let version = &self.object.version;
        let room = room.split(u64::from(version.block_length(number)))?;
        let flight = Flight::new(version.clone(), number, self.keep, self.pass, room);
        table.insert(flight.key(), flight.clone());
        Some(flight)
    }
}

/// Feeds one download to its flights. Dropped unfinished, it fails them, so that no reader hangs.
pub(crate) struct Transfer {
    download: Download,
    waiting: VecDeque<Arc<Flight>>,
    error: Option<Error>,
    /// From an origin that ignores ranges: the reply that an earlier part leaves, and ours for a later one.
    offer: Option<Offer>,
    promise: Option<Promise>,
}

impl Transfer {
    fn new(download: Download, flights: &[Arc<Flight>]) -> Self {
        let waiting = flights.iter().cloned().collect();
        let mut transfer = Self { download, waiting, error: None, offer: None, promise: None };
        let (download, range) = (&transfer.download, transfer.range());
        if !range.is_empty() && !download.covers(&range) {
            transfer.offer = download.store().shared().relay.take(download.version().key, range.start);
        }
        if transfer.offer.is_some() || transfer.download.is_overlong() {
            transfer.promise_rest(range.end);
        }
        transfer
    }

    fn range(&self) -> Range<u64> {
        let (version, ends) = (self.download.version(), self.waiting.front().zip(self.waiting.back()));
        ends.map_or(0..0, |(first, last)| {
            version.block_range(first.number).start..version.block_range(last.number).end
        })
    }

    fn promise_rest(&mut self, offset: u64) {
        let version = self.download.version();
        if self.promise.is_none() && offset < version.info.size {
            self.promise = self.download.store().shared().relay.offer(version.key, offset);
        }
    }

    pub async fn run(mut self) {
        if let Some(offer) = self.offer.take()
            && let Ok(rest) = offer.await
        {
            self.download.inherit(rest);
        }
        self.error = self.feed().await.err();
        if let Some((promise, rest)) = self.promise.take().zip(self.download.bequeath()) {
            promise.keep(rest, &self.download.store().shared().tasks);
        }
    }

    async fn feed(&mut self) -> Result<()> {
        let range_of = |flight: &Arc<Flight>| flight.version.block_range(flight.number);
        let Range { start: mut offset, end } = self.range();
        self.download.aim(offset..end);
        while let Some(mut chunk) = self.download.next().await? {
            if self.download.is_overlong() {
                self.promise_rest(end);
            }
            while let Some(flight) = self.waiting.front().filter(|_| !chunk.is_empty()) {
                // An adopted reply can hold blocks that others have.
                let (taken, whole) = match range_of(flight).start.saturating_sub(offset) {
                    0 => flight.feed(self.download.store(), &chunk, self.download.source()),
                    gap => (gap.min(chunk.len() as u64) as usize, false),
                };
                chunk.advance(taken);
                offset += taken as u64;
                if whole {
                    self.retire_first();
                }
            }
        }
        Ok(())
    }

    fn retire_first(&mut self) -> Option<Arc<Flight>> {
        let flight = self.waiting.pop_front()?;
        self.download.store().shared().flights.0.lock().remove(&flight.key());
        Some(flight)
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        // Out of the table first, so that a reader that tries again does not find the failure.
        let failed: Vec<_> = std::iter::from_fn(|| self.retire_first()).collect();
        failed.iter().for_each(|flight| flight.fail(self.error.clone()));
    }
}
