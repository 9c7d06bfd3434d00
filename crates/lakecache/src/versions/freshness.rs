//! The rules for how long a check of a version stays valid.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use tokio::time::Instant;

use super::MAX_LAG;
use crate::Settings;

/// The files that table formats overwrite in place, to point at their newest state.
/// Neither a TTL nor `immutable_paths` applies to them.
const POINTERS: [&str; 5] =
    ["_last_checkpoint", "version-hint.text", "snapshot/LATEST", "snapshot/EARLIEST", "hoodie.properties"];

/// A point in time. No two are equal, even if the clock stands still.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Moment {
    pub(super) sequence: u64,
    pub time: Instant,
}

impl Moment {
    pub fn now() -> Self {
        static SEQUENCE: AtomicU64 = AtomicU64::new(1);
        Self { sequence: SEQUENCE.fetch_add(1, SeqCst), time: Instant::now() }
    }
}

/// Which earlier checks a read accepts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Freshness {
    /// None. The read needs a check that is sent after it began.
    AlwaysCheck,
    /// Checks sent after `since`, at most `max_age` ago. In an outage, any within `MAX_LAG` plus `grace`.
    Scan { since: Moment, max_age: Duration, grace: Duration },
    /// Checks sent within `ttl`. In an outage, any within `ttl` plus `grace`.
    Ttl { ttl: Duration, grace: Duration },
    /// Any check, however old.
    Immutable,
}

/// What a read may do with a known version.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Validity {
    Fresh,
    /// Serve it, and check it in the background, so that a steady reader never waits for a check.
    RefreshDue,
    /// Serve it only while the origin is unreachable.
    Stale,
    Expired,
}

impl Validity {
    pub fn is_fresh(self) -> bool {
        matches!(self, Self::Fresh | Self::RefreshDue)
    }
}

impl Freshness {
    /// The rule that the settings give `key`, or `None` if its scan decides.
    /// `path` gives its `bucket/key`, which `immutable_paths` matches.
    pub fn by_settings(key: &str, path: impl FnOnce() -> String, settings: &Settings) -> Option<Self> {
        let immutable = settings.immutable_paths();
        let rule = if !immutable.is_empty() && immutable.matches(&path()) {
            Self::Immutable
        } else {
            Self::Ttl { ttl: settings.metadata_ttl_seconds()?, grace: settings.serve_stale_seconds() }
        };
        Some(if is_pointer(key) { Self::AlwaysCheck } else { rule })
    }

    /// Judges, at `now`, a check that was sent at `sent`.
    pub fn judge(self, sent: Moment, now: Instant) -> Validity {
        #[cfg(test)]
        if let Self::Scan { max_age, grace, .. } = self
            && crate::simulation::is_disabled(crate::simulation::Defence::ScanStart)
        {
            return Self::Ttl { ttl: max_age, grace }.judge(sent, now);
        }
        let age = now.saturating_duration_since(sent.time);
        match self {
            Self::Immutable => Validity::Fresh,
            Self::Scan { since, max_age, .. } if sent > since && age < max_age / 2 => Validity::Fresh,
            Self::Scan { since, max_age, .. } if sent > since && age < max_age => Validity::RefreshDue,
            Self::Scan { grace, .. } if !grace.is_zero() && age < MAX_LAG + grace => Validity::Stale,
            Self::Ttl { ttl, .. } if age < ttl / 4 * 3 => Validity::Fresh,
            Self::Ttl { ttl, .. } if age < ttl => Validity::RefreshDue,
            Self::Ttl { ttl, grace } if age < ttl.saturating_add(grace) => Validity::Stale,
            _ => Validity::Expired,
        }
    }
}

fn is_pointer(key: &str) -> bool {
    POINTERS
        .iter()
        .filter_map(|name| key.strip_suffix(name))
        .any(|folder| folder.is_empty() || folder.ends_with('/'))
}

#[cfg(test)]
mod tests {
    use super::Validity::*;
    use super::*;

    #[test]
    fn a_version_is_due_for_a_refresh_then_goes_stale_then_expires() {
        let seconds = Duration::from_secs;
        let sent = Moment::now();
        let judge = |ttl, grace, age| {
            Freshness::Ttl { ttl: seconds(ttl), grace: seconds(grace) }.judge(sent, sent.time + seconds(age))
        };
        assert_eq!([5, 6, 8, 10].map(|age| judge(8, 2, age)), [Fresh, RefreshDue, Stale, Expired]);
        assert_eq!(judge(0, 0, 0), Expired);
    }

    #[test]
    fn pointers_are_known_by_whole_path_segments() {
        assert!(is_pointer("t/_delta_log/_last_checkpoint") && is_pointer("snapshot/LATEST"));
        assert!(!is_pointer("t/my_last_checkpoint") && !is_pointer("t/LATEST"));
    }
}
