//! Exponential backoff with jitter, for requests to the origin.

use std::time::Duration;

use crate::{Error, ErrorKind, Settings, random};

const FIRST_PAUSE_MILLIS: u64 = 50;
const LONGEST_PAUSE_MILLIS: u64 = 2000;

/// The retries that one operation has left.
pub(crate) struct Backoff {
    max_retries: u64,
    failures: u64,
}

impl Backoff {
    /// For a caller that has another source.
    pub const NO_RETRIES: Self = Self { max_retries: 0, failures: 0 };

    pub(super) fn new(settings: &Settings) -> Self {
        Self { max_retries: settings.origin_max_retries(), failures: 0 }
    }

    /// Forgets earlier failures, because the origin sent new bytes. The bytes still to come bound the retries.
    pub fn reset(&mut self) {
        self.failures = 0;
    }

    /// How long to pause before the next attempt, or `None` if there is to be none.
    pub(super) fn pause_after(&mut self, error: &Error) -> Option<Duration> {
        if error.kind() != ErrorKind::Unavailable || self.failures >= self.max_retries {
            return None;
        }
        let pause = (FIRST_PAUSE_MILLIS << self.failures.min(16)).min(LONGEST_PAUSE_MILLIS);
        self.failures += 1;
        Some(Duration::from_millis(pause / 2 + random::below(pause)))
    }
}
