//! Auto-scaling: the quota of each directory on one file system. It does no I/O, and time is passed in.

use std::time::Duration;

use crate::host::Instant;

/// The settings that decide a quota.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Rules {
    pub automatic: bool,
    /// For each directory: its quota, or with `automatic` its ceiling.
    pub size_bytes: Option<u64>,
    pub high_percent: u64,
    pub safe_percent: u64,
    pub low_percent: u64,
    pub idle: Duration,
    pub min_bytes: u64,
}

/// The usage of a file system at one moment.
#[derive(Debug, Clone, Copy)]
pub(super) struct Sample {
    pub total_bytes: u64,
    pub used_bytes: u64,
    /// The part of `used_bytes` that is in the cache's directories.
    pub own_bytes: u64,
    pub directories: u64,
}

impl Sample {
    fn level(&self, percent: u64) -> u64 {
        (u128::from(self.total_bytes) * u128::from(percent) / 100) as u64
    }

    /// Each directory's share of what brings the file system to the safe level.
    fn share(&self, rules: &Rules) -> u64 {
        let others = self.used_bytes.saturating_sub(self.own_bytes);
        self.level(rules.safe_percent).saturating_sub(others) / self.directories
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Reason {
    Configured,
    SafeLevel,
    AboveHighLevel,
    BelowLowLevel,
    BelowMinimum,
}

#[derive(Debug, Default)]
pub(super) struct Scaler {
    quota_bytes: u64,
    low_since: Option<Instant>,
}

impl Scaler {
    pub fn quota_bytes(&self) -> u64 {
        self.quota_bytes
    }

    /// Sets the first quota, or the first under new rules.
    pub fn start(&mut self, rules: &Rules, sample: &Sample) -> Reason {
        self.low_since = None;
        let reason;
        (self.quota_bytes, reason) = match (rules.automatic, rules.size_bytes) {
            (true, _) => target(rules, sample, Reason::SafeLevel),
            (false, Some(size)) => (size, Reason::Configured),
            (false, None) => (sample.share(rules), Reason::SafeLevel),
        };
        reason
    }

    /// Looks at a new sample, and says why if the quota changed.
    pub fn step(&mut self, now: Instant, rules: &Rules, sample: &Sample) -> Option<Reason> {
        let low = rules.automatic && sample.used_bytes < sample.level(rules.low_percent);
        self.low_since = low.then(|| self.low_since.unwrap_or(now));
        let idle = self.low_since.is_some_and(|since| now.duration_since(since) >= rules.idle);
        let full = sample.own_bytes / sample.directories >= self.quota_bytes / 10 * 9;
        let change = if rules.automatic && sample.used_bytes > sample.level(rules.high_percent) {
            Some(target(rules, sample, Reason::AboveHighLevel)).filter(|&(quota, _)| quota < self.quota_bytes)
        } else if idle && full {
            Some(target(rules, sample, Reason::BelowLowLevel)).filter(|&(quota, _)| quota > self.quota_bytes)
        } else {
            None
        };
        let (quota, reason) = change?;
        self.quota_bytes = quota;
        self.low_since = None;
        Some(reason)
    }
}

fn target(rules: &Rules, sample: &Sample, reason: Reason) -> (u64, Reason) {
    match (sample.share(rules), rules.size_bytes) {
        (share, Some(ceiling)) if ceiling <= share => (ceiling, Reason::Configured),
        (share, _) if share < rules.min_bytes => (0, Reason::BelowMinimum),
        (share, _) => (share, reason),
    }
}
