//! A user of the cache, who does one thing after another and has each answer judged.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use futures::TryStreamExt;
use tokio::sync::oneshot;

use super::dice::{any_scale, below, one_in, pick};
use super::lake::{Content, KEYS};
use super::life::Life;
use super::oracle::{Allowed, ScanStart, part};
use super::scheduler::{block_on, fail, pause, spawn, within};
use super::trace::{Event, count, note, occurrences};
use crate::{
    Body, ByteRange, Counter, ErrorKind, Get, Object, PopulateMode, ReadOptions, Store, WarmOptions,
    WriteBuffer,
};

pub struct Client {
    life: Rc<Life>,
    store: Store,
    bypasses: bool,
    scan: ScanStart,
    /// With its key and its write.
    handle: Option<(Object, usize, usize)>,
    /// Where the last read of that ended.
    position: Cell<u64>,
}

impl Client {
    pub fn new(life: &Rc<Life>) -> Self {
        let bypasses = one_in(20);
        let options = ReadOptions::default()
            .with_scan_datacache(!bypasses)
            .with_populate_mode(if one_in(8) { PopulateMode::Never } else { PopulateMode::Auto })
            .with_async_populate(!one_in(3))
            .with_io_adaptor(!one_in(3))
            .with_prefetch(!one_in(3));
        Self {
            store: life.scoped(options).for_client(life.stores.borrow().len()),
            scan: life.oracle.begin_scan(one_in(3)),
            life: life.clone(),
            bypasses,
            handle: None,
            position: Cell::new(0),
        }
    }

    pub async fn run(mut self) {
        for step in 0..10 + below(40) {
            // On a coarse grid, clients often act in the same instant.
            let millis = if one_in(2) { 0 } else { any_scale(self.life.pace) * 10 };
            pause(millis).await;
            if self.scan.is_explicit && (step == 0 || one_in(8)) {
                self.scan = self.life.oracle.begin_scan(true);
                self.store = self.store.begin_scan();
            } else if !self.scan.is_explicit && Duration::from_millis(millis) >= self.pause_that_ends_a_scan()
            {
                self.scan = self.life.oracle.begin_scan(false);
            }
            let key = below(self.life.keys) as usize;
            within(900, "a call", self.act(key)).await;
        }
    }

    fn pause_that_ends_a_scan(&self) -> Duration {
        self.life.origin.longest_round_trip().min(Duration::from_millis(50))
    }

    /// Writes to the origin past the cache. That takes a round trip, so the client's next read must see it.
    async fn write_directly(&mut self, key: usize) {
        self.life.origin.state().lake.change(key);
        count(Event::Overwrite);
        pause(self.pause_that_ends_a_scan().as_millis() as u64).await;
        if !self.scan.is_explicit {
            self.scan = self.life.oracle.begin_scan(false);
        }
    }

    async fn act(&mut self, key: usize) {
        match below(100) {
            0..8 => self.write(key).await,
            8 | 9 => self.write_directly(key).await,
            10 | 36 | 37 => {
                self.life.origin.state().lake.change(key);
                count(Event::Overwrite);
            }
            11 => self.evict(pick(&["t/", "frozen/", KEYS[key]])).await,
            12..14 => self.warm(pick(&["frozen/", KEYS[key]])).await,
            14..17 => self.list(key).await,
            17..22 => self.open(key).await,
            22..32 => {
                let patience = pause(pick(&[0, 0, 1, 3, 30, 500]));
                tokio::select! {
                    biased;
                    () = self.read(key) => {}
                    () = patience => count(Event::Cancelled),
                }
            }
            32..36 => _ = self.store.list("t/").try_collect::<Vec<_>>().await,
            _ => self.read(key).await,
        }
    }

    async fn read(&self, key: usize) {
        match (below(10), &self.handle) {
            (0, _) => self.get_ranges(key).await,
            (1..4, Some((object, key, write))) => self.read_handle(object, *key, *write).await,
            _ => self.get(key).await,
        }
    }

    fn served(&self) -> u64 {
        self.store.stats()[Counter::BytesRead]
    }

    fn any_range(&self, key: usize) -> Range<u64> {
        let size = self.life.origin.state().lake.keys[key].current().map_or(100, |content| content.info.size);
        let start = if one_in(4) { below(size) & !4095 } else { below(size + size / 20) };
        start..start + 1 + if one_in(3) { below(size) } else { any_scale(size) }
    }

    async fn get(&self, key: usize) {
        let Range { start, end } = self.any_range(key);
        let range = match below(8) {
            0 | 1 => None,
            2 => Some(ByteRange::From(start)),
            3 => Some(ByteRange::Suffix(end - start)),
            _ => Some(ByteRange::Bounded(start..end)),
        };
        let mut allowed = self.life.oracle.begin(key, &self.scan, self.bypasses);
        let (mut etag, mut version_id) = (None, None);
        {
            let stored = &self.life.origin.state().lake.keys[key];
            let write = stored.newest() - any_scale(stored.newest() as u64) as usize;
            match (below(10), stored.current(), &stored.history[write].content) {
                (0, Some(current), _) if current.info.etag.is_some() => etag = current.info.etag.clone(),
                (1, _, Some(named)) => version_id = named.info.version_id.clone().map(|id| (id, write)),
                _ => {}
            }
        }
        etag.iter().for_each(|_| allowed.no_older());
        version_id.iter().for_each(|&(_, write)| allowed.pinned_to(write));
        let named = version_id.as_ref().map(|(id, _)| id.as_str());
        let get = Get { range: range.clone(), version_id: named, etag: etag.as_deref() };
        note(format_args!("get {} {get:?}", KEYS[key]));
        let reply = match self.store.get(KEYS[key], get).await {
            Ok(reply) => reply,
            Err(error) => return allowed.excuse(&error, range.as_slice(), false),
        };
        let (write, content) = allowed.identify(|content| {
            content.is_described_by(reply.object.info())
                && named.is_none_or(|id| content.info.version_id.as_deref() == Some(id))
        });
        let size = content.info.size;
        if range.map_or(Some(0..size), |range| range.resolve(size)) != Some(reply.range.clone()) {
            fail(format!("the wrong range of {}: {:?}", KEYS[key], reply.range));
        }
        self.drain(&allowed, reply.body, write, part(&content, reply.range)).await;
    }

    /// Takes a body at its own pace, and may leave it.
    async fn drain(&self, allowed: &Allowed<'_>, mut body: Body, write: usize, mut expected: &[u8]) {
        let (name, total, before) = (KEYS[allowed.key], expected.len(), self.served());
        loop {
            match body.try_next().await {
                Ok(Some(piece)) => match expected.strip_prefix(&piece[..]) {
                    Some(rest) => {
                        expected = rest;
                        if one_in(40) {
                            pause(any_scale(2000)).await;
                        }
                    }
                    None => fail(format!("wrong bytes of {name} #{write}, {} from the end", expected.len())),
                },
                Ok(None) if expected.is_empty() => break allowed.completed(write),
                Ok(None) => fail(format!("a body of {name} ended {} bytes early", expected.len())),
                Err(error) => break allowed.excuse(&error, &[], true),
            }
            if one_in(80) {
                break count(Event::Cancelled);
            }
        }
        let (counted, received) = (self.served() - before, total - expected.len());
        if counted != received as u64 {
            fail(format!("{received} bytes of {name} were served, but {counted} counted"));
        }
    }

    async fn get_ranges(&self, key: usize) {
        let ranges: Vec<_> = (0..2 + below(4)).map(|_| self.any_range(key)).collect();
        note(format_args!("get {} {ranges:?}", KEYS[key]));
        let allowed = self.life.oracle.begin(key, &self.scan, self.bypasses);
        let answer = self.store.get_ranges(KEYS[key], &ranges).await;
        let ranges: Vec<_> = ranges.into_iter().map(ByteRange::from).collect();
        let pieces = match answer {
            Ok(pieces) => pieces,
            Err(error) => return allowed.excuse(&error, &ranges, true),
        };
        let fits = |content: &Content| {
            let expected = ranges.iter().map(|range| Some(part(content, range.resolve(content.info.size)?)));
            expected.eq(pieces.iter().map(|piece| Some(&piece[..])))
        };
        allowed.completed(allowed.identify(fits).0);
    }

    async fn open(&mut self, key: usize) {
        note(format_args!("open {}", KEYS[key]));
        let allowed = self.life.oracle.begin(key, &self.scan, self.bypasses);
        match self.store.head(KEYS[key], Get::default()).await {
            Ok(object) => {
                allowed.identify(|content| content.is_described_by(object.info()));
                self.handle = Some((object.clone(), key, self.first_write_of(key, &object)));
            }
            Err(error) => allowed.excuse(&error, &[], false),
        }
    }

    fn first_write_of(&self, key: usize, object: &Object) -> usize {
        let stored = &self.life.origin.state().lake.keys[key];
        let mut contents = stored.contents_from(0);
        contents.find(|(_, content)| content.is_described_by(object.info())).expect("it was identified").0
    }

    /// Shows the cache a listing that has taken its time, and may open what it lists.
    async fn list(&mut self, key: usize) {
        let listed = {
            let stored = &self.life.origin.state().lake.keys[key];
            stored.current().map(|content| (stored.newest(), content.listed()))
        };
        let Some((write, info)) = listed else { return };
        self.life.origin.travel().await;
        note(format_args!("a listing shows {} #{write}", KEYS[key]));
        if one_in(2) {
            self.store.observe(KEYS[key], &info);
        } else {
            let object = self.store.open_listed(KEYS[key], info);
            self.handle = Some((object.clone(), key, self.first_write_of(key, &object)));
        }
        let oldest = &mut self.life.oracle.keys.borrow_mut()[key].oldest;
        *oldest = write.max(*oldest);
    }

    /// Often goes on where it stopped, which starts the prefetcher.
    async fn read_handle(&self, object: &Object, key: usize, write: usize) {
        for _ in 0..1 + below(4) {
            let size = object.size();
            let start =
                Some(self.position.get()).filter(|&at| at < size && !one_in(6)).unwrap_or(below(size));
            let Some(range) = ByteRange::from(start..start + 1 + any_scale(size / 2)).resolve(size) else {
                return;
            };
            self.position.set(range.end);
            if one_in(3) {
                // As for a small column chunk, which may be only a part of this read.
                let chunk = range.start..range.end - below(2) * below(range.end - range.start);
                object.prefetch_ranges(&[chunk]);
                count(Event::FragmentPrefetch);
            }
            note(format_args!("read {} #{write} {range:?}", KEYS[key]));
            let mut allowed = self.life.oracle.begin(key, &self.scan, false);
            allowed.pinned_to(write);
            let answer = object.read(range.clone()).await;
            let Ok(bytes) = answer.inspect_err(|error| allowed.excuse(error, &[], true)) else { return };
            let fits = |content: &Content| {
                content.is_described_by(object.info()) && part(content, range.clone()) == bytes
            };
            allowed.completed(allowed.identify(fits).0);
        }
    }

    async fn write(&self, key: usize) {
        note(format_args!("write {}", KEYS[key]));
        let (life, unrecorded) = (&self.life, occurrences(Event::Unrecorded));
        let guard = self.store.begin_write(KEYS[key]);
        life.oracle.keys.borrow_mut()[key].writers += 1;
        let (origin, is_lost, (answer, answered)) = (life.origin.clone(), one_in(25), oneshot::channel());
        spawn("origin", move || {
            block_on(pause(if is_lost { any_scale(5000) } else { 0 }));
            block_on(origin.travel());
            let write = origin.state().lake.change(key);
            block_on(origin.travel());
            let _ = answer.send(write);
        });
        let write = if is_lost { None } else { answered.await.ok() };
        life.oracle.keys.borrow_mut()[key].writers -= 1;
        let Some(write) = write else {
            drop(guard);
            life.oracle.keys.borrow_mut()[key].doubt();
            return count(Event::UnansweredWrite);
        };
        guard.finish().await;
        if one_in(2) {
            self.fill(key, write).await;
        }
        let known = &mut life.oracle.keys.borrow_mut()[key];
        known.oldest = known.oldest.max(write);
        if life.is_alive() && occurrences(Event::Unrecorded) == unrecorded {
            known.durable_oldest = known.durable_oldest.max(write);
        }
        count(Event::Write);
    }

    /// Caches what an acknowledged write stored, as a client that writes through the cache does.
    async fn fill(&self, key: usize, write: usize) {
        let content = self.life.origin.state().lake.keys[key].history[write].content.clone();
        let Some(Content { info, bytes }) = content else { return };
        let Some(mut buffer) = WriteBuffer::new(&self.store, KEYS[key], info.size) else { return };
        let cut = below(info.size + 1) as usize;
        buffer.append(&bytes[..cut]);
        buffer.append_shared(bytes.slice(cut..));
        self.life.written_bytes.update(|written| written + info.size);
        buffer.commit(info.etag, info.version_id).await;
    }

    async fn evict(&self, prefix: &str) {
        note(format_args!("evict {prefix}"));
        self.life.evictions.update(|evictions| evictions + 1);
        match self.store.evict(prefix).await {
            Ok(_) => count(Event::Evict),
            Err(error) if error.kind() == ErrorKind::Directory && self.life.has_had_disk_trouble() => {}
            Err(error) => fail(format!("evicting {prefix} failed without cause: {error}")),
        }
        self.life.evictions.update(|evictions| evictions + 1);
    }

    async fn warm(&self, prefix: &str) {
        use ErrorKind::*;
        note(format_args!("warm {prefix}"));
        let pin = Duration::from_millis(any_scale(60_000));
        let options = if one_in(2) { WarmOptions::default().with_pin(pin) } else { WarmOptions::default() };
        match self.store.warm(prefix, options).await {
            Ok(_) => count(Event::Warm),
            Err(error)
                if matches!(error.kind(), Unavailable | PermissionDenied | VersionChanged | Unsupported) => {}
            Err(error) => fail(format!("warming {prefix} failed without cause: {error}")),
        }
    }
}
