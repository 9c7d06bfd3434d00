//! All that the cache takes from the machine: files, threads, locks, the time and chance.
//!
//! These are the real things, with nothing in between. The unit tests put stand-ins under the same names,
//! so that the simulation can run the rest of the crate unchanged. Whatever decides what the cache does
//! must come from here or from tokio's timer, or a seed would no longer repeat its run.

mod file;
mod folder;
mod process;
mod system;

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

pub(crate) use self::file::Found;
pub(crate) use self::folder::Capacity;
#[cfg(not(test))]
pub(crate) use self::real::*;
pub(crate) use self::system::physical_bytes;
#[cfg(test)]
pub(crate) use crate::simulation::host::*;
