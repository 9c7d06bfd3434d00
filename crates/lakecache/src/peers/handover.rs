//! Draining: a node gives up its stripes and hands its blocks to their next owners.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use futures::stream::{self, StreamExt};

use super::{Order, Outcome, PeerObject, Peers, stripe_bytes};
use crate::disk::{DiskRead, ReadMode};
use crate::read::{Flight, Keep, Source};
use crate::usage::Pass;
use crate::version::{BlockKey, Version};
use crate::{Cache, Error, ErrorKind, Object, Result};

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

impl Cache {
    /// Stops owning any part of the cluster's data, and hands this node's blocks to their next owners,
    /// hottest first. The node goes on serving its own readers, and can then be stopped at no cost.
    pub async fn drain(&self) -> Result<Drained> {
        let has_heir =
            |peers: &Arc<dyn Peers>| peers.members().iter().any(|node| !node.is_self && !node.draining);
        let Some(peers) = self.0.peers().filter(has_heir) else {
            let message =
                "there is no other node to hand the blocks to: see cluster_listen and cluster_seeds";
            return Err(Error::new(ErrorKind::Unsupported, message));
        };
        peers.stop_owning().await;
        self.ready().await;
        self.flush().await;
        let in_memory = self.0.memory.hottest_first();
        let seen: HashSet<_> = in_memory.iter().map(|(version, number)| version.block_key(*number)).collect();
        let mut on_disk = self.0.disk.as_ref().map(|disk| disk.hottest_first()).unwrap_or_default();
        on_disk.retain(|key| !seen.contains(key));
        let blocks = in_memory.into_iter().chain(on_disk.into_iter().filter_map(|key| {
            let (name, info, _) = self.0.disk.as_ref()?.describe(key)?;
            Some((Arc::new(Version::new(name, info, self.0.block_size)), key.number))
        }));

        let mut drained = Drained::default();
        let handovers = blocks.map(|(version, number)| self.hand_over(&*peers, version, number));
        let handovers: Box<dyn Iterator<Item = _> + Send> = Box::new(handovers);
        let mut handovers = stream::iter(handovers).buffer_unordered(BLOCKS_AT_ONCE);
        while let Some((length, sent)) = handovers.next().await {
            *match sent {
                Some(true) => &mut drained.sent_bytes,
                Some(false) => &mut drained.present_bytes,
                None => &mut drained.lost_bytes,
            } += length;
        }
        Ok(drained)
    }

    /// The block's length, and whether it had to be sent, if its next owner now has it.
    async fn hand_over(&self, peers: &dyn Peers, version: Arc<Version>, number: u32) -> (u64, Option<bool>) {
        let (key, length) = (version.block_key(number), version.block_length(number));
        let stripe = version.block_range(number).start / stripe_bytes(version.block_size);
        let pinned_until = self.0.disk.as_ref().and_then(|disk| disk.describe(key)?.2);
        let keep = |data| {
            let object = PeerObject::new(&version.name, None);
            Order::Keep { object, version: version.info.clone(), number, pinned_until, data }
        };
        let sent = async {
            let heir = peers.owner(&version.name.store, &version.name.key, stripe)?;
            let patience = self.settings().cluster_timeout_seconds();
            if peers.order(heir, keep(None), patience).await? == Outcome::Done {
                return Some(false);
            }
            let data = self.stored_block(key, length).await?;
            (peers.order(heir, keep(Some(data)), patience).await? == Outcome::Done).then_some(true)
        };
        (length.into(), sent.await)
    }

    async fn stored_block(&self, key: BlockKey, length: u32) -> Option<Bytes> {
        if let Some((data, _)) = self.0.memory.read(key, 0..length, false) {
            return Some(data);
        }
        match self.0.disk.as_ref()?.read(key, 0..length, ReadMode { touch: false, origin_latency: None }) {
            DiskRead::Hit(hit) => Some(hit.bytes),
            DiskRead::Waiting(read) => Some(read.await?.bytes),
            DiskRead::Miss | DiskRead::Diverted => None,
        }
    }
}

impl Object {
    /// Stores a draining node's block. [`Outcome::Needed`] if it is still missing afterwards.
    pub(super) async fn take_over(
        &self,
        number: u32,
        pinned_until: Option<SystemTime>,
        data: Option<Bytes>,
    ) -> Result<Outcome> {
        let (shared, version) = (self.shared(), &self.version);
        if !self.is_cacheable() || !version.blocks(&(0..self.size())).contains(&number) {
            return Err(Error::new(
                ErrorKind::Unsupported,
                format!("this node does not keep that block of {}", version.name),
            ));
        }
        let (key, length, to_disk) =
            (version.block_key(number), version.block_length(number), shared.has_usable_disk());
        if let Some(data) = data.filter(|data| data.len() == length as usize) {
            let keep = Keep { in_memory: !to_disk, on_disk: true, awaited: true };
            let flight = Flight::new(
                version.clone(),
                number,
                keep,
                Pass::UNREAD,
                shared.budget.reserve(length.into()).await,
            );
            flight.feed(&self.store, &data, Source::EarlierOwner);
            let _ = flight.stored().await;
        }
        if let Some((disk, until)) = shared.disk.as_ref().zip(pinned_until) {
            disk.pin(key, until);
        }
        Ok(if shared.keeps(key, to_disk) { Outcome::Done } else { Outcome::Needed })
    }
}
