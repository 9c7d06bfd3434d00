//! The I/O adaptor's decision: would this disk answer later than the origin? It does no I/O, and time
//! is passed in.
//!
//! Reads that waited tell how long the disk takes, and behind how many others. A new read is expected
//! to take that long for each read ahead of it, and at least as long as the oldest has waited so far.
//! So the disk keeps the queue that it can serve in the origin's time, and only the excess is diverted.

use std::time::{Duration, Instant};

/// A disk that answers within this keeps every read, however near the origin is.
const FAST_ENOUGH: Duration = Duration::from_millis(20);
/// An idle disk whose reads are all diverted is measured this often.
const PROBE_INTERVAL: Duration = Duration::from_millis(100);
/// The weight of a new sample in the averages.
const SMOOTHING: f64 = 0.25;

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
        let weight = if self.last_sample.replace(now).is_some() { SMOOTHING } else { 1.0 };
        self.latency_seconds += weight * (latency.as_secs_f64() - self.latency_seconds);
        self.depth += weight * ((ahead + 1) as f64 - self.depth);
    }

    pub fn latency(&self) -> Duration {
        Duration::from_secs_f64(self.latency_seconds)
    }

    /// How long a read would take if it joined `queue`.
    pub fn expected(&self, queue: Queue) -> Duration {
        self.latency().mul_f64((queue.reads + 1) as f64 / self.depth.max(1.0)).max(queue.oldest)
    }

    pub fn diverts(&self, queue: Queue, origin_latency: Duration) -> bool {
        self.latency().max(queue.oldest) > FAST_ENOUGH
            && self.expected(queue) > origin_latency.max(FAST_ENOUGH)
    }

    /// Whether a diverted read should also go to the disk, with nobody waiting for it.
    pub fn wants_probe(&self, now: Instant, queue: Queue) -> bool {
        queue.reads == 0 && self.last_sample.is_none_or(|last| now.duration_since(last) >= PROBE_INTERVAL)
    }
}
