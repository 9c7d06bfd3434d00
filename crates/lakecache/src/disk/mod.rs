//! The disk tier's interface. No directory can be opened yet.
#![allow(dead_code, unused_variables)]
use crate::{counters::Counters, memory::Ledger, usage::*, version::*, *};
use std::{
    ops::Range,
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};
#[doc(hidden)]
pub trait Fault: Send + Sync {}
#[doc(hidden)]
#[derive(Debug, Clone)]
pub struct DiskStatus {
    pub path: PathBuf,
    pub quota_bytes: u64,
    pub used_bytes: u64,
    pub pinned_bytes: u64,
    pub index_bytes: u64,
    pub blocks: u64,
    pub healthy: bool,
    pub queue: u64,
    pub latency: Duration,
}
pub(crate) struct DiskContext {
    pub settings: Arc<Settings>,
    pub counters: Arc<Counters>,
    pub ledger: Arc<Ledger>,
    pub touches: Box<dyn Fn() -> Vec<(BlockKey, Usage)> + Send + Sync>,
    pub fault: Option<Arc<dyn Fault>>,
}
pub(crate) struct ReadMode {
    pub touch: bool,
    pub origin_latency: Option<Duration>,
}
pub(crate) enum DiskRead {
    Hit(DiskHit),
    Miss,
    Diverted,
    Waiting(futures::future::BoxFuture<'static, Option<DiskHit>>),
}
pub(crate) struct DiskHit {
    pub bytes: bytes::Bytes,
    pub access: Access,
}
pub(crate) struct Fill {
    pub version: Arc<Version>,
    pub number: u32,
    pub data: bytes::Bytes,
    pub usage: Usage,
    pub done: Box<dyn FnOnce(FillOutcome) + Send>,
}
pub(crate) enum FillOutcome {
    Stored,
    AlreadyStored,
    Dropped,
    Failed,
}
pub(crate) struct DiskTier;
impl DiskTier {
    pub fn open(c: DiskContext) -> Result<DiskTier> {
        Ok(Self)
    }
    pub fn is_ready(&self) -> bool {
        true
    }
    pub async fn ready(&self) {}
    pub fn contains(&self, k: BlockKey) -> bool {
        false
    }
    pub fn read(&self, k: BlockKey, range: Range<u32>, m: ReadMode) -> DiskRead {
        DiskRead::Miss
    }
    pub fn will_read(&self, k: BlockKey) {}
    pub fn is_overloaded(&self, k: BlockKey, origin_latency: Duration) -> bool {
        false
    }
    pub fn touch(&self, k: BlockKey, range: Range<u32>) -> Option<Access> {
        None
    }
    pub fn fill(&self, f: Fill) {
        (f.done)(FillOutcome::Dropped)
    }
    pub fn known_version(&self, n: &ObjectName) -> Option<(ObjectInfo, bool)> {
        None
    }
    pub fn confirm(&self, v: &Arc<Version>) {}
    pub fn forget(&self, n: &ObjectName) {}
    pub async fn sync(&self) -> Result<()> {
        Ok(())
    }
    pub async fn evict(&self, store: &str, prefix: &str) -> Result<Vec<(BlockKey, u32)>> {
        Ok(vec![])
    }
    pub fn pin(&self, k: BlockKey, until: SystemTime) -> bool {
        false
    }
    pub fn apply(&self, s: Arc<Settings>) {}
    pub async fn flush(&self) {}
    pub async fn close(&self) {}
    pub fn status(&self) -> Vec<DiskStatus> {
        vec![]
    }
}
