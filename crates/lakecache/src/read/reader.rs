//! Reads one range of one version, block by block: each from its flight, a tier or a new fetch.

use std::ops::Range;
use std::sync::Arc;

use super::Object;
use super::hit::Stopwatch;
use super::window::Window;
use crate::blocks::{FillOptions, Lookup, Piece};
use crate::budget::{Demand, Reservation};
use crate::disk::ReadMode;
use crate::fetch::{Claim, Download, FetchOptions, Flight, PARTS_IN_FLIGHT};
use crate::usage::Access;
use crate::{Counter, Error, ErrorKind, ResolvedOptions, Result, Tier};

/// After this many attempts at one block, it is fetched whatever the tiers say.
const ATTEMPTS_BEFORE_FORCING: u32 = 3;
const MAX_ATTEMPTS: u32 = 16;

/// Once a read has waited for the disk, this many of its next blocks are prefetched into the page cache.
const DISK_HINTS: u32 = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// A caller's read. It is counted, is an access, and is shown to the prefetcher.
    Read,
    /// The cache's own read, which is none of those.
    Peek,
    /// Another node's read. It is an access here, and is counted there.
    Peer,
}

/// What the reader must wait for to get its next piece.
pub(super) enum Wait {
    /// The tiers' answer, which was no hit.
    Tiers(Lookup),
    Flight(Arc<Flight>),
    Diverted(Box<Download>),
}

pub(super) struct Reader {
    pub object: Object,
    pub purpose: Purpose,
    options: ResolvedOptions,
    range: Range<u64>,
    pub position: u64,
    /// The blocks before this one have been looked up, and the missing ones are being fetched.
    planned: u32,
    /// The block whose wanted part is read from fragments, since it is not cached whole.
    in_fragments: Option<u32>,
    has_told_prefetcher: bool,
    window: Option<Window>,
    /// Bytes that the I/O adaptor takes from the origin in place of a busy disk. They are not stored again.
    diverted: Option<Box<Download>>,
}

impl Reader {
    pub fn new(object: Object, range: Range<u64>, options: ResolvedOptions, purpose: Purpose) -> Self {
        let purpose = if options.for_peer { Purpose::Peer } else { purpose };
        Self {
            object,
            purpose,
            options,
            position: range.start,
            range,
            planned: 0,
            in_fragments: None,
            has_told_prefetcher: purpose != Purpose::Read || !options.prefetches(),
            window: None,
            diverted: None,
        }
    }

    pub fn remaining(&self) -> u64 {
        self.range.end - self.position
    }

    /// Holds on to those of `flights` that this read needs.
    pub fn hold(&mut self, flights: impl IntoIterator<Item = Arc<Flight>>) {
        let blocks = self.blocks();
        let key = self.object.version.key;
        let fill = FillOptions::for_read(&self.options);
        let is_needed = |flight: &Arc<Flight>| flight.version.key == key && blocks.contains(&flight.number);
        let mut flights =
            flights.into_iter().filter(is_needed).inspect(|flight| flight.join(fill)).peekable();
        if flights.peek().is_some() {
            let path = self.object.path();
            let new_window = || Window::new(&path.tasks, path.budget.clone(), blocks.start);
            self.window.get_or_insert_with(new_window).hold(flights);
        }
    }

    /// The next piece, if a tier can give it without waiting. Some bytes must remain.
    pub fn try_next(&mut self) -> Result<Piece, Wait> {
        if let Some(download) = self.diverted.take() {
            return Err(Wait::Diverted(download));
        }
        if let Some(flight) = self.window.as_ref().and_then(|window| window.advance_to(self.blocks().start)) {
            return Err(Wait::Flight(flight));
        }
        let (number, within) = self.locate();
        let stopwatch = Stopwatch::start(&self.object);
        let origin_latency = self.options.io_adaptor.then(|| self.object.context.origin.expected_latency());
        let mode = ReadMode { touch: self.is_access(), origin_latency };
        match self.object.path().blocks.get(&self.object.version, number, within, mode) {
            Lookup::Hit(piece) => {
                self.record_time(stopwatch, piece.tier);
                self.look_ahead(piece.access == Access::FirstAfterPrefetch);
                Ok(self.advance(piece))
            }
            other => Err(Wait::Tiers(other)),
        }
    }

    /// Waits for the next piece. If the fetch was cancelled or the disk read failed, it looks the block up again.
    pub async fn next_after(&mut self, mut wait: Wait) -> Result<Piece> {
        for attempts in 0..MAX_ATTEMPTS {
            let forced = attempts >= ATTEMPTS_BEFORE_FORCING;
            let piece = match wait {
                Wait::Flight(flight) => self.read_flight(&flight).await?,
                Wait::Diverted(download) => self.read_diverted(download).await?,
                Wait::Tiers(Lookup::Hit(piece)) => Some(piece),
                Wait::Tiers(Lookup::Waiting(read)) if !forced => {
                    self.look_ahead(false);
                    self.hint_disk();
                    let stopwatch = Stopwatch::unsampled();
                    let (number, within) = self.locate();
                    read.await.map(|hit| {
                        self.record_time(stopwatch, Tier::Disk);
                        let blocks = &self.object.path().blocks;
                        blocks.finish_disk_read(
                            &self.object.version,
                            number,
                            within.start,
                            hit,
                            self.is_access(),
                        )
                    })
                }
                Wait::Tiers(Lookup::Diverted) if !forced => self.read_diverted(self.divert()).await?,
                Wait::Tiers(_) => match self.fetch(forced).await {
                    Some(flight) => self.read_flight(&flight).await?,
                    None => None,
                },
            };
            if let Some(piece) = piece {
                return Ok(self.advance(piece));
            }
            match self.try_next() {
                Ok(piece) => return Ok(piece),
                Err(next) => wait = next,
            }
        }
        let message =
            format!("fetches of {} keep being cancelled: is their runtime gone?", self.object.version.name);
        Err(Error::new(ErrorKind::Unavailable, message))
    }

    /// The first fetch that this read has running. Its answer shows whether the version still exists.
    pub fn first_flight(&self) -> Option<Arc<Flight>> {
        self.window.as_ref()?.first()
    }

    /// The blocks that remain.
    fn blocks(&self) -> Range<u32> {
        self.object.version.blocks(&(self.position..self.range.end))
    }

    /// The block or fragment at the position, and the part of it that is wanted.
    fn locate(&self) -> (u32, Range<u32>) {
        let version = &self.object.version;
        let mut number = version.block_at(self.position);
        if self.in_fragments == Some(number) {
            number = version.fragments(&(self.position..self.range.end)).start;
        }
        (number, self.wanted_of(number))
    }

    /// What remains to be read of the block or fragment at the position, in offsets within it.
    fn wanted_of(&self, number: u32) -> Range<u32> {
        let block = self.object.version.block_range(number);
        (self.position - block.start) as u32..(self.range.end.min(block.end) - block.start) as u32
    }

    /// Whether a block is not cached, but fragments hold all that this read still wants of it.
    fn is_in_fragments(&self, number: u32) -> bool {
        let path = self.object.path();
        let version = &self.object.version;
        !path.blocks.is_cached(version.block_key(number))
            && path
                .fetcher
                .is_in_fragments(version, &version.part_in_block(number, &(self.position..self.range.end)))
    }

    /// Whether this read counts for the eviction order.
    fn is_access(&self) -> bool {
        self.options.populate && self.purpose != Purpose::Peek
    }

    fn record_time(&self, stopwatch: Stopwatch, tier: Tier) {
        if self.purpose == Purpose::Read {
            stopwatch.stop(&self.object, tier);
        }
    }

    fn advance(&mut self, piece: Piece) -> Piece {
        let served = self.position..self.position + piece.bytes.len() as u64;
        if self.purpose == Purpose::Read {
            self.tell_advisor(&served, piece.tier);
        }
        self.position = served.end;
        if self.remaining() == 0 {
            self.window = None;
        }
        piece
    }

    /// Reports each block once, with all that this read wants of it, however many pieces that takes.
    fn tell_advisor(&self, served: &Range<u64>, tier: Tier) {
        let version = &self.object.version;
        for number in version.blocks(served) {
            let block = version.block_range(number);
            let wanted = version.part_in_block(number, &self.range);
            if wanted.start >= served.start {
                let within = (wanted.start - block.start) as u32..(wanted.end - block.start) as u32;
                self.object.path().advisor.record(version, number, within, tier != Tier::Origin);
            }
        }
    }

    fn window_limit(&self) -> u32 {
        self.window.as_ref().map_or(u32::MAX, Window::limit)
    }

    fn claim(
        &self,
        mut blocks: Range<u32>,
        forced: bool,
        reserve: impl FnOnce(u64) -> Option<Reservation>,
    ) -> Claim {
        let remaining = self.blocks();
        if remaining.len() > 1 && blocks.end == remaining.end && self.is_in_fragments(blocks.end - 1) {
            blocks.end -= 1;
        }
        if blocks.is_empty() {
            return Claim::Cached;
        }
        let options = FetchOptions { forced, ..FetchOptions::for_read(&self.options) };
        self.object.path().fetcher.claim(self.object.target_with(self.options), blocks, options, reserve)
    }

    /// Joins or starts the flight of the block at the position. `None` if a tier has it after all.
    async fn fetch(&mut self, forced: bool) -> Option<Arc<Flight>> {
        let blocks = self.blocks();
        self.in_fragments = Some(blocks.start).filter(|&number| !forced && self.is_in_fragments(number));
        if self.in_fragments.is_some() {
            let key = self.object.version.block_key(self.locate().0);
            return self.object.path().fetcher.join(key, FillOptions::for_read(&self.options));
        }
        let budget = self.object.path().budget.clone();
        let one_block = u64::from(self.object.version.block_length(blocks.start));
        self.window.iter().for_each(Window::widen);
        let part = self.object.path().fetcher.part_blocks().min(self.window_limit());
        let part = blocks.start..blocks.end.min(blocks.start + part);
        let mut claim = self.claim(part.clone(), forced, |bytes| {
            budget
                .try_reserve(bytes, Demand::Adjacent)
                .or_else(|| budget.try_reserve(one_block, Demand::Blocking))
        });
        if let Claim::NoRoom = claim {
            self.release_flights();
            let room = budget.reserve(one_block).await;
            claim = self.claim(part, forced, |_| Some(room));
        }
        let flights = match claim {
            Claim::Cached | Claim::NoRoom => return None,
            Claim::Joined(flight) => vec![flight],
            Claim::Started(flights) => flights,
        };
        let first = flights.first().cloned();
        self.hold(flights);
        first
    }

    fn release_flights(&mut self) {
        self.window.iter().for_each(Window::clear);
        self.planned = 0;
    }

    /// `None` if the flight's task was dropped.
    async fn read_flight(&mut self, flight: &Flight) -> Result<Option<Piece>> {
        if flight.time_since_arrival().is_none() {
            self.window.iter().for_each(Window::widen);
        }
        self.look_ahead(true);
        let within = self.wanted_of(flight.number);
        let blocks = &self.object.path().blocks;
        let waits_for_fill = FillOptions::for_read(&self.options).awaited;
        let is_access = self.is_access();
        let read = async {
            if waits_for_fill {
                flight.wait_for_fill().await?;
            }
            flight.read(blocks, within, is_access).await
        };
        match read.await {
            Ok(piece) => Ok(Some(piece)),
            Err(error) => {
                self.release_flights();
                error.map_or(Ok(None), Err)
            }
        }
    }

    /// Fetches the misses after the position, a whole part at a time, as far as window and budget allow.
    /// `is_cold` says that the current block was fetched for this read or prefetched.
    fn look_ahead(&mut self, is_cold: bool) {
        let blocks = self.blocks();
        self.planned = self.planned.max(blocks.start + 1);
        if self.planned < blocks.end {
            let limit = self.window_limit();
            let part = self.object.path().fetcher.part_blocks().min(limit);
            let horizon =
                blocks.start.saturating_add(limit.min(part * PARTS_IN_FLIGHT).min(self.earned_lead(part)));
            while self.planned < blocks.end && part > 0 && blocks.end.min(self.planned + part) <= horizon {
                if !self.plan(self.planned..blocks.end.min(self.planned + part)) {
                    break;
                }
            }
        }
        // This comes after the read's own fetches, so that prefetches take neither their room nor their blocks.
        if !std::mem::replace(&mut self.has_told_prefetcher, true) {
            self.object.path().prefetcher.on_read(&self.object, &self.range, is_cold);
        }
    }

    /// How many blocks a read may fetch ahead. Some clients request a whole file and drop it after a few bytes.
    /// So a read to the end of a file starts with one part, and its look-ahead grows as the client reads.
    fn earned_lead(&self, part: u32) -> u32 {
        if self.range.end < self.object.size() || self.purpose != Purpose::Read {
            return u32::MAX;
        }
        let read = self.object.version.blocks(&(self.range.start..self.position)).len() as u32;
        part.saturating_add(read.saturating_mul(2))
    }

    /// Starts or joins a fetch for the first of `blocks`, if it is missing. False if the budget has no room.
    fn plan(&mut self, blocks: Range<u32>) -> bool {
        if self.window.as_ref().is_some_and(|window| window.contains(blocks.start)) {
            self.planned += 1;
            return true;
        }
        let budget = &self.object.path().budget;
        let flights = match self.claim(blocks, false, |bytes| budget.try_reserve(bytes, Demand::Prefetch)) {
            Claim::NoRoom => return false,
            Claim::Cached => Vec::new(),
            Claim::Joined(flight) => vec![flight],
            Claim::Started(flights) => flights,
        };
        self.planned += flights.len().max(1) as u32;
        if !flights.is_empty() {
            self.hold(flights);
        }
        true
    }

    fn hint_disk(&self) {
        let Some(disk) = self.object.path().blocks.disk() else { return };
        for number in self.blocks().skip(1).take(DISK_HINTS as usize) {
            disk.will_read(self.object.version.block_key(number));
        }
    }

    /// A download from the position to the last of the adjacent blocks that the disk is too busy for.
    fn divert(&self) -> Box<Download> {
        let path = self.object.path();
        let version = &self.object.version;
        let blocks = self.blocks();
        let latency = self.object.context.origin.expected_latency();
        let is_slow = |&number: &u32| path.blocks.is_slower_than(version.block_key(number), latency);
        let last =
            blocks.clone().take(path.fetcher.part_blocks() as usize).skip(1).take_while(is_slow).last();
        let end = self.range.end.min(version.block_range(last.unwrap_or(blocks.start)).end);
        self.object.count(Counter::DataCacheSkipReadCounter, 1);
        Box::new(
            path.fetcher
                .download(self.object.target_with(self.options), self.position..end)
                .without_retries(),
        )
    }

    /// `None` once the download has ended. If it failed, the disk serves the rest of this read, unless the
    /// origin refused it.
    async fn read_diverted(&mut self, mut download: Box<Download>) -> Result<Option<Piece>> {
        self.look_ahead(false);
        let bytes = match download.next().await {
            Ok(Some(bytes)) => bytes,
            Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::NotFound) => {
                return Err(error);
            }
            ended => {
                self.options.io_adaptor &= ended.is_ok();
                return Ok(None);
            }
        };
        self.diverted = Some(download).filter(|download| download.remaining() > 0);
        let version = &self.object.version;
        let end = self.position + bytes.len() as u64;
        self.object.count(Counter::DataCacheSkipReadBytes, bytes.len() as u64);
        if let Some(disk) = self.object.path().blocks.disk().filter(|_| self.is_access()) {
            for number in version.blocks(&(self.position..end)) {
                let block = version.block_range(number);
                let within = |offset: u64| (offset.clamp(block.start, block.end) - block.start) as u32;
                disk.touch(version.block_key(number), within(self.position)..within(end));
            }
        }
        let number = version.block_at(self.position);
        Ok(Some(Piece { bytes, number, tier: Tier::Origin, access: Access::Continued }))
    }
}
