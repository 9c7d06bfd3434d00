//! What `crate::host` is in the unit tests: the simulation's stand-ins for a fiber, and the real things for
//! any other caller.

use std::collections::VecDeque;
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::io;
use std::ops::{Deref, DerefMut};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::runtime::Handle;
use tokio::sync::oneshot;
pub use tokio::time::Instant;

use super::scheduler::{self, HeldLock, block_on, fail, is_simulated};
use super::{dice, files, trace};
use crate::host::{Capacity, FileStatus, real};

pub type Hasher = BuildHasherDefault<DefaultHasher>;

pub fn spawn_thread(name: &'static str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    if !is_simulated() {
        return real::spawn_thread(name, work);
    }
    scheduler::spawn(name, work);
    Ok(())
}

pub fn is_own_thread() -> bool {
    if is_simulated() { scheduler::running().0.starts_with("lakecache-") } else { real::is_own_thread() }
}

pub fn spawn_task(runtime: Option<&Handle>, work: impl Future<Output = ()> + Send + 'static) {
    if is_simulated() { scheduler::spawn("task", || block_on(work)) } else { real::spawn_task(runtime, work) }
}

pub fn sleep(duration: Duration) {
    if is_simulated() { block_on(tokio::time::sleep(duration)) } else { real::sleep(duration) }
}

pub fn time_of_day() -> SystemTime {
    match is_simulated() {
        true => UNIX_EPOCH + Duration::from_secs(1_800_000_000) + trace::elapsed(),
        false => real::time_of_day(),
    }
}

pub fn random() -> u64 {
    if is_simulated() { dice::below(u64::MAX) } else { real::random() }
}

#[derive(Debug, Default)]
pub struct Mutex<T>(real::Mutex<T>);

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(real::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        let holding = Some(HeldLock::contend());
        if is_simulated() && self.0.is_locked() {
            fail(format!("{} takes a lock that it holds", scheduler::running().0));
        }
        MutexGuard { guard: self.0.lock(), holding }
    }

    pub fn into_inner(self) -> T {
        self.0.into_inner()
    }
}

pub struct MutexGuard<'a, T> {
    guard: real::MutexGuard<'a, T>,
    holding: Option<HeldLock>,
}

impl<T> MutexGuard<'_, T> {
    pub fn unlocked<U>(this: &mut Self, work: impl FnOnce() -> U) -> U {
        this.holding = None;
        real::MutexGuard::unlocked(&mut this.guard, || {
            let output = work();
            this.holding = Some(HeldLock::contend());
            output
        })
    }

    pub fn bump(this: &mut Self) {
        if is_simulated() { Self::unlocked(this, || ()) } else { real::MutexGuard::bump(&mut this.guard) }
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}

#[derive(Default)]
pub struct Condvar {
    threads: real::Condvar,
    fibers: real::Mutex<VecDeque<oneshot::Sender<()>>>,
}

#[derive(Clone, Copy)]
pub struct Waited(bool);

impl Waited {
    pub fn timed_out(self) -> bool {
        self.0
    }
}

impl Condvar {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn notify_one(&self) {
        self.threads.notify_one();
        while self.fibers.lock().pop_front().is_some_and(|fiber| fiber.send(()).is_err()) {}
    }

    pub fn notify_all(&self) {
        self.threads.notify_all();
        self.fibers.lock().clear();
    }

    pub fn wait_for<T>(&self, guard: &mut MutexGuard<'_, T>, time: Duration) -> Waited {
        if !is_simulated() {
            return Waited(self.threads.wait_for(&mut guard.guard, time).timed_out());
        }
        let (sender, notified) = oneshot::channel();
        let mut fibers = self.fibers.lock();
        fibers.retain(|fiber| !fiber.is_closed());
        fibers.push_back(sender);
        drop(fibers);
        // A real clock moves during any wait.
        let notified = tokio::time::timeout(time.max(Duration::from_millis(1)), notified);
        MutexGuard::unlocked(guard, || Waited(block_on(notified).is_err()))
    }

    pub fn wait_until<T>(&self, guard: &mut MutexGuard<'_, T>, until: Instant) -> Waited {
        self.wait_for(guard, until.saturating_duration_since(Instant::now()))
    }

    pub fn wait_while<T>(&self, guard: &mut MutexGuard<'_, T>, mut waits: impl FnMut(&mut T) -> bool) {
        while waits(guard) {
            self.wait_for(guard, Duration::from_secs(86_400));
        }
    }
}

macro_rules! either {
    ($name:ident { $(fn $call:ident($($argument:ident: $type:ty),*) $(-> $output:ty)?;)+ }) => {
        pub enum $name {
            Real(real::$name),
            Simulated(files::$name),
        }

        impl $name {
            $(pub fn $call(&self, $($argument: $type),*) $(-> $output)? {
                match self {
                    Self::Real(real) => real.$call($($argument),*),
                    Self::Simulated(simulated) => simulated.$call($($argument),*),
                }
            })+
        }
    };
}

either!(File {
    fn read_exact_at(buffer: &mut [u8], offset: u64) -> io::Result<()>;
    fn write_all_at(bytes: &[u8], offset: u64) -> io::Result<()>;
    fn set_len(length: u64) -> io::Result<()>;
    fn sync_data() -> io::Result<()>;
    fn status() -> io::Result<FileStatus>;
    fn read_without_waiting(buffer: &mut [u8], offset: u64) -> io::Result<usize>;
    fn is_resident(offset: u64, length: usize) -> io::Result<bool>;
    fn punch(offset: u64, length: u64) -> io::Result<()>;
    fn turn_off_read_ahead();
    fn will_need(offset: u64, length: u64);
    fn is_in_memory() -> bool;
});

either!(Folder {
    fn try_lock() -> io::Result<()>;
    fn unlock();
    fn check_access() -> io::Result<()>;
    fn names() -> io::Result<Vec<String>>;
    fn status(name: &str) -> io::Result<FileStatus>;
    fn remove(name: &str) -> io::Result<()>;
    fn rename(from: &str, to: &str) -> io::Result<()>;
    fn sync() -> io::Result<()>;
    fn file_system() -> io::Result<u64>;
    fn capacity() -> io::Result<Capacity>;
});

impl Folder {
    pub fn new(path: &Path) -> Self {
        match is_simulated() {
            true => Self::Simulated(files::Folder::new(path)),
            false => Self::Real(real::Folder::new(path)),
        }
    }

    pub fn open(&self, name: &str, create: bool) -> io::Result<File> {
        match self {
            Self::Real(real) => real.open(name, create).map(File::Real),
            Self::Simulated(simulated) => simulated.open(name, create).map(File::Simulated),
        }
    }
}
