//! Threads and tasks, the time of day, and random numbers.

use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};
use std::io;
pub use std::thread::sleep;
use std::time::SystemTime;

use tokio::runtime::Handle;

thread_local! {
    static IS_OWN_THREAD: Cell<bool> = const { Cell::new(false) };
}

pub fn spawn_thread(name: &'static str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let thread = std::thread::Builder::new().name(name.into()).spawn(|| {
        IS_OWN_THREAD.set(true);
        work();
    });
    thread.map(drop)
}

/// Whether [`spawn_thread`] started this thread.
pub fn is_own_thread() -> bool {
    IS_OWN_THREAD.get()
}

/// Without a `runtime`, the task runs on that of the caller.
pub fn spawn_task(runtime: Option<&Handle>, work: impl Future<Output = ()> + Send + 'static) {
    match runtime {
        Some(runtime) => runtime.spawn(work),
        None => tokio::spawn(work),
    };
}

pub fn time_of_day() -> SystemTime {
    SystemTime::now()
}

pub fn random() -> u64 {
    RandomState::new().hash_one(0)
}
