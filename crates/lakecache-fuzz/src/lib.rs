//! Runs a parser under bolero, on edits of valid inputs.
//!
//! A target says whether its parser accepted the input. A case fails if it panics, also in a task on the same
//! thread, or allocates more than its length explains.
//!
//! `cargo test` runs a seeded set of cases, so its result is repeatable. `BOLERO_RANDOM_ITERATIONS` adds random
//! cases.

mod case;

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use rand::prelude::*;

/// What a case may allocate for each byte of its input. A parsed field is often much larger than its encoding.
const MEMORY_PER_BYTE: usize = 256;

thread_local! {
    static PANICKED: Cell<bool> = const { Cell::new(false) };
}

/// Runs a [`Fuzzer`]'s seeded cases on a target, and then hands the target to bolero.
#[macro_export]
macro_rules! fuzz {
    ($fuzzer:expr, $target:expr $(,)?) => {{
        let harness = ::bolero::check!().with_iterations(0);
        let mut runner = ::std::panic::AssertUnwindSafe($fuzzer.run($target));
        harness.for_each(move |case: &[u8]| runner.run(case));
    }};
}

/// The valid inputs of one target, and its limits.
#[must_use]
pub struct Fuzzer {
    samples: Vec<Vec<u8>>,
    words: Vec<&'static str>,
    rounds: usize,
    allowance: usize,
}

impl Fuzzer {
    /// The target must accept each of `samples`.
    pub fn new(samples: impl IntoIterator<Item = impl Into<Vec<u8>>>) -> Self {
        let samples = samples.into_iter().map(Into::into).collect();
        Self { samples, words: case::AWKWARD_WORDS.into(), rounds: 5000, allowance: 64 << 10 }
    }

    /// Words of the input's language, separated by spaces, to be put into it.
    pub fn words(self, words: &'static str) -> Self {
        Self { words: words.split(' ').chain(case::AWKWARD_WORDS).collect(), ..self }
    }

    /// How many seeded cases `cargo test` runs.
    pub fn rounds(self, rounds: usize) -> Self {
        Self { rounds, ..self }
    }

    /// The memory that a case may allocate whatever its length.
    pub fn allowance(self, allowance: usize) -> Self {
        Self { allowance, ..self }
    }

    /// Runs the seeded cases, and returns the target for further ones.
    ///
    /// It also fails unless some cases are accepted and some refused, since then the target tests nothing.
    pub fn run(self, mut target: impl FnMut(&[u8]) -> bool) -> Runner<impl FnMut(&[u8]) -> bool> {
        for sample in &self.samples {
            assert!(target(sample), "a sample is refused: {}", sample.escape_ascii());
        }
        let mut rng = StdRng::seed_from_u64(1);
        let cases = std::iter::repeat_with(|| {
            let edits = rng.random_range(1..=3);
            (0..=edits * case::EDIT_BYTES).map(|_| rng.random()).collect::<Vec<u8>>()
        });
        let accepted = cases.take(self.rounds).filter(|case| self.run_case(case, &mut target)).count();
        assert!(0 < accepted && accepted < self.rounds, "{accepted} of {} cases were accepted", self.rounds);
        Runner { fuzzer: self, target }
    }

    fn run_case(&self, case: &[u8], target: &mut impl FnMut(&[u8]) -> bool) -> bool {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let usual = panic::take_hook();
            panic::set_hook(Box::new(move |info| {
                PANICKED.set(true);
                usual(info);
            }));
        });
        let input = case::input(case, &self.samples, &self.words);
        let mut accepted = false;
        let memory = allocation_counter::measure(|| {
            accepted = panic::catch_unwind(AssertUnwindSafe(|| target(&input))).unwrap_or(false);
        });
        assert!(!PANICKED.take(), "the target panicked on {}", input.escape_ascii());
        let limit = (self.allowance + MEMORY_PER_BYTE * input.len()) as u64;
        assert!(
            memory.bytes_max <= limit,
            "{} bytes of memory for {}",
            memory.bytes_max,
            input.escape_ascii()
        );
        accepted
    }
}

/// A target with its samples and limits.
pub struct Runner<T> {
    fuzzer: Fuzzer,
    target: T,
}

impl<T: FnMut(&[u8]) -> bool> Runner<T> {
    /// Runs one case of the harness.
    pub fn run(&mut self, case: &[u8]) {
        self.fuzzer.run_case(case, &mut self.target);
    }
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
    fn a_correct_parser_passes() {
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
}
