//! Every choice of a run, drawn from its seed.

use std::cell::Cell;

use crate::version::mix;

thread_local! {
    static STREAM: Cell<(u64, u64)> = const { Cell::new((0, 0)) };
}

pub fn seed(seed: u64) {
    STREAM.set((mix(seed, 1), 0));
}

/// 0 if `bound` is.
pub fn below(bound: u64) -> u64 {
    let (seed, draws) = STREAM.get();
    STREAM.set((seed, draws + 1));
    ((u128::from(mix(seed, draws)) * u128::from(bound)) >> 64) as u64
}

pub fn one_in(times: u64) -> bool {
    below(times) == 0
}

pub fn pick<T: Copy>(choices: &[T]) -> T {
    choices[below(choices.len() as u64) as usize]
}

/// Up to `most`, and about as likely to have any number of digits.
pub fn any_scale(most: u64) -> u64 {
    below((most >> below(u64::from(most.max(1).ilog2()) + 1)) + 1)
}

/// About half of them. A run that leaves some faults out gets further with the others.
pub fn some_of<T: Copy>(choices: &[T]) -> Vec<T> {
    choices.iter().copied().filter(|_| one_in(2)).collect()
}
