//! The eviction policies across size classes, tiers and restarts.

use rand::prelude::*;

use super::rig::*;
use crate::disk::*;
use crate::usage::Pass;

#[test]
fn slru_keeps_what_was_read_twice_through_a_scan_and_lru_does_not() {
    for (policy, restart) in [("slru", false), ("slru", true), ("lru", false), ("lru", true)] {
        let mut rig = Rig::started(&format!("disk_size=8M eviction_policy={policy}"));
        let twice = [2 * MIB, 3000, 100].map(|size| rig.store(&format!("twice{size}"), size));
        let in_pieces = rig.store("pieces", 256 * KIB);
        let unread = rig.store("unread", 256 * KIB);
        twice.iter().for_each(|blob| assert!(rig.hits(blob, TOUCH) > 0));
        for piece in 0..4 {
            rig.read_range(&in_pieces, 0, piece << 16..(piece + 1) << 16, TOUCH).unwrap();
        }
        assert!(rig.has(&unread) && rig.has(&unread));
        if restart {
            rig.start();
        }
        assert_eq!(rig.read_range(&unread, 0, 0..10, TOUCH), Some(Access::First));
        twice.iter().for_each(|blob| assert!(rig.hits(blob, TOUCH) > 0));
        if restart {
            rig.start();
        }
        rig.store("scan", 10 * MIB);
        assert!(twice.iter().all(|blob| rig.has(blob) == (policy == "slru")), "{policy}");
        assert!(!rig.has(&in_pieces) && !rig.has(&unread), "one pass is one access");
    }
}

#[test]
fn the_protected_segment_holds_its_share_and_returns_the_rest_to_probation() {
    let rig = Rig::started("disk_size=8M block_size=32K eviction_policy=slru");
    let blob = rig.store("a", 7 * MIB);
    (0..2).for_each(|_| assert_eq!(rig.hits(&blob, TOUCH), 224));
    assert!(rig.has(&blob), "leaving the protected segment is no eviction");
    rig.store("scan", 8 * MIB);
    let kept: Vec<_> = blob.numbers().filter(|&number| rig.contains(blob.key(number))).collect();
    assert!((160..=166).contains(&kept.len()), "65% of 256 blocks, less the index: {}", kept.len());
    assert_eq!(kept, (224 - kept.len() as u32..224).collect::<Vec<_>>());
}

#[test]
fn hits_in_memory_count_before_evicting_and_before_a_stop() {
    for restart in [false, true] {
        let mut rig = Rig::started("disk_size=4M");
        let blob = rig.store("a", 512 * KIB);
        rig.touches.lock().push((blob.key(0), Usage { pass: Pass::ENDED, repeated: true }));
        if restart {
            rig.start();
        }
        rig.store("scan", 5 * MIB);
        assert!(rig.contains(blob.key(0)) && !rig.contains(blob.key(1)));
    }
}

/// Reads every block, stores those that miss, and returns the hit ratio.
fn read_through(rig: &Rig, blob: &Blob) -> f64 {
    let hits = blob.numbers().filter(|&number| {
        let read = || rig.read_range(blob, number, 0..1, TOUCH).is_some();
        let hit = read();
        assert!(hit || (rig.store_block(blob, number) == FillOutcome::Stored && read()));
        hit
    });
    hits.count() as f64 / blob.numbers().len() as f64
}

#[test]
fn a_new_working_set_replaces_the_old_one_also_in_a_directory_that_slru_wrote() {
    for earlier_policy in [None, Some("lirs"), Some("slru")] {
        let policy = earlier_policy.unwrap_or("lirs");
        let mut rig = Rig::started(&format!("disk_size=4M block_size=16K eviction_policy={policy}"));
        let old = rig.blob("old", 3200 * KIB);
        assert_eq!([(); 2].map(|()| read_through(&rig, &old)), [0.0, 1.0]);
        if earlier_policy.is_some() {
            rig.set("eviction_policy=lirs");
            rig.start();
            assert!(rig.has(&old));
        }
        let new = rig.blob("new", 1536 * KIB);
        assert_eq!([(); 3].map(|()| read_through(&rig, &new))[2], 1.0, "{earlier_policy:?}");
    }
}

#[test]
fn a_loop_that_does_not_fit_keeps_its_hits_across_a_restart() {
    let mut rig = Rig::started("disk_size=4M block_size=16K");
    let blob = rig.blob("loop", 6 * MIB);
    read_through(&rig, &blob);
    for _ in 0..2 {
        assert!((0..2).all(|_| read_through(&rig, &blob) > 0.55));
        rig.start();
    }
}

/// Whatever their sizes, the blocks that remain are the most recently used.
#[test]
fn lru_follows_its_model_across_classes_and_restarts() {
    for seed in 0..4 {
        let mut rig = Rig::started("disk_size=2M eviction_policy=lru");
        let mut rng = StdRng::seed_from_u64(seed);
        let sizes = [100, 700, 3000, 20_000, 70_000, 256 * KIB];
        let blobs: Vec<_> = (0..120).map(|index| rig.blob(&index.to_string(), sizes[index % 6])).collect();
        let mut model: Vec<usize> = Vec::new();
        for step in 0..400 {
            let chosen = rng.random_range(0..blobs.len());
            let hit = rig.read_random(&blobs[chosen], 0, &mut rng).is_some();
            assert_eq!(hit, model.contains(&chosen), "seed {seed}, step {step}");
            if !hit {
                assert_eq!(rig.store_block(&blobs[chosen], 0), FillOutcome::Stored);
            }
            model.retain(|&other| other != chosen);
            model.push(chosen);
            if step % 100 == 99 {
                rig.start();
            }
            let evicted = model.iter().take_while(|&&index| !rig.contains(blobs[index].key(0))).count();
            model.drain(..evicted);
            assert_eq!(rig.status()[0].blocks, model.len() as u64, "seed {seed}, step {step}");
        }
    }
}
