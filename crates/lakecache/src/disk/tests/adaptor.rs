//! The I/O adaptor: its decision on a made-up clock, and its place in a read.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures::executor::block_on;

use super::rig::*;
use crate::disk::adaptor::{Adaptor, Queue};
use crate::disk::*;
use crate::host::Instant;

const MS: Duration = Duration::from_millis(1);

/// Offers a read each millisecond to a disk that serves one at a time. Gives, for the last of three
/// seconds, the latencies of the reads that it kept.
fn simulate(service_ms: impl Fn(u32) -> u32, origin: Duration) -> Vec<Duration> {
    let start = Instant::now();
    let mut adaptor = Adaptor::default();
    let mut kept = Vec::new();
    let mut reads = VecDeque::<(u32, u32, usize, bool)>::new();
    for now in 0..3000 {
        while let Some((since, _, ahead, probe)) = reads.pop_front_if(|(_, end, ..)| *end <= now) {
            adaptor.record(start + MS * now, MS * (now - since), ahead);
            kept.extend((now >= 2000 && !probe).then(|| MS * (now - since)));
        }
        let queue = Queue { reads: reads.len(), oldest: MS * reads.front().map_or(0, |read| now - read.0) };
        let diverted = adaptor.diverts(queue, origin);
        if !diverted || adaptor.wants_probe(start + MS * now, queue) {
            let end = reads.back().map_or(now, |read| read.1) + service_ms(now);
            reads.push_back((now, end, queue.reads, diverted));
        }
    }
    kept
}

#[test]
fn an_overloaded_disk_stays_busy_and_answers_about_as_soon_as_the_origin() {
    let kept = simulate(|_| 5, 50 * MS);
    assert_eq!(kept.len(), 200, "all that it can serve");
    assert!(kept.iter().all(|&latency| latency <= 60 * MS), "{kept:?}");
}

#[test]
fn a_disk_that_is_slower_even_when_idle_gets_only_probes_until_it_recovers() {
    assert_eq!(simulate(|_| 45, 30 * MS), []);
    assert_eq!(simulate(|now| if now < 1500 { 45 } else { 1 }, 30 * MS).len(), 1000);
}

#[test]
fn a_disk_that_answers_within_20_ms_keeps_every_read() {
    let mut adaptor = Adaptor::default();
    adaptor.record(Instant::now(), 19 * MS, 0);
    assert!(!adaptor.diverts(Queue { reads: 500, oldest: 20 * MS }, Duration::ZERO));
    assert!(adaptor.diverts(Queue { reads: 500, oldest: 21 * MS }, Duration::ZERO));
    assert!(!adaptor.diverts(Queue { reads: 1, oldest: 21 * MS }, 100 * MS), "the origin is later still");
}

#[test]
fn a_stuck_disk_diverts_but_never_what_the_page_cache_has_and_is_probed_back() {
    let rig = Rig::scripted(1, "disk_size=8M");
    let blob = rig.store("a", MIB);
    let adaptive = ReadMode { touch: true, origin_latency: Some(MS) };
    rig.script.hang(Operation::Read);
    let patient = ReadMode { origin_latency: Some(1000 * MS), ..adaptive };
    let DiskRead::Waiting(stuck) = rig.read(blob.key(0), 0..10, patient) else {
        panic!("the first read waits")
    };
    assert!(block_on(stuck).is_none(), "its reader is let go");
    eventually("the disk is behind", || rig.is_overloaded(blob.key(1), MS));
    assert!(matches!(rig.read(blob.key(1), 0..10, adaptive), DiskRead::Diverted));
    assert!(matches!(rig.read(blob.key(2), 0..10, PEEK), DiskRead::Waiting(_)), "the adaptor is off");
    assert!(rig.status()[0].queue >= 1 && rig.status()[0].healthy);

    *rig.script.page_cache.lock() = true;
    std::fs::read(rig.path().join("lakecache-262144-0.segment")).unwrap();
    assert!(!rig.is_overloaded(blob.key(3), MS));
    assert!(!matches!(rig.read(blob.key(3), 0..10, adaptive), DiskRead::Diverted));
    *rig.script.page_cache.lock() = false;

    rig.script.heal();

    let mut access = None;
    eventually("reads return to the disk", || {
        access = rig.read_range(&blob, 1, 0..10, adaptive);
        access.is_some()
    });
    assert_eq!(access, Some(Access::First), "neither a diverted read nor a probe is an access");
    assert!(rig.script.reads.load(SeqCst) > 1);
}

#[cfg(target_os = "linux")]
#[test]
fn a_block_that_left_the_page_cache_is_read_by_the_pool_and_asking_does_not_bring_it_back() {
    use rustix::fs::{Advice, fadvise};

    let rig = Rig::started("disk_size=8M");
    let blob = rig.store("a", MIB);
    let file = std::fs::File::open(rig.path().join("lakecache-262144-0.segment")).unwrap();
    file.sync_all().unwrap();
    fadvise(&file, 0, None, Advice::DontNeed).unwrap();
    let file = crate::host::Folder::new(rig.path()).open("lakecache-262144-0.segment", false).unwrap();
    (0..3).for_each(|_| assert_eq!(file.is_resident(5000, 100_000).unwrap(), file.is_in_memory()));
    rig.will_read(blob.key(1));
    eventually("the hint is followed", || file.is_resident(260 << 10, 256 << 10).unwrap());
    assert!(rig.has(&blob));
}

#[cfg(target_os = "linux")]
#[test]
fn short_reads_that_miss_the_page_cache_are_checked_too() {
    use std::os::unix::fs::FileExt;

    use rustix::fs::{Advice, fadvise};

    let rig = Rig::started("disk_size=8M");
    let blob = rig.store("a", 4 * MIB);
    let file =
        std::fs::File::options().write(true).open(rig.path().join("lakecache-262144-0.segment")).unwrap();
    file.write_all_at(b"damage", 5000).unwrap();
    file.sync_all().unwrap();
    fadvise(&file, 0, None, Advice::DontNeed).unwrap();
    for number in blob.numbers() {
        let access = rig.read_range(&blob, number, 4500..9000, TOUCH);
        assert_eq!(access, (number > 0).then_some(Access::First), "block {number}");
    }
    assert!(!rig.contains(blob.key(0)));
}
