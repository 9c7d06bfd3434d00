//! The cache's interface to the operating system: files, threads, locks, clocks and random numbers.
//!
//! In unit tests the simulation replaces these under the same names, and runs the rest of the crate unchanged.
//! Every input that affects the cache's behaviour must come from here or from tokio's timer. Otherwise a seed
//! would not reproduce its run.

mod file;
mod folder;
mod process;

pub(crate) mod real {
    #[cfg(not(test))]
    pub use std::time::Instant;

    #[cfg(not(test))]
    pub use hashbrown::DefaultHashBuilder as Hasher;
    pub use parking_lot::{Condvar, Mutex, MutexGuard};

    pub use super::file::File;
    pub use super::folder::Folder;
    pub use super::process::*;
}

pub(crate) use self::file::FileStatus;
pub(crate) use self::folder::Capacity;
#[cfg(not(test))]
pub(crate) use self::real::*;
#[cfg(test)]
pub(crate) use crate::simulation::host::*;
