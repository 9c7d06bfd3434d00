//! Bounds the memory that slow clients hold.
//!
//! A client that stops reading leaves a piece of its reply unsent, outside the cache's budgets. Such pieces may
//! take an eighth of `max_inflight_bytes` together. Past that, a connection drops its piece, notes the range, and
//! reads it from the cache again once the socket has room.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use futures::FutureExt;
use futures::future::BoxFuture;
use lakecache::{Cache, Object};
use tokio::io::AsyncWrite;

/// Less than this is not worth reading again.
const MIN_DROPPED_BYTES: usize = 16 << 10;
/// The start of a dropped piece is kept, because only a write can show that the socket has room.
const KEPT_BYTES: usize = 1 << 10;
/// hyper queues fewer than this.
const MAX_PIECES: usize = 32;

/// A reply's extension, which says that its body can be read again.
#[derive(Clone)]
pub(super) struct CachedBody {
    object: Object,
    /// The offset in the object of the body's next byte.
    offset: u64,
}

impl CachedBody {
    /// `None` if the range is small, or the cache does not keep the object.
    pub fn new(object: &Object, range: &Range<u64>) -> Option<Self> {
        let is_large = range.end - range.start >= MIN_DROPPED_BYTES as u64;
        (is_large && object.is_cacheable()).then(|| Self { object: object.clone(), offset: range.start })
    }
}

/// The pieces of the current reply that hyper was given last. Their addresses tell which bytes it is writing.
pub(super) struct Pieces {
    body: CachedBody,
    /// Each piece's addresses, and the offset in the object of its end. The newest is first.
    recent: VecDeque<(Range<usize>, u64)>,
}

impl Pieces {
    pub fn new(body: CachedBody) -> Self {
        Self { body, recent: VecDeque::new() }
    }

    pub fn push(&mut self, piece: &[u8]) {
        self.body.offset += piece.len() as u64;
        self.recent.truncate(MAX_PIECES - 1);
        self.recent.push_front((addresses(piece), self.body.offset));
    }

    /// The range of the object that `slice` holds, if it is the unsent end of a piece.
    fn locate(&self, slice: &[u8]) -> Option<Range<u64>> {
        let unsent = addresses(slice);
        let (_, end) =
            self.recent.iter().find(|(piece, _)| piece.end == unsent.end && piece.start <= unsent.start)?;
        Some(end - slice.len() as u64..*end)
    }
}

fn addresses(bytes: &[u8]) -> Range<usize> {
    bytes.as_ptr().addr()..bytes.as_ptr().addr() + bytes.len()
}

/// The bytes that all blocked connections hold.
pub(super) struct UnsentBudget {
    cache: Cache,
    held_bytes: AtomicU64,
}

impl UnsentBudget {
    pub fn new(cache: Cache) -> Self {
        Self { cache, held_bytes: AtomicU64::new(0) }
    }
}

/// What one connection has taken from hyper and has yet to send.
pub(super) struct Backlog<'a> {
    budget: &'a UnsentBudget,
    reserved_bytes: u64,
    parts: VecDeque<Part>,
}

enum Part {
    Kept(Bytes),
    Dropped(Object, Range<u64>),
    Reading(Object, Range<u64>, BoxFuture<'static, lakecache::Result<Bytes>>),
}

impl<'a> Backlog<'a> {
    pub fn new(budget: &'a UnsentBudget) -> Self {
        Self { budget, reserved_bytes: 0, parts: VecDeque::new() }
    }

    /// Called when the socket is full. Either hyper keeps `slices`, which are then charged to the budget, or the
    /// backlog takes them all over and returns their length.
    pub fn take_over(&mut self, slices: &[IoSlice<'_>], pieces: &Pieces) -> Option<usize> {
        let length: usize = slices.iter().map(|slice| slice.len()).sum();
        // Even a short slice keeps its whole piece in memory.
        let held = pieces.recent.front().map_or(0, |(piece, _)| piece.len()).max(length);
        if self.reserved_bytes > 0 || held < MIN_DROPPED_BYTES || self.try_reserve(held as u64) {
            return None;
        }
        for slice in slices {
            self.parts.extend(split(slice, pieces.locate(slice).map(|range| (&pieces.body.object, range))));
        }
        Some(length)
    }

    fn try_reserve(&mut self, bytes: u64) -> bool {
        let limit = self.budget.cache.settings().max_inflight_bytes() / 8;
        self.reserved_bytes = bytes;
        if self.budget.held_bytes.fetch_add(bytes, Relaxed) + bytes > limit {
            self.release();
        }
        self.reserved_bytes > 0
    }

    /// Called when hyper holds nothing more.
    pub fn release(&mut self) {
        if self.reserved_bytes > 0 {
            self.budget.held_bytes.fetch_sub(std::mem::take(&mut self.reserved_bytes), Relaxed);
        }
    }

    /// Sends all of the backlog. `progress` is called for each write.
    pub fn poll_send(
        &mut self,
        stream: &mut (impl AsyncWrite + Unpin),
        context: &mut Context<'_>,
        progress: impl Fn(),
    ) -> Poll<io::Result<()>> {
        while let Some(part) = self.parts.front_mut() {
            match part {
                Part::Kept(bytes) => {
                    ready!(poll_write_all(stream, context, bytes, &progress))?;
                    self.parts.pop_front();
                }
                Part::Dropped(object, range) => {
                    let read = reread(object.clone(), range.clone()).boxed();
                    *part = Part::Reading(object.clone(), range.clone(), read);
                }
                Part::Reading(object, range, read) => {
                    let mut bytes = ready!(read.poll_unpin(context)).map_err(io::Error::other)?;
                    let written = poll_write_all(stream, context, &mut bytes, &progress);
                    let rest = split(&bytes, Some((object, range.end - bytes.len() as u64..range.end)));
                    self.parts.pop_front();
                    rest.into_iter().rev().for_each(|part| self.parts.push_front(part));
                    ready!(written)?;
                }
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl Drop for Backlog<'_> {
    fn drop(&mut self) {
        self.release();
    }
}

/// The bytes were counted as served when they were first read.
async fn reread(object: Object, range: Range<u64>) -> lakecache::Result<Bytes> {
    object.peek(range).await
}

/// Copies `bytes`, or only their start if they are many and `source` says where to find the rest.
fn split(bytes: &[u8], source: Option<(&Object, Range<u64>)>) -> Vec<Part> {
    match source.filter(|_| bytes.len() >= MIN_DROPPED_BYTES) {
        Some((object, range)) => vec![
            Part::Kept(Bytes::copy_from_slice(&bytes[..KEPT_BYTES])),
            Part::Dropped(object.clone(), range.start + KEPT_BYTES as u64..range.end),
        ],
        None => vec![Part::Kept(Bytes::copy_from_slice(bytes))],
    }
}

fn poll_write_all(
    stream: &mut (impl AsyncWrite + Unpin),
    context: &mut Context<'_>,
    bytes: &mut Bytes,
    progress: &impl Fn(),
) -> Poll<io::Result<()>> {
    while !bytes.is_empty() {
        match ready!(Pin::new(&mut *stream).poll_write(context, bytes))? {
            0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
            written => bytes.advance(written),
        }
        progress();
    }
    Poll::Ready(Ok(()))
}
