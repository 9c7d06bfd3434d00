//! Warming: loading blocks that nobody is reading, and waiting until they are stored.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::stream::{self, StreamExt, TryStreamExt};

use super::WarmOptions;
use crate::blocks::FillOptions;
use crate::budget::Demand;
use crate::fetch::{Claim, FetchOptions, Flight, PARTS_IN_FLIGHT};
use crate::host::{self, Mutex};
use crate::peers::{Command, Outcome, PeerObject};
use crate::read::{self, Context};
use crate::version::{BlockKey, VersionKey};
use crate::{Error, ErrorKind, Get, Object, ObjectInfo, PopulateMode, ReadOptions, Result, Warmed};

const OBJECTS_AT_ONCE: usize = 16;
const STRIPES_AT_ONCE: usize = 4;

/// How many runs of blocks a warm-up remembers, to check at its end that they are all still there.
const MAX_REMEMBERED_RUNS: usize = 1 << 20;

/// The longest pin. It keeps the arithmetic on times in range.
const MAX_PIN: Duration = Duration::from_secs(100 * 365 * 86_400);

pub(super) async fn warm_prefix(
    context: &Arc<Context>,
    prefix: &str,
    options: WarmOptions,
) -> Result<Warmed> {
    let warming = Warming::begin(context, options).await?;
    let warm = |(key, info)| warming.object(key, info);
    read::list_objects(context, prefix).try_for_each_concurrent(OBJECTS_AT_ONCE, warm).await?;
    Ok(warming.finish())
}

/// Loads these ranges of an object whatever the populate mode, and returns once they are stored.
pub async fn warm_ranges(object: &Object, ranges: &[Range<u64>], pin: Option<Duration>) -> Result<Warmed> {
    let warming = Warming::begin(&object.context, WarmOptions { pin, ..WarmOptions::default() }).await?;
    warming.update(|warmed| warmed.objects = 1);
    warming.load(&object.with_options(Warming::read_options()), ranges).await?;
    Ok(warming.finish())
}

/// Blocks of one version that were loaded. All but the last are whole.
struct Run {
    version: VersionKey,
    blocks: Range<u32>,
    last_length: u32,
}

struct Warming<'a> {
    context: &'a Arc<Context>,
    options: WarmOptions,
    pin_until: Option<SystemTime>,
    /// With a disk to warm, memory is left to the blocks that readers are using.
    to_disk: bool,
    warmed: Mutex<Warmed>,
    runs: Mutex<Vec<Run>>,
}

impl<'a> Warming<'a> {
    async fn begin(context: &'a Arc<Context>, options: WarmOptions) -> Result<Self> {
        context.path.blocks.ready().await;
        let to_disk = context.path.blocks.has_usable_disk();
        if options.pin.is_some() && !to_disk {
            let message = "pins are kept by the disk tier, and this cache has none: set datacache_disk_path";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let pin_until = options.pin.map(|duration| host::time_of_day() + duration.min(MAX_PIN));
        Ok(Self { context, options, pin_until, to_disk, warmed: Mutex::default(), runs: Mutex::default() })
    }

    fn read_options() -> ReadOptions {
        let options =
            ReadOptions::default().with_scan_datacache(true).with_populate_mode(PopulateMode::Always);
        options.with_async_populate(false).with_prefetch(false)
    }

    fn update(&self, change: impl FnOnce(&mut Warmed)) {
        let mut warmed = self.warmed.lock();
        change(&mut warmed);
        self.options.progress.iter().for_each(|progress| progress(&warmed));
    }

    async fn object(&self, key: String, info: ObjectInfo) -> Result<()> {
        self.update(|warmed| warmed.objects += 1);
        let listed = read::open_listed(self.context, &key, info);
        // A listing may lack the validator, and cannot end a denial. Both cases fall back to a HEAD.
        let mut outcome = if listed.bypass.is_none() { Some(self.selected(listed).await) } else { None };
        outcome.take_if(|outcome| {
            outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::VersionChanged)
        });
        let outcome = match outcome {
            Some(outcome) => outcome,
            None => {
                async { self.selected(read::head(self.context, &key, Get::default()).await?).await }.await
            }
        };
        match outcome {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }

    async fn selected(&self, object: Object) -> Result<()> {
        let object = object.with_options(Self::read_options());
        match &self.options.selector {
            Some(selector) => self.load(&object, &selector.ranges(&object).await?).await,
            None => self.load(&object, std::slice::from_ref(&(0..object.size()))).await,
        }
    }

    async fn load(&self, object: &Object, ranges: &[Range<u64>]) -> Result<()> {
        let version = &object.version;
        if !object.is_cacheable() {
            let bytes: u64 =
                ranges.iter().map(|range| range.end.min(object.size()).saturating_sub(range.start)).sum();
            self.update(|warmed| {
                warmed.total_bytes += bytes;
                warmed.unstored_bytes += bytes;
            });
            return Ok(());
        }
        let runs = merge_runs(ranges.iter().map(|range| version.blocks(range)).collect());
        let bytes =
            |run: &Range<u32>| version.block_range(run.end - 1).end - version.block_range(run.start).start;
        self.update(|warmed| warmed.total_bytes += runs.iter().map(bytes).sum::<u64>());
        let runs = self.delegate(object, runs).await;
        let mut flights = VecDeque::new();
        for run in &runs {
            self.start(object, run.clone(), &mut flights).await?;
        }
        while let Some(flight) = flights.pop_front() {
            self.wait_for(flight).await?;
        }
        for blocks in runs {
            let run = Run { version: version.key, last_length: version.block_length(blocks.end - 1), blocks };
            let mut remembered = self.runs.lock();
            if remembered.len() < MAX_REMEMBERED_RUNS { remembered.push(run) } else { self.verify(&run) }
        }
        Ok(())
    }

    /// Has other nodes warm the stripes that they own. Returns the blocks that are left to this one.
    async fn delegate(&self, object: &Object, runs: Vec<Range<u32>>) -> Vec<Range<u32>> {
        let Some(peers) = &object.path().fetcher.peer_client(&self.context.origin, object.options()) else {
            return runs;
        };
        let version = &object.version;
        let mut stripes = Vec::new();
        for run in runs {
            let mut start = version.block_range(run.start).start;
            let end = version.block_range(run.end - 1).end;
            while start < end {
                stripes.push(start..end.min(peers.stripe_end(start)));
                start = peers.stripe_end(start);
            }
        }
        let left = |range: Range<u64>| async move {
            let blocks = version.blocks(&range);
            let Some(owner) = peers.owner(object.key(), range.start) else { return Some(blocks) };
            let named = PeerObject::new(&version.name, object.version_id.as_deref());
            let command =
                Command::Warm { object: named, version: version.info.clone(), range, pin: self.options.pin };
            let Some(Outcome::Warmed(theirs)) = peers.send_command(owner, command).await else {
                return Some(blocks);
            };
            self.update(|warmed| {
                warmed.cached_bytes += theirs.cached_bytes;
                warmed.fetched_bytes += theirs.fetched_bytes;
                warmed.pinned_bytes += theirs.pinned_bytes;
                warmed.unstored_bytes += theirs.unstored_bytes;
            });
            None
        };
        let left: Vec<_> = stream::iter(stripes).map(left).buffer_unordered(STRIPES_AT_ONCE).collect().await;
        merge_runs(left.into_iter().flatten().collect())
    }

    /// Starts the flights of `blocks`, and waits for earlier ones to stay within a window and the budget.
    async fn start(
        &self,
        object: &Object,
        mut blocks: Range<u32>,
        flights: &mut VecDeque<Arc<Flight>>,
    ) -> Result<()> {
        let path = object.path();
        let version = &object.version;
        let fill = FillOptions { in_memory: !self.to_disk, on_disk: true, awaited: true, warm: true };
        let part = path.fetcher.part_blocks();
        let mut room = None;
        while !blocks.is_empty() {
            let key = version.block_key(blocks.start);
            let length = u64::from(version.block_length(blocks.start));
            let claim = if self.is_stored(key) {
                Claim::Cached
            } else if flights.len() as u32 + part > part * PARTS_IN_FLIGHT {
                Claim::NoRoom
            } else {
                // A block that only memory has must still reach the disk.
                let options = FetchOptions { fill, is_prefetch: false, forced: path.blocks.in_memory(key) };
                let reserve =
                    |bytes| room.take().or_else(|| path.budget.try_reserve(bytes, Demand::Prefetch));
                path.fetcher.claim(
                    object.target(),
                    blocks.start..blocks.end.min(blocks.start + part),
                    options,
                    reserve,
                )
            };
            room = None;
            let before = flights.len();
            match claim {
                Claim::Cached => self.note_stored(key, length, |warmed| &mut warmed.cached_bytes),
                Claim::Joined(flight) => flights.push_back(flight),
                Claim::Started(started) => flights.extend(started),
                Claim::NoRoom => {
                    match flights.pop_front() {
                        Some(flight) => self.wait_for(flight).await?,
                        None => room = Some(path.budget.reserve(length).await),
                    }
                    continue;
                }
            }
            blocks.start += (flights.len() - before).max(1) as u32;
        }
        Ok(())
    }

    async fn wait_for(&self, flight: Arc<Flight>) -> Result<()> {
        // A flight whose task was dropped shows as unstored at the end.
        if let Err(Some(error)) = flight.wait_for_fill().await {
            return Err(error);
        }
        self.note_stored(flight.key(), flight.length(), |warmed| &mut warmed.fetched_bytes);
        Ok(())
    }

    fn note_stored(&self, block: BlockKey, length: u64, figure: impl FnOnce(&mut Warmed) -> &mut u64) {
        if let Some(disk) = self.context.path.blocks.disk() {
            disk.expect_reads(block);
        }
        let pinned = self.pin_until.is_some_and(|until| self.context.path.blocks.pin(block, until));
        self.update(|warmed| {
            *figure(warmed) += length;
            warmed.pinned_bytes += if pinned { length } else { 0 };
        });
    }

    /// Whether the tier that is being warmed has the block.
    fn is_stored(&self, block: BlockKey) -> bool {
        let blocks = &self.context.path.blocks;
        if self.to_disk { blocks.on_disk(block) } else { blocks.in_memory(block) }
    }

    fn verify(&self, run: &Run) {
        let whole = self.context.path.blocks.block_size;
        let lost =
            run.blocks.clone().filter(|&number| !self.is_stored(BlockKey { version: run.version, number }));
        let bytes: u64 = lost
            .map(|number| if number + 1 == run.blocks.end { run.last_length.into() } else { whole })
            .sum();
        self.warmed.lock().unstored_bytes += bytes;
    }

    fn finish(self) -> Warmed {
        self.runs.lock().iter().for_each(|run| self.verify(run));
        self.warmed.into_inner()
    }
}

/// The same blocks in order, with no two runs touching.
fn merge_runs(mut runs: Vec<Range<u32>>) -> Vec<Range<u32>> {
    runs.retain(|run| !run.is_empty());
    runs.sort_unstable_by_key(|run| run.start);
    runs.dedup_by(|next, run| {
        let touches = next.start <= run.end;
        run.end = if touches { run.end.max(next.end) } else { run.end };
        touches
    });
    runs
}
