//! The drives that share a file system, and the thread that keeps their quotas in step with it.

use std::io;
use std::sync::Arc;

use super::drive::Drive;
use super::scaling::{Reason, Rules, Sample, Scaler};
use crate::host::{Capacity, Condvar, Instant, Mutex};
use crate::settings::Settings;

pub(super) struct Volume {
    drives: Vec<Arc<Drive>>,
    state: Mutex<VolumeState>,
    changed: Condvar,
}

struct VolumeState {
    settings: Arc<Settings>,
    /// The last one, so that a change of settings need not wait for the device.
    sample: Sample,
    scaler: Scaler,
    closed: bool,
}

impl Volume {
    /// Gives the drives, of which there is at least one, their first quota.
    pub fn open(drives: Vec<Arc<Drive>>, settings: Arc<Settings>) -> io::Result<Self> {
        let state =
            VolumeState { settings, sample: sample(&drives)?, scaler: Scaler::default(), closed: false };
        let volume = Self { drives, state: Mutex::new(state), changed: Condvar::new() };
        volume.start(&mut volume.state.lock());
        Ok(volume)
    }

    pub fn apply(&self, settings: Arc<Settings>) {
        let mut state = self.state.lock();
        let old = rules(&state.settings, &state.sample);
        let new = rules(&settings, &state.sample);
        state.settings = settings;
        if (Rules { idle: new.idle, high_percent: new.high_percent, low_percent: new.low_percent, ..old })
            != new
        {
            self.start(&mut state);
        }
        self.changed.notify_all();
    }

    pub fn close(&self) {
        self.state.lock().closed = true;
        self.changed.notify_all();
    }

    /// Scales until the volume is closed.
    pub fn run(&self) {
        let mut last = Instant::now();
        loop {
            let mut state = self.state.lock();
            while !state.closed {
                match state.settings.datacache_disk_adjust_interval_seconds().checked_sub(last.elapsed()) {
                    Some(left) => drop(self.changed.wait_for(&mut state, left)),
                    None => break,
                }
            }
            if state.closed {
                return;
            }
            drop(state);
            let sample = sample(&self.drives);
            last = Instant::now();
            // If the file system does not answer, the quota stays. The drives detect their own I/O errors.
            let Ok(sample) = sample else { continue };
            let mut state = self.state.lock();
            state.sample = sample;
            let rules = rules(&state.settings, &sample);
            if let Some(reason) = state.scaler.step(last, &rules, &sample) {
                self.publish(&state, reason);
            }
        }
    }

    fn start(&self, state: &mut VolumeState) {
        let reason = state.scaler.start(&rules(&state.settings, &state.sample), &state.sample);
        self.publish(state, reason);
    }

    fn publish(&self, state: &VolumeState, reason: Reason) {
        let quota_bytes = state.scaler.quota_bytes();
        let used_percent = state.sample.used_bytes / (state.sample.total_bytes / 100).max(1);
        let why = match reason {
            Reason::Configured => "it is datacache_disk_size",
            Reason::SafeLevel => "it brings the file system to the safe level",
            Reason::AboveHighLevel => "the file system is above the high level",
            Reason::BelowLowLevel => "the cache is full and the file system has stayed below the low level",
            Reason::BelowMinimum => {
                "the safe level leaves less than datacache_min_disk_quota_for_adjustment; free some space, \
                 or set datacache_disk_size"
            }
        };
        for drive in &self.drives {
            drive.change_limits(|limits| limits.quota_bytes = quota_bytes);
            let directory = drive.device.path().display();
            if quota_bytes == 0 && reason != Reason::Configured {
                tracing::warn!(%directory, used_percent, "the disk quota is 0: {why}");
            } else {
                tracing::info!(%directory, quota_bytes, used_percent, "disk quota set: {why}");
            }
        }
    }
}

fn rules(settings: &Settings, sample: &Sample) -> Rules {
    Rules {
        automatic: settings.datacache_auto_adjust_enable(),
        size_bytes: settings.datacache_disk_size().map(|size| size.of(sample.total_bytes)),
        high_percent: settings.datacache_disk_high_level(),
        safe_percent: settings.datacache_disk_safe_level(),
        low_percent: settings.datacache_disk_low_level(),
        idle: settings.datacache_disk_idle_seconds_for_expansion(),
        min_bytes: settings.datacache_min_disk_quota_for_adjustment(),
    }
}

/// The total leaves out what only root may use, as the percentage that `df` prints does.
fn sample(drives: &[Arc<Drive>]) -> io::Result<Sample> {
    let own_bytes =
        drives.iter().map(|drive| drive.device.directory.allocated_bytes()).sum::<io::Result<_>>()?;
    let Capacity { used_bytes, available_bytes, .. } = drives[0].device.directory.capacity()?;
    let total_bytes = used_bytes.saturating_add(available_bytes);
    Ok(Sample { total_bytes, used_bytes, own_bytes, directories: drives.len() as u64 })
}
