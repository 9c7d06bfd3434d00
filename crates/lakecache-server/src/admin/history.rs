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
    origin_bytes: u64,
    origin_requests: u64,
    #[serde(skip)]
    failed_requests: u64,
}

#[derive(Default)]
pub(super) struct History {
    /// For each span, the first sample in each of its steps.
    rings: [VecDeque<Sample>; SPANS.len()],
}

impl History {
    pub fn record(&mut self, uptime: Duration, stats: &Stats, failed_requests: u64) {
        let sample = Sample {
            at: uptime.as_secs_f64(),
            memory_bytes: stats[Counter::DataCacheReadMemBytes],
            disk_bytes: stats[Counter::DataCacheReadDiskBytes],
            peer_bytes: stats[Counter::DataCacheReadPeerBytes],
            remote_bytes: stats[Counter::RemoteReadBytes],
            origin_bytes: stats[Counter::OriginBytes],
            origin_requests: stats[Counter::OriginRequests],
            failed_requests,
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
    /// A young node's whole life is in a shorter span, which has finer steps.
    pub fn covering(&self, seconds: u64) -> Vec<Sample> {
        let seconds = seconds.min(self.rings[0].back().map_or(0, |newest| newest.at as u64));
        let ring = &self.rings[SPANS.iter().position(|&span| span >= seconds).unwrap_or(SPANS.len() - 1)];
        let newest =
            self.rings[0].back().filter(|newest| ring.back().is_some_and(|last| last.at < newest.at));
        ring.iter().chain(newest).copied().collect()
    }

    /// The two newest samples, which give the rates of now.
    pub fn last_second(&self) -> Vec<Sample> {
        self.rings[0].iter().skip(self.rings[0].len().saturating_sub(2)).copied().collect()
    }

    /// How many requests had failed by `uptime`, which lies within the shortest span.
    pub fn failed_requests_at(&self, uptime: Duration) -> u64 {
        let before = self.rings[0].iter().rfind(|sample| sample.at < uptime.as_secs_f64());
        before.map_or(0, |sample| sample.failed_requests)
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
            history.record(TICK * second, &stats, second.into());
            if second == 30 {
                assert_eq!(history.covering(86_400).len(), 31, "a young node gives its finest samples");
            }
        }
        let ends = |seconds| {
            let samples = history.covering(seconds);
            (samples.len(), samples[0].at, samples[samples.len() - 1].at)
        };
        assert_eq!(ends(120), (121, 7085.0, 7205.0));
        assert_eq!(ends(3600), (122, 3600.0, 7205.0));
        assert_eq!(ends(u64::MAX), (12, 0.0, 7205.0));
        assert_eq!(history.failed_requests_at(Duration::from_millis(7_145_500)), 7145);
    }
}
