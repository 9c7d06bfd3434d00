//! The stored format: its bytes, other versions of it, hostile index files, and its limits at scale.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use futures::executor::block_on;

use super::rig::*;
use crate::disk::checksum::crc32c;
use crate::disk::device::Device;
use crate::disk::directory::Directory;
use crate::disk::log::Log;
use crate::disk::record::{BlockRecord, Description, Record};
use crate::disk::slot::{Class, Codec, Slot};
use crate::disk::*;
use crate::info::ObjectInfo;

fn object_record(version: &Version, out: &mut Vec<u8>) {
    let description = Description::encode(&version.name, &version.info);
    Record::Object { key: version.key, current: true, description: Description(&description) }.encode(out);
}

fn block_record(version: &Version, number: u32, slot: u32, out: &mut Vec<u8>) {
    let key = version.block_key(number);
    let length = version.block_length(number);
    let block =
        BlockRecord { key, length, protected: false, read: false, pinned_until_ms: 0, slot, inline: &[] };
    Record::Block(block).encode(out);
}

/// Writes an index file as the tier would.
fn write_index(rig: &Rig, frames: impl Iterator<Item = Vec<u8>>) -> Device {
    let device = Device::new(Directory::open(rig.path()).unwrap(), None);
    Log::create(&device, rig.settings.datacache_block_size() as u32, frames).unwrap();
    device
}

/// Follows `docs/disk.md` alone, with none of the tier's code.
#[test]
fn the_files_are_as_documented() {
    fn crc(bytes: &[u8]) -> u32 {
        let step = |crc: u32, _| (crc >> 1) ^ (0x82f6_3b78 * (crc & 1));
        !bytes.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), step))
    }
    fn mix(seed: u64, index: u64) -> u64 {
        let x = seed.wrapping_add(index.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        x ^ (x >> 31)
    }
    let long = |bytes: &[u8]| u64::from_le_bytes(bytes[..8].try_into().unwrap());
    let text = |bytes: &[u8]| [&(bytes.len() as u32).to_le_bytes(), bytes].concat();

    let mut rig = Rig::started("disk_size=4M block_size=8K");
    let blob = rig.blob("a", 8192 + 5000);
    rig.store_block(&blob, 1);
    rig.stop();
    let key = blob.version.key.0;

    let seed = mix(long(&key), 1) ^ long(&key[8..]);
    let chunk = |index, bytes: &[u8]| [bytes, &(crc(bytes) ^ mix(seed, index) as u32).to_le_bytes()].concat();
    let slot =
        [chunk(0, &blob.data[8192..12_288]), chunk(1, &blob.data[12_288..]), vec![0; 6152 - 5008]].concat();
    assert_eq!(std::fs::read(rig.path().join("lakecache-6144-0.segment")).unwrap(), slot);

    let found = std::fs::read(rig.path().join("lakecache.index")).unwrap();
    let mut expected = b"LAKECACH\x01\0\0\0".to_vec();
    expected.extend(crc(&expected).to_le_bytes());
    expected.extend(8192u32.to_le_bytes().iter().chain(&found[20..28]));
    expected.extend(crc(&expected).to_le_bytes());
    let description =
        [text(b"lake"), text(b"a"), 13_192u64.to_le_bytes().into(), vec![1], text(b"\"first\"")];
    let object = [&[1][..], &key, &[1], &text(&description.concat())].concat();
    let block =
        [&[2][..], &key, &1u32.to_le_bytes(), &5000u32.to_le_bytes(), &[0], &[0; 8], &[0; 4]].concat();
    let records = [object, block].concat();
    expected.extend((records.len() as u32).to_le_bytes());
    expected.extend((crc(&records) ^ mix(long(&found[20..]), 32) as u32).to_le_bytes());
    expected.extend(records);
    assert_eq!(found, expected);
}

#[test]
fn a_directory_of_a_newer_format_is_left_untouched() {
    let mut rig = Rig::new(2, "disk_size=4M persistence_enable=false");
    std::fs::create_dir(rig.path()).unwrap();
    let mut header = b"LAKECACH\x02\0\0\0".to_vec();
    header.extend(crc32c(&header).to_le_bytes());
    let theirs = ["lakecache-4096-0.segment", "lakecache.index"].map(|name| rig.path().join(name));
    theirs.iter().for_each(|path| std::fs::write(path, &header).unwrap());
    rig.start();
    assert!(rig.has(&rig.store("a", MIB)));
    assert_eq!(rig.status().iter().map(|disk| &disk.path).collect::<Vec<_>>(), [&rig.paths[1]]);
    rig.paths.pop();
    rig.start();
    assert_eq!(rig.store_block(&rig.blob("a", 10), 0), FillOutcome::Dropped);
    assert_eq!(files(rig.path()), theirs);
    assert!(theirs.iter().all(|path| std::fs::read(path).unwrap() == header));

    header[15] ^= 1;
    std::fs::write(&theirs[1], &header).unwrap();
    rig.start();
    assert_eq!(rig.status().len(), 1, "a damaged header claims nothing");
}

#[test]
fn no_table_is_sized_by_a_slot_number_or_a_frame_length_that_the_disk_cannot_back() {
    let mut rig = Rig::new(1, "disk_size=4M block_size=4K");
    let blob = rig.blob("a", 4096);
    let mut records = Vec::new();
    object_record(&blob.version, &mut records);
    block_record(&blob.version, 0, 200_000_000, &mut records);
    drop(write_index(&rig, [records].into_iter()));
    File::create(rig.path().join("lakecache-4096-0.segment")).unwrap().set_len(1 << 40).unwrap();
    let index = File::options().write(true).open(rig.path().join("lakecache.index")).unwrap();
    index.write_all_at(&[0xff; 8], index.metadata().unwrap().len()).unwrap();
    index.set_len(1 << 33).unwrap();
    rig.start();
    assert!(rig.status()[0].index_bytes < 4096 && !rig.has(&blob));
}

#[test]
fn two_terabytes_take_a_few_files_and_shrink_in_place() {
    let mut rig = Rig::new(1, "disk_size=2T block_size=16M");
    let blob = rig.blob("far", 16 * MIB);
    let class = Class::of(16 << 20);
    let last = Slot { class, number: (((2 << 40) - (16 << 30)) / class.slot_bytes()) as u32 };
    let filler = Version::new(name("filler"), ObjectInfo::new(u64::from(last.number) * 16 * MIB), 16 * MIB);
    let mut records = Vec::new();
    object_record(&filler, &mut records);
    (0..last.number).for_each(|number| block_record(&filler, number, number, &mut records));
    object_record(&blob.version, &mut records);
    block_record(&blob.version, 0, last.number, &mut records);
    let device = write_index(&rig, [records].into_iter());
    let mut stored = Vec::new();
    device.write(Slot { class, number: class.slots_per_segment() - 1 }, true, &[]).unwrap();
    Codec::new(blob.key(0), 16 << 20).encode(&blob.data, &mut stored);
    device.write(last, true, &stored).unwrap();
    drop(device);

    rig.start();
    let small: Vec<_> =
        Class::all().map(|class| rig.store(&format!("{class:?}"), u64::from(class.capacity()))).collect();
    assert!(rig.status()[0].used_bytes > (2 << 40) / 100 * 99);
    assert_eq!(files(rig.path()).len(), 23, "a descriptor for each, and one for the lock");
    rig.set("disk_size=128M");
    rig.settle();
    assert!(rig.allocated() <= 128 * MIB && rig.has(&blob) && small.iter().all(|blob| rig.has(blob)));
}

/// Starts from an index of `objects` times `blocks` entries, and gives its memory for each.
fn load(objects: u32, blocks: u32) -> u64 {
    let mut rig = Rig::new(1, "disk_size=1T block_size=4K mem_size=4G");
    let frames = (0..objects).step_by(100).map(|first| {
        let mut records = Vec::new();
        for object in first..first + 100 {
            let etag = Some(format!("\"{object:032x}\""));
            let info = ObjectInfo { etag, ..ObjectInfo::new(u64::from(blocks) * 4096) };
            let version =
                Arc::new(Version::new(name(&format!("warehouse/orders/part-{object}.parquet")), info, 4096));
            object_record(&version, &mut records);
            (0..blocks)
                .for_each(|number| block_record(&version, number, object * blocks + number, &mut records));
        }
        records
    });
    let device = write_index(&rig, frames);
    let entries = objects * blocks;
    device.write(Slot { class: Class::of(4096), number: entries - 1 }, true, &[]).unwrap();
    drop(device);
    rig.start_loading();
    block_on(rig.ready());
    assert_eq!(rig.status()[0].blocks, u64::from(entries));
    rig.status()[0].index_bytes / u64::from(entries)
}

#[test]
fn the_index_takes_at_most_a_hundred_bytes_of_memory_a_block() {
    for (objects, blocks) in [(100, 575), (7200, 1)] {
        assert!((40..=100).contains(&load(objects, blocks)));
    }
}
