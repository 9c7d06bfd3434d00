//! Auto-scaling on a made-up file system and clock, and the first quota on a real one.

use std::time::Duration;

use super::rig::*;
use crate::disk::scaling::{Reason, Rules, Sample, Scaler};
use crate::host::Instant;

const HOUR: Duration = Duration::from_secs(3600);
const RULES: Rules = Rules {
    automatic: true,
    size_bytes: None,
    high_percent: 90,
    safe_percent: 80,
    low_percent: 60,
    idle: Duration::from_secs(7200),
    min_bytes: 50,
};

fn disk(others: u64, own_bytes: u64) -> Sample {
    Sample { total_bytes: 1000, used_bytes: others + own_bytes, own_bytes, directories: 1 }
}

fn first(rules: Rules, sample: Sample) -> (u64, Reason) {
    let mut scaler = Scaler::default();
    let reason = scaler.start(&rules, &sample);
    (scaler.quota_bytes(), reason)
}

/// Starts beside `others`, then takes a sample each hour. Gives the quota after each.
fn quotas(rules: Rules, others: u64, samples: &[(u64, u64)]) -> Vec<u64> {
    let mut scaler = Scaler::default();
    let start = Instant::now();
    scaler.start(&rules, &disk(others, 0));
    let step = |(hour, &(others, own))| {
        let before = scaler.quota_bytes();
        let reason = scaler.step(start + HOUR * hour, &rules, &disk(others, own));
        assert_eq!(reason.is_some(), scaler.quota_bytes() != before, "each change has a reason");
        scaler.quota_bytes()
    };
    (0..).zip(samples).map(step).collect()
}

#[test]
fn the_first_quota_reaches_the_safe_level_counting_what_others_use() {
    assert_eq!(first(RULES, disk(300, 100)), (500, Reason::SafeLevel));
    assert_eq!(first(RULES, Sample { directories: 2, ..disk(300, 100) }), (250, Reason::SafeLevel));
    assert_eq!(first(Rules { size_bytes: Some(20), ..RULES }, disk(300, 0)), (20, Reason::Configured));
    assert_eq!(first(Rules { size_bytes: Some(900), ..RULES }, disk(300, 0)), (500, Reason::SafeLevel));
    assert_eq!(first(RULES, disk(760, 0)), (0, Reason::BelowMinimum));
    assert_eq!(first(RULES, disk(950, 0)), (0, Reason::BelowMinimum));
    let fixed = Rules { automatic: false, ..RULES };
    assert_eq!(first(fixed, disk(300, 0)), (500, Reason::SafeLevel));
    assert_eq!(first(Rules { size_bytes: Some(900), ..fixed }, disk(300, 0)), (900, Reason::Configured));
}

#[test]
fn above_the_high_level_it_shrinks_at_once_to_the_safe_level() {
    let samples = [(100, 800), (110, 800), (400, 690), (780, 400), (990, 0)];
    assert_eq!(quotas(RULES, 0, &samples), [800, 690, 400, 0, 0]);
    assert_eq!(quotas(Rules { automatic: false, ..RULES }, 0, &samples), [800; 5]);
}

#[test]
fn it_grows_only_when_full_and_after_the_whole_idle_time_below_the_low_level() {
    let low = (100, 180);
    let between = (420, 180);
    assert_eq!(quotas(RULES, 600, &[low, low, low]), [200, 200, 700]);
    assert_eq!(quotas(RULES, 600, &[low, low, between, low, low, low]), [200, 200, 200, 200, 200, 700]);
    assert_eq!(quotas(RULES, 600, &[(100, 179), (100, 179), (100, 179), low]), [200, 200, 200, 700]);
    assert_eq!(quotas(RULES, 900, &[(100, 0); 3]), [0, 0, 700], "no quota counts as full");
    assert_eq!(quotas(Rules { size_bytes: Some(300), ..RULES }, 600, &[low; 3]), [200, 200, 300]);
}

#[test]
fn directories_on_one_file_system_share_its_safe_level_and_follow_a_live_change() {
    let mut rig = Rig::new(2, "disk_high_level=99 disk_safe_level=98 min_disk_quota_for_adjustment=1M");
    rig.start();
    let found = rustix::fs::statvfs(rig.path()).unwrap();
    let used = (found.f_blocks - found.f_bfree) * found.f_frsize;
    let free = found.f_bavail * found.f_frsize;
    let share = ((used + free) / 100 * 98).saturating_sub(used) / 2;
    let quotas = |rig: &Rig| rig.status().iter().map(|disk| disk.quota_bytes).collect::<Vec<_>>();
    // Others write to this file system meanwhile.
    assert!(quotas(&rig).iter().all(|quota| quota.abs_diff(share) <= share / 4), "{:?}", quotas(&rig));
    rig.set("disk_size=5M");
    assert_eq!(quotas(&rig), [5 * MIB; 2]);
}
