//! The rules of `docs/freshness.md`, stated without the cache: what may a read that begins now return?

use std::cell::RefCell;
use std::ops::Range;
use std::time::Duration;

use super::lake::{Content, KEYS};
use super::origin::Origin;
use super::scheduler::fail;
use super::trace::{Event, count};
use crate::host::Instant;
use crate::{ByteRange, Error, ErrorKind, Settings};

const DOUBT_PERIOD: Duration = Duration::from_secs(300);

/// How far a client that never pauses can lag.
const MAX_LAG: Duration = Duration::from_secs(1);

/// Where a client's scan began.
#[derive(Clone)]
pub struct ScanStart {
    /// For each key, the newest write that was finished by then.
    pub newest: Vec<usize>,
    pub is_explicit: bool,
}

/// What one run of the cache must know of a key.
#[derive(Default)]
pub struct Knowledge {
    /// No read may return an earlier write.
    pub oldest: usize,
    /// The same, after a restart. Only an immutable path has need of it.
    pub durable_oldest: usize,
    pub writers: u32,
    doubted_until: Option<Instant>,
    /// The denial that a reader was told of.
    refusal: Option<u64>,
}

impl Knowledge {
    pub fn doubt(&mut self) {
        self.doubted_until = Some(Instant::now() + DOUBT_PERIOD);
    }
}

pub struct Oracle {
    origin: Origin,
    started: Instant,
    /// `None` if scans decide.
    ttl: Option<Duration>,
    grace: Duration,
    pub keys: RefCell<Vec<Knowledge>>,
}

/// One read's rights, fixed when it begins.
pub struct Allowed<'a> {
    oracle: &'a Oracle,
    pub key: usize,
    began: Instant,
    newest: usize,
    oldest: usize,
    oldest_in_outage: usize,
    denial: Option<u64>,
    must_be_refused: bool,
}

pub fn is_immutable(key: usize) -> bool {
    KEYS[key].starts_with("frozen/")
}

impl Oracle {
    /// For a cache that starts now.
    pub fn new(origin: &Origin, settings: &Settings, durable_oldest: &[usize]) -> Self {
        let knowledge = |(key, &durable_oldest)| {
            let oldest =
                if is_immutable(key) { durable_oldest } else { origin.state().lake.keys[key].newest() };
            Knowledge { oldest, durable_oldest, ..Knowledge::default() }
        };
        Self {
            origin: origin.clone(),
            started: Instant::now(),
            ttl: settings.metadata_ttl_seconds(),
            grace: settings.serve_stale_seconds(),
            keys: RefCell::new(durable_oldest.iter().enumerate().map(knowledge).collect()),
        }
    }

    pub fn begin_scan(&self, is_explicit: bool) -> ScanStart {
        ScanStart {
            newest: self.origin.state().lake.keys.iter().map(|key| key.newest()).collect(),
            is_explicit,
        }
    }

    /// With `must_ask`, the read is one that the origin always answers.
    pub fn begin(&self, key: usize, scan: &ScanStart, must_ask: bool) -> Allowed<'_> {
        let now = Instant::now();
        let known = &self.keys.borrow()[key];
        let stored = &self.origin.state().lake.keys[key];
        let is_pointer = self.ttl.is_some() && KEYS[key].ends_with("_last_checkpoint");
        let unsettled = known.writers > 0 || known.doubted_until.is_some_and(|until| now < until);
        let oldest = |trusted_for: Duration| {
            if must_ask || unsettled || is_pointer {
                stored.newest()
            } else if is_immutable(key) {
                known.oldest
            } else {
                let was_current = stored.history.iter().rposition(|write| write.at + trusted_for <= now);
                known.oldest.max(was_current.unwrap_or(0))
            }
        };
        let oldest_while_reachable = match self.ttl {
            Some(ttl) => oldest(ttl),
            None if is_immutable(key) => oldest(MAX_LAG),
            None if scan.is_explicit => oldest(Duration::from_secs(1 << 30)).max(scan.newest[key]),
            None => oldest(MAX_LAG).max(scan.newest[key]),
        };
        let oldest_in_outage = match self.grace {
            Duration::ZERO => oldest_while_reachable,
            grace => oldest(self.ttl.unwrap_or(MAX_LAG) + grace).min(oldest_while_reachable),
        };
        Allowed {
            oracle: self,
            key,
            began: now,
            newest: stored.newest(),
            oldest: oldest_while_reachable,
            oldest_in_outage,
            denial: stored.denial,
            must_be_refused: stored.denial.is_some() && known.refusal == stored.denial,
        }
    }
}

impl Allowed<'_> {
    /// The caller names the version that is current now.
    pub fn no_older(&mut self) {
        self.oldest = self.newest;
        self.oldest_in_outage = self.newest;
    }

    /// The read is of one version, through a handle or by its id. Any failure since that may show.
    pub fn pinned_to(&mut self, write: usize) {
        self.oldest = write;
        self.oldest_in_outage = write;
        // A refusal is forgotten with the object's place in the table of versions.
        self.must_be_refused &= !self.oracle.origin.state().lake.has_heavy_headers;
    }

    fn oldest(&self) -> usize {
        let stored = &self.oracle.origin.state().lake.keys[self.key];
        let outage = stored.has_failed_since(ErrorKind::Unavailable, self.oracle.started);
        if outage { self.oldest_in_outage } else { self.oldest }
    }

    /// The allowed write that an answer `fits`.
    pub fn identify(&self, fits: impl Fn(&Content) -> bool) -> (usize, Content) {
        let name = KEYS[self.key];
        let oldest = self.oldest();
        let stored = &self.oracle.origin.state().lake.keys[self.key];
        if self.must_be_refused && stored.denial == self.denial {
            fail(format!("{name} was served after the origin had refused it"));
        }
        match stored.contents_from(0).filter(|(_, content)| fits(content)).last() {
            Some((write, content)) if write >= oldest => (write, content.clone()),
            Some((write, _)) => {
                fail(format!("a stale read of {name}: #{write}, but the oldest allowed is #{oldest}"))
            }
            None => fail(format!("wrong bytes of {name}: no version has them")),
        }
    }

    pub fn completed(&self, write: usize) {
        count(Event::Read);
        if write < self.newest {
            count(Event::OlderVersion);
        }
    }

    /// A read may fail only as the origin did meanwhile, or because of what the object is or has become.
    pub fn excuse(&self, error: &Error, ranges: &[ByteRange], may_meet_overwrite: bool) {
        let kind = error.kind();
        let oldest = self.oldest();
        let stored = &self.oracle.origin.state().lake.keys[self.key];
        let origin_failed = stored.has_failed_since(kind, self.began) && error.to_string().contains("origin");
        let selects_nothing = |size| ranges.iter().any(|range| range.resolve(size).is_none());
        let (is_excused, event) = match kind {
            ErrorKind::Unavailable => (origin_failed, Some(Event::Unavailable)),
            ErrorKind::PermissionDenied => (origin_failed, Some(Event::Refused)),
            ErrorKind::NotFound => {
                (origin_failed && stored.history[oldest..].iter().any(|write| write.content.is_none()), None)
            }
            ErrorKind::VersionChanged => {
                (may_meet_overwrite && oldest < stored.newest(), Some(Event::Changed))
            }
            ErrorKind::InvalidRange => {
                (stored.contents_from(oldest).any(|(_, content)| selects_nothing(content.info.size)), None)
            }
            _ => (false, None),
        };
        if !is_excused {
            fail(format!("a read of {} failed without cause, as {kind:?}: {error}", KEYS[self.key]));
        }
        event.into_iter().for_each(count);
        if kind == ErrorKind::PermissionDenied && stored.denial == self.denial {
            self.oracle.keys.borrow_mut()[self.key].refusal = self.denial;
            if self.must_be_refused {
                count(Event::RefusedAgain);
            }
        }
    }
}

pub fn part(content: &Content, range: Range<u64>) -> &[u8] {
    &content.bytes[range.start as usize..range.end as usize]
}
