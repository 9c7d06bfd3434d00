//! What nodes ask of each other. `lakecache-cluster` implements [`Peers`], with membership and a transport.
//!
//! A read takes at most two hops. A node asks a stripe's owner; the owner asks only the caches of earlier
//! owners; and those ask nobody. So no request can loop, whatever the nodes believe about each other.

#![allow(missing_docs, reason = "the fields of the messages are named for what they hold")]

mod client;

use std::net::SocketAddr;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;

pub(crate) use self::client::{PeerAnswer, PeerClient, Source};
use crate::version::ObjectName;
use crate::{Evicted, ObjectInfo, OriginReply, Settings, Warmed};

/// How many bytes of an object have one owner.
pub fn stripe_bytes(block_size: u64) -> u64 {
    block_size.max(8 << 20)
}

pub type NodeId = u64;

/// The other nodes, as one node sees them.
#[async_trait]
pub trait Peers: Send + Sync + 'static {
    /// The stripe's owner, unless that is this node or is being avoided.
    fn owner(&self, store: &str, key: &str, stripe: u64) -> Option<NodeId>;

    /// Who else may have owned the stripe lately, likeliest first.
    fn earlier_owners(&self, store: &str, key: &str, stripe: u64, settings: &Settings) -> Vec<NodeId>;

    /// `None` if the node did not answer within `timeout`. The same limit holds between the body's pieces.
    async fn read(&self, node: NodeId, read: PeerRead, timeout: Duration) -> Option<PeerReply>;

    /// `None` if the node could not be reached, or could not do it.
    async fn send_command(&self, node: NodeId, command: Command, timeout: Duration) -> Option<Outcome>;

    /// Sends the command to every other node.
    async fn broadcast(&self, command: Command, timeout: Duration) -> Vec<Option<Outcome>>;

    /// Permanently gives up ownership of this node's stripes.
    async fn stop_owning(&self);

    /// Every node, this one included.
    fn members(&self) -> Vec<Member>;

    /// The nodes that lately fell silent without leaving, and have not come back.
    fn lost_members(&self) -> Vec<Member> {
        Vec::new()
    }
}

/// One node of a cluster.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Member {
    pub id: NodeId,
    pub address: SocketAddr,
    pub weight: u32,
    pub is_self: bool,
    /// It owns nothing any more, and answers from its cache until it stops.
    pub draining: bool,
    /// It failed to answer, and is left alone until a probe succeeds.
    pub avoided: bool,
}

/// An object as nodes name it to each other: never by a URL.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct PeerObject {
    pub store: String,
    pub key: String,
    /// The version id that the reader named.
    pub version_id: Option<String>,
}

impl PeerObject {
    pub(crate) fn new(name: &ObjectName, version_id: Option<&str>) -> Self {
        Self {
            store: name.store.to_string(),
            key: name.key.to_string(),
            version_id: version_id.map(str::to_owned),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct PeerRead {
    pub object: PeerObject,
    /// Without one, the peer asks the origin which version is current.
    pub version: Option<ObjectInfo>,
    pub range: Range<u64>,
    pub cache_only: bool,
    pub populate: bool,
    pub async_populate: bool,
}

pub struct PeerBytes {
    /// From the start of the range, though perhaps not to its end.
    pub reply: OriginReply,
    /// The parts that the peer did not have, and fetches. They count as misses for the node that asks.
    pub misses: Vec<Range<u64>>,
}

pub enum PeerReply {
    Bytes(PeerBytes),
    /// The peer has nothing before this offset.
    Missing {
        until: u64,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Command {
    /// The object was written through another node.
    Changed {
        object: PeerObject,
        outcome_known: bool,
    },
    Evict {
        store: String,
        prefix: String,
    },
    Warm {
        object: PeerObject,
        version: ObjectInfo,
        range: Range<u64>,
        pin: Option<Duration>,
    },
    /// Keep this block of a draining node. Without `data`, say whether it is needed.
    Keep {
        object: PeerObject,
        version: ObjectInfo,
        number: u32,
        pinned_until: Option<SystemTime>,
        #[serde(with = "optional_bytes")]
        data: Option<Bytes>,
    },
    Report,
    /// Change a live setting.
    Set {
        name: String,
        value: String,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Outcome {
    Done,
    Needed,
    Evicted(Evicted),
    Warmed(Warmed),
    Report(Report),
    Refused(String),
}

/// How one node is set up, and how full it is.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Report {
    pub settings: Vec<ReportedSetting>,
    /// `Normal`, `Loading`, `Abnormal` or `Disabled`.
    pub status: String,
    pub disk_quota_bytes: u64,
    pub disk_used_bytes: u64,
    pub disk_index_bytes: u64,
    pub memory_quota_bytes: u64,
    pub memory_used_bytes: u64,
    pub directories: Vec<ReportedDirectory>,
}

/// The type and the default are sent too, since a node of another release may have other settings.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct ReportedSetting {
    pub name: String,
    pub value: String,
    pub type_name: String,
    pub default: String,
    pub mutable: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct ReportedDirectory {
    pub path: String,
    pub quota_bytes: u64,
}

mod optional_bytes {
    use bytes::Bytes;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(data: &Option<Bytes>, serializer: S) -> Result<S::Ok, S::Error> {
        data.as_deref().serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Bytes>, D::Error> {
        Ok(Option::<&[u8]>::deserialize(deserializer)?.map(Bytes::copy_from_slice))
    }
}
