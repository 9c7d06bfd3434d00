//! Decides whether a disk would answer later than the origin. It does no I/O, and time is passed in.
//!
//! It averages the latency and the queue depth of recent reads, and scales that latency to the present queue.
//! The estimate is at least the wait of the oldest queued read.
//! So the disk keeps the reads that it can serve within the origin's latency, and only the excess is diverted.

use std::time::Duration;

use crate::host::Instant;

/// No read is diverted from a disk that answers within this, however fast the origin is.
const FAST_ENOUGH: Duration = Duration::from_millis(20);
/// An idle disk whose reads are all diverted is measured this often.
const PROBE_INTERVAL: Duration = Duration::from_millis(100);
/// A measurement older than this says little about the disk now.
const SAMPLE_LIFETIME: Duration = Duration::from_secs(2);
/// The least weight of a new sample in the averages. One that comes after a pause has more.
const SMOOTHING: f64 = 0.25;

/// How long a queued read waits before it is diverted, since a disk can slow down suddenly.
pub(super) fn max_wait(origin_latency: Duration) -> Duration {
    (2 * origin_latency).max(5 * FAST_ENOUGH)
}

/// The reads that wait for a disk now.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Queue {
    pub reads: usize,
    pub oldest: Duration,
}

#[derive(Debug, Default)]
pub(super) struct Adaptor {
    latency_seconds: f64,
    /// How many reads were in the queue, the sampled one included. 0 before the first sample.
    depth: f64,
    last_sample: Option<Instant>,
}

impl Adaptor {
    /// Records that a read took `latency`, having found `ahead` others in the queue.
    pub fn record(&mut self, now: Instant, latency: Duration, ahead: usize) {
        let gap = self.last_sample.replace(now).map_or(SAMPLE_LIFETIME, |last| now.duration_since(last));
        let weight = gap.div_duration_f64(2 * PROBE_INTERVAL).clamp(SMOOTHING, 1.0);
        self.latency_seconds += weight * (latency.as_secs_f64() - self.latency_seconds);
        self.depth += weight * ((ahead + 1) as f64 - self.depth);
    }

    fn is_fresh(&self, now: Instant) -> bool {
        self.last_sample.is_some_and(|last| now.duration_since(last) < SAMPLE_LIFETIME)
    }

    fn is_slow(&self, queue: Queue) -> bool {
        self.latency().max(queue.oldest) > FAST_ENOUGH
    }

    /// Whether the disk is slow by a recent measurement.
    pub fn is_slow_now(&self, now: Instant, queue: Queue) -> bool {
        self.is_slow(queue) && (queue.reads > 0 || self.is_fresh(now))
    }

    pub fn latency(&self) -> Duration {
        Duration::from_secs_f64(self.latency_seconds)
    }

    /// How long a read would take if it joined `queue`.
    pub fn expected(&self, queue: Queue) -> Duration {
        self.latency().mul_f64((queue.reads + 1) as f64 / self.depth.max(1.0)).max(queue.oldest)
    }

    pub fn diverts(&self, queue: Queue, origin_latency: Duration) -> bool {
        self.is_slow(queue) && self.expected(queue) > origin_latency.max(FAST_ENOUGH)
    }

    /// Whether a diverted read should also go to the disk, with nobody waiting for it.
    pub fn wants_probe(&self, now: Instant, queue: Queue) -> bool {
        queue.reads == 0 && self.last_sample.is_none_or(|last| now.duration_since(last) >= PROBE_INTERVAL)
    }
}
