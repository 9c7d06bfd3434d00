//! Several disks: spreading, and a disk that fails or hangs.

use std::time::Duration;

use futures::executor::block_on;

use super::rig::*;
use crate::counters::Counter;
use crate::disk::placement::{Load, choose};
use crate::disk::*;
use crate::version::mix;

/// Makes the first disk answer `operation` with what `verdict` gives.
fn break_first(rig: &Rig, operation: Operation, verdict: fn() -> Verdict) {
    let first = rig.path().to_owned();
    rig.script
        .set(move |path, asked| if path == first && asked == operation { verdict() } else { Verdict::Pass });
}

fn blocks(rig: &Rig) -> Vec<usize> {
    rig.status().iter().map(|disk| disk.blocks as usize).collect()
}

#[test]
fn drives_are_chosen_by_capacity_room_and_load() {
    let share_of_first = |first: Load, second: Load| {
        (0..10_000).filter(|&index| choose(&[first, second], mix(1, index)) == Some(0)).count() as f64
            / 10_000.0
    };
    let idle = Load { quota_bytes: 100, has_room: true, ..Load::default() };
    for (first, share) in [
        (idle, 0.5),
        (Load { quota_bytes: 300, ..idle }, 0.75),
        (Load { backlog_bytes: 32 * MIB, ..idle }, 0.25),
        (Load { read_wait: Duration::from_millis(160), ..idle }, 0.1),
        (Load { has_room: false, ..idle }, 0.0),
    ] {
        assert!((share_of_first(first, idle) - share).abs() < 0.02, "{first:?}");
    }
    assert_eq!(choose(&[idle, Load::default()], u64::MAX), Some(0));
    assert_eq!(choose(&[Load::default()], 0), None);
}

#[test]
fn adding_or_removing_a_directory_keeps_what_the_others_hold() {
    let mut rig = Rig::new(3, "disk_size=2M block_size=4K");
    rig.start();
    let blob = rig.store("a", 3 * MIB);
    let held = blocks(&rig);
    assert!(held.iter().all(|count| (200..320).contains(count)), "{held:?}");
    let removed = rig.paths.remove(0);
    rig.start();
    assert_eq!(rig.hits(&blob, PEEK), held[1] + held[2]);
    rig.paths.extend([rig.root.path().join("new"), removed]);
    rig.start();
    assert!(rig.has(&blob));
    assert!(rig.has(&rig.store("b", 4 * MIB)), "the disk with room takes what the others cannot");
}

#[test]
fn a_disk_whose_reads_fail_is_taken_out_and_comes_back_with_its_blocks() {
    let rig = Rig::scripted(2, "disk_size=8M block_size=16K");
    let blob = rig.store("a", MIB);
    let held = blocks(&rig);
    break_first(&rig, Operation::Read, || Verdict::Fail(libc::EIO));
    assert_eq!(rig.hits(&blob, PEEK), held[1]);
    assert_eq!(rig.count(Counter::DiskReadFailures), 3, "it is not asked again");
    assert!(!rig.status()[0].healthy && rig.status()[1].healthy);
    assert!(rig.has(&rig.store("b", MIB)), "the other disk takes the fills");
    rig.script.heal();
    eventually("it is back", || rig.status()[0].healthy);
    // The three that failed are gone, and any that could not be moved into their slots.
    assert!((58..=61).contains(&rig.hits(&blob, PEEK)));
}

#[test]
fn a_disk_whose_writes_fail_comes_back_without_what_was_evicted_meanwhile() {
    let mut rig = Rig::scripted(1, "disk_size=8M");
    let kept = rig.store("kept", MIB);
    let evicted = rig.store("evicted", MIB);
    rig.settle();
    rig.script.fail(Operation::Write, libc::EIO);
    let blob = rig.blob("new", MIB);
    eventually("fills are dropped", || rig.store_block(&blob, 0) == FillOutcome::Dropped);
    assert!(!rig.status()[0].healthy && block_on(rig.evict("lake", "evicted")).is_err());
    rig.script.heal();
    eventually("it is back", || rig.status()[0].healthy);
    rig.kill_and_start();
    assert!(rig.has(&kept) && rig.hits(&evicted, PEEK) == 0 && rig.has(&rig.store("new", MIB)));
}

#[test]
fn a_hanging_read_ends_as_a_miss_and_the_disk_stays_out_until_it_returns() {
    let rig = Rig::scripted(1, "disk_size=8M");
    let blob = rig.store("a", MIB);
    rig.script.hang(Operation::Read);
    *rig.script.timeout.lock() = Some(Duration::from_millis(200));
    assert_eq!(rig.hits(&blob, PEEK), 0);
    assert!(!rig.status()[0].healthy);
    *rig.script.timeout.lock() = None;
    rig.script.heal();
    eventually("it is back", || rig.status()[0].healthy);
    assert!(rig.has(&blob));
}

#[test]
fn a_hanging_write_holds_up_no_fill_flush_or_stop() {
    let mut rig = Rig::scripted(1, "disk_size=8M");
    rig.script.hang(Operation::Write);
    let blob = rig.blob("a", MIB);
    let outcomes: Vec<_> = blob.numbers().map(|number| rig.submit(&blob, number)).collect();
    *rig.script.timeout.lock() = Some(Duration::from_millis(200));
    rig.settle();
    assert!(outcomes.iter().all(|outcome| outcome.recv() == Ok(FillOutcome::Failed)));
    block_on(rig.close());
    rig.stop();
}

#[test]
fn a_disk_that_hangs_at_the_start_holds_up_no_other_and_misses_no_eviction() {
    let mut rig = Rig::scripted(2, "disk_size=8M block_size=16K");
    let blob = rig.store("a", MIB);
    rig.stop();
    break_first(&rig, Operation::Read, || Verdict::Hang);
    rig.start_loading();
    eventually("the other has loaded", || blocks(&rig)[1] > 0);
    *rig.script.timeout.lock() = Some(Duration::from_millis(200));
    assert!(block_on(rig.evict("lake", "a")).is_err() && rig.is_ready());
    *rig.script.timeout.lock() = None;
    rig.script.heal();
    eventually("both are in use", || rig.status().iter().all(|disk| disk.healthy));
    assert_eq!(rig.hits(&blob, PEEK), 0);
}

#[test]
fn closing_ends_although_the_removal_of_the_files_hangs() {
    let rig = Rig::scripted(1, "disk_size=4M persistence_enable=false");
    rig.store("a", MIB);
    *rig.script.timeout.lock() = Some(Duration::from_millis(200));
    rig.script.hang(Operation::Write);
    let mut closing = Box::pin(rig.close());
    eventually("closing ends", || futures::FutureExt::now_or_never(&mut closing).is_some());
}
