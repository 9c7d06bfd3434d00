//! Serves other nodes' requests. They do not count as this node's reads, and are never broadcast again.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::{NodeControl, drain, warm_ranges};
use crate::fetch::Flight;
use crate::peers::{Command, Outcome, PeerBytes, PeerObject, PeerRead, PeerReply};
use crate::read::{Body, Context, Resolved, resolve};
use crate::{
    Cache, Counter, Error, ErrorKind, Get, Object, ObjectInfo, Origin, OriginReply, OriginRequest,
    PopulateMode, ReadOptions, Result, Store, join_ranges,
};

/// A program that makes a store for each job has a few at once.
const MAX_ORIGINS_OF_A_NAME: usize = 64;

type Origins = Vec<Weak<dyn Origin>>;

/// The origins of this node by name, for as long as their stores are in use.
#[derive(Default)]
pub(super) struct OriginRegistry(Mutex<HashMap<Box<str>, Origins>>);

impl OriginRegistry {
    pub fn register(&self, name: &str, origin: &Arc<dyn Origin>) {
        let mut stores = self.0.lock();
        if stores.len() == stores.capacity() {
            stores.retain(|_, origins| origins.iter().any(|origin| origin.strong_count() > 0));
        }
        // Any of the stores of one name may outlive the others.
        let origins = stores.entry(name.into()).or_default();
        origins.retain(|origin| origin.strong_count() > 0);
        origins.truncate(MAX_ORIGINS_OF_A_NAME - 1);
        origins.push(Arc::downgrade(origin));
    }

    fn find(&self, name: &str) -> Option<Arc<dyn Origin>> {
        self.0.lock().get(name)?.iter().find_map(Weak::upgrade)
    }
}

/// Stands in for the origin where only the cache may answer.
#[derive(Debug)]
struct NoOrigin;

fn not_cached() -> Error {
    Error::new(ErrorKind::Unsupported, "this node answers from its cache only")
}

#[async_trait]
impl Origin for NoOrigin {
    async fn get(&self, _: OriginRequest<'_>) -> Result<OriginReply> {
        Err(not_cached())
    }

    async fn head(&self, _: &str, _: Option<&str>) -> Result<ObjectInfo> {
        Err(not_cached())
    }

    fn list(&self, _: &str) -> BoxStream<'static, Result<(String, ObjectInfo)>> {
        stream::iter([Err(not_cached())]).boxed()
    }
}

/// Answers the requests of other nodes.
#[derive(Clone, Copy)]
pub struct PeerServer<'a> {
    pub(super) cache: &'a Cache,
    pub(super) origins: &'a OriginRegistry,
}

impl PeerServer<'_> {
    /// Answers a peer's read. An error means only that the peer should ask the origin itself.
    pub async fn read(self, read: PeerRead) -> Result<PeerReply> {
        let PeerRead { object, version, mut range, cache_only, populate, async_populate } = read;
        let path = &self.cache.path;
        let origin = self.origins.find(&object.store).filter(|_| !cache_only);
        let has_origin = origin.is_some();
        // Waiting for room could deadlock: it may all be held by reads that wait for the peer that asks.
        let cache_only = !has_origin || !path.budget.has_room(path.blocks.block_size);
        let mode = if populate { PopulateMode::Always } else { PopulateMode::Never };
        let options = ReadOptions::default().with_populate_mode(mode).with_async_populate(async_populate);
        let options = if cache_only { options.with_sharing(false).with_io_adaptor(false) } else { options };
        let store = self.store_for_peer(&object.store, origin, options);
        let missing = PeerReply::Missing { until: range.end };
        if store.context().bypass(&object.key).is_some() {
            return Ok(missing);
        }
        let (object, flights) = match version {
            Some(info) => (open(&store, &object, info), Vec::new()),
            None if !has_origin => return Ok(missing),
            None => {
                let version_id = object.version_id.as_deref();
                let get = Get { range: Some(range.clone().into()), version_id, etag: None };
                let Resolved { version, flights, .. } =
                    resolve(store.context(), &object.key, &get, !cache_only).await?;
                (Object::new(store.context().clone(), version, version_id), flights)
            }
        };
        range.end = range.end.min(object.size());
        if range.is_empty() || !object.is_cacheable() {
            return Ok(missing);
        }
        if cache_only {
            // Blocks in flight count as missing, since this node's fetch may be waiting for the peer that asks.
            let version = &object.version;
            let is_cached = |number| path.blocks.is_cached(version.block_key(number));
            let starts_cached = is_cached(version.block_at(range.start));
            let change = version.blocks(&range).find(|&number| is_cached(number) != starts_cached);
            range.end = change.map_or(range.end, |number| version.block_range(number).start).max(range.start);
            if !starts_cached || range.is_empty() {
                return Ok(PeerReply::Missing { until: range.end });
            }
        }
        let misses = misses(&object, &range, &flights);
        let body = Body::started(&object, range.clone(), flights).await?;
        let body = body.inspect_ok(move |piece| store.count(Counter::PeerServedBytes, piece.len() as u64));
        let reply = OriginReply { info: object.info().clone(), range, body: body.boxed() };
        Ok(PeerReply::Bytes(PeerBytes { reply, misses }))
    }

    /// Carries out a peer's command.
    pub async fn execute(self, command: Command) -> Result<Outcome> {
        let local = |name: &str| self.store_for_peer(name, None, ReadOptions::default());
        match command {
            Command::Changed { object, outcome_known } => {
                let guard = local(&object.store).begin_write(&object.key);
                if outcome_known {
                    guard.finish().await;
                }
                Ok(Outcome::Done)
            }
            Command::Evict { store, prefix } => local(&store).evict(&prefix).await.map(Outcome::Evicted),
            Command::Warm { object, version, range, pin } => {
                let origin = self.origins.find(&object.store).ok_or_else(not_cached)?;
                let store = self.store_for_peer(&object.store, Some(origin), ReadOptions::default());
                warm_ranges(&open(&store, &object, version), &[range], pin).await.map(Outcome::Warmed)
            }
            Command::Keep { object, version, number, pinned_until, data } => {
                drain::take_over(&open(&local(&object.store), &object, version), number, pinned_until, data)
                    .await
            }
            Command::Report => Ok(Outcome::Report(NodeControl(self.cache).report())),
            Command::Set { name, value } => Ok(match self.cache.set(&name, &value) {
                Ok(()) => Outcome::Done,
                Err(error) => Outcome::Refused(error.to_string()),
            }),
        }
    }

    fn store_for_peer(&self, name: &str, origin: Option<Arc<dyn Origin>>, options: ReadOptions) -> Store {
        let has_origin = origin.is_some();
        let origin = origin.unwrap_or_else(|| Arc::new(NoOrigin));
        let options = options.with_prefetch(false).for_peer();
        let mut context = Context::new(self.cache.path.clone(), name, origin, options);
        if !has_origin {
            context.origin = Arc::new(context.origin.uncounted());
        }
        Store::new(self.cache.clone(), context)
    }
}

/// The blocks of `range` that are not cached, or that this read's own check has fetched.
fn misses(object: &Object, range: &Range<u64>, flights: &[Arc<Flight>]) -> Vec<Range<u64>> {
    let version = &object.version;
    let is_miss = |&number: &u32| {
        !object.path().blocks.is_cached(version.block_key(number))
            || flights.iter().any(|flight| flight.number == number)
    };
    let blocks = version.blocks(range).filter(is_miss).map(|number| version.block_range(number));
    join_ranges(blocks, 0)
}

/// A version that the peer named by id need not be the current one, so it is not recorded as listed.
fn open(store: &Store, object: &PeerObject, info: ObjectInfo) -> Object {
    match &object.version_id {
        None => store.open_listed(&object.key, info),
        Some(id) => {
            Object::new(store.context().clone(), store.context().version_of(&object.key, info), Some(id))
        }
    }
}

#[test]
fn a_name_has_an_origin_while_any_of_its_stores_lives() {
    for survivor in 0..3 {
        let stores = OriginRegistry::default();
        let mut origins: Vec<_> = (0..3).map(|_| Arc::new(NoOrigin) as Arc<dyn Origin>).collect();
        origins.iter().for_each(|origin| stores.register("lake", origin));
        let origin = origins.swap_remove(survivor);
        drop(origins);
        assert!(Arc::ptr_eq(&stores.find("lake").unwrap(), &origin));
        drop(origin);
        assert!(stores.find("lake").is_none());
    }
}
