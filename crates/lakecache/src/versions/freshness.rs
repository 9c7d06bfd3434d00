//! How long the origin's word on a version holds.

use std::time::Duration;

use crate::{Settings, Store};

/// The files that table formats overwrite in place, to point at their newest state.
const POINTERS: [&str; 5] =
    ["_last_checkpoint", "version-hint.text", "snapshot/LATEST", "snapshot/EARLIEST", "hoodie.properties"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Trust {
    Never,
    /// For `ttl`, and while the origin is unreachable for `grace` beyond that.
    For {
        ttl: Duration,
        grace: Duration,
    },
    Forever,
}

/// What to do with a version of a given age.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Fresh,
    /// Fresh, but due for a refresh in the background, so that a steady reader never waits for one.
    Ageing,
    /// Good only while the origin is unreachable.
    Stale,
    Expired,
}

impl Trust {
    pub fn of(store: &Store, key: &str, settings: &Settings) -> Self {
        let immutable = settings.immutable_paths();
        if is_pointer(key) {
            Self::Never
        } else if !immutable.is_empty() && immutable.matches(&store.path_of(key)) {
            Self::Forever
        } else {
            Self::For { ttl: settings.metadata_ttl_seconds(), grace: settings.serve_stale_seconds() }
        }
    }

    /// `age` counts from when the origin was asked, not from when it answered.
    pub fn judge(self, age: Duration) -> Verdict {
        match self {
            Self::Forever => Verdict::Fresh,
            Self::For { ttl, .. } if age < ttl / 4 * 3 => Verdict::Fresh,
            Self::For { ttl, .. } if age < ttl => Verdict::Ageing,
            Self::For { ttl, grace } if age < ttl.saturating_add(grace) => Verdict::Stale,
            _ => Verdict::Expired,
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
    use super::*;

    #[test]
    fn a_version_ages_then_goes_stale_then_expires() {
        let seconds = Duration::from_secs;
        let trust = Trust::For { ttl: seconds(8), grace: seconds(2) };
        let verdicts = [5, 6, 8, 10].map(|age| trust.judge(seconds(age)));
        assert_eq!(verdicts, [Verdict::Fresh, Verdict::Ageing, Verdict::Stale, Verdict::Expired]);
        assert_eq!(Trust::For { ttl: seconds(0), grace: seconds(0) }.judge(seconds(0)), Verdict::Expired);
    }

    #[test]
    fn pointers_are_known_by_whole_path_segments() {
        assert!(is_pointer("t/_delta_log/_last_checkpoint") && is_pointer("snapshot/LATEST"));
        assert!(!is_pointer("t/my_last_checkpoint") && !is_pointer("t/LATEST"));
    }
}
