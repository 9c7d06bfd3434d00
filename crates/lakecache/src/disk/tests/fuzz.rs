//! Malformed index files, with checksums that pass, through a start and through a check.

use std::fs;
use std::sync::Arc;

use futures::executor::block_on;
use lakecache_fuzz::{Fuzzer, fuzz};

use super::rig::*;
use crate::disk::allocator::Geometry;
use crate::disk::check_directory;
use crate::disk::checksum::crc32c;
use crate::disk::index::{self, Index, Snapshot};
use crate::disk::log::{HEADER_BYTES, frame_checksum};
use crate::disk::record::{Input, Record};
use crate::memory::Ledger;
use crate::settings::EvictionPolicy;

/// A stopped directory whose index has every kind of record, in several frames.
fn sample() -> (Rig, Vec<Blob>) {
    let mut rig = Rig::started("disk_size=4M block_size=4K");
    let blobs =
        [9, 600, 4096 + 9, 9000, 5000].map(|size| (rig.store(&size.to_string(), size), rig.settle()).0);
    rig.pin(blobs[3].key(1), std::time::UNIX_EPOCH + std::time::Duration::from_secs(1 << 32));
    rig.forget(&name("600"));
    block_on(rig.evict("lake", "5000")).unwrap();
    rig.stop();
    (rig, blobs.into())
}

/// Gives the header, and each frame that its length leads to, the checksum that fits. Returns their records.
fn seal(file: &mut [u8]) -> Vec<u8> {
    let mut offset = HEADER_BYTES;
    let mut all = Vec::new();
    if file.len() < HEADER_BYTES {
        return all;
    }
    // The generation is random, and would make the cases so.
    file[20..28].fill(0);
    for end in [12, 28] {
        let checksum = crc32c(&file[..end]);
        file[end..end + 4].copy_from_slice(&checksum.to_le_bytes());
    }
    while let Some(length) = Input(&file[offset..]).u32()
        && let Some(records) = file.get(offset + 8..offset + 8 + length as usize)
    {
        all.extend(records);
        let checksum = frame_checksum(0, offset as u64, records);
        file[offset + 4..offset + 8].copy_from_slice(&checksum.to_le_bytes());
        offset += 8 + length as usize;
    }
    all
}

#[test]
fn any_records_leave_an_index_that_adds_up_and_survives_a_snapshot() {
    let (rig, blobs) = sample();
    let ledger = Arc::<Ledger>::default();
    let load = |bytes: &[u8]| {
        let mut index = Index::new(4096, EvictionPolicy::Lirs, &ledger);
        let mut input = Input(bytes);
        let mut is_valid = true;
        while !input.0.is_empty() {
            is_valid &=
                Record::decode(&mut input).map(|record| index::load::replay(&mut index, record)).is_some();
        }
        index::load::reconcile(&mut index, Geometry::default(), |slot, _| slot.number < 100);
        (index, is_valid)
    };
    let fuzzer = Fuzzer::new([seal(&mut fs::read(rig.path().join("lakecache.index")).unwrap())]);
    fuzz!(fuzzer, |records| {
        let (mut index, is_valid) = load(records);
        blobs.iter().for_each(|blob| drop(index.known_version((&blob.version.name).into())));
        let mut cursor = Snapshot::begin(&mut index);
        let snapshot = cursor.next_frame(&mut index);
        cursor.finish(&mut index);
        assert!(matches!(load(&snapshot), (again, true) if again.len() == index.len()));
        index.clear();
        assert_eq!((index.allocator.used_bytes(), ledger.used()), (0, 0));
        is_valid
    });
}

#[test]
fn any_index_file_can_be_checked() {
    let (rig, _) = sample();
    let path = rig.path().join("lakecache.index");
    let mut is_valid = fs::read(&path).unwrap();
    seal(&mut is_valid);
    let fuzzer = Fuzzer::new([is_valid]).rounds(1000);
    fuzz!(fuzzer, |file| {
        let mut file = file.to_vec();
        seal(&mut file);
        // ext4 flushes a file that is cut and written again.
        fs::remove_file(&path).and_then(|()| fs::write(&path, file)).unwrap();
        check_directory(rig.path(), |_, _| {}).is_ok_and(|checked| checked.damage.is_empty())
    });
}

#[test]
fn any_index_file_can_be_started_from_and_holds_what_a_check_says() {
    let (mut rig, blobs) = sample();
    let saved: Vec<_> = files(rig.path()).into_iter().map(|path| (fs::read(&path).unwrap(), path)).collect();
    let path = rig.path().join("lakecache.index");
    let mut is_valid = fs::read(&path).unwrap();
    seal(&mut is_valid);
    let fuzzer = Fuzzer::new([is_valid]).rounds(100).allowance(1 << 20);
    fuzz!(fuzzer, |file| {
        let mut file = file.to_vec();
        seal(&mut file);
        saved.iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());
        fs::write(&path, file).unwrap();
        let checked = check_directory(rig.path(), |_, _| {}).ok();
        let checked = checked.filter(|checked| checked.damage.is_empty() && checked.block_size == Some(4096));
        rig.start();
        // The writer's thread is out of the allocator's sight, so its tables are asked for their size.
        assert!(rig.status().iter().all(|disk| disk.healthy && disk.index_bytes < 16 << 10));
        assert!(checked.iter().all(|checked| checked.total().blocks == rig.status()[0].blocks));
        // An inline block has no checksum but its frame's, which was forged.
        for blob in &blobs {
            for number in blob.numbers().filter(|&number| blob.block(number).len() > 512) {
                rig.read_range(blob, number, 0..blob.block(number).len() as u32, TOUCH);
            }
        }
        rig.stop();
        checked.is_some()
    });
}
