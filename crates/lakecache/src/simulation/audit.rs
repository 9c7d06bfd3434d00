//! The checks that are not of a single read: quotas, counters, and what outlasts a restart.

use std::collections::HashSet;
use std::rc::Rc;

use super::dice::{below, pick};
use super::lake::KEYS;
use super::life::Life;
use super::scheduler::{at_rest, block_on, fail, pause, within};
use super::trace::{Event, add, count, fold, note, occurrences};
use crate::Counter::{self, *};
use crate::version::BlockKey;
use crate::{Get, ReadOptions};

/// What the next start must find on the disks.
pub enum Expected {
    Kept(Vec<BlockKey>),
    /// Nothing under this prefix.
    Evicted(&'static str),
}

fn on_disk(life: &Life) -> Vec<BlockKey> {
    life.cache.path.blocks.disk().map(|disk| disk.hottest_first()).unwrap_or_default()
}

fn holds_any_under(life: &Life, prefix: &str) -> bool {
    let disk = life.cache.path.blocks.disk();
    let in_memory = life.cache.path.blocks.memory().hottest_first();
    let stored = on_disk(life).into_iter().filter_map(|key| Some(disk?.describe(key)?.0));
    let mut names = stored.chain(in_memory.iter().map(|(version, _)| version.name.clone()));
    names.any(|name| name.key.starts_with(prefix))
}

/// Checks memory and the in-flight budget at intervals. The disks check their quota at every write.
pub async fn check_limits(life: Rc<Life>) {
    let (mut before, mut evictions) = <([HashSet<BlockKey>; 2], u64)>::default();
    loop {
        pause(10 + below(20 * life.pace)).await;
        at_rest(|| {
            let stats = life.cache.stats();
            let blocks = life.cache.path.blocks.memory().hottest_first();
            let bytes: u64 =
                blocks.iter().map(|(version, number)| u64::from(version.block_length(*number))).sum();
            if bytes > stats[MemQuotaBytes].min(stats[MemUsedBytes]) {
                fail(format!("memory holds {bytes} bytes of blocks, with {stats:?}"));
            }
            if stats[InflightBytes] > life.most_inflight_bytes.get() {
                fail(format!("{} bytes are in flight, past the budget", stats[InflightBytes]));
            }
            let in_memory = blocks.iter().map(|(version, number)| version.block_key(*number));
            let now = [in_memory.collect(), on_disk(&life).into_iter().collect()];
            let is_whole = !life.is_closing.get() && life.cache.disks().iter().all(|disk| disk.healthy);
            if is_whole && evictions == life.evictions.get() {
                add(Event::LeftMemory, before[0].difference(&now[0]).count() as u64);
                add(Event::LeftDisk, before[1].difference(&now[1]).count() as u64);
            }
            before = now;
            evictions = life.evictions.get();
        });
    }
}

/// After a flush, the files of a disk that works are within the quota that was just set.
pub async fn check_quota(life: &Life, quota_bytes: u64) {
    let fault_free = || {
        let is_healthy = life.cache.disks().iter().all(|disk| disk.healthy)
            && life.disks.iter().all(|disk| disk.state().fault.is_none());
        let faults: u64 = life.disks.iter().map(|disk| disk.state().faults).sum();
        (is_healthy && life.is_alive() && !life.is_closing.get())
            .then(|| (faults, occurrences(Event::TakenOut)))
    };
    let before = at_rest(fault_free);
    within(900, "a flush", life.cache.flush()).await;
    if before.is_none() || before != at_rest(fault_free) {
        return;
    }
    for mut disk in life.disks.iter().map(|disk| disk.state()) {
        if disk.allocated_bytes() > quota_bytes {
            fail(format!("the files keep {} bytes, with a quota of {quota_bytes}", disk.allocated_bytes()));
        }
        disk.quota_bytes = quota_bytes;
        count(Event::QuotaAudit);
    }
}

/// Once the clients are done, nothing stays in flight and the counters add up.
pub fn check_counters(life: &Life) {
    // A prefetch can start further fetches, which the flush that waited for it does not cover.
    let mut requests = None;
    let stats = loop {
        block_on(within(900, "a flush", life.cache.flush()));
        let stats = at_rest(|| life.cache.stats());
        if requests.replace(stats[OriginRequests]) == Some(stats[OriginRequests]) {
            break stats;
        }
    };
    let expect = |counter: Counter, expected: u64| {
        if stats[counter] != expected {
            fail(format!("{} is {} at rest, and not {expected}", counter.name(), stats[counter]));
        }
    };
    expect(InflightBytes, 0);
    expect(OriginRequests, life.origin.state().requests);
    expect(OriginBytes, life.origin.state().sent_bytes);
    // In a cluster, blocks also come from peers, and work for peers counts in no client's scope.
    if life.cluster.is_none() {
        expect(
            DataCacheWriteBytes,
            stats[DataCacheWriteBytes].min(stats[OriginBytes] + life.written_bytes.get()),
        );
        let scoped: Vec<_> = life.stores.borrow().iter().map(|store| store.stats()).collect();
        for &counter in Counter::ALL {
            if !counter.is_gauge() && ![ChecksumFailures, DiskReadFailures].contains(&counter) {
                expect(counter, scoped.iter().map(|stats| stats[counter]).sum());
            }
        }
    }
    if life.disks.iter().all(|disk| !disk.state().may_be_damaged) {
        expect(ChecksumFailures, 0);
    }
    if life.disks.iter().all(|disk| disk.state().serious_faults == 0) {
        expect(DiskReadFailures, 0);
        if occurrences(Event::TakenOut) > life.taken_out_before {
            fail("a disk was taken out that neither failed nor hung".into());
        }
    }
    count(Event::CounterAudit);
}

/// Once the faults are over, the disks come back, take a new object and serve it.
pub fn check_recovery(life: &Life) {
    for disk in &life.disks {
        disk.clear_fault();
        disk.allow(8 << 20);
    }
    life.cache.set("datacache_disk_size", "8M").unwrap();
    life.cache.set("datacache_mem_size", "0").unwrap();
    block_on(within(60, "bringing the disks back", async {
        // A full disk is tried again after 2 s, and a quota that follows it grows after two looks.
        pause(if life.cache.settings().datacache_auto_adjust_enable() { 32_000 } else { 2500 }).await;
        while life.cache.disks().iter().any(|disk| !disk.healthy) {
            pause(500).await;
        }
    }));
    let options = ReadOptions::default().with_async_populate(false).with_io_adaptor(false);
    let store = life.scoped(options);
    let size = 1 + below(100_000);
    let guard = store.begin_write(KEYS[0]);
    life.origin.state().lake.put(0, size);
    let read = async || store.get(KEYS[0], Get::default()).await?.body.bytes().await;
    let (first, second) = block_on(async {
        guard.finish().await;
        (read().await.ok(), read().await.ok())
    });
    let expected = life.origin.state().lake.keys[0].current().map(|content| content.bytes.clone());
    let stats = store.stats();
    let is_cached =
        life.disks.is_empty() || stats[BypassUnversioned] > 0 || stats[DataCacheReadDiskBytes] >= size;
    if first != expected || second != expected || !is_cached {
        fail(format!(
            "{size} new bytes were not stored and served after the faults: {stats:?}, {:?}",
            life.cache.disks()
        ));
    }
    count(Event::HealedAudit);
}

/// What a clean stop must keep, unless a fault or a setting allows losing it.
pub fn expect_contents(life: &Life) -> Option<Expected> {
    block_on(within(900, "a flush", life.cache.flush()));
    let settings = life.cache.settings();
    let is_guaranteed = settings.datacache_persistence_enable() && !settings.datacache_auto_adjust_enable();
    (is_guaranteed && !life.has_had_disk_trouble()).then(|| Expected::Kept(on_disk(life)))
}

pub fn evict(life: &Life) -> Option<Expected> {
    let prefix = pick(&["", "t/", "frozen/"]);
    note(format_args!("evict {prefix}"));
    let evicted = block_on(within(900, "an eviction", life.scoped(ReadOptions::default()).evict(prefix)));
    if at_rest(|| holds_any_under(life, prefix)) {
        fail(format!("blocks under {prefix:?} are left after their eviction"));
    }
    evicted.is_ok().then_some(Expected::Evicted(prefix))
}

pub fn check_after_restart(life: &Life, expected: &Expected) {
    block_on(within(60, "loading the index", life.cache.ready()));
    let found = on_disk(life);
    match expected {
        Expected::Kept(blocks) if blocks.iter().any(|block| !found.contains(block)) => {
            fail(format!("a clean stop with {} blocks lost some: {} are left", blocks.len(), found.len()))
        }
        Expected::Evicted(prefix) if holds_any_under(life, prefix) => {
            fail(format!("a crash undid the eviction of {prefix:?}"))
        }
        _ if life.disks.is_empty() => {}
        Expected::Kept(_) => count(Event::KeptAudit),
        Expected::Evicted(_) => count(Event::EvictedAudit),
    }
}

pub fn count_paths(life: &Life) {
    let stats = life.cache.stats();
    // Hits are timed on the real clock, which decides nothing.
    stats.iter().filter(|&(counter, _)| counter != DataCacheReadTimer).for_each(|(_, value)| fold(value));
    for (event, times) in [
        (Event::MemoryHit, stats[DataCacheReadMemBytes] >> 10),
        (Event::DiskHit, stats[DataCacheReadDiskBytes] >> 10),
        (Event::PeerHit, stats[DataCacheReadPeerBytes] >> 10),
        (Event::Prefetched, stats[PrefetchBytes] >> 10),
        (Event::Diverted, stats[DataCacheSkipReadCounter]),
        (Event::StaleRead, stats[StaleReads]),
        (Event::Retry, stats[OriginRetries]),
        (Event::ChecksumFailure, stats[ChecksumFailures]),
    ] {
        add(event, times);
    }
}
