//! CRC32C, of one buffer or of three chunks at once.

use super::slot::CHUNK_BYTES;

pub(super) type Chunk = [u8; CHUNK_BYTES as usize];

pub(super) fn crc32c(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// The processor's CRC instruction takes three cycles, and can start one each cycle. A library keeps it
/// busy by splitting one buffer, and for 4 KiB spends as long again on joining the parts. Separate chunks
/// need no joining.
#[allow(unsafe_code)]
pub(super) fn crc32c_of_three(chunks: [&Chunk; 3]) -> [u32; 3] {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("sse4.2") {
        // SAFETY: the processor has the one feature that the function needs.
        return unsafe { interleaved(chunks) };
    }
    chunks.map(|chunk| crc32c(chunk))
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "sse4.2")]
fn interleaved(chunks: [&Chunk; 3]) -> [u32; 3] {
    use std::arch::x86_64::_mm_crc32_u64;
    let ([a, b, c], mut sums) = (chunks.map(|chunk| chunk.as_chunks::<8>().0), [u64::from(u32::MAX); 3]);
    for word in 0..CHUNK_BYTES as usize / 8 {
        sums[0] = _mm_crc32_u64(sums[0], u64::from_le_bytes(a[word]));
        sums[1] = _mm_crc32_u64(sums[1], u64::from_le_bytes(b[word]));
        sums[2] = _mm_crc32_u64(sums[2], u64::from_le_bytes(c[word]));
    }
    sums.map(|sum| !(sum as u32))
}

#[test]
fn three_at_once_equal_one_at_a_time() {
    let chunks: [Chunk; 3] =
        std::array::from_fn(|chunk| std::array::from_fn(|at| (at * at / 7 + chunk) as u8));
    assert_eq!(crc32c_of_three(chunks.each_ref()), chunks.map(|chunk| crc32c(&chunk)));
    assert_eq!(crc32c(b"123456789"), 0xe306_9283);
}
