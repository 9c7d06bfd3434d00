//! The whole cache on a simulated disk, origin and clock. One seed decides every fault and every switch
//! between threads, so a failure repeats. `scripts/simulate` runs it, and `docs/reliability.md` says more.
//!
//! A `world` starts the cache several times. In each `life`, from a start to a stop, `client`s use it while its
//! `disk`s and its `origin` have faults. Some lives are in a `cluster`, on a `network` that has faults too.
//! The `oracle` checks every read, and `audit` checks the rest. The cache reaches the
//! `scheduler` and the disks' `files` through the replacements of `host`.

mod audit;
mod client;
mod cluster;
mod dice;
mod disk;
mod files;
pub mod host;
mod inode;
mod lake;
mod life;
mod network;
mod oracle;
mod origin;
mod scheduler;
mod tests;
mod trace;
mod world;

use std::cell::Cell;

use self::trace::Trace;

/// A safety check of the cache that a run can turn off, to show that the simulation then fails.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Defence {
    Checksum,
    VersionCheck,
    /// A scan accepts no check from before it began.
    ScanStart,
}

thread_local! {
    static DISABLED: Cell<Option<Defence>> = const { Cell::new(None) };
}

pub fn is_disabled(defence: Defence) -> bool {
    DISABLED.get() == Some(defence)
}

#[derive(Clone, Copy, Default)]
struct Run {
    seed: u64,
    without: Option<Defence>,
    with_log: bool,
}

impl Run {
    /// On a thread of its own, so that the cache's thread-locals begin afresh too.
    fn simulate(self) -> (Result<(), String>, Trace) {
        let run = async move {
            DISABLED.set(self.without);
            dice::seed(self.seed);
            trace::begin(self.with_log);
            (scheduler::run(world::run).await, trace::end())
        };
        let runtime =
            || tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        std::thread::spawn(move || runtime().unwrap().block_on(run)).join().unwrap()
    }
}
