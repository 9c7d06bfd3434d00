//! Replays an index file as startup does, and reports where it is damaged.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::sync::Arc;

use super::{CheckReport, counted};
use crate::disk::directory::FileName;
use crate::disk::index::{Index, load};
use crate::disk::log::{
    FORMAT, FRAME_HEADER_BYTES, HEADER_BYTES, MAX_FRAME_BYTES, frame_checksum, parse_format, parse_header,
};
use crate::disk::record::{Input, Record};
use crate::settings::EvictionPolicy;

/// The index and its block size, unless the header is lost.
pub(super) fn read_index(file: &File, checked: &mut CheckReport) -> io::Result<Option<(Index, u32)>> {
    let length = file.metadata()?.len();
    let mut reader = BufReader::new(file);
    let mut header = Vec::new();
    // A header that the device cannot read is as lost as a damaged one.
    let _ = reader.by_ref().take(HEADER_BYTES as u64).read_to_end(&mut header);
    if let Some(format) = parse_format(&header).filter(|&format| format > FORMAT) {
        let message = format!("a newer lakecache wrote it, in format {format}; check it with that one");
        return Err(io::Error::other(message));
    }
    let Some((block_size, generation)) = parse_header(&header) else {
        checked.report(FileName::Index, "a damaged header, so nothing in the segments can be found");
        return Ok(None);
    };
    checked.format = Some(FORMAT);
    checked.block_size = Some(block_size);

    let mut index = Index::new(block_size.into(), EvictionPolicy::Lru, &Arc::default());
    let mut offset = HEADER_BYTES as u64;
    let mut records = Vec::new();
    let mut invalid = 0;
    let mut first = None;
    while offset < length {
        let stated = match read_frame(&mut reader, length - offset, &mut records) {
            Ok(stated) => stated,
            Err(cause) => {
                let lost = counted(length - offset, "byte");
                checked.report(FileName::Index, format_args!("the last {lost} lost: {cause}"));
                break;
            }
        };
        let mut input = Input(&records);
        let mut is_valid = stated == frame_checksum(generation, offset, &records);
        while is_valid && !input.0.is_empty() {
            is_valid = Record::decode(&mut input).map(|record| load::replay(&mut index, record)).is_some();
        }
        if !is_valid {
            invalid += 1;
            first.get_or_insert(offset);
        }
        offset += FRAME_HEADER_BYTES + records.len() as u64;
    }
    if let Some(first) = first {
        let frames = counted(invalid, "damaged frame");
        checked.report(FileName::Index, format_args!("{frames}, the first at byte {first}"));
    }
    Ok(Some((index, block_size)))
}

/// Reads the next frame of the `left` bytes into `records`, and gives the checksum that it states.
fn read_frame(reader: &mut impl Read, left: u64, records: &mut Vec<u8>) -> io::Result<u32> {
    let cut_short = || io::Error::other("the file ends inside a frame");
    let left = left.checked_sub(FRAME_HEADER_BYTES).ok_or_else(cut_short)?;
    let mut head = [[0; 4]; 2];
    reader.read_exact(head.as_flattened_mut())?;
    let [length, checksum] = head.map(u32::from_le_bytes);
    if !(1..=MAX_FRAME_BYTES).contains(&length.into()) {
        return Err(io::Error::other("a frame has an impossible length"));
    } else if u64::from(length) > left {
        return Err(cut_short());
    }
    records.resize(length as usize, 0);
    reader.read_exact(records).map(|()| checksum)
}
