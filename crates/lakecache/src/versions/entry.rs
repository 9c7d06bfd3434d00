//! One object's entry in the version table: its known versions, and the checks that are running for it.

use std::ops::Range;
use std::sync::Arc;

use tokio::sync::{SetOnce, watch};
use tokio::time::Instant;

use super::Moment;
use crate::memory::Charge;
use crate::policy::Weighted;
use crate::version::{ObjectName, Version};

/// The current version, and a few that callers named by id.
const MAX_VERSIONS: usize = 8;

/// The bytes that an entry, and each version in it, take beside their texts.
const OVERHEAD: usize = 256;

pub(super) struct KnownVersion {
    /// The id that the caller named, or `None` for the current version.
    pub version_id: Option<Box<str>>,
    pub version: Arc<Version>,
    /// When the check that confirmed it was sent. `None` makes it a hint: unconfirmed, but blocks may be cached.
    pub confirmed: Option<Moment>,
    /// False if the version may come from a listing, which shows no headers.
    pub are_headers_known: bool,
    /// When the last check found the origin unreachable, if it did.
    pub unreachable_at: Option<Instant>,
}

impl Drop for KnownVersion {
    fn drop(&mut self) {
        self.version.set_current(false);
    }
}

/// The request that serves as a check. A cold read's first GET is one too.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum CheckRequest {
    Head,
    /// A GET of whole blocks.
    Range(Range<u64>),
    /// A GET of this many bytes at the end.
    Suffix(u64),
    /// A GET of blocks and fragments that nobody has asked for. If it fails, its readers send a check of their own.
    Prefetch(Range<u64>),
}

impl CheckRequest {
    /// Whether both would fetch some of the same bytes, as far as can be told without the size.
    /// A prefetch is assumed to overlap, since it predicts the reader's first range.
    pub fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Range(ours), Self::Range(theirs)) => ours.start < theirs.end && theirs.start < ours.end,
            (Self::Suffix(_), Self::Suffix(_)) => true,
            (_, Self::Prefetch(_)) => true,
            _ => false,
        }
    }
}

/// A check that is running. Any number of readers wait for its answer, an `A`.
#[derive(Clone)]
pub(crate) struct Check<A> {
    pub sent: Moment,
    pub version_id: Option<Box<str>>,
    pub request: CheckRequest,
    /// Set to `None` if its task was dropped. A `watch` would wake the readers in a random order.
    pub answer: Arc<SetOnce<Option<A>>>,
    /// Closed while no reader waits.
    pub readers: watch::Sender<()>,
}

/// The origin's last answer was that access to the object is denied, or that the object is gone.
#[derive(Clone, Copy)]
pub(super) struct Refusal {
    pub is_denial: bool,
    /// Its place among the refusals of all objects, from 1.
    pub number: u64,
}

pub(super) struct Entry<A> {
    pub name: ObjectName,
    pub hash: u64,
    pub versions: Vec<KnownVersion>,
    /// Removing a running check from here *fences* it: no reader can join it, and its answer confirms nothing.
    pub checks: Vec<Check<A>>,
    pub refusal: Option<Refusal>,
    pub charge: Charge,
}

impl<A> Weighted for Entry<A> {
    fn weight(&self) -> u64 {
        1
    }
}

impl<A> Entry<A> {
    pub fn find(&mut self, version_id: Option<&str>) -> Option<&mut KnownVersion> {
        self.versions.iter_mut().find(|known| known.version_id.as_deref() == version_id)
    }

    /// Records a version, and returns the copy to use. That is the old one if nothing changed, so that
    /// fills which hold the old one still see that it is current.
    pub fn record(
        &mut self,
        version_id: Option<&str>,
        version: &Arc<Version>,
        confirmed: Option<Moment>,
    ) -> Arc<Version> {
        let old = self.versions.iter().position(|known| known.version_id.as_deref() == version_id);
        let old = old.map(|index| self.versions.remove(index).version.clone());
        let version = old.filter(|old| old.info == version.info).unwrap_or_else(|| version.clone());
        if self.versions.len() == MAX_VERSIONS {
            let oldest_named = self.versions.iter().position(|known| known.version_id.is_some());
            self.versions.remove(oldest_named.unwrap_or(0));
        }
        version.set_current(version_id.is_none() && confirmed.is_some());
        self.versions.reserve_exact(1);
        let version_id = version_id.map(Box::from);
        self.versions.push(KnownVersion {
            version_id,
            version: version.clone(),
            confirmed,
            are_headers_known: !version.info.headers.is_empty(),
            unreachable_at: None,
        });
        version
    }

    /// Turns the known versions into hints, and fences the running checks.
    pub fn invalidate(&mut self) {
        for known in &mut self.versions {
            known.confirmed = None;
            known.version.set_current(false);
        }
        self.checks.clear();
    }

    pub fn is_empty(&self) -> bool {
        self.versions.is_empty() && self.checks.is_empty() && self.refusal.is_none()
    }

    pub fn bytes(&self) -> u64 {
        let fixed = OVERHEAD + self.name.key.len();
        let versions = self.versions.iter().map(|known| fixed + known.version.info.heap_bytes());
        (fixed + versions.sum::<usize>()) as u64
    }
}
