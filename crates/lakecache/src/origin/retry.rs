//! Exponential backoff with jitter, for requests to the origin.

use std::time::Duration;

use tokio::time::Instant;

use crate::{Error, ErrorKind, Settings, random};

const FIRST_PAUSE_MILLIS: u64 = 50;
const LONGEST_PAUSE_MILLIS: u64 = 2000;

/// The retries that one operation has left. Failures are limited by count, and throttling by time.
pub(crate) struct Backoff {
    max_retries: u64,
    max_throttled_time: Duration,
    failures: u64,
    throttles: u64,
    first_throttled: Option<Instant>,
}

impl Backoff {
    /// For a caller that has another source.
    pub const NO_RETRIES: Self = Self {
        max_retries: 0,
        max_throttled_time: Duration::ZERO,
        failures: 0,
        throttles: 0,
        first_throttled: None,
    };

    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            max_retries: settings.origin_max_retries(),
            max_throttled_time: settings.origin_throttle_seconds(),
            ..Self::NO_RETRIES
        }
    }

    /// Counts throttling as any other failure, for a caller that has a stale copy to fall back on.
    pub fn without_waiting_out_throttling(self) -> Self {
        Self { max_throttled_time: Duration::ZERO, ..self }
    }

    /// Forgets earlier failures, because the origin sent new bytes. The bytes still to come bound the retries.
    pub fn reset(&mut self) {
        self.failures = 0;
        self.throttles = 0;
        self.first_throttled = None;
    }

    /// How long to pause before the next attempt, or `None` if there is to be none.
    pub(super) fn pause_after(&mut self, error: &Error) -> Option<Duration> {
        if error.kind() != ErrorKind::Unavailable || self.max_retries == 0 {
            return None;
        }
        let doublings = (self.failures + self.throttles).min(16);
        if error.is_throttling()
            && self.first_throttled.get_or_insert_with(Instant::now).elapsed() < self.max_throttled_time
        {
            self.throttles += 1;
        } else if self.failures < self.max_retries {
            self.failures += 1;
        } else {
            return None;
        }
        let pause = (FIRST_PAUSE_MILLIS << doublings).min(LONGEST_PAUSE_MILLIS);
        Some(Duration::from_millis(pause / 2 + random::below(pause)))
    }
}
