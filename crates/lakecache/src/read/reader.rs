//! One read of one version, block by block: each from its flight, a tier or a new fetch.

use std::ops::Range;
use std::sync::Arc;

use super::hit::{self, Piece, Probe, Stopwatch};
use super::window::Window;
use super::{Claim, Download, Fetch, Flight, Keep, Need, PARTS_IN_FLIGHT, part_blocks};
use crate::usage::Access;
use crate::{Counter, Error, ErrorKind, Object, ResolvedOptions, Result, Tier, prefetch};

/// After this many setbacks on one block, it is fetched whatever the tiers say.
const SETBACKS_BEFORE_FORCING: u32 = 3;
const MAX_SETBACKS: u32 = 16;

/// How many blocks the disk is told of, once a read has had to wait for it.
const DISK_HINTS: u32 = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// A caller's read: counted, an access, and shown to prefetchers.
    Read,
    /// The cache's own: none of those.
    Peek,
    /// Another node's: an access here, and counted there.
    Peer,
}

/// What stands between the reader and its next piece.
pub(super) enum Obstacle {
    Tier(Probe),
    Flight(Arc<Flight>),
    Detour(Box<Download>),
}

pub(super) struct Reader {
    pub object: Object,
    pub purpose: Purpose,
    options: ResolvedOptions,
    range: Range<u64>,
    position: u64,
    /// The blocks before this one have been looked for, and the missing ones fetched.
    planned: u32,
    announced: bool,
    window: Option<Window>,
    /// Bytes that the I/O adaptor sent to the origin. They are streamed, and not stored again.
    detour: Option<Box<Download>>,
}

impl Reader {
    pub fn new(object: Object, range: Range<u64>, options: ResolvedOptions, purpose: Purpose) -> Self {
        let purpose = if options.for_peer { Purpose::Peer } else { purpose };
        let (position, announced) = (range.start, purpose != Purpose::Read);
        Self { object, purpose, options, range, position, planned: 0, announced, window: None, detour: None }
    }

    pub fn remaining(&self) -> u64 {
        self.range.end - self.position
    }

    /// Holds on to those of `flights` that this read needs.
    pub fn hold(&mut self, flights: impl IntoIterator<Item = Arc<Flight>>) {
        let (blocks, key, keep) = (self.blocks(), self.object.version.key, self.keep());
        let needed = |flight: &Arc<Flight>| flight.version.key == key && blocks.contains(&flight.number);
        let mut flights = flights.into_iter().filter(needed).inspect(|flight| flight.join(keep)).peekable();
        if flights.peek().is_some() {
            self.window.get_or_insert_with(|| Window::new(self.object.shared(), blocks.start)).hold(flights);
        }
    }

    /// The next piece if a tier has it at hand. Something must remain.
    pub fn try_next(&mut self) -> Result<Piece, Obstacle> {
        if let Some(download) = self.detour.take() {
            return Err(Obstacle::Detour(download));
        }
        let (number, within) = self.locate();
        if let Some(flight) = self.window.as_ref().and_then(|window| window.advance_to(number)) {
            return Err(Obstacle::Flight(flight));
        }
        let stopwatch = Stopwatch::start(&self.object);
        match hit::probe(&self.object, number, within, hit::mode(&self.object, &self.options, self.touches()))
        {
            Probe::Hit(piece) => {
                self.timed(stopwatch, piece.tier);
                self.look_ahead();
                Ok(self.advance(piece))
            }
            other => Err(Obstacle::Tier(other)),
        }
    }

    /// Waits out `obstacle`, and any that follow it, for the next piece.
    pub async fn overcome(&mut self, mut obstacle: Obstacle) -> Result<Piece> {
        for setbacks in 0..MAX_SETBACKS {
            let forced = setbacks >= SETBACKS_BEFORE_FORCING;
            let piece = match obstacle {
                Obstacle::Flight(flight) => self.await_flight(&flight).await?,
                Obstacle::Detour(download) => self.follow_detour(download).await?,
                Obstacle::Tier(Probe::Hit(piece)) => Some(piece),
                Obstacle::Tier(Probe::Waiting(read)) if !forced => {
                    self.look_ahead();
                    self.hint_disk();
                    let (stopwatch, (number, within)) = (Stopwatch::unsampled(), self.locate());
                    let hit = read.await;
                    hit.map(|hit| {
                        self.timed(stopwatch, Tier::Disk);
                        hit::from_disk(&self.object, number, within.start, hit, self.touches())
                    })
                }
                Obstacle::Tier(Probe::Diverted) if !forced => self.follow_detour(self.plan_detour()).await?,
                Obstacle::Tier(_) => match self.fetch(forced).await {
                    Some(flight) => self.await_flight(&flight).await?,
                    None => None,
                },
            };
            if let Some(piece) = piece {
                return Ok(self.advance(piece));
            }
            match self.try_next() {
                Ok(piece) => return Ok(piece),
                Err(next) => obstacle = next,
            }
        }
        let message =
            format!("fetches of {} keep being cancelled: is their runtime gone?", self.object.version.name);
        Err(Error::new(ErrorKind::Unavailable, message))
    }

    /// The first fetch that this read has under way. Its answer shows whether the version still exists.
    pub fn first_flight(&self) -> Option<Arc<Flight>> {
        self.window.as_ref()?.first()
    }

    fn blocks(&self) -> Range<u32> {
        self.object.version.blocks(&(self.position..self.range.end))
    }

    /// The block at the position, and the part of it that is wanted.
    fn locate(&self) -> (u32, Range<u32>) {
        let number = self.object.version.block_at(self.position);
        let block = self.object.version.block_range(number);
        (number, (self.position - block.start) as u32..(self.range.end.min(block.end) - block.start) as u32)
    }

    fn keep(&self) -> Keep {
        Keep::for_read(&self.options)
    }

    fn touches(&self) -> bool {
        self.options.populate && self.purpose != Purpose::Peek
    }

    fn timed(&self, stopwatch: Stopwatch, tier: Tier) {
        if self.purpose == Purpose::Read {
            stopwatch.stop(&self.object, tier);
        }
    }

    fn advance(&mut self, piece: Piece) -> Piece {
        let served = self.position..self.position + piece.bytes.len() as u64;
        if self.purpose == Purpose::Read && self.object.shared().accounting {
            self.advise(&served, piece.tier);
        }
        self.position = served.end;
        if self.remaining() == 0 {
            self.window = None;
        }
        piece
    }

    /// Tells the advisor of each block once, with all that this read wants of it, however many pieces that takes.
    fn advise(&self, served: &Range<u64>, tier: Tier) {
        let version = &self.object.version;
        for number in version.blocks(served) {
            let block = version.block_range(number);
            let wanted = block.start.max(self.range.start)..block.end.min(self.range.end);
            if wanted.start >= served.start {
                self.object.shared().advisor.record(
                    version,
                    number,
                    wanted.end - wanted.start,
                    tier != Tier::Origin,
                );
            }
        }
    }

    fn reach(&self) -> u32 {
        self.window.as_ref().map_or(u32::MAX, Window::reach)
    }

    /// Joins or starts the flight of the block at the position. `None` if a tier has it after all.
    async fn fetch(&mut self, forced: bool) -> Option<Arc<Flight>> {
        let (object, blocks) = (self.object.clone(), self.blocks());
        let (budget, fetch) = (&object.shared().budget, Fetch { forced, ..Fetch::new(&object, self.keep()) });
        let one_block = u64::from(object.version.block_length(blocks.start));
        self.window.iter().for_each(Window::widen);
        let run = blocks.start..blocks.end.min(blocks.start + part_blocks(object.shared()).min(self.reach()));
        let mut claim = fetch.claim(run.clone(), |bytes| {
            budget.try_reserve(bytes, Need::Run).or_else(|| budget.try_reserve(one_block, Need::Now))
        });
        if let Claim::NoRoom = claim {
            self.let_go();
            let room = budget.reserve(one_block).await;
            claim = fetch.claim(run, |_| Some(room));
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

    fn let_go(&mut self) {
        self.window.iter().for_each(Window::clear);
        self.planned = 0;
    }

    /// `None` if the flight was abandoned.
    async fn await_flight(&mut self, flight: &Flight) -> Result<Option<Piece>> {
        if flight.arrived_for().is_none() {
            self.window.iter().for_each(Window::widen);
        }
        let first_step = !self.announced;
        self.look_ahead();
        if first_step {
            prefetch::note_miss(&self.object, &self.options, &self.range);
        }
        let (number, within) = self.locate();
        let (shared, awaited, touch) = (self.object.shared(), self.keep().awaited, self.touches());
        let read = async {
            if awaited {
                flight.stored().await?;
            }
            flight.read(shared, within, touch).await
        };
        match read.await {
            Ok((bytes, access)) => Ok(Some(Piece { bytes, number, tier: flight.tier(), access })),
            Err(error) => {
                self.let_go();
                error.map_or(Ok(None), Err)
            }
        }
    }

    /// Fetches the misses after the position, a whole part at a time, as far as window and budget allow.
    fn look_ahead(&mut self) {
        let blocks = self.blocks();
        self.planned = self.planned.max(blocks.start + 1);
        if self.planned < blocks.end {
            let reach = self.reach();
            let part = part_blocks(self.object.shared()).min(reach);
            let horizon = blocks.start.saturating_add(reach.min(part * PARTS_IN_FLIGHT));
            while self.planned < blocks.end && part > 0 && blocks.end.min(self.planned + part) <= horizon {
                if !self.plan(self.planned..blocks.end.min(self.planned + part)) {
                    break;
                }
            }
        }
        // After the read's own fetches, so that guesses take neither their room nor their blocks.
        if !std::mem::replace(&mut self.announced, true) {
            prefetch::announce(&self.object, &self.options, &self.range);
        }
    }

    /// Sees to the first of `blocks`. False if the budget has no room.
    fn plan(&mut self, blocks: Range<u32>) -> bool {
        if self.window.as_ref().is_some_and(|window| window.holds(blocks.start)) {
            self.planned += 1;
            return true;
        }
        let budget = &self.object.shared().budget;
        let claim = Fetch::new(&self.object, self.keep())
            .claim(blocks, |bytes| budget.try_reserve(bytes, Need::Ahead));
        let flights = match claim {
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
        let Some(disk) = &self.object.shared().disk else { return };
        for number in self.blocks().skip(1).take(DISK_HINTS as usize) {
            disk.will_read(self.object.version.block_key(number));
        }
    }

    /// From the position to the end of the run of blocks that the disk is too busy for.
    fn plan_detour(&self) -> Box<Download> {
        let (shared, version, blocks) = (self.object.shared(), &self.object.version, self.blocks());
        let overloaded = |&number: &u32| {
            let (key, latency) = (version.block_key(number), self.object.store.0.latency.expected());
            let busy = shared.disk.as_ref().is_some_and(|disk| disk.is_overloaded(key, latency));
            busy && !shared.memory.contains(key)
        };
        let last = blocks.clone().take(part_blocks(shared) as usize).skip(1).take_while(overloaded).last();
        let end = self.range.end.min(version.block_range(last.unwrap_or(blocks.start)).end);
        self.object.store.count(Counter::DataCacheSkipReadCounter, 1);
        Box::new(Download::pinned(&self.object, self.position..end).without_retries())
    }

    /// `None` once the detour has ended. If it failed, the disk serves the rest of this read, but never
    /// in place of a refusal.
    async fn follow_detour(&mut self, mut download: Box<Download>) -> Result<Option<Piece>> {
        self.look_ahead();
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
        self.detour = Some(download).filter(|download| download.remaining() > 0);
        let (version, end) = (&self.object.version, self.position + bytes.len() as u64);
        self.object.store.count(Counter::DataCacheSkipReadBytes, bytes.len() as u64);
        if let Some(disk) = self.object.shared().disk.as_ref().filter(|_| self.touches()) {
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
