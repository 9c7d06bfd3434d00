//! A seeded mutation fuzzer that runs as an ordinary test.
//!
//! A target gets mutants of sound inputs, and says whether its parser accepted each. Accepted ones are mutated
//! further. A case fails if it panics, also in a task on the same thread, or holds more memory than its length
//! explains. A target whose input is guarded by a checksum computes that anew, to reach what lies behind.
//!
//! `LAKECACHE_TEST_FUZZ_TIMES` multiplies the rounds, and `LAKECACHE_TEST_FUZZ_SEED` gives other cases.

mod meter;
mod mutate;

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use rand::prelude::*;

/// What a case may hold for each byte of its input. A parsed field is often much larger than its encoding.
const MEMORY_PER_BYTE: usize = 128;
const MAX_KEPT: usize = 256;

thread_local! {
    static PANICKED: Cell<bool> = const { Cell::new(false) };
}

/// The inputs to start from, and how hard to try.
#[must_use]
pub struct Fuzzer {
    samples: Vec<Vec<u8>>,
    words: Vec<Vec<u8>>,
    rounds: u64,
    allowance: usize,
}

impl Fuzzer {
    /// The target must accept each of `samples`.
    pub fn new(samples: impl IntoIterator<Item = impl Into<Vec<u8>>>) -> Self {
        let samples = samples.into_iter().map(Into::into).collect();
        Self { samples, words: Vec::new(), rounds: 5000, allowance: 64 << 10 }
    }

    /// Words of the input's language, separated by spaces, to be put into it.
    pub fn words(self, words: &str) -> Self {
        Self { words: words.split(' ').map(Vec::from).collect(), ..self }
    }

    /// How many cases a plain test run tries.
    pub fn rounds(self, rounds: u64) -> Self {
        Self { rounds, ..self }
    }

    /// The memory that a case may hold whatever its length.
    pub fn allowance(self, allowance: usize) -> Self {
        Self { allowance, ..self }
    }

    /// Also fails unless some mutants are accepted and some refused, since then the target tests nothing.
    #[track_caller]
    pub fn run(self, mut target: impl FnMut(&[u8]) -> bool) {
        let (seed, rounds) =
            (variable("LAKECACHE_TEST_FUZZ_SEED"), variable("LAKECACHE_TEST_FUZZ_TIMES") * self.rounds);
        let (mut rng, mut kept) = (StdRng::seed_from_u64(seed), self.samples.clone());
        for sample in &self.samples {
            assert!(target(sample), "a sample is refused: {}", sample.escape_ascii());
        }
        let mut accepted = 0;
        for round in 0..rounds {
            let parents = if rng.random() { &self.samples } else { &kept };
            let input = mutate::mutant(parents, &self.words, &mut rng);
            match self.try_case(&input, &mut target) {
                Ok(false) => continue,
                Ok(true) => accepted += 1,
                Err(fault) => panic!("round {round} of seed {seed} {fault}: {}", input.escape_ascii()),
            }
            match kept.len() {
                ..MAX_KEPT => kept.push(input),
                length => kept[rng.random_range(0..length)] = input,
            }
        }
        println!("{rounds} cases, {accepted} accepted");
        assert!(0 < accepted && accepted < rounds, "{accepted} of {rounds} cases were accepted");
    }

    fn try_case(&self, input: &[u8], target: &mut impl FnMut(&[u8]) -> bool) -> Result<bool, String> {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let usual = panic::take_hook();
            panic::set_hook(Box::new(move |info| {
                PANICKED.set(true);
                usual(info);
            }));
        });
        PANICKED.set(false);
        let limit = self.allowance + MEMORY_PER_BYTE * input.len();
        let (outcome, peak) =
            meter::peak_bytes(input, || panic::catch_unwind(AssertUnwindSafe(|| target(input))));
        // A panic is named first, since printing its backtrace takes memory too.
        let accepted = outcome.ok().filter(|_| !PANICKED.get()).ok_or("panicked")?;
        if peak > limit {
            return Err(format!("held {peak} bytes of memory for {} of input", input.len()));
        }
        Ok(accepted)
    }
}

fn variable(name: &str) -> u64 {
    std::env::var(name)
        .map_or(1, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    /// A length of four bytes, and that many more. `flaw` gets a length that the input does not have.
    fn fuzz_with(flaw: impl Fn(usize)) {
        Fuzzer::new([*b"\x04\0\0\0text"]).run(|input| {
            let Some((length, rest)) = input.split_first_chunk() else { return false };
            let length = u32::from_le_bytes(*length) as usize;
            if length > rest.len() {
                flaw(length);
            }
            length <= rest.len()
        });
    }

    #[test]
    fn a_sound_parser_passes() {
        fuzz_with(|_| {});
    }

    #[test]
    #[should_panic = "bytes of memory"]
    fn an_allocation_by_an_unchecked_length_fails() {
        fuzz_with(|length| drop(black_box(Vec::<u8>::with_capacity(length.min(1 << 29)))));
    }

    #[test]
    #[should_panic = "panicked"]
    fn a_panic_fails_even_if_it_is_caught() {
        fuzz_with(|length| drop(panic::catch_unwind(|| assert_ne!(length, u32::MAX as usize))));
    }

    #[test]
    #[should_panic = "0 of"]
    fn a_target_that_never_gets_past_a_checksum_fails() {
        Fuzzer::new(["sample"]).run(|input| input == b"sample");
    }
}
