//! Cuts an acknowledged write into blocks, and stores them here and on their owners in the cluster.
//!
//! They go to the disk, where they start on probation. Only without a disk do they go to memory, into the room
//! that they were staged in. The first batch is readable at once. The others follow as the disk takes them.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use tokio::sync::oneshot;

use super::staging::Room;
use crate::Counter;
use crate::api::Store;
use crate::blocks::{BlockStore, FillOptions, NewBlock};
use crate::peers::{Command, PeerObject};
use crate::usage::{Pass, Usage};
use crate::version::Version;

/// How much waits for the disk at one time, so that the fills of reads do not queue behind a large write.
const BATCH_BYTES: u64 = 8 << 20;

/// The bytes of a write, in pieces of any length.
pub(super) struct Staged {
    pub pieces: VecDeque<Bytes>,
    pub room: Room,
}

/// An ETag that is made of a file's time and size can come back with other bytes after two quick writes.
/// So this removes the blocks that are cached under a new write's ETag, if they differ from what was written.
async fn remove_outdated_blocks(blocks: &BlockStore, version: &Version, staged: &Staged) {
    let is_md5 = |etag: &str| {
        let digest = etag.split_once('-').map_or(etag, |(digest, _parts)| digest);
        digest.len() == 32 && digest.bytes().all(|digit| digit.is_ascii_hexdigit())
    };
    let numbers = version.blocks(&(0..version.info.size));
    let is_cached = |number| blocks.is_cached(version.block_key(number));
    if version.info.strong_etag().is_some_and(is_md5) || !numbers.clone().any(is_cached) {
        return;
    }
    let mut pieces = staged.pieces.clone();
    for number in numbers {
        let written = take_block(&mut pieces, version.block_length(number), true, blocks);
        if blocks.read_whole(version, number).await.is_some_and(|cached| cached != written) {
            if let Err(error) = blocks.remove_under(&version.name.store, &version.name.key).await {
                tracing::warn!(object = %version.name, %error, "could not record the removal of outdated blocks");
            }
            return;
        }
    }
}

/// Takes the next `length` bytes off `pieces`. Unless `may_slice`, the result owns its buffer.
fn take_block(pieces: &mut VecDeque<Bytes>, length: u32, may_slice: bool, blocks: &BlockStore) -> Bytes {
    let length = length as usize;
    while pieces.pop_front_if(|piece| piece.is_empty()).is_some() {}
    if let Some(piece) = pieces.front_mut().filter(|piece| may_slice && piece.len() >= length) {
        return piece.split_to(length);
    }
    let mut block = blocks.memory().buffer(length);
    while let Some(mut piece) = pieces.pop_front() {
        let taken = piece.len().min(length - block.len());
        block.append(&piece[..taken]);
        if taken < piece.len() {
            piece.advance(taken);
            pieces.push_front(piece);
            break;
        }
    }
    block.freeze()
}

pub(super) async fn start(store: &Store, version: Arc<Version>, staged: Staged) {
    let path = &store.context().path;
    let cancellations = *store.cache().staging.cancellations.lock();
    remove_outdated_blocks(&path.blocks, &version, &staged).await;
    store.open_listed(&version.name.key, version.info.clone());
    let mut fill = Fill {
        store: store.clone(),
        remaining: version.blocks(&(0..version.info.size)),
        version,
        staged,
        to_disk: path.blocks.has_usable_disk(),
        cancellations,
    };
    let first_batch = fill.start_batch();
    if fill.remaining.is_empty() && path.fetcher.peers().is_none() {
        return;
    }
    path.tasks.spawn(async move {
        join_all(first_batch).await;
        while !fill.remaining.is_empty() {
            tokio::task::yield_now().await;
            join_all(fill.start_batch()).await;
        }
    });
}

struct Fill {
    store: Store,
    version: Arc<Version>,
    staged: Staged,
    remaining: Range<u32>,
    to_disk: bool,
    /// The count when this fill began.
    cancellations: u64,
}

impl Fill {
    /// Hands the next blocks on. Each future ends when its block is stored.
    fn start_batch(&mut self) -> Vec<BoxFuture<'static, ()>> {
        let count = BATCH_BYTES.div_ceil(self.version.block_size) as usize;
        let numbers: Vec<_> = self.remaining.by_ref().take(count).collect();
        numbers.into_iter().filter_map(|number| self.start_block(number)).collect()
    }

    fn start_block(&mut self, number: u32) -> Option<BoxFuture<'static, ()>> {
        let length = self.version.block_length(number);
        let context = self.store.context();
        let data = take_block(&mut self.staged.pieces, length, self.to_disk, &context.path.blocks);
        let staging = &self.store.cache().staging;
        let mut room = staging.empty_room(&context.path.blocks);
        // Each block that is left takes an equal share of the room.
        let share = self.staged.room.bytes().div_ceil((self.remaining.end - number).into());
        room.take_from(&mut self.staged.room, share);

        let cancellations = staging.cancellations.lock();
        if *cancellations != self.cancellations {
            context.count(Counter::DataCacheSkipWriteBytes, length.into());
            context.count(Counter::DataCacheSkipWriteCounter, 1);
            return None;
        }
        // The memory tier charges a block itself. Otherwise it stays charged here, until it is stored.
        let room = self.to_disk.then(|| Arc::new(room));
        let sent = self.send_to_owner(number, &data);
        let (done, stored) = oneshot::channel();
        if sent.is_none() || context.path.settings.load().cluster_keep_copies() {
            let block =
                NewBlock { version: self.version.clone(), number, data, usage: Usage::new(Pass::UNREAD) };
            let options =
                FillOptions { in_memory: !self.to_disk, on_disk: self.to_disk, awaited: true, warm: false };
            let room = room.clone();
            context.path.blocks.put(block, options, context.tally(), move || {
                drop(room);
                let _ = done.send(());
            });
        }
        let finished = async move {
            if let Some(sent) = sent {
                sent.await;
            }
            drop(room);
            let _ = stored.await;
        };
        Some(finished.boxed())
    }

    /// `None` if no other node owns the block.
    fn send_to_owner(&self, number: u32, data: &Bytes) -> Option<impl Future<Output = ()> + use<>> {
        let peers = self.store.context().peer_client()?;
        let Version { name, info, .. } = &*self.version;
        let owner = peers.owner(&name.key, self.version.block_range(number).start)?;
        let object = PeerObject::new(name, None);
        let command = Command::Keep {
            object,
            version: info.clone(),
            number,
            pinned_until: None,
            data: Some(data.clone()),
        };
        Some(async move { drop(peers.send_command(owner, command).await) })
    }
}
