//! Runs every thread and task of a simulation as a fiber of one thread, in an order that the seed decides.
//!
//! A fiber runs until it waits, or is pre-empted just before it takes a lock. Time is tokio's paused clock,
//! which jumps to the next timer once no fiber can run.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, Yielder};
use parking_lot::Mutex;

use super::dice::{below, pick};
use super::trace;
use crate::version::mix;

const STACK_BYTES: usize = 1 << 20;
/// No correct run comes near either of these.
const MAX_STEPS: u64 = 20_000_000;
const MAX_TIME: Duration = Duration::from_secs(4 * 3600);

/// Mapping a stack costs more than most fibers' work.
static STACKS: Mutex<Vec<DefaultStack>> = Mutex::new(Vec::new());

thread_local! {
    static STATE: RefCell<Option<State>> = const { RefCell::new(None) };
    static YIELDER: Cell<*const Yielder<(), ()>> = const { Cell::new(std::ptr::null()) };
    static LOCKS_HELD: Cell<u32> = const { Cell::new(0) };
    static LOCKS_UNTIL_PREEMPTION: Cell<u64> = const { Cell::new(0) };
}

struct Fiber {
    name: &'static str,
    /// `None` while it runs.
    coroutine: Option<Coroutine<(), (), ()>>,
    is_ready: bool,
}

#[derive(Default)]
struct State {
    salt: u64,
    locks_per_preemption: u64,
    steps: u64,
    spawned: u64,
    fibers: BTreeMap<u64, Fiber>,
    running: u64,
    /// By the step at which each is due.
    ready: BTreeSet<(u64, u64)>,
    awaiting_rest: Vec<u64>,
    driver: Option<Waker>,
    failure: Option<String>,
}

impl State {
    /// Most fibers are due at once, and a few only after many steps of others, which rare races need. The
    /// order of wake-ups plays no part, since tokio leaves some of it to chance.
    fn make_ready(&mut self, id: u64) {
        if self.fibers.get_mut(&id).is_some_and(|fiber| !std::mem::replace(&mut fiber.is_ready, true)) {
            let bits = mix(mix(self.salt, self.steps), id);
            self.ready.insert((self.steps + (bits >> 8) % (2 << (bits % 8)), id));
            self.driver.take().into_iter().for_each(Waker::wake);
        }
    }

    fn next(&mut self) -> Option<Coroutine<(), (), ()>> {
        self.running = self.ready.pop_first().map(|(_, id)| id).or_else(|| self.awaiting_rest.pop())?;
        self.steps += 1;
        let fiber = self.fibers.get_mut(&self.running).expect("only live fibers are ready");
        fiber.is_ready = false;
        fiber.coroutine.take()
    }
}

fn with<T>(work: impl FnOnce(&mut State) -> T) -> T {
    STATE.with_borrow_mut(|state| work(state.as_mut().expect("this thread runs a simulation")))
}

/// Whether the caller is a fiber.
pub fn is_simulated() -> bool {
    !YIELDER.get().is_null()
}

/// Runs `main` and all that it starts, to their end or the first failure. It needs a paused clock.
pub async fn run(main: impl FnOnce() + 'static) -> Result<(), String> {
    let salt = below(u64::MAX);
    let locks_per_preemption = pick(&[3, 10, 40, 200]);
    STATE.set(Some(State { salt, locks_per_preemption, ..State::default() }));
    spawn("main", main);
    let driver = tokio::task::coop::unconstrained(std::future::poll_fn(drive));
    let ended = tokio::time::timeout(MAX_TIME, driver).await;
    let outcome = ended.unwrap_or_else(|_| Err(format!("these never end: {:?}", fibers())));
    // Unwinding the fibers of a failed run would only fail again.
    std::mem::forget(STATE.take().filter(|_| outcome.is_err()));
    outcome
}

fn drive(context: &mut Context<'_>) -> Poll<Result<(), String>> {
    while let Some(mut coroutine) = with(State::next) {
        coroutine.resume(());
        YIELDER.set(std::ptr::null());
        let failure = with(|state| {
            trace::fold(state.running);
            if coroutine.done() {
                STACKS.lock().push(coroutine.into_stack());
                let id = state.running;
                if state.fibers.remove(&id).is_some_and(|fiber| fiber.is_ready) {
                    state.ready.retain(|&(_, other)| other != id);
                }
            } else {
                state.fibers.get_mut(&state.running).expect("it has not ended").coroutine = Some(coroutine);
            }
            state.failure.take().or_else(|| (state.steps > MAX_STEPS).then(|| "something spins".into()))
        });
        if let Some(failure) = failure {
            return Poll::Ready(Err(failure));
        }
    }
    with(|state| {
        state.driver = Some(context.waker().clone());
        if state.fibers.is_empty() { Poll::Ready(Ok(())) } else { Poll::Pending }
    })
}

pub fn spawn(name: &'static str, work: impl FnOnce() + 'static) {
    let stack = STACKS.lock().pop().unwrap_or_else(|| DefaultStack::new(STACK_BYTES).unwrap());
    // A coroutine takes only a small closure.
    let work = Box::new(work);
    let coroutine = Coroutine::with_stack(stack, move |yielder, ()| {
        YIELDER.set(yielder);
        if let Err(panic) = catch_unwind(AssertUnwindSafe(work)) {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            fail(format!("{name} panicked: {}", text.or(panic.downcast_ref().copied()).unwrap_or_default()));
        }
    });
    with(|state| {
        state.spawned += 1;
        state.fibers.insert(state.spawned, Fiber { name, coroutine: Some(coroutine), is_ready: false });
        state.make_ready(state.spawned);
    });
}

/// The names of the fibers that have not ended.
pub fn fibers() -> Vec<&'static str> {
    with(|state| state.fibers.values().map(|fiber| fiber.name).collect())
}

/// The caller's name and number.
pub fn running() -> (&'static str, u64) {
    with(|state| (state.fibers[&state.running].name, state.running))
}

/// Ends the run.
pub fn fail(why: String) -> ! {
    with(|state| state.failure = Some(why));
    loop {
        switch();
    }
}

#[allow(unsafe_code)]
fn switch() {
    let yielder = YIELDER.get();
    // SAFETY: The pointer is null or the running fiber's own yielder, which lives until that fiber returns:
    // a fiber sets it whenever it starts or resumes, and the driver clears it whenever one stops.
    unsafe { yielder.as_ref() }.expect("only a fiber can wait").suspend(());
    YIELDER.set(yielder);
}

fn suspend() {
    if LOCKS_HELD.get() > 0 {
        fail(format!("{} waits, or calls the disk, with a lock held", running().0));
    }
    if std::thread::panicking() {
        fail(format!("{} panicked", running().0));
    }
    switch();
}

/// Lets others run, without any time passing.
pub fn yield_now() {
    with(|state| state.make_ready(state.running));
    suspend();
}

/// Runs `look` once no other fiber can run, and without being pre-empted.
pub fn at_rest<T>(look: impl FnOnce() -> T) -> T {
    let id = running().1;
    while with(|state| !state.ready.is_empty()) {
        with(|state| state.awaiting_rest.push(id));
        suspend();
        with(|state| state.awaiting_rest.retain(|&other| other != id));
    }
    let _undisturbed = HeldLock::begin();
    look()
}

/// Stands for a lock that the running fiber holds. It is not pre-empted meanwhile, so no lock is contended.
pub struct HeldLock(());

impl HeldLock {
    fn begin() -> Self {
        LOCKS_HELD.set(LOCKS_HELD.get() + 1);
        Self(())
    }

    /// Others may run first.
    pub fn contend() -> Self {
        if is_simulated() && LOCKS_HELD.get() == 0 && !std::thread::panicking() {
            let left = LOCKS_UNTIL_PREEMPTION.get();
            if left == 0 {
                LOCKS_UNTIL_PREEMPTION.set(below(2 * with(|state| state.locks_per_preemption)));
                yield_now();
            } else {
                LOCKS_UNTIL_PREEMPTION.set(left - 1);
            }
        }
        Self::begin()
    }
}

impl Drop for HeldLock {
    fn drop(&mut self) {
        LOCKS_HELD.set(LOCKS_HELD.get() - 1);
    }
}

/// Each wait has its own, since a task can block inside a poll, as when it drops the cache.
struct Signal {
    fiber: u64,
    is_raised: AtomicBool,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.is_raised.store(true, Relaxed);
        STATE.with_borrow_mut(|state| state.as_mut().map(|state| state.make_ready(self.fiber)));
    }
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let signal = Arc::new(Signal { fiber: with(|state| state.running), is_raised: AtomicBool::new(false) });
    let waker = Waker::from(signal.clone());
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return output;
        }
        // It may have been woken while it was pre-empted, and that turn is used up.
        if signal.is_raised.load(Relaxed) {
            yield_now();
        }
        while !signal.is_raised.swap(false, Relaxed) {
            suspend();
        }
    }
}

/// Waits this many milliseconds. With 0, others still get their turn.
pub async fn pause(millis: u64) {
    if millis > 0 {
        return tokio::time::sleep(Duration::from_millis(millis)).await;
    }
    let mut has_yielded = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Fails the run unless `work` ends in time.
pub async fn within<T>(seconds: u64, what: &str, work: impl Future<Output = T>) -> T {
    let ended = tokio::time::timeout(Duration::from_secs(seconds), work).await;
    ended.unwrap_or_else(|_| fail(format!("{what} did not end within {seconds} s")))
}
