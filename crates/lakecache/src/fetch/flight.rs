//! One block on its way from the origin or a peer, shared by every reader that wants it.
//!
//! A wait on a flight fails with `Some(error)` if the fetch failed, and with `None` if its task was dropped.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::blocks::{BlockStore, FillOptions, MAX_PIECE, NewBlock, Piece};
use crate::budget::Reservation;
use crate::counters::Tally;
use crate::host::Mutex;
use crate::memory::BlockBuffer;
use crate::peers::Source;
use crate::usage::{Access, Pass, Usage};
use crate::version::{BlockKey, Version};
use crate::{Error, Tier};

/// The blocks that are being fetched. The budget bounds their number.
pub(super) type FlightTable = Mutex<HashMap<BlockKey, Arc<Flight>>>;

/// Where a block goes once it is whole.
pub(super) struct Sink<'a> {
    pub blocks: &'a BlockStore,
    pub tally: &'a Tally,
    /// Whether a block from its owner goes to this node's disk too.
    pub keeps_copies: bool,
}

enum Phase {
    Arriving(BlockBuffer),
    /// `data` counts against the flight's reservation and not the memory tier's budget.
    /// So that tier can make room however long a reader holds the flight.
    Arrived {
        data: Bytes,
        at: Instant,
    },
    Failed(Option<Error>),
}

struct State {
    phase: Phase,
    /// The reads so far. Once the block has arrived, the tiers record them.
    usage: Usage,
    /// The union of what its readers asked for.
    fill: FillOptions,
    /// Its object was evicted meanwhile, so it is not stored.
    is_fill_cancelled: bool,
}

pub(crate) struct Flight {
    pub version: Arc<Version>,
    pub number: u32,
    state: Mutex<State>,
    has_fill_ended: AtomicBool,
    is_from_peer: AtomicBool,
    changed: Notify,
    /// Held until the fetch, the fill and every reader are done with the block.
    _reservation: Reservation,
}

impl Flight {
    pub(super) fn new(
        version: Arc<Version>,
        number: u32,
        fill: FillOptions,
        pass: Pass,
        room: Reservation,
    ) -> Arc<Self> {
        let state = State {
            phase: Phase::Arriving(BlockBuffer::EMPTY),
            usage: Usage::new(pass),
            fill,
            is_fill_cancelled: false,
        };
        Arc::new(Self {
            version,
            number,
            state: Mutex::new(state),
            has_fill_ended: AtomicBool::new(false),
            is_from_peer: AtomicBool::new(false),
            changed: Notify::new(),
            _reservation: room,
        })
    }

    pub fn key(&self) -> BlockKey {
        self.version.block_key(self.number)
    }

    /// Where the block lies in its object.
    pub fn range(&self) -> Range<u64> {
        self.version.block_range(self.number)
    }

    pub fn length(&self) -> u64 {
        self.version.block_length(self.number).into()
    }

    /// Merges another reader's fill options into the flight's.
    pub fn join(&self, fill: FillOptions) {
        let ours = &mut self.state.lock().fill;
        ours.in_memory |= fill.in_memory;
        ours.on_disk |= fill.on_disk;
        ours.awaited |= fill.awaited;
        ours.warm |= fill.warm;
    }

    pub(super) fn cancel_fill(&self) {
        self.state.lock().is_fill_cancelled = true;
    }

    /// How long ago the block arrived, or `None` if it is still arriving.
    pub fn time_since_arrival(&self) -> Option<Duration> {
        match self.state.lock().phase {
            Phase::Arrived { at, .. } => Some(at.elapsed()),
            Phase::Failed(_) => Some(Duration::MAX),
            Phase::Arriving(_) => None,
        }
    }

    /// Takes as much of `bytes` as the block lacks. With its last byte, the block goes to the tiers.
    /// Returns how many bytes it took, and whether the block is now whole.
    pub(super) fn feed(
        self: &Arc<Self>,
        bytes: &[u8],
        source: Source,
        tier: Tier,
        sink: Sink<'_>,
    ) -> (usize, bool) {
        let length = self.length() as usize;
        let mut state = self.state.lock();
        self.is_from_peer.store(tier == Tier::Peer, SeqCst);
        let Phase::Arriving(buffer) = &mut state.phase else { return (0, true) };
        let taken = bytes.len().min(length - buffer.len());
        if buffer.is_empty() {
            *buffer = sink.blocks.memory().buffer(length);
        }
        buffer.append(&bytes[..taken]);
        let is_whole = buffer.len() == length;
        if is_whole {
            // This happens under the lock, so that no read and no eviction falls between flight and tiers.
            let data = std::mem::replace(buffer, BlockBuffer::EMPTY).freeze();
            let mut fill = if state.is_fill_cancelled { FillOptions::default() } else { state.fill };
            fill.on_disk &= source != Source::Owner || sink.keeps_copies;
            let version = self.version.clone();
            let block = NewBlock { version, number: self.number, data: data.clone(), usage: state.usage };
            let flight = self.clone();
            sink.blocks.put(block, fill, sink.tally, move || flight.end_fill());
            state.phase = Phase::Arrived { data, at: Instant::now() };
        }
        drop(state);
        self.changed.notify_waiters();
        (taken, is_whole)
    }

    pub(super) fn fail(&self, error: Option<Error>) {
        self.state.lock().phase = Phase::Failed(error);
        self.end_fill();
    }

    /// Takes no lock, since a tier may end the fill from inside [`feed`](Self::feed).
    fn end_fill(&self) {
        self.has_fill_ended.store(true, SeqCst);
        self.changed.notify_waiters();
    }

    async fn wait<T>(&self, mut ready: impl FnMut(&mut State) -> Option<T>) -> Result<T, Option<Error>> {
        loop {
            let changed = self.changed.notified();
            {
                let mut state = self.state.lock();
                if let Phase::Failed(error) = &state.phase {
                    return Err(error.clone());
                }
                if let Some(value) = ready(&mut state) {
                    return Ok(value);
                }
            }
            changed.await;
        }
    }

    /// Waits until the block has arrived, and the tiers have stored or dropped it.
    pub async fn wait_for_fill(&self) -> Result<(), Option<Error>> {
        self.wait(|_| self.has_fill_ended.load(SeqCst).then_some(())).await
    }

    /// Waits for the first byte, which shows that this version still exists.
    pub async fn wait_for_first_byte(&self) -> Result<(), Option<Error>> {
        let is_empty = |phase: &Phase| matches!(phase, Phase::Arriving(buffer) if buffer.is_empty());
        self.wait(|state| (!is_empty(&state.phase)).then_some(())).await
    }

    /// Waits for the start of `range`, and returns as much of it as has arrived.
    /// With `touch`, the read counts as an access.
    pub async fn read(
        &self,
        blocks: &BlockStore,
        range: Range<u32>,
        touch: bool,
    ) -> Result<Piece, Option<Error>> {
        let start = range.start as usize;
        let end = range.end as usize;
        let copy = |data: &[u8]| {
            Bytes::copy_from_slice(&data[start..end.min(data.len()).min(start + MAX_PIECE as usize)])
        };
        let range_of = |bytes: &Bytes| range.start..range.start + bytes.len() as u32;
        let read = self.wait(|state| match &state.phase {
            Phase::Arriving(buffer) if buffer.len() > start => {
                let bytes = copy(buffer);
                let access = if touch { state.usage.record(range_of(&bytes)) } else { Access::Continued };
                Some((bytes, access))
            }
            Phase::Arrived { data, .. } => {
                blocks.memory().read(self.key(), range.clone(), touch).or_else(|| {
                    // A slice would keep the whole block alive, outside every budget.
                    let is_whole = end - start == data.len() && range.end <= MAX_PIECE;
                    let bytes = if is_whole { data.clone() } else { copy(data) };
                    let disk = blocks.disk().filter(|_| touch);
                    let access = disk.and_then(|disk| disk.touch(self.key(), range_of(&bytes)));
                    Some((bytes, access.unwrap_or(Access::Continued)))
                })
            }
            _ => None,
        });
        let (bytes, access) = read.await?;
        let tier = if self.is_from_peer.load(SeqCst) { Tier::Peer } else { Tier::Origin };
        Ok(Piece { bytes, number: self.number, tier, access })
    }
}
