//! Bounds on how much is sampled each second. Time is passed in.

use std::time::{Duration, Instant};

/// Limits the curve to 16,000 accesses a second.
/// Above that rate it samples bursts of consecutive accesses, because those preserve reuse distances.
pub(super) struct BurstLimiter {
    batched: u32,
    /// The accesses taken so far use up the allowed rate until this time.
    budget_spent_until: Instant,
    paused: bool,
}

const BATCH: u32 = 256;
const BATCH_TIME: Duration = Duration::from_millis(16);
const PAUSE_AHEAD: Duration = Duration::from_secs(8);
const RESUME_AHEAD: Duration = Duration::from_secs(6);

impl BurstLimiter {
    pub fn new(now: Instant) -> Self {
        Self { batched: 0, budget_spent_until: now, paused: false }
    }

    pub fn is_paused(&self) -> bool {
        self.paused
    }

    /// Counts an access, and returns whether it is time to [`advance`](Self::advance).
    pub fn count(&mut self) -> bool {
        self.batched += 1;
        self.batched >= BATCH
    }

    pub fn advance(&mut self, now: Instant) {
        if self.batched >= BATCH {
            self.batched = 0;
            self.budget_spent_until = self.budget_spent_until.max(now) + BATCH_TIME;
        } else if !self.paused {
            return;
        }
        self.paused = self.budget_spent_until > now + if self.paused { RESUME_AHEAD } else { PAUSE_AHEAD };
    }
}

/// Samples one read in N, and adjusts N so that at most about 4,000 a second are counted.
pub(super) struct ReadSampler {
    one_in: u64,
    counted: u64,
    window_ends: Instant,
}

const WINDOW: Duration = Duration::from_secs(1);
const COUNTED_IN_WINDOW: u64 = 4096;
/// Also bounds how many reads pass before a drop in the rate is noticed.
const MAX_ONE_IN: u64 = 4096;

impl ReadSampler {
    pub fn new(now: Instant) -> Self {
        Self { one_in: 1, counted: 0, window_ends: now + WINDOW }
    }

    pub fn count(&mut self) {
        self.counted += 1;
    }

    /// Returns the new N, which is a power of two.
    pub fn advance(&mut self, now: Instant) -> u64 {
        let reads = if now >= self.window_ends {
            self.counted * self.one_in / (1 + (now - self.window_ends).as_secs())
        } else if self.counted > COUNTED_IN_WINDOW {
            4 * COUNTED_IN_WINDOW * self.one_in
        } else {
            return self.one_in;
        };
        self.one_in = reads.div_ceil(COUNTED_IN_WINDOW).next_power_of_two().min(MAX_ONE_IN);
        self.counted = 0;
        self.window_ends = now + WINDOW;
        self.one_in
    }
}

/// Counts whole periods.
pub(super) struct Period {
    period: Duration,
    next: Instant,
}

impl Period {
    pub fn new(period: Duration, now: Instant) -> Self {
        Self { period, next: now + period }
    }

    /// How many have ended since the last call.
    pub fn elapsed(&mut self, now: Instant) -> u32 {
        if now < self.next {
            return 0;
        }
        let periods = 1 + (now - self.next).div_duration_f64(self.period) as u32;
        self.next += self.period * periods;
        periods
    }
}
