//! The bytes of one write, or of one part of it, until the origin has answered.

use std::collections::VecDeque;
use std::fmt;

use bytes::Bytes;
use tokio::runtime::Handle;

use super::fill::{self, Staged};
use crate::api::Store;
use crate::memory::BlockBuffer;
use crate::{Counter, ObjectInfo};

/// What a piece takes beside its bytes. It also covers the memory tier's overhead for a block.
const PIECE_OVERHEAD: u64 = 256;

/// Keeps the bytes that are being written to an object, and caches them on [`commit`](Self::commit).
///
/// Dropping it leaves nothing. It never waits for room: a write that does not fit is skipped, and counted.
pub struct WriteBuffer {
    store: Store,
    key: String,
    /// How many bytes were appended, whether or not they were kept.
    length: u64,
    expected_length: u64,
    /// `None` once the bytes have been discarded.
    staged: Option<Staged>,
    /// The piece that is being filled, and how many more bytes it takes.
    open: BlockBuffer,
    open_space: usize,
}

impl WriteBuffer {
    /// A buffer for about `expected_length` bytes. `None` if the settings keep this write out of the cache.
    pub fn new(store: &Store, key: &str, expected_length: u64) -> Option<Self> {
        let context = store.context();
        let blocks = &context.path.blocks;
        let settings = store.cache().settings();
        let is_wanted = settings.enable_fill_on_write()
            && context.resolved_options().block_fill
            && !context.is_excluded(key, &settings)
            && blocks.has_tier()
            && Handle::try_current().is_ok();
        if !is_wanted {
            return None;
        }
        let staging = &store.cache().staging;
        let fits = staging.is_within_limit(expected_length, settings.datacache_mem_size());
        Some(Self {
            store: store.clone(),
            key: key.to_owned(),
            length: 0,
            expected_length,
            staged: fits.then(|| Staged { pieces: VecDeque::new(), room: staging.empty_room(blocks) }),
            open: BlockBuffer::EMPTY,
            open_space: 0,
        })
    }

    /// Whether an object of this storage class must be restored before it can be read, so must not be cached.
    pub fn is_archive_class(storage_class: &str) -> bool {
        let class = storage_class.trim().to_ascii_uppercase();
        class == "GLACIER" || class.ends_with("ARCHIVE")
    }

    /// Adds a copy of `data`.
    pub fn append(&mut self, mut data: &[u8]) {
        let length = self.length + data.len() as u64;
        while !data.is_empty() && self.staged.is_some() {
            if self.open_space == 0 {
                // Pieces of the size of a block can be stored without another copy.
                let expected = self.expected_length.saturating_sub(length - data.len() as u64);
                let block_size = self.store.context().path.blocks.block_size;
                self.open_piece(if expected == 0 { block_size } else { expected.min(block_size) });
                continue;
            }
            let (taken, rest) = data.split_at(data.len().min(self.open_space));
            self.open.append(taken);
            self.open_space -= taken.len();
            data = rest;
        }
        self.length = length;
    }

    /// Adds `data` without a copy. Only its length is charged, even if it is a slice of a larger allocation.
    pub(crate) fn append_shared(&mut self, data: Bytes) {
        self.close_piece();
        self.length += data.len() as u64;
        if let Some(staged) = self.reserve(data.len() as u64) {
            staged.pieces.push_back(data);
        }
    }

    /// Adds the bytes of the next part.
    pub fn append_part(&mut self, mut part: Self) {
        self.close_piece();
        part.close_piece();
        self.length += part.length;
        match (&mut self.staged, part.staged) {
            (Some(staged), Some(mut more)) => {
                staged.pieces.append(&mut more.pieces);
                staged.room.take_from(&mut more.room, u64::MAX);
            }
            _ => self.discard(),
        }
    }

    /// Frees the bytes. The write will count as skipped.
    pub fn discard(&mut self) {
        self.staged = None;
        self.open = BlockBuffer::EMPTY;
        self.open_space = 0;
    }

    /// Whether the bytes were discarded, or found no room.
    pub fn is_discarded(&self) -> bool {
        self.staged.is_none()
    }

    /// Caches the bytes as the version that the origin acknowledged. They must be all that a GET of it returns.
    ///
    /// Call this after [`WriteGuard::finish`](crate::WriteGuard::finish). It does not wait for the disk.
    pub async fn commit(mut self, etag: Option<String>, version_id: Option<String>) {
        self.close_piece();
        let context = self.store.context();
        let info = ObjectInfo { etag, version_id, ..ObjectInfo::new(self.length) };
        let version = context.version_of(&self.key, info);
        if !version.is_identifiable(false) {
            return;
        }
        match self.staged {
            Some(staged) => fill::start(&self.store, version, staged).await,
            None => {
                context.count(Counter::DataCacheSkipWriteBytes, self.length);
                context.count(Counter::DataCacheSkipWriteCounter, self.length.div_ceil(version.block_size));
            }
        }
    }

    fn open_piece(&mut self, length: u64) {
        self.close_piece();
        if self.reserve(length).is_some() {
            self.open = self.store.context().path.blocks.memory().buffer(length as usize);
            self.open_space = length as usize;
        }
    }

    fn close_piece(&mut self) {
        self.open_space = 0;
        if let Some(staged) = &mut self.staged
            && !self.open.is_empty()
        {
            staged.pieces.push_back(std::mem::replace(&mut self.open, BlockBuffer::EMPTY).freeze());
        }
    }

    /// Makes room for a piece of `length` bytes, or else discards everything.
    fn reserve(&mut self, length: u64) -> Option<&mut Staged> {
        let path = &self.store.context().path;
        let memory_size = path.settings.load().datacache_mem_size();
        let room = &mut self.staged.as_mut()?.room;
        if !self.store.cache().staging.grow(room, length + PIECE_OVERHEAD, &path.blocks, memory_size) {
            self.discard();
        }
        self.staged.as_mut()
    }
}

impl fmt::Debug for WriteBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WriteBuffer")
            .field("key", &self.key)
            .field("length", &self.length)
            .finish_non_exhaustive()
    }
}
