//! Size classes, where a slot lies, and how a block is laid out in it.
//!
//! ```text
//! | 4096 bytes | checksum | 4096 bytes | checksum | ... | the rest | checksum |
//! ```
//!
//! A checksum follows its chunk, so one read of the device brings both. It is mixed with the block's
//! key and the chunk's number, so a stale or misplaced slot cannot pass.

use std::ops::Range;

use super::checksum::{Chunk, LANES, append_with_crcs, crcs};
use crate::version::{BlockKey, mix};

pub(super) const PAGE_BYTES: u64 = 4096;
/// A block up to this long may live in the index.
pub(super) const INLINE_BYTES: u32 = 512;
pub(super) const CHUNK_BYTES: u32 = 4096;
const CHECKSUM_BYTES: u32 = 4;
const STRIDE_BYTES: u32 = CHUNK_BYTES + CHECKSUM_BYTES;

const SEGMENT_BYTES: u64 = 1 << 40;
pub(super) const SEGMENTS_PER_CLASS: usize = 64;

/// The longest block of each class. The steps are finer where a slot takes its whole size on disk.
#[rustfmt::skip]
const CAPACITIES: [u32; 22] = [
    512, 768, 1 << 10, 3 << 9, 2 << 10, 3 << 10, 4 << 10, 6 << 10, 8 << 10, 12 << 10, 16 << 10, 24 << 10, 32 << 10,
    64 << 10, 128 << 10, 256 << 10, 512 << 10, 1 << 20, 2 << 20, 4 << 20, 8 << 20, 16 << 20,
];
pub(super) const CLASSES: usize = CAPACITIES.len();

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Class(u8);

impl Class {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..CLASSES as u8).map(Self)
    }

    /// The smallest class that holds a block of `length`, which is at most the largest block size.
    pub fn of(length: u32) -> Self {
        Self(CAPACITIES.partition_point(|&capacity| capacity < length) as u8)
    }

    pub fn index(self) -> usize {
        self.0.into()
    }

    pub fn capacity(self) -> u32 {
        CAPACITIES[self.index()]
    }

    /// Whether its slots are whole pages, which can be punched out. Smaller slots lie back to back.
    pub fn is_aligned(self) -> bool {
        self.capacity() >= 64 << 10
    }

    pub fn slot_bytes(self) -> u64 {
        footprint(self.capacity())
    }

    pub fn slots_per_segment(self) -> u32 {
        (SEGMENT_BYTES / self.slot_bytes()) as u32
    }

    pub fn max_slots(self) -> u32 {
        self.slots_per_segment().saturating_mul(SEGMENTS_PER_CLASS as u32).min(u32::MAX - 1)
    }
}

/// One of a class's files.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Segment {
    pub class: Class,
    pub number: u32,
}

/// A class's slots are numbered through all of its segments.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Slot {
    pub class: Class,
    pub number: u32,
}

impl Slot {
    /// Its segment, and its offset there.
    pub fn position(self) -> (Segment, u64) {
        let class = self.class;
        let slots = class.slots_per_segment();
        (Segment { class, number: self.number / slots }, u64::from(self.number % slots) * class.slot_bytes())
    }
}

/// The length of a block with its checksums.
pub(super) fn stored_bytes(length: u32) -> u32 {
    length + length.div_ceil(CHUNK_BYTES) * CHECKSUM_BYTES
}

/// The disk space that a block needs: a packed slot, or the pages that it touches of an aligned one.
pub(super) fn footprint(length: u32) -> u64 {
    match Class::of(length) {
        class if class.is_aligned() => u64::from(stored_bytes(length)).next_multiple_of(PAGE_BYTES),
        class => stored_bytes(class.capacity()).into(),
    }
}

/// Writes and checks the slot of one block.
#[derive(Clone, Copy)]
pub(super) struct Codec {
    seed: u64,
    length: u32,
}

impl Codec {
    pub fn new(key: BlockKey, length: u32) -> Self {
        let high = (u128::from_le_bytes(key.version.0) >> 64) as u64;
        Self { seed: key.bits() ^ high, length }
    }

    fn checksum(self, chunk: u32, crc: u32) -> [u8; 4] {
        #[cfg(test)]
        if crate::simulation::is_disabled(crate::simulation::Defence::Checksum) {
            return [0; 4];
        }
        (crc ^ mix(self.seed, chunk.into()) as u32).to_le_bytes()
    }

    pub fn encode(self, data: &[u8], out: &mut Vec<u8>) {
        out.clear();
        for group in data.chunks(LANES * CHUNK_BYTES as usize) {
            let chunks = lanes(group, CHUNK_BYTES);
            for (bytes, crc) in chunks.into_iter().zip(crcs(chunks)).filter(|(bytes, _)| !bytes.is_empty()) {
                let chunk = out.len() as u32 / STRIDE_BYTES;
                out.extend_from_slice(bytes);
                out.extend_from_slice(&self.checksum(chunk, crc));
            }
        }
    }

    /// The part of the slot that holds `range` of the block, in whole chunks.
    pub fn span(self, range: &Range<u32>) -> Range<u32> {
        let end = range.end.div_ceil(CHUNK_BYTES) * STRIDE_BYTES;
        range.start / CHUNK_BYTES * STRIDE_BYTES..end.min(stored_bytes(self.length))
    }

    /// Checks `stored`, which is the [`span`](Self::span) of `range`, and appends the range to `out`.
    /// If the check fails, `out` must not be used.
    #[must_use]
    pub fn decode(self, range: &Range<u32>, stored: &[u8], out: &mut Vec<u8>) -> bool {
        let firsts = (range.start / CHUNK_BYTES..).step_by(LANES);
        firsts.zip(stored.chunks(LANES * STRIDE_BYTES as usize)).all(|(first, group)| {
            let strides = lanes(group, STRIDE_BYTES);
            let chunks =
                strides.map(|stride| &stride[..stride.len().saturating_sub(CHECKSUM_BYTES as usize)]);
            let found = append_wanted(chunks, first * CHUNK_BYTES, range, out);
            (0..LANES).take_while(|&lane| !strides[lane].is_empty()).all(|lane| {
                self.checksum(first + lane as u32, found[lane]) == strides[lane][chunks[lane].len()..]
            })
        })
    }
}

/// Cuts `group` into parts of `length`. The last ones may be short or empty.
fn lanes(group: &[u8], length: u32) -> [&[u8]; LANES] {
    let mut parts = group.chunks(length as usize);
    [(); LANES].map(|()| parts.next().unwrap_or_default())
}

/// Appends what the chunks, which begin at `start` of their block, hold of `range`. Gives their CRCs.
fn append_wanted(chunks: [&[u8]; LANES], start: u32, range: &Range<u32>, out: &mut Vec<u8>) -> [u32; LANES] {
    if range.start <= start
        && start + LANES as u32 * CHUNK_BYTES <= range.end
        && let [Ok(first), Ok(second), Ok(third)] = chunks.map(<&Chunk>::try_from)
    {
        return append_with_crcs([first, second, third], out);
    }
    for (base, bytes) in (start..).step_by(CHUNK_BYTES as usize).zip(chunks) {
        let within = |offset: u32| (offset.saturating_sub(base) as usize).min(bytes.len());
        out.extend_from_slice(&bytes[within(range.start)..within(range.end)]);
    }
    crcs(chunks)
}

#[test]
fn any_range_is_decoded_and_damage_to_any_of_its_chunks_is_found() {
    let data: Vec<u8> = (0..8 * CHUNK_BYTES + 5).map(|at| (at * at / 7) as u8).collect();
    let codec = Codec { seed: 1, length: data.len() as u32 };
    let mut stored = Vec::new();
    codec.encode(&data, &mut stored);
    let edges = || (0..=8).flat_map(|chunk| [chunk * CHUNK_BYTES, chunk * CHUNK_BYTES + 5]);
    for range in edges().flat_map(|start| edges().filter(move |&end| end > start).map(move |end| start..end))
    {
        let span = codec.span(&range);
        let mut span = stored[span.start as usize..span.end as usize].to_vec();
        let mut out = Vec::new();
        assert!(codec.decode(&range, &span, &mut out));
        assert_eq!(out, data[range.start as usize..range.end as usize]);
        for at in (2..span.len()).step_by(STRIDE_BYTES as usize).chain([span.len() - 1]) {
            span[at] ^= 1;
            assert!(!codec.decode(&range, &span, &mut out), "byte {at} of {range:?}");
            span[at] ^= 1;
        }
    }
}
