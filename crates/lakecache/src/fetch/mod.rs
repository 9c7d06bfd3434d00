//! The fetch engine: it gets missing blocks from a peer or the origin, each only once.
//!
//! A block on its way is a [`Flight`], which any number of readers share. A `transfer` feeds the flights of
//! adjacent blocks from one [`Download`], in a task of its own. All flights together fit the budget.
//!
//! A block leaves the flight table only after the tiers have it, and `claim` checks the tiers under that lock.
//! So a reader always finds the block in one of the two.
//! Locks are taken in this order: the table, a flight, and then either tier.

mod download;
mod flight;
mod relay;
mod reply;
mod sparse;
mod transfer;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arc_swap::{ArcSwap, ArcSwapOption};

pub(crate) use self::download::{Download, OriginObserver, Target};
pub(crate) use self::flight::Flight;
use self::flight::FlightTable;
use self::relay::Relay;
pub(crate) use self::transfer::Transfer;
use self::transfer::TransferContext;
use crate::blocks::{BlockStore, FillOptions};
use crate::budget::{Budget, Demand, Reservation};
use crate::origin::OriginClient;
use crate::peers::{PeerClient, Peers};
use crate::tasks::Tasks;
use crate::usage::Pass;
use crate::version::{BlockKey, Version};
use crate::{Counter, ResolvedOptions, Settings, join_ranges};

/// How many requests a large read keeps going.
pub(crate) const PARTS_IN_FLIGHT: u32 = 8;

/// The most bytes in one request: enough to outweigh a round trip, and few enough that several run in parallel.
const MAX_PART_BYTES: u64 = 4 << 20;

/// What became of the first block that was asked for.
pub(crate) enum Claim {
    Cached,
    Joined(Arc<Flight>),
    /// Its flight, and those of the missing blocks right after it.
    Started(Vec<Arc<Flight>>),
    NoRoom,
}

/// How blocks are to be fetched.
#[derive(Clone, Copy)]
pub(crate) struct FetchOptions {
    pub fill: FillOptions,
    /// Nobody has asked for the blocks yet.
    pub is_prefetch: bool,
    /// Fetch the first block even if a tier claims to have it.
    pub forced: bool,
}

impl FetchOptions {
    pub fn for_read(options: &ResolvedOptions) -> Self {
        Self { fill: FillOptions::for_read(options), is_prefetch: false, forced: false }
    }
}

pub(crate) struct Fetcher {
    context: Arc<TransferContext>,
    budget: Arc<Budget>,
    peers: ArcSwapOption<Arc<dyn Peers>>,
    observer: Arc<dyn OriginObserver>,
}

impl Fetcher {
    pub fn new(
        blocks: Arc<BlockStore>,
        budget: Arc<Budget>,
        tasks: Arc<Tasks>,
        settings: Arc<ArcSwap<Settings>>,
        observer: Arc<dyn OriginObserver>,
    ) -> Self {
        let context = TransferContext {
            flights: FlightTable::default(),
            relay: Relay::default(),
            blocks,
            budget: budget.clone(),
            tasks,
            settings,
        };
        Self { context: Arc::new(context), budget, peers: ArcSwapOption::empty(), observer }
    }

    pub fn set_peers(&self, peers: Option<Arc<dyn Peers>>) {
        self.peers.store(peers.map(Arc::new));
    }

    pub fn peers(&self) -> Option<Arc<dyn Peers>> {
        self.peers.load().as_deref().cloned()
    }

    /// The cluster, if there is one and `options` allow reading from it.
    pub fn peer_client(&self, origin: &OriginClient, options: ResolvedOptions) -> Option<PeerClient> {
        Some(PeerClient {
            peers: options.sharing.then(|| self.peers())??,
            store: origin.name.clone(),
            settings: self.context.settings.load_full(),
            options,
            origin_latency: origin.measured_latency().unwrap_or_default(),
        })
    }

    /// The most blocks in one request.
    pub fn part_blocks(&self) -> u32 {
        let share = self.context.settings.load().max_inflight_bytes() / 2 / u64::from(PARTS_IN_FLIGHT);
        (share.min(MAX_PART_BYTES) / self.context.blocks.block_size).max(1) as u32
    }

    pub fn is_cached_or_fetching(&self, version: &Version, range: &Range<u64>) -> bool {
        version.blocks(range).all(|number| {
            self.is_present(version.block_key(number))
                || self.is_in_fragments(version, &version.part_in_block(number, range))
        })
    }

    /// Whether fragments that are cached or being fetched hold all of `range`.
    pub fn is_in_fragments(&self, version: &Version, range: &Range<u64>) -> bool {
        let mut fragments = version.fragments(range);
        !fragments.is_empty() && fragments.all(|number| self.is_present(version.block_key(number)))
    }

    fn is_present(&self, key: BlockKey) -> bool {
        let TransferContext { flights, blocks, .. } = &*self.context;
        // The second look at the tiers finds a block that arrived between the first two looks.
        blocks.is_cached(key) || flights.lock().contains_key(&key) || blocks.is_cached(key)
    }

    /// Joins the flight of a block, if it has one.
    pub fn join(&self, key: BlockKey, fill: FillOptions) -> Option<Arc<Flight>> {
        self.context.flights.lock().get(&key).inspect(|flight| flight.join(fill)).cloned()
    }

    /// Keeps the blocks that are being fetched under `prefix` out of the tiers.
    pub fn cancel_fills_under(&self, store: &str, prefix: &str) {
        let flights = self.context.flights.lock();
        let under_prefix = flights.values().filter(|flight| flight.version.name.is_under(store, prefix));
        under_prefix.for_each(|flight| flight.cancel_fill());
    }

    /// A download of `range` from the origin that bypasses the tiers. Nothing is sent yet.
    pub fn download(&self, target: Target<'_>, range: Range<u64>) -> Download {
        self.observed(Download::new(target, range))
    }

    /// Makes a download report the origin's refusals.
    pub fn observed(&self, download: Download) -> Download {
        download.with_observer(self.observer.clone())
    }

    /// Starts a fetch for the first of `blocks` and the missing ones right after it, or joins one that is running.
    ///
    /// `reserve` is given the bytes of those blocks. If it finds room for fewer, fewer blocks are fetched.
    pub fn claim(
        &self,
        target: Target<'_>,
        mut blocks: Range<u32>,
        options: FetchOptions,
        reserve: impl FnOnce(u64) -> Option<Reservation>,
    ) -> Claim {
        let version = target.version;
        let store = &self.context.blocks;
        let first = version.block_key(blocks.start);
        if !options.forced && store.is_cached(first) {
            return Claim::Cached;
        }
        let peers = self.peer_client(target.origin, target.options);
        if let Some(peers) = &peers {
            // One request goes to one owner.
            let stripe_end = peers.stripe_end(version.block_range(blocks.start).start);
            blocks.end = blocks.end.min(version.block_at(stripe_end));
        }
        let mut table = self.context.flights.lock();
        if let Some(flight) = table.get(&first) {
            flight.join(options.fill);
            return Claim::Joined(flight.clone());
        }
        let is_missing = |&number: &u32| {
            let key = version.block_key(number);
            (options.forced && key == first) || !(table.contains_key(&key) || store.is_cached(key))
        };
        let missing: Vec<u32> = blocks.take_while(is_missing).collect();
        if missing.is_empty() {
            return Claim::Cached;
        }
        let bytes = missing.iter().map(|&number| u64::from(version.block_length(number))).sum();
        let Some(mut room) = reserve(bytes) else { return Claim::NoRoom };
        let register = |number| register(&mut table, version, number, options, &mut room);
        let flights: Vec<_> = missing.into_iter().map_while(register).collect();
        drop(table);
        if flights.is_empty() {
            return Claim::NoRoom;
        }
        let download = self.download(target, 0..0).with_peers(peers);
        self.context.tasks.spawn(Transfer::new(self.context.clone(), download, &flights).run());
        Claim::Started(flights)
    }

    /// Feeds those of `blocks` that are missing from `download`, whose reply may be open already.
    /// The caller must run the transfer.
    pub fn adopt(
        &self,
        target: Target<'_>,
        download: Download,
        blocks: impl IntoIterator<Item = u32>,
        options: FetchOptions,
        mut room: Reservation,
    ) -> (Vec<Arc<Flight>>, Transfer) {
        let mut table = self.context.flights.lock();
        let mut flights = Vec::new();
        for number in blocks {
            let key = target.version.block_key(number);
            if !table.contains_key(&key) && !self.context.blocks.is_cached(key) {
                flights.extend(register(&mut table, target.version, number, options, &mut room));
            }
        }
        drop(table);
        let download = download.with_peers(self.peer_client(target.origin, target.options));
        let transfer = Transfer::new(self.context.clone(), download, &flights);
        (flights, transfer)
    }

    /// Starts to fetch the missing blocks of `range`, which nobody waits for. False if some were declined,
    /// for lack of room or because the origin is throttling.
    pub fn prefetch(&self, target: Target<'_>, range: &Range<u64>) -> bool {
        let Some(options) = self.prefetch_options(target) else { return false };
        let part = self.part_blocks();
        let mut blocks = target.version.blocks(range);
        while !blocks.is_empty() {
            let reserve = |bytes| {
                let room = self.budget.try_reserve(bytes, Demand::Prefetch)?;
                target.origin.tally.add(Counter::PrefetchBytes, bytes);
                Some(room)
            };
            let next = blocks.start..blocks.end.min(blocks.start + part);
            blocks.start += match self.claim(target, next, options, reserve) {
                Claim::NoRoom => return false,
                Claim::Cached | Claim::Joined(_) => 1,
                Claim::Started(flights) => flights.len() as u32,
            };
        }
        true
    }

    /// Like [`prefetch`](Self::prefetch), but it fetches only fragments of the blocks that are little used.
    /// Returns the offset from which on it declined, if it did.
    pub fn prefetch_sparse(&self, target: Target<'_>, ranges: &[Range<u64>]) -> Option<u64> {
        let version = target.version;
        if self.peers().is_some() {
            // Peers share whole blocks only.
            let blocks = |range: &Range<u64>| range.start - range.start % version.block_size..range.end;
            let joined = join_ranges(ranges.iter().map(blocks), version.block_size - 1);
            return joined.iter().find(|range| !self.prefetch(target, range)).map(|range| range.start);
        }
        let Some(options) = self.prefetch_options(target) else { return Some(0) };
        let is_present = |number| self.is_present(version.block_key(number));
        let missing = sparse::missing(version, ranges.iter().cloned(), is_present);
        for numbers in sparse::requests(version, &missing, u64::from(self.part_blocks()) * version.block_size)
        {
            let bytes = numbers.iter().map(|&number| u64::from(version.block_length(number))).sum();
            let Some(room) = self.budget.try_reserve(bytes, Demand::Prefetch) else {
                return Some(version.block_range(numbers[0]).start);
            };
            let download = self.download(target, 0..0);
            let (flights, transfer) = self.adopt(target, download, numbers.iter().copied(), options, room);
            target
                .origin
                .tally
                .add(Counter::PrefetchBytes, flights.iter().map(|flight| flight.length()).sum());
            self.context.tasks.spawn(transfer.run());
        }
        None
    }

    /// `None` if nothing is to be prefetched now.
    fn prefetch_options(&self, target: Target<'_>) -> Option<FetchOptions> {
        let is_useful = target.options.block_fill && self.context.blocks.has_tier();
        let fill = FillOptions { awaited: false, ..FillOptions::for_read(&target.options) };
        let options = FetchOptions { fill, is_prefetch: true, forced: false };
        (is_useful && !target.origin.is_throttling()).then_some(options)
    }
}

/// Enters a new flight in the table, if `room` still covers its block.
fn register(
    table: &mut HashMap<BlockKey, Arc<Flight>>,
    version: &Arc<Version>,
    number: u32,
    options: FetchOptions,
    room: &mut Reservation,
) -> Option<Arc<Flight>> {
    let room = room.split(u64::from(version.block_length(number)))?;
    let pass = if options.is_prefetch { Pass::PREFETCHED } else { Pass::UNREAD };
    let flight = Flight::new(version.clone(), number, options.fill, pass, room);
    table.insert(flight.key(), flight.clone());
    Some(flight)
}
