//! Bounds what one compressed frame can grow to. orc-rust allocates whatever a frame asks for.

use std::io::{self, Read};

use flate2::read::DeflateDecoder;
use orc_rust::proto::CompressionKind;

/// No frame may be able to grow past this. Those that writers make hold 256 KiB.
const MAX_EXPANDED_BYTES: usize = 512 << 20;

/// The most that one byte can stand for, by the formats' definitions.
const MAX_DEFLATE_RATIO: usize = 1032;
const MAX_LZO_RATIO: usize = 256;
const MAX_ZSTD_BLOCK_BYTES: usize = 128 << 10;

/// Whether it is safe to decompress a frame of a file that states `frame_bytes` as the most that one holds.
pub(super) fn is_bounded(kind: CompressionKind, mut frame: &[u8], frame_bytes: u64) -> bool {
    match kind {
        // Snappy begins with the length that its decoder will allocate.
        CompressionKind::Snappy => {
            prost::decode_length_delimiter(&mut frame).is_ok_and(|bytes| bytes as u64 <= frame_bytes)
        }
        CompressionKind::Zlib if frame.len() > MAX_EXPANDED_BYTES / MAX_DEFLATE_RATIO => {
            let mut plain = DeflateDecoder::new(frame).take(frame_bytes + 1);
            io::copy(&mut plain, &mut io::sink()).is_ok_and(|bytes| bytes <= frame_bytes)
        }
        CompressionKind::Lzo => frame.len() <= MAX_EXPANDED_BYTES / MAX_LZO_RATIO,
        CompressionKind::Zstd => {
            zstd_blocks(frame).is_some_and(|blocks| blocks <= MAX_EXPANDED_BYTES / MAX_ZSTD_BLOCK_BYTES)
        }
        _ => true,
    }
}

/// Counts the blocks from their headers (RFC 8878). `None` unless the bytes are one whole zstd frame.
fn zstd_blocks(frame: &[u8]) -> Option<usize> {
    let (&descriptor, rest) = frame.strip_prefix(&[0x28, 0xb5, 0x2f, 0xfd])?.split_first()?;
    let is_single_segment = descriptor & 0x20 != 0;
    let window_bytes = usize::from(!is_single_segment);
    let dictionary_bytes = [0, 1, 2, 4][usize::from(descriptor & 3)];
    let size_bytes = [usize::from(is_single_segment), 2, 4, 8][usize::from(descriptor >> 6)];
    let checksum_bytes = if descriptor & 4 != 0 { 4 } else { 0 };
    let mut rest = rest.get(window_bytes + dictionary_bytes + size_bytes..)?;
    let mut blocks = 0;
    loop {
        let (&[low, middle, high], content) = rest.split_first_chunk()?;
        let header = u32::from_le_bytes([low, middle, high, 0]) as usize;
        let repeats_one_byte = header >> 1 & 3 == 1;
        rest = content.get(if repeats_one_byte { 1 } else { header >> 3 }..)?;
        blocks += 1;
        if header & 1 == 1 {
            return (rest.len() == checksum_bytes).then_some(blocks);
        }
    }
}
