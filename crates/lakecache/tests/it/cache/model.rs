//! Concurrent reads, writes, cancellations, resizes and origin faults on real threads and real files,
//! against plain byte arrays. The simulation does far more, but runs only one thread at a time.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures::TryStreamExt;
use futures::future::join_all;
use lakecache::{ErrorKind, PopulateMode, ReadOptions, WarmOptions};
use rand::prelude::*;

use super::origin::Fault;
use super::*;

const KEYS: [&str; 3] = ["a", "b", "t/_last_checkpoint"];
const MAX_SIZE: u64 = 300 * KIB;

struct World {
    rig: Rig,
    seed: u64,
    /// For each key, the oldest version that a read which begins now may return.
    oldest_allowed: [AtomicUsize; 3],
    received: AtomicU64,
}

impl World {
    async fn act(&self, rng: &mut StdRng) {
        let rig = &self.rig;
        let index = rng.random_range(0..KEYS.len());
        match rng.random_range(0..40) {
            0 | 1 => {
                let guard = rig.store.begin_write(KEYS[index]);
                tokio::task::yield_now().await;
                rig.origin.put(KEYS[index], rng.random_range(0..MAX_SIZE));
                let written = rig.origin.history(KEYS[index]).len() - 1;
                guard.finish().await;
                self.oldest_allowed[index].fetch_max(written, SeqCst);
            }
            2 => {
                // Written past the cache. Only a pointer file must show it at once.
                rig.origin.put(KEYS[index], rng.random_range(0..MAX_SIZE));
                self.oldest_allowed[2].fetch_max(rig.origin.history(KEYS[2]).len() - 1, SeqCst);
            }
            3 | 4 => {
                let faults =
                    [Fault::Fail(ErrorKind::Unavailable), Fault::Cut, Fault::IgnoreRange, Fault::WrongRange];
                let mut state = rig.origin.state();
                if state.faults.is_empty() {
                    state.faults.extend([faults.choose(rng).copied(), None, None]);
                }
            }
            5 => rig.cache.set("datacache_mem_size", ["0", "100K", "1M"].choose(rng).unwrap()).unwrap(),
            6 => _ = rig.store.evict(KEYS[index]).await.unwrap(),
            7 => _ = rig.store.warm(KEYS[index], WarmOptions::default()).await,
            8..12 => {
                let patience = Duration::from_millis(rng.random_range(0..4));
                let _ = tokio::time::timeout(patience, self.read(index, rng)).await;
            }
            _ => self.read(index, rng).await,
        }
    }

    async fn read(&self, index: usize, rng: &mut StdRng) {
        let seed = self.seed;
        let key = KEYS[index];
        let oldest = self.oldest_allowed[index].load(SeqCst);
        let start = rng.random_range(0..MAX_SIZE / 2);
        let length = 1 << rng.random_range(0..19);
        let ranges = [None, Some(ByteRange::From(start)), Some(ByteRange::Suffix(length))];
        let range =
            ranges.get(rng.random_range(0..6)).cloned().unwrap_or(Some((start..start + length).into()));
        let mode = if rng.random_ratio(1, 5) { PopulateMode::Never } else { PopulateMode::Auto };
        let options = ReadOptions::default().with_populate_mode(mode).with_async_populate(rng.random());
        let reply =
            self.rig.store.scoped(options).get(key, Get { range: range.clone(), ..Get::default() }).await;
        let allowed = self.rig.origin.history(key).split_off(oldest);
        let select = |size| range.as_ref().map_or(Some(0..size), |range| range.resolve(size));
        let mut reply = match reply {
            Ok(reply) => reply,
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::InvalidRange, "seed {seed}: {error}");
                return assert!(
                    allowed.iter().any(|(info, _)| select(info.size).is_none()),
                    "seed {seed}: {error}"
                );
            }
        };
        let version = allowed.iter().find(|(info, _)| info.etag == reply.object.info().etag);
        let (info, data) = version.unwrap_or_else(|| panic!("seed {seed}: a stale version of {key}"));
        assert_eq!(Some(reply.range.clone()), select(info.size), "seed {seed}");
        let mut expected = part(data, reply.range);
        loop {
            match reply.body.try_next().await {
                Ok(Some(piece)) => {
                    self.received.fetch_add(piece.len() as u64, SeqCst);
                    assert!(piece == expected.split_to(piece.len()), "seed {seed}: wrong bytes of {key}");
                }
                Ok(None) => return assert!(expected.is_empty(), "seed {seed}: a short body"),
                Err(error) => {
                    assert_eq!(error.kind(), ErrorKind::VersionChanged, "seed {seed}: {error}");
                    return assert_ne!(&self.rig.origin.info(key), info, "seed {seed}: nothing changed");
                }
            }
        }
    }
}

async fn run(seed: u64, directory: &Path) {
    let mut rng = StdRng::seed_from_u64(seed);
    let settings = [
        ("datacache_block_size", *["4K", "16K", "64K"].choose(&mut rng).unwrap()),
        ("max_inflight_bytes", *["256K", "1M", "256M"].choose(&mut rng).unwrap()),
        ("metadata_ttl_seconds", *["0", "3600"].choose(&mut rng).unwrap()),
        ("datacache_mem_size", "1M"),
        ("datacache_disk_size", "1M"),
        ("origin_max_retries", "10"),
        ("enable_prefetch", "true"),
    ];
    let rig = Rig::on_disk(Arc::default(), directory, &settings).await;
    rig.origin.state().ignores_preconditions = rng.random();
    KEYS.iter().for_each(|key| _ = rig.origin.put(key, rng.random_range(0..MAX_SIZE)));
    let world =
        Arc::new(World { rig, seed, oldest_allowed: Default::default(), received: AtomicU64::new(0) });
    let actor = |_| {
        let world = world.clone();
        let mut rng = StdRng::from_rng(&mut rng);
        tokio::spawn(async move {
            for _ in 0..40 {
                world.act(&mut rng).await;
            }
        })
    };
    join_all((0..6).map(actor)).await.into_iter().for_each(|actor| actor.unwrap());
    let rig = &world.rig;
    rig.cache.flush().await;
    assert_eq!(rig.counter(Counter::InflightBytes), 0, "seed {seed}");
    assert_eq!(rig.counter(Counter::BytesRead), world.received.load(SeqCst), "seed {seed}");
    assert_eq!(rig.counter(Counter::OriginBytes), rig.origin.take_sent(), "seed {seed}");
    assert_eq!(rig.counter(Counter::ChecksumFailures), 0, "seed {seed}");
    rig.cache.close().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn every_read_from_both_tiers_equals_one_allowed_version() {
    for seed in 0..10 {
        run(seed, tempfile::tempdir().unwrap().path()).await;
    }
}
