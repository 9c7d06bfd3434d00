//! Draining: a node hands its blocks to their next owners, and those store them.

use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use futures::stream::{self, StreamExt};
use tokio::sync::oneshot;

use crate::blocks::{FillOptions, NewBlock};
use crate::peers::{Command, Outcome, PeerObject, Peers, stripe_bytes};
use crate::read::ReadPath;
use crate::usage::{Pass, Usage};
use crate::version::{Version, is_fragment};
use crate::{Error, ErrorKind, Object, Result};

const BLOCKS_AT_ONCE: usize = 8;

/// What became of a drained node's blocks.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Drained {
    /// Bytes sent to their next owners.
    pub sent_bytes: u64,
    /// Bytes that their next owners had already.
    pub present_bytes: u64,
    /// Bytes whose next owners could not be reached, or had no room.
    pub lost_bytes: u64,
}

enum Handover {
    Sent,
    AlreadyPresent,
}

/// The cluster, if it has another node that can take blocks.
pub(super) fn other_nodes(path: &ReadPath) -> Result<Arc<dyn Peers>> {
    let has_other =
        |peers: &Arc<dyn Peers>| peers.members().iter().any(|node| !node.is_self && !node.draining);
    path.fetcher.peers().filter(has_other).ok_or_else(|| {
        let message = "there is no other node to hand the blocks to: see cluster_listen and cluster_seeds";
        Error::new(ErrorKind::Unsupported, message)
    })
}

pub(super) async fn hand_over_all(path: &ReadPath, peers: &dyn Peers) -> Drained {
    // Fragments date from before the node joined a cluster. Peers share whole blocks only.
    let blocks = path.blocks.hottest_first().filter(|&(_, number)| !is_fragment(number));
    let handovers = blocks.map(|(version, number)| async move {
        (version.block_length(number), hand_over(path, peers, &version, number).await)
    });
    // The box spares the compiler a proof that the closure above is `Send`, which it cannot make.
    let handovers: Box<dyn Iterator<Item = _> + Send> = Box::new(handovers);
    let mut handovers = stream::iter(handovers).buffer_unordered(BLOCKS_AT_ONCE);
    let mut drained = Drained::default();
    while let Some((length, handover)) = handovers.next().await {
        *match handover {
            Some(Handover::Sent) => &mut drained.sent_bytes,
            Some(Handover::AlreadyPresent) => &mut drained.present_bytes,
            None => &mut drained.lost_bytes,
        } += u64::from(length);
    }
    drained
}

/// `None` if the block's next owner does not have it afterwards.
async fn hand_over(path: &ReadPath, peers: &dyn Peers, version: &Version, number: u32) -> Option<Handover> {
    let stripe = version.block_range(number).start / stripe_bytes(version.block_size);
    let owner = peers.owner(&version.name.store, &version.name.key, stripe)?;
    let pinned_until = path.blocks.pinned_until(version.block_key(number));
    let timeout = path.settings.load().cluster_timeout_seconds();
    let offer = |data| {
        let object = PeerObject::new(&version.name, None);
        peers.send_command(
            owner,
            Command::Keep { object, version: version.info.clone(), number, pinned_until, data },
            timeout,
        )
    };
    if offer(None).await? == Outcome::Done {
        return Some(Handover::AlreadyPresent);
    }
    let data = path.blocks.read_whole(version, number).await?;
    (offer(Some(data)).await? == Outcome::Done).then_some(Handover::Sent)
}

/// Stores a draining node's block. The outcome is [`Outcome::Needed`] if it is still missing afterwards.
pub(super) async fn take_over(
    object: &Object,
    number: u32,
    pinned_until: Option<SystemTime>,
    data: Option<Bytes>,
) -> Result<Outcome> {
    let version = &object.version;
    if !object.is_cacheable() || !version.blocks(&(0..object.size())).contains(&number) {
        let message = format!("this node does not store that block of {}", version.name);
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    let blocks = &object.path().blocks;
    let key = version.block_key(number);
    let to_disk = blocks.has_usable_disk();
    if let Some(data) = data.filter(|data| data.len() == version.block_length(number) as usize) {
        let _room = object.path().budget.reserve(data.len() as u64).await;
        // A block in memory must own its buffer, and this one is a part of a message.
        let mut buffer = blocks.memory().buffer(data.len());
        buffer.append(&data);
        let block = NewBlock {
            version: version.clone(),
            number,
            data: buffer.freeze(),
            usage: Usage::new(Pass::UNREAD),
        };
        let fill = FillOptions { in_memory: !to_disk, on_disk: true, awaited: true, warm: false };
        let (done, stored) = oneshot::channel();
        blocks.put(block, fill, object.context.tally(), move || _ = done.send(()));
        let _ = stored.await;
    }
    if let Some(until) = pinned_until {
        blocks.pin(key, until);
    }
    let is_stored = if to_disk { blocks.on_disk(key) } else { blocks.in_memory(key) };
    Ok(if is_stored { Outcome::Done } else { Outcome::Needed })
}
