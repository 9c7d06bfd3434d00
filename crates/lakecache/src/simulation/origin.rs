//! The origin's answers to reads, and its faults.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use parking_lot::{Mutex, MutexGuard};

use super::dice::{any_scale, below, one_in, pick, some_of};
use super::lake::{Content, KEYS, Lake};
use super::scheduler::pause;
use super::trace::{Event, count, note};
use crate::{Error, ErrorKind, ObjectInfo, OriginReply, OriginRequest, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Fault {
    Stalls,
    Throttles,
    CutsBodies,
    IgnoresRanges,
    MisreadsRanges,
    Slow,
}

#[derive(Debug)]
pub struct State {
    pub lake: Lake,
    pub requests: u64,
    pub sent_bytes: u64,
    enabled_faults: Vec<Fault>,
    /// The current fault, and N where it hits one request in N.
    fault: Option<(Fault, u64)>,
    ignores_preconditions: bool,
    latency_millis: u64,
    denials: u64,
}

#[derive(Debug, Clone)]
pub struct Origin {
    state: Arc<Mutex<State>>,
    /// Whether requests through this handle count in `State`.
    is_counted: bool,
}

impl Origin {
    pub fn new(block_size: u64) -> Self {
        use Fault::*;
        let state = State {
            lake: Lake::new(block_size),
            requests: 0,
            sent_bytes: 0,
            enabled_faults: some_of(&[Stalls, Throttles, CutsBodies, IgnoresRanges, MisreadsRanges, Slow]),
            fault: None,
            ignores_preconditions: one_in(2),
            latency_millis: pick(&[0, 2, 30]),
            denials: 0,
        };
        Self { state: Arc::new(Mutex::new(state)), is_counted: true }
    }

    /// For the other nodes of a cluster.
    pub fn uncounted(&self) -> Self {
        Self { is_counted: false, ..self.clone() }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn reset_counts(&self) {
        let mut state = self.state();
        state.requests = 0;
        state.sent_bytes = 0;
    }

    /// Starts one of its enabled faults, or denies access to a key.
    pub fn start_fault(&self) {
        let state = &mut *self.state();
        if state.enabled_faults.is_empty() || one_in(3) {
            let key = any_scale(KEYS.len() as u64 - 1) as usize;
            state.denials += 1;
            state.lake.keys[key].denial.get_or_insert(state.denials);
            return note(format_args!("{} is denied", KEYS[key]));
        }
        state.fault = Some((pick(&state.enabled_faults), pick(&[1, 2, 5])));
        note(format_args!("origin: {:?}", state.fault));
    }

    pub fn recover(&self) {
        let mut state = self.state();
        state.fault = None;
        state.lake.keys.iter_mut().for_each(|key| key.denial = None);
        note(format_args!("origin: no fault"));
    }

    /// No request takes longer than this while the origin is well, so neither does a write.
    pub fn longest_round_trip(&self) -> Duration {
        let state = self.state();
        let may_be_slow = state.enabled_faults.contains(&Fault::Slow);
        Duration::from_millis(if may_be_slow { 800 } else { 2 * state.latency_millis })
    }

    fn triggers(&self, fault: Fault) -> bool {
        self.state().fault.is_some_and(|(current, odds)| current == fault && one_in(odds))
    }

    pub async fn travel(&self) {
        let most = if self.triggers(Fault::Slow) { 400 } else { self.state().latency_millis };
        pause(below(most + 1)).await;
    }

    fn fail(&self, key: usize, kind: ErrorKind) -> Error {
        self.state().lake.keys[key].note_failure(kind);
        note(format_args!("{}: {kind:?}", KEYS[key]));
        Error::new(kind, "the origin says so")
    }

    /// Never ends. The request fails when the cache drops it.
    async fn stall<T>(&self, key: usize) -> T {
        struct Abandoned<'a>(&'a Origin, usize);
        impl Drop for Abandoned<'_> {
            fn drop(&mut self) {
                self.0.fail(self.1, ErrorKind::Unavailable);
            }
        }
        count(Event::Stall);
        let _abandoned = Abandoned(self, key);
        std::future::pending().await
    }

    /// The answer is decided half way through the round trip.
    async fn find(&self, key: usize, version_id: Option<&str>) -> Result<Content> {
        self.state().requests += u64::from(self.is_counted);
        self.travel().await;
        let found = {
            let stored = &self.state().lake.keys[key];
            let mut contents = stored.contents_from(0).map(|(_, content)| content);
            let content = match version_id {
                Some(_) => contents.find(|content| content.info.version_id.as_deref() == version_id),
                None => stored.current(),
            };
            note(format_args!("{} is at #{}", KEYS[key], stored.newest()));
            match stored.denial {
                Some(_) => Err(ErrorKind::PermissionDenied),
                None => content.cloned().ok_or(ErrorKind::NotFound),
            }
        };
        self.travel().await;
        if self.triggers(Fault::Stalls) && one_in(2) {
            return self.stall(key).await;
        }
        if self.triggers(Fault::Throttles) {
            count(Event::Throttle);
            return Err(self.fail(key, ErrorKind::Unavailable).with_throttling(one_in(2)));
        }
        found.map_err(|kind| self.fail(key, kind))
    }

    fn body(&self, key: usize, bytes: Bytes) -> BoxStream<'static, Result<Bytes>> {
        let pieces = stream::unfold((self.clone(), bytes), move |(origin, mut rest)| async move {
            if rest.is_empty() {
                return None;
            }
            if one_in(3) {
                origin.travel().await;
            }
            if origin.triggers(Fault::Stalls) && one_in(2) {
                return origin.stall(key).await;
            }
            if origin.triggers(Fault::CutsBodies) && one_in(2) {
                count(Event::Cut);
                let error = origin.fail(key, ErrorKind::Unavailable);
                return one_in(2).then(|| (Err(error), (origin, Bytes::new())));
            }
            let piece = rest.split_to(rest.len().min(below(2 * rest.len() as u64 + 2) as usize));
            origin.state().sent_bytes += if origin.is_counted { piece.len() as u64 } else { 0 };
            Some((Ok(piece), (origin, rest)))
        });
        pieces.boxed()
    }
}

fn index_of(key: &str) -> usize {
    KEYS.iter().position(|&known| known == key).expect("the cache asks only for what it was asked")
}

#[async_trait]
impl crate::Origin for Origin {
    async fn get(&self, request: OriginRequest<'_>) -> Result<OriginReply> {
        note(format_args!("{request:?}"));
        let key = index_of(request.key);
        let Content { info, bytes } = self.find(key, request.version_id).await?;
        if request.if_match.is_some_and(|etag| Some(etag) != info.etag.as_deref()) {
            if !self.state().ignores_preconditions {
                return Err(self.fail(key, ErrorKind::VersionChanged));
            }
            count(Event::IgnoredPrecondition);
        }
        let mut range = 0..info.size;
        if request.range.is_some() && self.triggers(Fault::IgnoresRanges) {
            count(Event::IgnoredRange);
        } else if let Some(asked) = request.range {
            range = asked.resolve(info.size).ok_or_else(|| self.fail(key, ErrorKind::InvalidRange))?;
            if self.triggers(Fault::MisreadsRanges) {
                count(Event::IgnoredRange);
                self.fail(key, ErrorKind::Unavailable);
                range.start = below(range.end);
                range.end = range.start + 1 + below(info.size - range.start);
            }
        }
        let body = self.body(key, bytes.slice(range.start as usize..range.end as usize));
        Ok(OriginReply { info, range, body })
    }

    async fn head(&self, key: &str, version_id: Option<&str>) -> Result<ObjectInfo> {
        note(format_args!("HEAD {key} {version_id:?}"));
        Ok(self.find(index_of(key), version_id).await?.info)
    }

    fn list(&self, prefix: &str) -> BoxStream<'static, Result<(String, ObjectInfo)>> {
        let origin = self.clone();
        let prefix = prefix.to_owned();
        let listing = async move {
            note(format_args!("LIST {prefix}"));
            origin.state().requests += u64::from(origin.is_counted);
            origin.travel().await;
            let mut entries: Vec<_> = {
                let state = origin.state();
                let keys = KEYS.iter().zip(&state.lake.keys).filter(|(name, _)| name.starts_with(&prefix));
                keys.filter_map(|(&name, key)| Some(Ok((name.to_owned(), key.current()?.listed())))).collect()
            };
            origin.travel().await;
            if origin.triggers(Fault::Throttles) {
                entries = vec![Err(Error::new(ErrorKind::Unavailable, "the origin says so"))];
            }
            stream::iter(entries)
        };
        stream::once(listing).flatten().boxed()
    }
}
