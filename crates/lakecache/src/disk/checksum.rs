//! CRC32C, of one buffer or of a slot's chunks.
//!
//! The CRC instruction has a latency of three cycles and a throughput of one a cycle.
//! Libraries fill the pipeline by splitting one buffer, but for 4 KiB, combining the parts doubles the time.
//! Separate chunks need no combining, so three of them are interleaved.

use super::slot::CHUNK_BYTES;

/// How many chunks are interleaved.
pub(super) const LANES: usize = 3;

pub(super) type Chunk = [u8; CHUNK_BYTES as usize];

pub(super) fn crc32c(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// The CRC of each chunk. One may be short or empty.
pub(super) fn crcs(chunks: [&[u8]; LANES]) -> [u32; LANES] {
    let whole = chunks.map(|chunk| <&Chunk>::try_from(chunk).ok());
    // A lane that has no whole chunk repeats the first, which costs no time.
    let found = whole[0].and_then(|first| interleaved(whole.map(|chunk| chunk.unwrap_or(first)), None));
    std::array::from_fn(|lane| match found {
        Some(found) if whole[lane].is_some() => found[lane],
        _ => crc32c(chunks[lane]),
    })
}

/// Appends the chunks to `out`, and gives their CRCs. The copy runs while the CRC instruction waits.
pub(super) fn append_with_crcs(chunks: [&Chunk; LANES], out: &mut Vec<u8>) -> [u32; LANES] {
    interleaved(chunks, Some(out)).unwrap_or_else(|| {
        chunks.iter().for_each(|chunk| out.extend_from_slice(*chunk));
        chunks.map(|chunk| crc32c(chunk))
    })
}

#[cfg(not(target_arch = "x86_64"))]
fn interleaved(_: [&Chunk; LANES], _: Option<&mut Vec<u8>>) -> Option<[u32; LANES]> {
    None
}

/// Gives the chunks' CRCs, and appends the chunks to `out`. It does neither if the processor lacks the instruction.
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
fn interleaved(chunks: [&Chunk; LANES], out: Option<&mut Vec<u8>>) -> Option<[u32; LANES]> {
    const STEP_BYTES: usize = 16;
    const STEPS: usize = CHUNK_BYTES as usize / STEP_BYTES;
    const ALL_BYTES: usize = LANES * CHUNK_BYTES as usize;

    /// Calls `visit` with each step of each lane, and with its number among all of them.
    #[target_feature(enable = "sse4.2")]
    fn sums(chunks: [&Chunk; LANES], mut visit: impl FnMut(usize, &[u8; STEP_BYTES])) -> [u32; LANES] {
        use std::arch::x86_64::_mm_crc32_u64;
        let lanes = chunks.map(|chunk| chunk.as_chunks::<STEP_BYTES>().0);
        let mut sums = [u64::from(u32::MAX); LANES];
        for step in 0..STEPS {
            for (lane, (steps, sum)) in lanes.iter().zip(&mut sums).enumerate() {
                for word in steps[step].as_chunks().0 {
                    *sum = _mm_crc32_u64(*sum, u64::from_le_bytes(*word));
                }
                visit(lane * STEPS + step, &steps[step]);
            }
        }
        sums.map(|sum| !(sum as u32))
    }

    if !is_x86_feature_detected!("sse4.2") {
        return None;
    }
    let Some(out) = out else {
        // SAFETY: The processor has the one feature that the function needs.
        return Some(unsafe { sums(chunks, |_, _| {}) });
    };
    out.reserve(ALL_BYTES);
    let spare = out.spare_capacity_mut().first_chunk_mut::<ALL_BYTES>()?;
    let copy = |number: usize, bytes: &[u8; STEP_BYTES]| {
        spare[number * STEP_BYTES..][..STEP_BYTES].write_copy_of_slice(bytes);
    };
    // SAFETY: The processor has the feature. The function visits every step, so all of `spare` is written.
    unsafe {
        let found = sums(chunks, copy);
        out.set_len(out.len() + ALL_BYTES);
        Some(found)
    }
}

#[test]
fn several_at_once_equal_one_at_a_time() {
    const CHUNK: usize = CHUNK_BYTES as usize;
    let bytes: Vec<u8> = (0..3 * CHUNK_BYTES).map(|at| (at * at / 7) as u8).collect();
    for length in (0..=bytes.len()).step_by(CHUNK / 2) {
        let mut chunks = bytes[..length].chunks(CHUNK);
        let chunks = [(); LANES].map(|()| chunks.next().unwrap_or_default());
        assert_eq!(crcs(chunks), chunks.map(crc32c));
    }
    let chunks: [&Chunk; LANES] = std::array::from_fn(|lane| &bytes.as_chunks().0[lane]);
    let mut out = vec![7];
    assert_eq!(append_with_crcs(chunks, &mut out), chunks.map(|chunk| crc32c(chunk)));
    assert_eq!((out[0], &out[1..]), (7, &bytes[..]));
    assert_eq!(crc32c(b"123456789"), 0xe306_9283);
}
