//! The integer keys of a join's build side, as a bitmap.

/// A range of keys up to this long gets one bit for each, however few the keys are.
const MIN_EXACT_BITS: u64 = 1 << 23;
/// A longer range is hashed into this many bits for each key, so about one absent key in 16 passes.
const BITS_PER_KEY: u64 = 16;
const HASH_MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

/// It contains every key that it was made from, and perhaps a few others.
#[derive(Debug)]
pub(super) struct KeySet {
    least: i64,
    /// From the least key to the greatest.
    span: u64,
    /// A key's bit is its distance from the least, times `multiplier` and shifted right by `shift`.
    multiplier: u64,
    shift: u32,
    words: Vec<u64>,
}

impl KeySet {
    pub fn new(keys: &[i64]) -> Self {
        let least = keys.iter().copied().min().unwrap_or(0);
        let span = keys.iter().map(|key| key.abs_diff(least)).max().unwrap_or(0);
        let hashed_bits = (keys.len() as u64 * BITS_PER_KEY).next_power_of_two();
        let (multiplier, shift, bits) = match span < hashed_bits.max(MIN_EXACT_BITS) {
            true => (1, 0, span + 1),
            false => (HASH_MULTIPLIER, u64::BITS - hashed_bits.ilog2(), hashed_bits),
        };
        let mut set = Self { least, span, multiplier, shift, words: vec![0; bits.div_ceil(64) as usize] };
        for key in keys {
            let bit = set.bit(key.abs_diff(least));
            set.words[bit / 64] |= 1 << (bit % 64);
        }
        set
    }

    fn bit(&self, distance: u64) -> usize {
        (distance.wrapping_mul(self.multiplier) >> self.shift) as usize
    }

    pub fn contains(&self, key: i64) -> bool {
        let distance = key.wrapping_sub(self.least) as u64;
        let bit = self.bit(distance.min(self.span));
        (distance <= self.span) & (self.words[bit / 64] >> (bit % 64) & 1 == 1)
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&*self.words)
    }
}
