//! One run of the cache, from its start to its stop or crash, with its clients and the injected faults.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::{SetOnce, oneshot};

use super::audit::{self, Expected};
use super::client::Client;
use super::cluster::Cluster;
use super::dice::{any_scale, below, one_in, pick};
use super::disk::Disk;
use super::lake::KEYS;
use super::oracle::Oracle;
use super::origin::Origin;
use super::scheduler::{block_on, fail, fibers, pause, spawn, within};
use super::trace::{Event, count, note, occurrences};
use super::world::{World, any_live_setting};
use crate::{Cache, ReadOptions, Store};

pub struct Life {
    pub cache: Cache,
    pub origin: Origin,
    pub disks: Vec<Arc<Disk>>,
    pub cluster: Option<Rc<Cluster>>,
    pub oracle: Oracle,
    /// How many of the keys are in use, and the longest pause between calls, in hundredths of a second.
    pub keys: u64,
    pub pace: u64,
    /// Every store handle that was used.
    pub stores: RefCell<Vec<Store>>,
    /// Goes up when an eviction begins, and when it ends.
    pub evictions: Cell<u64>,
    pub most_inflight_bytes: Cell<u64>,
    /// The bytes of writes that were offered to the cache.
    pub written_bytes: Cell<u64>,
    pub taken_out_before: u64,
    pub is_closing: Cell<bool>,
    store: Store,
    has_ended: Cell<bool>,
}

/// Fibers that are stopped together.
#[derive(Default)]
struct FiberGroup {
    stop: Rc<SetOnce<()>>,
    members: Vec<oneshot::Receiver<()>>,
}

impl FiberGroup {
    fn spawn(&mut self, name: &'static str, work: impl Future<Output = ()> + 'static) {
        let stop = self.stop.clone();
        let (present, member) = oneshot::channel::<()>();
        self.members.push(member);
        spawn(name, move || {
            drop(block_on(futures::future::select(Box::pin(stop.wait()), Box::pin(work))));
            drop(present);
        });
    }

    fn join(&mut self) {
        self.members.drain(..).for_each(|member| _ = block_on(member));
    }

    fn stop(&mut self) {
        let _ = self.stop.set(());
        self.join();
    }
}

impl Life {
    fn start(world: &World) -> Rc<Self> {
        let settings = &world.settings;
        let origin = world.origin.clone();
        let taken_out_before = occurrences(Event::TakenOut);
        let oracle = Oracle::new(&origin, settings, &world.durable_oldest);
        origin.reset_counts();
        let cache = Cache::new(settings.clone()).unwrap_or_else(|error| fail(format!("no start: {error}")));
        Rc::new(Self {
            store: cache.store("s3://lake", Arc::new(origin.clone())),
            cluster: one_in(3).then(|| Cluster::around(&cache, &origin)),
            cache,
            origin,
            disks: world.disks.clone(),
            oracle,
            keys: pick(&[2, 3, 7, KEYS.len() as u64, KEYS.len() as u64]),
            pace: pick(&[1, 20, 200]),
            stores: RefCell::default(),
            evictions: Cell::new(0),
            written_bytes: Cell::new(0),
            most_inflight_bytes: Cell::new(settings.max_inflight_bytes()),
            taken_out_before,
            is_closing: Cell::new(false),
            has_ended: Cell::new(false),
        })
    }

    pub fn scoped(&self, options: ReadOptions) -> Store {
        let store = self.store.scoped(options);
        self.stores.borrow_mut().push(store.clone());
        store
    }

    /// The fibers of a killed process run on for a while, but what they do reaches neither a disk nor a user.
    pub fn is_alive(&self) -> bool {
        !self.has_ended.get()
    }

    pub fn has_had_disk_trouble(&self) -> bool {
        self.is_closing.get() || !self.is_alive() || self.disks.iter().any(|disk| disk.state().faults > 0)
    }

    /// A time in milliseconds, in proportion to how long the clients will take.
    fn random_delay(&self) -> u64 {
        below(200 + 40 * self.pace)
    }

    async fn inject_disk_faults(self: Rc<Self>, disk: Arc<Disk>) {
        loop {
            pause(self.random_delay()).await;
            disk.start_fault();
            // Sometimes the fault is never cleared. A call that hangs for good must not block anyone either.
            if one_in(8) {
                return;
            }
            pause(if one_in(4) { below(15_000) } else { self.random_delay() }).await;
            disk.clear_fault();
        }
    }

    async fn inject_origin_faults(self: Rc<Self>) {
        loop {
            pause(self.random_delay()).await;
            self.origin.start_fault();
            pause(self.random_delay()).await;
            self.origin.recover();
        }
    }

    async fn resize(self: Rc<Self>) {
        loop {
            pause(self.random_delay()).await;
            let (name, value) = any_live_setting(self.cache.path.blocks.block_size);
            note(format_args!("set {name} {value}"));
            count(Event::Resize);
            match name {
                "datacache_disk_size" => self.disks.iter().for_each(|disk| disk.allow(value)),
                "max_inflight_bytes" => self.most_inflight_bytes.update(|most| most.max(value)),
                _ => {}
            }
            self.cache.set(name, &value.to_string()).unwrap();
            if name == "datacache_disk_size" {
                audit::check_quota(&self, value).await;
            }
        }
    }

    async fn close(self: Rc<Self>) {
        note(format_args!("close"));
        self.is_closing.set(true);
        within(300, "closing", self.cache.close()).await;
        let in_use =
            self.disks.iter().zip(self.cache.disks()).any(|(disk, it)| it.healthy && disk.state().is_locked);
        if in_use {
            fail("a directory is still locked after closing".into());
        }
        if self.is_alive() {
            count(Event::Close);
        }
    }

    /// Waits this long, or until the middle of some change to a disk.
    fn await_crash(&self, millis: u64) {
        let Some(disk) = self.disks.get(below(2) as usize) else { return block_on(pause(millis)) };
        disk.state().crash_countdown = Some(any_scale(200));
        drop(block_on(futures::future::select(Box::pin(disk.crash_due.notified()), Box::pin(pause(millis)))));
    }

    fn end_process(&self) {
        note(format_args!("the process ends"));
        self.has_ended.set(true);
        self.disks.iter().for_each(|disk| disk.end_process());
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Ending {
    /// While the clients are at work.
    Crash,
    CrashWhileClosing,
    CloseEarly,
    /// Once they are done.
    Close,
    Drop,
    EvictAndCrash,
    RecoverAndClose,
}

/// Runs the cache once. It checks what the run before left on disk, and returns what the next must find.
pub fn run_cache(world: &mut World, expected: Option<Expected>) -> Option<Expected> {
    use Ending::*;
    let ending = pick(&[
        Crash,
        Crash,
        Crash,
        CrashWhileClosing,
        CloseEarly,
        Close,
        Close,
        Drop,
        EvictAndCrash,
        RecoverAndClose,
    ]);
    note(format_args!("start, to end by {ending:?}"));
    let faulty = if one_in(4) { Vec::new() } else { world.disks.clone() };
    faulty.iter().filter(|_| expected.is_none() && one_in(4)).for_each(|disk| disk.start_fault());
    let life = Life::start(world);
    expected.inspect(|expected| audit::check_after_restart(&life, expected));

    let mut clients = FiberGroup::default();
    let mut others = FiberGroup::default();
    (0..2 + below(5)).for_each(|_| clients.spawn("client", Client::new(&life).run()));
    faulty.into_iter().for_each(|disk| others.spawn("faults", life.clone().inject_disk_faults(disk)));
    others.spawn("faults", life.clone().inject_origin_faults());
    others.spawn("operator", life.clone().resize());
    others.spawn("auditor", audit::check_limits(life.clone()));
    if let Some(cluster) = &life.cluster {
        others.spawn("faults", cluster.clone().inject_faults(200 + 40 * life.pace));
        (0..2).for_each(|_| others.spawn("client of a peer", cluster.clone().read(life.keys, life.pace)));
    }

    if matches!(ending, Crash | CrashWhileClosing | CloseEarly) {
        block_on(pause(if one_in(4) { 0 } else { life.random_delay() }));
    } else {
        clients.join();
        others.stop();
        life.origin.recover();
        life.cluster.iter().for_each(|cluster| cluster.dissolve());
        audit::check_counters(&life);
    }
    let mut expected = None;
    match ending {
        Drop => {}
        Crash => life.await_crash(life.random_delay()),
        CrashWhileClosing => {
            others.spawn("closer", life.clone().close());
            life.await_crash(any_scale(100));
        }
        CloseEarly => {
            block_on(life.clone().close());
            clients.join();
        }
        EvictAndCrash => expected = audit::evict(&life),
        Close | RecoverAndClose => {
            if ending == RecoverAndClose {
                audit::check_recovery(&life);
            }
            expected = audit::expect_contents(&life);
            block_on(life.clone().close());
        }
    }
    let crashes = matches!(ending, Crash | CrashWhileClosing | EvictAndCrash);
    audit::count_paths(&life);
    if ending != Drop {
        life.end_process();
    }
    clients.stop();
    others.stop();
    life.cluster.iter().for_each(|cluster| cluster.dissolve());
    world.settings = (*life.cache.settings()).clone();
    world.durable_oldest = life.oracle.keys.borrow().iter().map(|known| known.durable_oldest).collect();
    drop_cache(world, life);

    for disk in &world.disks {
        disk.clear_fault();
        let mut disk = disk.state();
        // The index may not have learnt that a slot was used again.
        disk.may_be_damaged |= crashes || disk.faults > 0;
        disk.faults = 0;
        disk.serious_faults = 0;
    }
    let cuts_power = if crashes { !one_in(3) } else { one_in(5) };
    if cuts_power {
        world.disks.iter().for_each(|disk| disk.cut_power());
        count(Event::PowerCut);
    } else if crashes {
        count(Event::Kill);
    }
    let is_intact = world.disks.iter().all(|disk| disk.has_intact_index());
    expected.filter(|expected| is_intact && (!cuts_power || matches!(expected, Expected::Evicted(_))))
}

/// Drops the cache. Nothing of it may be left, and only a disk's own threads may wait for that disk.
fn drop_cache(world: &World, life: Rc<Life>) {
    let await_fibers = |may_stay: fn(&str) -> bool| {
        for millis in (0..20).map(|doublings| 1 << doublings) {
            if fibers().into_iter().all(|name| name == "main" || may_stay(name)) {
                return;
            }
            block_on(pause(millis));
        }
        fail(format!("these outlive the cache: {:?}", fibers()));
    };
    let ledger = life.cache.path.blocks.memory().ledger.clone();
    let is_alive = life.is_alive();
    spawn("drop", move || drop(life));
    if is_alive {
        await_fibers(|name| name.starts_with("lakecache-"));
        count(Event::Drop);
        world.disks.iter().for_each(|disk| disk.end_process());
    }
    await_fibers(|_| false);
    if ledger.used() > 0 || world.disks.iter().any(|disk| disk.state().open_files > 0) {
        fail(format!("the cache left files open, or {} bytes of memory charged", ledger.used()));
    }
}
