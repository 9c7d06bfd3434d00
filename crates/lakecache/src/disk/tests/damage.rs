//! Damaged files and a full disk give counted misses, and caching goes on.

use std::fs::OpenOptions;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;

use futures::executor::block_on;
use rand::prelude::*;

use super::rig::*;
use crate::counters::Counter;
use crate::disk::*;

fn overwrite(path: &Path, offset: u64, bytes: &[u8]) {
    OpenOptions::new().write(true).open(path).unwrap().write_all_at(bytes, offset).unwrap();
}

#[test]
fn a_flipped_bit_fails_only_the_reads_that_cover_it_and_heals() {
    for scripted in [false, true] {
        let mut rig = Rig::new(1, "disk_size=8M");
        rig.scripted = scripted;
        rig.start();
        let blob = rig.store("a", 2 * MIB);
        for number in blob.numbers() {
            let offset = u64::from(number) * 260 * KIB + 2 * 4100;
            overwrite(
                &rig.path().join("lakecache-262144-0.segment"),
                offset,
                &[blob.block(number)[8192] ^ 1],
            );
            assert!(rig.read_range(&blob, number, 0..8192, TOUCH).is_some());
            assert!(rig.read_range(&blob, number, 12_288..20_000, TOUCH).is_some());
            assert!(rig.read_range(&blob, number, 12_000..12_001, TOUCH).is_none());
        }
        assert_eq!(rig.count(Counter::ChecksumFailures), 8);
        assert!(rig.status()[0].healthy, "checksum failures do not take a disk out");
        assert!(rig.has(&rig.store("a", 2 * MIB)));
    }
}

#[test]
fn a_sound_chunk_in_the_wrong_place_does_not_pass() {
    let rig = Rig::started("disk_size=8M block_size=8K");
    let blob = rig.store("a", 24 * KIB);
    let path = rig.path().join("lakecache-8192-0.segment");
    let first_slot = &std::fs::read(&path).unwrap()[..8200];
    overwrite(&path, 8200, first_slot);
    overwrite(&path, 4100, &first_slot[..4100]);
    overwrite(&path, 16_400, &[0; 8200]);
    assert_eq!((rig.hits(&blob, PEEK), rig.count(Counter::ChecksumFailures)), (0, 3));
}

#[test]
fn any_harm_to_any_file_while_stopped_or_running_gives_misses_at_worst() {
    for seed in 0..40 {
        let mut rig = Rig::started("disk_size=4M block_size=64K");
        let mut rng = StdRng::seed_from_u64(seed);
        let sizes = [100, 3000, 3001, 20_000, 200_000];
        let blobs = sizes.map(|size| (rig.store(&size.to_string(), size), rig.settle()).0);
        let stopped = seed % 2 == 0;
        if stopped {
            rig.stop();
        }
        let paths = files(rig.path());
        let path = paths.choose(&mut rng).unwrap();
        let other = paths.choose(&mut rng).unwrap();
        let offset = rng.random_range(0..path.metadata().unwrap().len());
        match seed / 2 % 5 {
            0 => overwrite(path, offset, &rng.random::<[u8; 8]>()),
            1 => overwrite(path, offset / 2, &vec![0; offset as usize / 2]),
            2 => OpenOptions::new().write(true).open(path).unwrap().set_len(offset).unwrap(),
            3 => std::fs::remove_file(path).unwrap(),
            _ => overwrite(path, 0, &std::fs::read(other).unwrap()),
        }
        for restart in [stopped, true] {
            if restart {
                rig.start();
            }
            for blob in &blobs {
                rig.hits(blob, TOUCH);
                blob.numbers()
                    .for_each(|number| assert_ne!(rig.store_block(blob, number), FillOutcome::Failed));
                assert!(rig.has(blob), "seed {seed}");
            }
        }
    }
}

#[test]
fn a_damaged_frame_loses_only_itself_and_no_version_stays_current() {
    let mut rig = Rig::started("disk_size=4M");
    let index = rig.path().join("lakecache.index");
    let before = (rig.store("before", 3000), rig.settle()).0;
    rig.forget(&name("before"));
    rig.settle();
    let end_of_forget = index.metadata().unwrap().len();
    let after = rig.store("after", 3000);
    rig.stop();
    let byte = std::fs::read(&index).unwrap()[end_of_forget as usize - 1];
    overwrite(&index, end_of_forget - 1, &[!byte]);
    rig.start();
    assert!(rig.has(&before) && rig.has(&after));
    assert!(!rig.known_version(&name("before")).unwrap().1);
}

#[test]
fn deleted_files_are_noticed_without_traffic_and_the_others_are_kept() {
    let mut rig = Rig::started("disk_size=8M");
    let lost = rig.store("large", MIB);
    let kept = rig.store("small", 3000);
    rig.settle();
    let index = rig.path().join("lakecache.index");
    std::fs::remove_file(&index).unwrap();
    eventually("the index is written again", || index.exists());

    let segment = rig.path().join("lakecache-262144-0.segment");
    std::fs::remove_file(&segment).unwrap();
    eventually("the lost blocks are dropped", || rig.status()[0].blocks == 1 && rig.status()[0].healthy);
    assert!(rig.has(&kept) && rig.hits(&lost, PEEK) == 0);
    rig.store("large", MIB);
    rig.start();
    assert!(rig.has(&kept) && rig.has(&lost));
}

#[test]
fn a_deleted_directory_comes_back() {
    let mut rig = Rig::started("disk_size=4M");
    rig.store("a", MIB);
    rig.settle();
    std::fs::remove_dir_all(rig.path()).unwrap();
    rig.store("b", MIB);
    eventually("it is written anew", || {
        rig.path().join("lakecache.index").exists() && rig.status()[0].healthy
    });
    let blob = rig.store("c", MIB);
    assert!(rig.open().is_err(), "the new directory is locked");
    rig.start();
    assert!(rig.has(&blob));
}

#[test]
fn on_a_full_disk_the_cache_turns_over_in_the_space_it_has_and_later_grows() {
    let rig = Rig::scripted(1, "disk_size=64M");
    rig.store("old", 4 * MIB);
    rig.script.fail(Operation::Write, libc::ENOSPC);
    let blob = rig.blob("new", 2 * MIB);
    (0..4).for_each(|number| assert_eq!(rig.store_block(&blob, number), FillOutcome::Failed));
    assert!(rig.status()[0].healthy, "a full disk still serves");

    let space = rig.allocated() + 8 * KIB;
    rig.script.set(move |directory, operation| match operation {
        Operation::Write if allocated(directory) > space => Verdict::Fail(libc::ENOSPC),
        _ => Verdict::Pass,
    });
    eventually("a fill is stored", || rig.store_block(&blob, 0) == FillOutcome::Stored);
    rig.script.heal();
    let mut round = 0;
    eventually("the cache grows", || {
        round += 1;
        rig.store_block(&rig.blob(&round.to_string(), 256 * KIB), 0);
        rig.allocated() > 8 * MIB
    });
    assert_eq!(rig.script.hanging.load(SeqCst) + rig.count(Counter::ChecksumFailures), 0);
}

#[test]
fn an_eviction_that_cannot_be_made_durable_says_so() {
    let rig = Rig::scripted(1, "disk_size=4M");
    let blob = rig.store("a", 3000);
    rig.script.fail(Operation::Sync, libc::EIO);
    let error = block_on(rig.evict("lake", "a")).unwrap_err().to_string();
    assert!(error.contains(rig.path().to_str().unwrap()), "{error}");
    assert!(!rig.has(&blob));
}
