//! The quota: never passed, well used, and changed while serving.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rand::prelude::*;

use super::rig::*;
use crate::counters::Counter;
use crate::disk::*;

/// With `punches` false, a file system that cannot punch holes.
fn measured(settings: &str, punches: bool) -> Rig {
    let mut rig = Rig::new(1, settings);
    rig.scripted = true;
    *rig.script.page_cache.lock() = true;
    if !punches {
        rig.script.fail(Operation::Punch, libc::EOPNOTSUPP);
    }
    rig.start();
    rig
}

#[track_caller]
fn assert_full(rig: &Rig, quota: u64) {
    rig.settle();
    let peak = rig.script.peak_bytes.load(SeqCst);
    let allocated = rig.allocated();
    let used = rig.status()[0].used_bytes;
    assert!(peak.max(allocated).max(used) <= quota, "peak {peak}, now {allocated}, quota {quota}");
    assert!(allocated.min(used) >= quota / 10 * 9, "allocated {allocated}, used {used}, quota {quota}");
}

#[test]
fn a_full_cache_uses_nine_tenths_of_its_quota_and_never_passes_it() {
    let cases =
        [(4, 4), (4, 8), (4, 32), (4, 64), (4, 256), (32, 16), (32, 256), (32, 2048), (170, 16 << 10)];
    for (quota_mib, block_kib) in cases {
        let rig = measured(&format!("disk_size={quota_mib}M block_size={block_kib}K"), true);
        let blob = rig.store("a", (quota_mib * MIB * 9 / 8).max(12 * MIB));
        assert_full(&rig, quota_mib * MIB);
        let blocks = blob.numbers().filter(|&number| rig.contains(blob.key(number))).count() as u64;
        assert!(
            blocks * block_kib * KIB >= quota_mib * MIB / 10 * 9,
            "{blocks} of {block_kib}K in {quota_mib}M"
        );
    }
}

#[test]
fn objects_that_end_inside_a_slot_fill_the_quota_too() {
    for size in [3000, 17 * KIB, 33 * KIB, 130 * KIB] {
        let rig = measured("disk_size=4M", true);
        rig.store_many("a", 6 * MIB / size, size);
        assert_full(&rig, 4 * MIB);
    }
}

#[test]
fn the_index_stays_inside_the_quota_when_it_is_all_there_is() {
    let rig = measured("disk_size=256K", true);
    let blobs = rig.store_many("a", 3000, 400);
    assert!(rig.script.peak_bytes.load(SeqCst) <= 256 * KIB);
    assert!(blobs[2900..].iter().all(|blob| rig.has(blob)) && !rig.has(&blobs[0]));
}

#[test]
fn space_moves_from_large_objects_to_small_and_back() {
    for punches in [true, false] {
        let rig = measured("disk_size=8M", punches);
        for (round, size) in [MIB, 3000, MIB, 20 * KIB, 64 * KIB].into_iter().enumerate() {
            let blobs = rig.store_many(&format!("{round}/"), 9 * MIB / size, size);
            assert_full(&rig, 8 * MIB);
            let kept: u64 = blobs.iter().filter(|blob| rig.has(blob)).map(|_| size).sum();
            assert!(kept >= 6 * MIB, "{kept} bytes of objects of {size}");
            assert_eq!(files(rig.path()).len(), 2, "the index, and the one class in use");
        }
    }
}

#[test]
fn shrinking_keeps_the_hottest_gives_space_back_and_needs_none() {
    for (punches, size) in [(true, 256 * KIB), (false, 256 * KIB), (true, 32 * KIB)] {
        let mut rig = measured("disk_size=32M", punches);
        let blobs = rig.store_many("a", 28 * MIB / size, size);
        let hot: Vec<_> = blobs.iter().step_by(7).collect();
        hot.iter().chain(&hot).for_each(|blob| assert_eq!(rig.hits(blob, TOUCH), 1));
        rig.settle();
        let before = rig.allocated();
        rig.script.peak_bytes.store(0, SeqCst);
        rig.set("disk_size=8M");
        eventually("the space is given back", || rig.allocated() <= 8 * MIB);
        rig.settle();
        assert!(
            rig.script.peak_bytes.swap(0, SeqCst) <= before + 64 * KIB,
            "only the index may be written anew"
        );
        assert_full(&rig, 8 * MIB);
        rig.kill_and_start();
        assert!(hot.iter().all(|blob| rig.has(blob)));

        rig.set("disk_size=64M");
        let more = rig.store("more", 16 * MIB);
        assert!(rig.has(&more) && hot.iter().all(|blob| rig.has(blob)));
        assert_eq!(rig.count(Counter::ChecksumFailures), 0);
    }
}

#[test]
fn a_quota_of_nothing_leaves_no_file_and_can_grow_again() {
    let mut rig = Rig::started("disk_size=8M");
    let blob = rig.store("a", MIB + 100);
    rig.set("disk_size=0");
    rig.settle();
    assert!(files(rig.path()).is_empty());
    assert_eq!(rig.store_block(&blob, 0), FillOutcome::Dropped);
    rig.set("disk_size=8M");
    rig.store("a", MIB + 100);
    rig.start();
    assert!(rig.has(&blob));
}

#[test]
fn a_block_that_could_never_fit_evicts_nothing() {
    let rig = Rig::started("disk_size=4M block_size=4M");
    let small = rig.store("small", MIB);
    assert_eq!(rig.store_block(&rig.blob("large", 4 * MIB), 0), FillOutcome::Dropped);
    assert!(rig.has(&small));
}

#[test]
fn a_smaller_quota_or_another_block_size_at_the_next_start() {
    let mut rig = Rig::started("disk_size=16M");
    let cold = rig.store("cold", 8 * MIB);
    let hot = rig.store("hot", 2 * MIB);
    rig.stop();
    rig.set("disk_size=4M");
    rig.start();
    assert!(rig.has(&hot) && !rig.has(&cold) && rig.allocated() <= 4 * MIB);
    rig.stop();
    rig.set("block_size=1M");
    rig.start();
    assert!(rig.allocated() <= 8 * KIB, "blocks that no key can reach are not kept");
    assert!(rig.has(&rig.store("hot", 2 * MIB)));
}

#[test]
fn a_slot_that_is_being_read_is_not_reused() {
    let rig = Rig::scripted(1, "disk_size=400K");
    let old = rig.store("old", 256 * KIB);
    let new = rig.blob("new", 256 * KIB);
    rig.script.hang(Operation::Read);
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| rig.has(&old));
        rig.script.await_hanging(1);
        let outcome = rig.submit(&new, 0);
        eventually("the old block is evicted", || !rig.contains(old.key(0)));
        assert!(outcome.recv_timeout(std::time::Duration::from_millis(100)).is_err());
        rig.script.heal();
        assert!(reader.join().unwrap());
        assert_eq!(outcome.recv(), Ok(FillOutcome::Stored));
    });
    assert!(rig.has(&new));
}

#[test]
fn readers_meet_no_damage_while_blocks_are_evicted_moved_and_saved() {
    for (seed, punches) in [(1, true), (2, false)] {
        let rig = measured("disk_size=3M block_size=64K", punches);
        let mut rng = StdRng::seed_from_u64(seed);
        let size = |rng: &mut StdRng| rng.random_range(1..=1 << rng.clone().random_range(8..19));
        let blobs: Vec<_> =
            (0..300).map(|index| rig.blob(&format!("{}/{index}", index % 9), size(&mut rng))).collect();
        let done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            let readers = [10, 20].map(|reader| {
                let rig = &rig;
                let blobs = &blobs;
                let done = &done;
                let mut rng = StdRng::seed_from_u64(seed + reader);
                scope.spawn(move || {
                    let mut hits = 0;
                    while !done.load(SeqCst) || hits == 0 {
                        let blob = blobs.choose(&mut rng).unwrap();
                        hits +=
                            rig.read_random(blob, rng.random_range(blob.numbers()), &mut rng).iter().count();
                        std::thread::yield_now();
                    }
                })
            });
            for step in 1..=2000 {
                let blob = blobs.choose(&mut rng).unwrap();
                let outcome = rig.store_block(blob, rng.random_range(blob.numbers()));
                assert!(matches!(outcome, FillOutcome::Stored | FillOutcome::AlreadyStored), "{outcome:?}");
                if step % 300 == 0 {
                    futures::executor::block_on(rig.evict("lake", &format!("{}/", step / 300))).unwrap();
                }
            }
            done.store(true, SeqCst);
            readers.into_iter().for_each(|reader| reader.join().unwrap());
        });
        assert_eq!(rig.count(Counter::ChecksumFailures) + rig.count(Counter::DiskReadFailures), 0);
        assert!(rig.script.peak_bytes.load(SeqCst) <= 3 * MIB);
    }
}

#[test]
fn a_cache_that_starts_on_a_full_file_system_serves_what_it_has() {
    let mut rig = measured("disk_size=4M", true);
    let blob = rig.store("a", MIB);
    rig.stop();
    rig.script
        .set(|_, call| if call == Operation::Read { Verdict::Pass } else { Verdict::Fail(libc::ENOSPC) });
    rig.start();
    assert!(rig.status()[0].healthy && rig.has(&blob));
}

#[test]
fn headers_that_outgrow_the_quota_are_not_stored_and_leave_the_version_to_be_checked() {
    let rig = measured("disk_size=256K block_size=16K", true);
    let blob = rig.store("a", 64 * KIB);
    for (length, fits) in [(1000, true), (200_000, false)] {
        let mut info = blob.version.info.clone();
        info.headers.push(("x-amz-meta-long".into(), vec![b'x'; length]));
        let version = Version::new(name("a"), info.clone(), 16 * KIB);
        version.set_current(true);
        rig.confirm(&Arc::new(version));
        rig.settle();
        let (stored, current) = rig.known_version(&name("a")).unwrap();
        assert_eq!((stored == info, current), (fits, fits));
    }
    assert!(rig.has(&blob) && rig.script.peak_bytes.load(SeqCst).max(rig.allocated()) <= 256 * KIB);
}

#[test]
fn pins_end_if_the_files_cannot_get_under_a_smaller_quota_with_them() {
    let mut rig = measured("disk_size=4M", true);
    let until = std::time::SystemTime::now() + Duration::from_secs(3600);
    for size in [600, 800, 1100, 1600, 2100] {
        assert!(rig.pin(rig.store(&size.to_string(), size).key(0), until));
    }
    rig.set("disk_size=20K");
    rig.settle();
    assert!(rig.allocated() <= 20 * KIB, "{}", rig.allocated());
}
