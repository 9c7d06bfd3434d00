//! One block on its way from the origin or a peer, shared by every reader that wants it.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::{MAX_PIECE, Reservation, Source, fill};
use crate::cache::Shared;
use crate::host::Mutex;
use crate::memory::BlockBuffer;
use crate::usage::{Access, Pass, Usage};
use crate::version::{BlockKey, Version};
use crate::{Error, ResolvedOptions, Store, Tier};

/// What becomes of a block once it has arrived. Readers that share a flight get the most that any asked.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Keep {
    pub in_memory: bool,
    pub on_disk: bool,
    /// Somebody waits for the fill, so it is not dropped for lack of room in the budget.
    pub awaited: bool,
}

impl Keep {
    pub fn for_read(options: &ResolvedOptions) -> Self {
        let populate = options.block_fill;
        Self { in_memory: populate, on_disk: populate, awaited: populate && !options.async_populate }
    }
}

enum Phase {
    Arriving(BlockBuffer),
    /// `data` is under the flight's reservation and not the memory budget, so that the memory tier
    /// can make room however long a window holds the flight.
    Arrived {
        data: Bytes,
        at: Instant,
    },
    /// Without an error, the task was dropped, as when its runtime shuts down.
    Failed(Option<Error>),
}

struct State {
    phase: Phase,
    /// The reads so far. Once the block has arrived, the tiers record them.
    usage: Usage,
    keep: Keep,
    /// Its object was evicted meanwhile, so it is not kept whoever asks.
    evicted: bool,
}

pub(crate) struct Flight {
    pub version: Arc<Version>,
    pub number: u32,
    state: Mutex<State>,
    /// Whether its fill has ended, however it went.
    settled: AtomicBool,
    from_peer: AtomicBool,
    changed: Notify,
    /// Held until the fetch, the fill and every reader are done with the block.
    _reservation: Reservation,
}

impl Flight {
    pub fn new(version: Arc<Version>, number: u32, keep: Keep, pass: Pass, room: Reservation) -> Arc<Self> {
        let state = State {
            phase: Phase::Arriving(BlockBuffer::EMPTY),
            usage: Usage::new(pass),
            keep,
            evicted: false,
        };
        let (settled, from_peer, changed) = (AtomicBool::new(false), AtomicBool::new(false), Notify::new());
        Arc::new(Self {
            version,
            number,
            state: Mutex::new(state),
            settled,
            from_peer,
            changed,
            _reservation: room,
        })
    }

    pub fn key(&self) -> BlockKey {
        self.version.block_key(self.number)
    }

    /// Where its latest bytes came from.
    pub(super) fn tier(&self) -> Tier {
        if self.from_peer.load(SeqCst) { Tier::Peer } else { Tier::Origin }
    }

    pub fn join(&self, keep: Keep) {
        let ours = &mut self.state.lock().keep;
        ours.in_memory |= keep.in_memory;
        ours.on_disk |= keep.on_disk;
        ours.awaited |= keep.awaited;
    }

    pub(super) fn evict(&self) {
        self.state.lock().evicted = true;
    }

    /// How long there has been nothing to wait for.
    pub(super) fn arrived_for(&self) -> Option<Duration> {
        match self.state.lock().phase {
            Phase::Arrived { at, .. } => Some(at.elapsed()),
            Phase::Failed(_) => Some(Duration::MAX),
            Phase::Arriving(_) => None,
        }
    }

    /// Takes as much of `bytes` as the block lacks. With its last byte, the block goes to the tiers.
    /// Returns how many bytes it took, and whether the block is now whole.
    pub fn feed(self: &Arc<Self>, store: &Store, bytes: &[u8], source: Source) -> (usize, bool) {
        let length = self.version.block_length(self.number) as usize;
        let mut state = self.state.lock();
        self.from_peer.store(source != Source::Origin, SeqCst);
        let Phase::Arriving(buffer) = &mut state.phase else { return (0, true) };
        let taken = bytes.len().min(length - buffer.len());
        if buffer.is_empty() {
            *buffer = store.shared().memory.buffer(length);
        }
        buffer.append(&bytes[..taken]);
        let whole = buffer.len() == length;
        if whole {
            // Under the lock, so that no read's usage and no eviction falls between flight and tiers.
            let data = std::mem::replace(buffer, BlockBuffer::EMPTY).freeze();
            let mut keep = if state.evicted { Keep::default() } else { state.keep };
            keep.on_disk &= source != Source::Owner || store.shared().settings.load().cluster_keep_copies();
            fill::store_block(store, self, data.clone(), state.usage, keep);
            state.phase = Phase::Arrived { data, at: Instant::now() };
        }
        drop(state);
        self.changed.notify_waiters();
        (taken, whole)
    }

    pub(super) fn fail(&self, error: Option<Error>) {
        self.state.lock().phase = Phase::Failed(error);
        self.settle();
    }

    /// Takes no lock, since the disk tier may answer a fill from inside [`feed`](Self::feed).
    pub(super) fn settle(&self) {
        self.settled.store(true, SeqCst);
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

    /// Waits until the block has arrived and its fill has ended.
    pub async fn stored(&self) -> Result<(), Option<Error>> {
        self.wait(|_| self.settled.load(SeqCst).then_some(())).await
    }

    /// Waits for any sign that the origin still has this version.
    pub(super) async fn answered(&self) -> Result<(), Option<Error>> {
        self.wait(|state| {
            (!matches!(&state.phase, Phase::Arriving(buffer) if buffer.is_empty())).then_some(())
        })
        .await
    }

    /// Waits for the start of `range`, and returns as much of it as there is.
    pub(super) async fn read(
        &self,
        shared: &Shared,
        range: Range<u32>,
        touch: bool,
    ) -> Result<(Bytes, Access), Option<Error>> {
        let (start, end) = (range.start as usize, range.end as usize);
        let copy = |data: &[u8]| {
            Bytes::copy_from_slice(&data[start..end.min(data.len()).min(start + MAX_PIECE as usize)])
        };
        let piece = |bytes: &Bytes| range.start..range.start + bytes.len() as u32;
        self.wait(|state| match &state.phase {
            Phase::Arriving(buffer) if buffer.len() > start => {
                let bytes = copy(buffer);
                let access = if touch { state.usage.record(piece(&bytes)) } else { Access::Continued };
                Some((bytes, access))
            }
            Phase::Arrived { data, .. } => {
                shared.memory.read(self.key(), range.clone(), touch).or_else(|| {
                    // A slice would keep the whole block alive, outside every budget.
                    let whole = end - start == data.len() && range.end <= MAX_PIECE;
                    let bytes = if whole { data.clone() } else { copy(data) };
                    let disk = shared.disk.as_ref().filter(|_| touch);
                    let access = disk.and_then(|disk| disk.touch(self.key(), piece(&bytes)));
                    Some((bytes, access.unwrap_or(Access::Continued)))
                })
            }
            _ => None,
        })
        .await
    }
}
