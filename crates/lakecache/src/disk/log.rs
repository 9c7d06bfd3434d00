//! The index file: a header, and then frames of records. A snapshot comes first and changes follow.
//!
//! ```text
//! header  "LAKECACH" | format 4 | CRC32C of those 4 | block size 4 | generation 8 | CRC32C of all before 4
//! frame   length 4 | checksum 4 | records
//! ```
//!
//! Every format keeps the first 16 bytes, so that an older program can detect a newer format. A frame's checksum
//! is mixed with the generation and the frame's offset, so a stale or misplaced frame cannot pass.

use std::io;

use bytes::BufMut;

use super::checksum::crc32c;
use super::device::{Device, Operation};
use super::directory::{Directory, FileName};
use super::record::{Input, Record};
use crate::host::{self, File};
use crate::version::mix;

pub(super) const FORMAT: u32 = 1;
const MAGIC: [u8; 8] = *b"LAKECACH";
pub(super) const HEADER_BYTES: usize = 32;
pub(super) const FRAME_HEADER_BYTES: u64 = 8;
pub(super) const MAX_FRAME_BYTES: u64 = 8 << 20;

/// The format that a directory's index has, if the start of its header is intact.
pub(super) fn stored_format(directory: &Directory) -> Option<u32> {
    let mut start = [0; 16];
    directory.open_file(FileName::Index).ok()??.read_exact_at(&mut start, 0).ok()?;
    parse_format(&start)
}

pub(super) fn parse_format(start: &[u8]) -> Option<u32> {
    let mut input = Input(start);
    let magic = input.array()?;
    let format = input.u32()?;
    let checksum = input.u32()?;
    (magic == MAGIC && checksum == crc32c(&start[..12])).then_some(format)
}

fn header(block_size: u32, generation: u64) -> Vec<u8> {
    let mut out = MAGIC.to_vec();
    out.put_u32_le(FORMAT);
    out.put_u32_le(crc32c(&out));
    out.put_u32_le(block_size);
    out.put_u64_le(generation);
    out.put_u32_le(crc32c(&out));
    out
}

/// The block size and the generation in an intact header of this format.
pub(super) fn parse_header(found: &[u8]) -> Option<(u32, u64)> {
    let mut input = Input(found.get(16..)?);
    let size = input.u32()?;
    let generation = input.u64()?;
    let is_block_size = size.is_power_of_two() && (4 << 10..=16 << 20).contains(&size);
    (is_block_size && header(size, generation) == found).then_some((size, generation))
}

pub(super) fn frame_checksum(generation: u64, offset: u64, records: &[u8]) -> u32 {
    crc32c(records) ^ mix(generation, offset) as u32
}

/// What [`Log::replay`] found.
pub(super) enum Replayed {
    Intact(Log),
    /// Some of it, or all, could not be read.
    Damaged,
    OtherBlockSize(u32),
    Missing,
}

pub(super) struct Log {
    file: File,
    generation: u64,
    length: u64,
}

impl Log {
    pub fn length(&self) -> u64 {
        self.length
    }

    fn checksum(&self, offset: u64, records: &[u8]) -> u32 {
        frame_checksum(self.generation, offset, records)
    }

    /// Gives `apply` each record that can be read. A damaged frame is passed over.
    pub fn replay(
        device: &Device,
        block_size: u32,
        mut apply: impl FnMut(Record<'_>),
    ) -> io::Result<Replayed> {
        let Some(file) = device.run(Operation::Read, 0, || device.directory.open_file(FileName::Index))?
        else {
            return Ok(Replayed::Missing);
        };
        let length = file.status()?.length;
        let mut found = [0; HEADER_BYTES];
        let mut log = Self { file, generation: 0, length };
        match log.read(device, 0, &mut found).and_then(|()| parse_header(&found)) {
            None => return Ok(Replayed::Damaged),
            Some((size, _)) if size != block_size => return Ok(Replayed::OtherBlockSize(size)),
            Some((_, generation)) => log.generation = generation,
        }
        let mut offset = HEADER_BYTES as u64;
        let mut records = Vec::new();
        let mut intact = true;
        while offset < length {
            let Some(checksum) = log.read_frame(device, offset, &mut records) else {
                return Ok(Replayed::Damaged);
            };
            let mut input = Input(&records);
            let mut is_valid = checksum == log.checksum(offset, &records);
            while is_valid && !input.0.is_empty() {
                is_valid = Record::decode(&mut input).map(&mut apply).is_some();
            }
            intact &= is_valid;
            offset += FRAME_HEADER_BYTES + records.len() as u64;
        }
        Ok(if intact { Replayed::Intact(log) } else { Replayed::Damaged })
    }

    fn read(&self, device: &Device, offset: u64, buffer: &mut [u8]) -> Option<()> {
        device.run(Operation::Read, buffer.len(), || self.file.read_exact_at(buffer, offset)).ok()
    }

    /// Reads the frame at `offset` into `records`, and gives the checksum that it states.
    fn read_frame(&self, device: &Device, offset: u64, records: &mut Vec<u8>) -> Option<u32> {
        let mut head = [0; FRAME_HEADER_BYTES as usize];
        self.read(device, offset, &mut head)?;
        let mut input = Input(&head);
        let start = offset + FRAME_HEADER_BYTES;
        let possible = 1..=MAX_FRAME_BYTES.min(self.length.checked_sub(start)?);
        records.resize(input.u32().filter(|&length| possible.contains(&length.into()))? as usize, 0);
        self.read(device, start, records)?;
        input.u32()
    }

    /// Writes a new index file from `frames`, and puts it durably in the old one's place.
    pub fn create(
        device: &Device,
        block_size: u32,
        mut frames: impl Iterator<Item = Vec<u8>>,
    ) -> io::Result<Self> {
        let directory = &device.directory;
        let mut write = || {
            let file = device.run(Operation::Write, 0, || directory.create_file(FileName::Scratch))?;
            let mut log = Self { file, generation: host::random(), length: 0 };
            log.write(device, &header(block_size, log.generation))?;
            frames.try_for_each(|records| log.append(device, &records))?;
            log.sync(device)?;
            device.run(Operation::Write, 0, || directory.rename(FileName::Scratch, FileName::Index))?;
            Self::sync_name(device)?;
            Ok(log)
        };
        write().inspect_err(|_| {
            drop(device.run(Operation::Write, 0, || directory.remove_file(FileName::Scratch)))
        })
    }

    /// Durably removes the index file.
    pub fn remove(device: &Device) -> io::Result<()> {
        device.run(Operation::Write, 0, || device.directory.remove_file(FileName::Index))?;
        Self::sync_name(device)
    }

    pub fn sync_name(device: &Device) -> io::Result<()> {
        device.run(Operation::Sync, 0, || device.directory.sync())
    }

    pub fn append(&mut self, device: &Device, records: &[u8]) -> io::Result<()> {
        let mut frame = Vec::with_capacity(FRAME_HEADER_BYTES as usize + records.len());
        frame.put_u32_le(records.len() as u32);
        frame.put_u32_le(self.checksum(self.length, records));
        frame.put_slice(records);
        self.write(device, &frame)
    }

    fn write(&mut self, device: &Device, bytes: &[u8]) -> io::Result<()> {
        device.run(Operation::Write, bytes.len(), || self.file.write_all_at(bytes, self.length))?;
        self.length += bytes.len() as u64;
        Ok(())
    }

    pub fn sync(&self, device: &Device) -> io::Result<()> {
        device.run(Operation::Sync, 0, || self.file.sync_data())
    }

    pub fn is_deleted(&self, device: &Device) -> bool {
        device.is_deleted(&self.file)
    }

    /// Whether the file is still as we left it, and not deleted or cut short by someone else.
    pub fn is_intact(&self, device: &Device) -> bool {
        let found = device.run(Operation::Write, 0, || self.file.status());
        found.is_ok_and(|found| found.has_name && found.length == self.length)
    }
}
