//! Cheap pseudo-random choices for sampling and jitter. Each thread starts from the same state, so a
//! single-threaded run repeats exactly.

use std::cell::Cell;

use crate::version::mix;

thread_local! {
    static DRAWS: Cell<u64> = const { Cell::new(0) };
}

/// A number below `bound`, which must not be zero.
pub(crate) fn below(bound: u64) -> u64 {
    let draw = DRAWS.replace(DRAWS.get() + 1);
    ((u128::from(mix(0, draw)) * u128::from(bound)) >> 64) as u64
}
