//! What is known about one object's versions, and the lookups that are under way for it.

use std::ops::Range;
use std::sync::Arc;

use tokio::sync::{SetOnce, watch};
use tokio::time::Instant;

use super::freshness::{Trust, Verdict};
use crate::Result;
use crate::memory::Charge;
use crate::policy::Weighted;
use crate::read::Flight;
use crate::version::{ObjectName, Version};

/// The current version, and a few that callers named by id.
const MAX_KNOWN: usize = 8;

/// What an entry, and each version in it, cost beside their texts.
const OVERHEAD: usize = 256;

/// When something began. The sequence orders events within a shard, even if the clock stands still.
#[derive(Debug, Clone, Copy)]
pub(super) struct Moment {
    pub sequence: u64,
    pub time: Instant,
}

pub(super) struct Known {
    /// The id that the caller named, or `None` for the current version.
    pub version_id: Option<Box<str>>,
    pub version: Arc<Version>,
    /// When the lookup that confirmed it began. Without one it is only a hint that blocks may be cached.
    pub confirmed: Option<Moment>,
    /// The last lookup found the origin unreachable.
    pub unreachable: bool,
}

impl Known {
    pub fn judge(&self, trust: Trust) -> Verdict {
        self.confirmed.map_or(Verdict::Expired, |moment| trust.judge(moment.time.elapsed()))
    }

    pub fn doubt(&mut self) {
        self.confirmed = None;
        self.version.set_current(false);
    }
}

impl Drop for Known {
    fn drop(&mut self) {
        self.version.set_current(false);
    }
}

/// What a lookup asks of the origin, beside the version.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Span {
    Head,
    /// Whole blocks.
    Bytes(Range<u64>),
    Suffix(u64),
}

impl Span {
    /// Whether both would fetch some of the same bytes, as far as can be told without the size.
    pub fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Bytes(ours), Self::Bytes(theirs)) => ours.start < theirs.end && theirs.start < ours.end,
            (Self::Suffix(_), Self::Suffix(_)) => true,
            _ => false,
        }
    }
}

/// The version that a lookup found, and the flights that its reply feeds.
pub(super) type Answer = Result<(Arc<Version>, Vec<Arc<Flight>>)>;

#[derive(Clone)]
pub(super) struct Lookup {
    pub began: Moment,
    pub version_id: Option<Box<str>>,
    pub span: Span,
    /// `None` if its task was dropped. A `watch` would wake its readers in an order left to chance.
    pub answer: Arc<SetOnce<Option<Answer>>>,
    /// Closed while no reader waits for it.
    pub readers: watch::Sender<()>,
}

/// The origin's last word on an object was that access is denied, or that it is gone.
#[derive(Clone, Copy)]
pub(super) struct Refusal {
    pub is_denial: bool,
    /// Its place among the refusals of all objects, from 1.
    pub number: u64,
}

pub(super) struct Entry {
    pub name: ObjectName,
    pub hash: u64,
    pub known: Vec<Known>,
    /// A lookup that is taken off this list is fenced: nobody else joins it, and its answer is not trusted.
    pub lookups: Vec<Lookup>,
    pub refusal: Option<Refusal>,
    pub charge: Charge,
}

impl Weighted for Entry {
    fn weight(&self) -> u64 {
        1
    }
}

impl Entry {
    pub fn find(&mut self, version_id: Option<&str>) -> Option<&mut Known> {
        self.known.iter_mut().find(|known| known.version_id.as_deref() == version_id)
    }

    /// Records a version, and returns the copy to use: the old one if nothing changed, since prefetch
    /// state lives in it.
    pub fn record(
        &mut self,
        version_id: Option<&str>,
        version: &Arc<Version>,
        confirmed: Option<Moment>,
    ) -> Arc<Version> {
        let old = self.known.iter().position(|known| known.version_id.as_deref() == version_id);
        let old = old.map(|index| self.known.remove(index).version.clone());
        let version = old.filter(|old| old.info == version.info).unwrap_or_else(|| version.clone());
        if self.known.len() == MAX_KNOWN {
            let oldest_named = self.known.iter().position(|known| known.version_id.is_some());
            self.known.remove(oldest_named.unwrap_or(0));
        }
        version.set_current(version_id.is_none() && confirmed.is_some());
        self.known.reserve_exact(1);
        let version_id = version_id.map(Box::from);
        self.known.push(Known { version_id, version: version.clone(), confirmed, unreachable: false });
        version
    }

    /// Trusts nothing that is known or under way.
    pub fn doubt(&mut self) {
        self.known.iter_mut().for_each(Known::doubt);
        self.lookups.clear();
    }

    pub fn is_empty(&self) -> bool {
        self.known.is_empty() && self.lookups.is_empty() && self.refusal.is_none()
    }

    pub fn bytes(&self) -> u64 {
        let known = |known: &Known| OVERHEAD + self.name.key.len() + known.version.info.heap_bytes();
        (OVERHEAD + self.name.key.len() + self.known.iter().map(known).sum::<usize>()) as u64
    }
}
