//! What recent requests show of one origin: its round-trip time, its usual latency, and whether it throttles.
//!
//! It also holds the budget for hedged requests. It does no I/O, and the time is passed in.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

/// The usual latency is the median of this many recent replies.
const LATENCY_SAMPLES: usize = 32;
/// The round-trip time is the minimum of this many recent replies that met no load.
const ROUND_TRIP_SAMPLES: usize = 4;
/// With more requests running than this, a reply may have waited in a queue.
const QUIET_REQUESTS: u32 = 2;

/// A request is hedged once it has taken this many times the usual latency, and at least the minimum.
const HEDGE_FACTOR: u32 = 3;
const MIN_HEDGE_DELAY: Duration = Duration::from_millis(60);
/// One hedge is allowed for every this many requests. At most `MAX_SAVED_HEDGES` accumulate.
const REQUESTS_PER_HEDGE: u32 = 20;
const MAX_SAVED_HEDGES: u32 = 10;

/// Prefetch and hedging pause for this long after a throttled reply.
const THROTTLE_PERIOD: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Health {
    running: u32,
    /// Times to a reply's headers, oldest first.
    latencies: VecDeque<Duration>,
    round_trips: VecDeque<Duration>,
    /// Each request adds 1, and a hedge costs `REQUESTS_PER_HEDGE`.
    hedge_credit: u32,
    last_throttled: Option<Instant>,
}

impl Health {
    /// Returns whether the origin is quiet, which [`record_reply`](Self::record_reply) needs.
    pub fn begin_request(&mut self) -> bool {
        self.running += 1;
        self.hedge_credit = (self.hedge_credit + 1).min(REQUESTS_PER_HEDGE * MAX_SAVED_HEDGES);
        self.running <= QUIET_REQUESTS
    }

    pub fn end_request(&mut self) {
        self.running -= 1;
    }

    pub fn record_reply(&mut self, latency: Duration, was_quiet: bool) {
        push_limited(&mut self.latencies, latency, LATENCY_SAMPLES);
        // A reply under load can lower the round-trip time, but says nothing if it is slower.
        let is_quiet = was_quiet && self.running <= QUIET_REQUESTS;
        if is_quiet || self.round_trips.iter().all(|&known| latency < known) {
            push_limited(&mut self.round_trips, latency, ROUND_TRIP_SAMPLES);
        }
    }

    pub fn record_throttle(&mut self, now: Instant) {
        self.last_throttled = Some(now);
    }

    pub fn is_throttling(&self, now: Instant) -> bool {
        self.last_throttled.is_some_and(|at| now < at + THROTTLE_PERIOD)
    }

    /// A lower bound on how long a request to this origin takes. Zero until the origin has answered.
    ///
    /// It is a fraction of the round-trip time.
    /// The fraction is smaller while there are few samples, since the first requests also had to connect.
    pub fn min_write_time(&self) -> Duration {
        const EIGHTHS: [u32; ROUND_TRIP_SAMPLES + 1] = [0, 2, 3, 4, 6];
        let least = self.round_trips.iter().min().copied().unwrap_or_default();
        least * EIGHTHS[self.round_trips.len()] / 8
    }

    /// How long a request may take before it is hedged.
    pub fn hedge_delay(&self) -> Duration {
        let mut latencies: Vec<_> = self.latencies.iter().copied().collect();
        latencies.sort_unstable();
        let median = latencies.get(latencies.len() / 2).copied().unwrap_or(Duration::from_secs(1));
        (median * HEDGE_FACTOR).max(MIN_HEDGE_DELAY)
    }

    /// Takes one hedge from the budget, if it has one.
    pub fn try_hedge(&mut self, now: Instant) -> bool {
        let is_allowed = self.hedge_credit >= REQUESTS_PER_HEDGE && !self.is_throttling(now);
        if is_allowed {
            self.hedge_credit -= REQUESTS_PER_HEDGE;
        }
        is_allowed
    }
}

fn push_limited(samples: &mut VecDeque<Duration>, sample: Duration, limit: usize) {
    if samples.len() == limit {
        samples.pop_front();
    }
    samples.push_back(sample);
}

#[test]
fn replies_that_queued_do_not_raise_the_round_trip_time() {
    let millis = Duration::from_millis;
    let mut health = Health::default();
    (0..4).for_each(|_| health.record_reply(millis(32), true));
    (0..100).for_each(|_| health.record_reply(millis(200), false));
    assert_eq!((health.min_write_time(), health.hedge_delay()), (millis(24), millis(600)));
    health.record_reply(millis(8), false);
    assert_eq!(health.min_write_time(), millis(6));
}
