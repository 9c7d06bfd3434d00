//! CRC32C, of one buffer or of a slot's chunks.

use super::slot::CHUNK_BYTES;

type Chunk = [u8; CHUNK_BYTES as usize];

pub(super) fn crc32c(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// Gives each of `chunks` to `accept` with its CRC, in order, until one is refused.
///
/// The CRC instruction has a latency of three cycles and a throughput of one a cycle.
/// Libraries fill the pipeline by splitting one buffer, but for 4 KiB, combining the parts doubles the time.
/// Separate chunks need no combining, so this interleaves three of them.
pub(super) fn with_crcs<'a>(
    mut chunks: impl Iterator<Item = &'a [u8]>,
    mut accept: impl FnMut(&'a [u8], u32) -> bool,
) -> bool {
    while let Some(first) = chunks.next() {
        let group = [Some(first), chunks.next(), chunks.next()];
        let whole = group.map(|chunk| <&Chunk>::try_from(chunk?).ok());
        // A lane that has no whole chunk repeats the first, which costs no time.
        let crcs = whole[0].and_then(|first| interleaved(whole.map(|chunk| chunk.unwrap_or(first))));
        for (lane, chunk) in group.into_iter().flatten().enumerate() {
            let crc = crcs.filter(|_| whole[lane].is_some()).map_or_else(|| crc32c(chunk), |crcs| crcs[lane]);
            if !accept(chunk, crc) {
                return false;
            }
        }
    }
    true
}

#[cfg(not(target_arch = "x86_64"))]
fn interleaved(_: [&Chunk; 3]) -> Option<[u32; 3]> {
    None
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
fn interleaved(chunks: [&Chunk; 3]) -> Option<[u32; 3]> {
    #[target_feature(enable = "sse4.2")]
    fn sums(chunks: [&Chunk; 3]) -> [u32; 3] {
        use std::arch::x86_64::_mm_crc32_u64;
        let [a, b, c] = chunks.map(|chunk| chunk.as_chunks::<8>().0);
        let mut sums = [u64::from(u32::MAX); 3];
        for word in 0..CHUNK_BYTES as usize / 8 {
            sums[0] = _mm_crc32_u64(sums[0], u64::from_le_bytes(a[word]));
            sums[1] = _mm_crc32_u64(sums[1], u64::from_le_bytes(b[word]));
            sums[2] = _mm_crc32_u64(sums[2], u64::from_le_bytes(c[word]));
        }
        sums.map(|sum| !(sum as u32))
    }
    // SAFETY: the processor has the one feature that the function needs.
    is_x86_feature_detected!("sse4.2").then(|| unsafe { sums(chunks) })
}

#[test]
fn several_at_once_equal_one_at_a_time() {
    let bytes: Vec<u8> = (0..7 * CHUNK_BYTES).map(|at| (at * at / 7) as u8).collect();
    for length in (0..=bytes.len()).step_by(CHUNK_BYTES as usize / 2) {
        let chunks = bytes[..length].chunks(CHUNK_BYTES as usize);
        let mut found = Vec::new();
        assert!(with_crcs(chunks.clone(), |chunk, crc| {
            found.push((chunk, crc));
            true
        }));
        assert!(found.into_iter().eq(chunks.map(|chunk| (chunk, crc32c(chunk)))));
    }
    assert_eq!(crc32c(b"123456789"), 0xe306_9283);
}
