//! What happened in a run: a digest of every step, how often each event occurred, and optionally a log of them.

use std::cell::{Cell, RefCell};
use std::fmt::{self, Write};
use std::sync::Once;
use std::time::Duration;

use tracing::field::Field;
use tracing::subscriber::Interest;
use tracing::{Metadata, span};

use super::scheduler::{is_simulated, running};
use crate::host::Instant;
use crate::version::mix;

macro_rules! events {
    ($($name:ident $meaning:literal,)+) => {
        /// A fault that was injected, or a path that the cache took.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Event {
            $($name,)+
        }

        impl Event {
            pub const ALL: &[(Event, &str)] = &[$((Self::$name, $meaning)),+];
        }
    };
}

events! {
    Read "reads that were checked to their last byte",
    OlderVersion "of those, of a version that had been replaced when they began",
    Cancelled "reads that were cancelled or abandoned",
    Changed "reads that met an overwrite, and said so",
    Unavailable "reads that the origin failed",
    Refused "reads that the origin refused",
    RefusedAgain "of those, after an earlier refusal",
    Write "acknowledged writes and deletes",
    UnansweredWrite "writes whose answer never came",
    Overwrite "writes and deletes behind the cache's back",
    Resize "changes of a quota",
    Evict "evictions of a prefix",
    Warm "warm-ups",
    Close "clean stops",
    Drop "caches dropped without a stop",
    Kill "kills",
    PowerCut "power cuts",
    UnsyncedLost "unsynced pages and names that a power cut lost",
    UnsyncedTorn "unsynced pages that a power cut tore",
    TornWrite "torn disk writes",
    LostWrite "lost disk writes",
    MisplacedWrite "misplaced disk writes",
    FlippedBit "flipped bits",
    HangingWrite "hanging disk writes",
    HangingRead "hanging disk reads",
    ReadError "disk read errors",
    WriteError "disk write errors",
    SyncError "failed syncs",
    NoSpace "calls refused by a full disk",
    Stall "origin stalls",
    Throttle "throttled requests",
    Cut "cut bodies",
    IgnoredRange "ranges ignored or misread",
    IgnoredPrecondition "failed preconditions that the origin ignored",
    LostMessage "messages between nodes that a partition lost",
    BrokenPeerReply "replies of peers that broke off",
    PeerRestart "restarts of peers",
    HandedOver "KiB that draining nodes handed over",
    ReadOnPeer "reads on other nodes that were checked",
    PeerHit "KiB served from the caches of peers",
    FragmentPrefetch "prefetches of fragments",
    MemoryHit "KiB served from memory",
    DiskHit "KiB served from disk",
    Diverted "reads diverted from a slow disk",
    Prefetched "KiB prefetched",
    StaleRead "reads served stale in an outage",
    Retry "retries",
    LeftMemory "blocks pushed out of memory",
    LeftDisk "blocks pushed off a disk",
    Punch "holes punched",
    ChecksumFailure "checksum failures",
    IndexLoaded "indexes loaded with blocks",
    IndexDamaged "indexes found damaged",
    TakenOut "disks taken out",
    BroughtBack "disks brought back",
    Unrecorded "writes to an immutable path that a failed or closed disk could not record",
    QuotaAudit "checks that a smaller quota was reached",
    CounterAudit "checks of the counters at rest",
    KeptAudit "checks that a clean stop lost nothing",
    EvictedAudit "checks that an eviction outlasted a crash",
    HealedAudit "checks that the cache works again after the faults",
}

/// The cache's log lines that are events.
const LOGGED: [(&str, Event); 5] = [
    ("disk index loaded", Event::IndexLoaded),
    ("the disk index is damaged", Event::IndexDamaged),
    ("disk taken out", Event::TakenOut),
    ("disk is back in use", Event::BroughtBack),
    ("could not record a write", Event::Unrecorded),
];

pub type Counts = [u64; Event::ALL.len()];

#[derive(PartialEq, Eq)]
pub struct Trace {
    pub digest: u64,
    pub counts: Counts,
    pub log: String,
    pub elapsed: Duration,
}

thread_local! {
    static STARTED: Instant = Instant::now();
    static DIGEST: Cell<u64> = const { Cell::new(0) };
    static COUNTS: RefCell<Counts> = const { RefCell::new([0; Event::ALL.len()]) };
    static LOG: RefCell<Option<String>> = const { RefCell::new(None) };
}

pub fn begin(with_log: bool) {
    // A subscriber for this thread alone could lose a line that another test's thread met first.
    static SUBSCRIBED: Once = Once::new();
    SUBSCRIBED.call_once(|| {
        tracing::subscriber::set_global_default(Subscriber).unwrap();
        tracing::callsite::rebuild_interest_cache();
    });
    STARTED.with(|_| ());
    LOG.set(with_log.then(String::new));
}

pub fn end() -> Trace {
    let counts = COUNTS.with_borrow(Counts::clone);
    let log = LOG.take().unwrap_or_default();
    Trace { digest: DIGEST.get(), counts, log, elapsed: elapsed() }
}

pub fn elapsed() -> Duration {
    STARTED.with(Instant::elapsed)
}

pub fn fold(value: u64) {
    DIGEST.set(mix(DIGEST.get(), value + 1));
}

pub fn count(event: Event) {
    add(event, 1);
    note(format_args!("{event:?}"));
}

pub fn add(event: Event, times: u64) {
    COUNTS.with_borrow_mut(|counts| counts[event as usize] += times);
}

pub fn occurrences(event: Event) -> u64 {
    COUNTS.with_borrow(|counts| counts[event as usize])
}

/// Adds a line to the log, if one is kept.
pub fn note(line: fmt::Arguments<'_>) {
    LOG.with_borrow_mut(|log| {
        if let Some(log) = log {
            let (name, number) = running();
            writeln!(log, "{:9.3} {name} {number}: {line}", elapsed().as_secs_f64()).unwrap();
        }
    });
}

struct Subscriber;

impl tracing::Subscriber for Subscriber {
    fn register_callsite(&self, _: &Metadata<'_>) -> Interest {
        Interest::sometimes()
    }

    fn enabled(&self, _: &Metadata<'_>) -> bool {
        is_simulated()
    }

    fn event(&self, event: &tracing::Event<'_>) {
        let mut line = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| match field.name() {
            "message" => write!(line, "{value:?}").unwrap(),
            name => write!(line, ", {name}={value:?}").unwrap(),
        });
        LOGGED.iter().filter(|(start, _)| line.starts_with(start)).for_each(|&(_, event)| add(event, 1));
        note(format_args!("log: {line}"));
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
