//! The recent past of a few counters, so that the status page has charts as soon as it opens.

use std::collections::VecDeque;
use std::time::Duration;

use lakecache::{Counter, Stats};
use serde::Serialize;

pub(super) const TICK: Duration = Duration::from_secs(1);

/// Two minutes, an hour and a day, in seconds.
const SPANS: [u64; 3] = [120, 3600, 86_400];
const STEPS: u64 = 120;

/// Running totals at one moment.
#[derive(Debug, Clone, Copy, Serialize)]
pub(super) struct Sample {
    /// Seconds since the node started.
    at: f64,
    memory_bytes: u64,
    disk_bytes: u64,
    peer_bytes: u64,
    remote_bytes: u64,
    origin_requests: u64,
}

#[derive(Default)]
pub(super) struct History {
    /// For each span, the first sample in each of its steps.
    rings: [VecDeque<Sample>; SPANS.len()],
}

impl History {
    pub fn record(&mut self, uptime: Duration, stats: &Stats) {
        let sample = Sample {
            at: uptime.as_secs_f64(),
            memory_bytes: stats[Counter::DataCacheReadMemBytes],
            disk_bytes: stats[Counter::DataCacheReadDiskBytes],
            peer_bytes: stats[Counter::DataCacheReadPeerBytes],
            remote_bytes: stats[Counter::RemoteReadBytes],
            origin_requests: stats[Counter::OriginRequests],
        };
        for (ring, span) in self.rings.iter_mut().zip(SPANS) {
            let step = |sample: &Sample| sample.at.round() as u64 / (span / STEPS);
            if ring.back().is_none_or(|last| step(last) < step(&sample)) {
                ring.push_back(sample);
            }
            if ring.len() as u64 > STEPS + 1 {
                ring.pop_front();
            }
        }
    }

    /// The samples of the shortest span that covers `seconds`, oldest first, up to the newest one.
    pub fn covering(&self, seconds: u64) -> Vec<Sample> {
        let ring = &self.rings[SPANS.iter().position(|&span| span >= seconds).unwrap_or(SPANS.len() - 1)];
        let newest =
            self.rings[0].back().filter(|newest| ring.back().is_some_and(|last| last.at < newest.at));
        ring.iter().chain(newest).copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use lakecache::{Cache, Settings};

    use super::*;

    #[test]
    fn each_span_keeps_a_bounded_ring_that_ends_now() {
        let mut history = History::default();
        let stats = Cache::new(Settings::default()).unwrap().stats();
        for second in 0..=7205 {
            history.record(TICK * second, &stats);
        }
        let ends = |seconds| {
            let samples = history.covering(seconds);
            (samples.len(), samples[0].at, samples[samples.len() - 1].at)
        };
        assert_eq!(ends(120), (121, 7085.0, 7205.0));
        assert_eq!(ends(3600), (122, 3600.0, 7205.0));
        assert_eq!(ends(u64::MAX), (12, 0.0, 7205.0));
    }
}
