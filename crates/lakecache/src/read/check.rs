//! Runs a check: sends its request, records the version that the reply carries, and wakes the readers.
//!
//! Each check is a task of its own, so that it outlives the reader that began it.

use std::ops::Range;
use std::sync::Arc;

use tokio::sync::{SetOnce, oneshot};
use tracing::Instrument;

use super::path::CheckAnswer;
use super::{Context, Object};
use crate::budget::{Demand, Reservation};
use crate::fetch::{Download, FetchOptions};
use crate::version::{ObjectName, Version};
use crate::versions::{Check, CheckRequest, Freshness, Moment};
use crate::{ByteRange, Counter, ErrorKind};

/// What a check may prefetch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Guess {
    Nothing,
    /// The end of the file in place of a HEAD, if its format keeps the metadata there.
    Tail,
}

/// The receiver gets the open reply if the object turns out not to be cacheable.
pub(super) fn start(
    context: &Arc<Context>,
    name: &ObjectName,
    check: Check<CheckAnswer>,
    guess: Guess,
) -> oneshot::Receiver<Box<Download>> {
    let span = tracing::debug_span!("check", object = %name, request = ?check.request);
    let (sender, receiver) = oneshot::channel();
    let task = CheckTask { context: context.clone(), name: name.clone(), check, guess, answer: None };
    context.path.tasks.spawn(task.run(sender).instrument(span));
    receiver
}

/// Sends a HEAD that nobody waits for, unless a check of the object is running.
pub(super) fn in_background(context: &Arc<Context>, name: &ObjectName, version_id: Option<&str>) {
    let versions = &context.path.versions;
    let joined =
        versions.join_check(name, version_id, CheckRequest::Head, Freshness::AlwaysCheck, |_, _| true);
    if let Some(check) = joined.started {
        start(context, name, check, Guess::Nothing);
    }
}

/// The answer of a check that is sent after `moment`.
pub(super) fn sent_after(
    context: &Arc<Context>,
    name: &ObjectName,
    moment: Moment,
) -> Arc<SetOnce<Option<CheckAnswer>>> {
    let suits = |check: &Check<_>, _| check.sent > moment && check.request == CheckRequest::Head;
    let joined =
        context.path.versions.join_check(name, None, CheckRequest::Head, Freshness::AlwaysCheck, suits);
    if let Some(check) = joined.started {
        start(context, name, check, Guess::Nothing);
    }
    joined.answer
}

/// However the task ends, dropping this removes the check from the table and wakes its readers.
struct CheckTask {
    context: Arc<Context>,
    name: ObjectName,
    check: Check<CheckAnswer>,
    guess: Guess,
    answer: Option<CheckAnswer>,
}

/// A GET whose headers have arrived.
struct OpenGet {
    download: Download,
    range: ByteRange,
    room: Reservation,
    is_prefetch: bool,
}

impl CheckTask {
    async fn run(mut self, uncacheable: oneshot::Sender<Box<Download>>) {
        let open = match self.check.request.clone() {
            CheckRequest::Head => match self.get_tail().await {
                Some(open) => Some(open),
                None => return self.head().await,
            },
            CheckRequest::Range(range) => self.get(range.end - range.start, range.into()).await,
            CheckRequest::Suffix(length) => self.get(length, ByteRange::Suffix(length)).await,
            CheckRequest::Prefetch(range) => self.prefetch(range).await,
        };
        if let Some(open) = open {
            self.store(open, uncacheable).await;
        }
    }

    async fn head(&mut self) {
        let found = self.context.head_at_origin(&self.name, self.check.version_id.as_deref()).await;
        self.answer = Some(found.map(|version| (self.confirm(version).version, Vec::new())));
    }

    /// Asks the owner or the origin for `range`, or for its first block if the budget has no room for more.
    async fn get(&mut self, length: u64, mut range: ByteRange) -> Option<OpenGet> {
        let path = &self.context.path;
        let block_size = path.blocks.block_size;
        let room = match path.budget.try_reserve(length, Demand::Adjacent) {
            Some(room) => room,
            None => {
                range = match range {
                    ByteRange::Bounded(range) => ByteRange::Bounded(range.start..range.start + block_size),
                    _ => ByteRange::Suffix(block_size),
                };
                tokio::select! {
                    biased;
                    room = path.budget.reserve(block_size) => room,
                    () = self.check.readers.closed() => return None,
                }
            }
        };
        let version_id = self.check.version_id.as_deref();
        let from_owner = match (&range, self.context.peer_client()) {
            (ByteRange::Bounded(range), Some(peers)) => {
                Download::from_owner(&self.context.origin, &peers, &self.name, version_id, range).await
            }
            _ => None,
        };
        let download = match from_owner {
            Some(download) => Ok(path.fetcher.observed(download)),
            None => self.context.get_at_origin(&self.name, version_id, Some(range.clone())).await,
        };
        match download {
            Ok(download) => Some(OpenGet { download, range, room, is_prefetch: false }),
            Err(error) => {
                self.answer = Some(Err(error));
                None
            }
        }
    }

    /// Makes one attempt, if the budget has room. A failure is not recorded, since no reader caused it.
    async fn prefetch(&self, range: Range<u64>) -> Option<OpenGet> {
        let Context { path, origin, .. } = &*self.context;
        let room = path.budget.try_reserve(range.end - range.start, Demand::Prefetch)?;
        let from_owner = match self.context.peer_client() {
            Some(peers) => Download::from_owner(origin, &peers, &self.name, None, &range).await,
            None => None,
        };
        let download = match from_owner {
            Some(download) => download,
            None => Download::from_origin(origin, &self.name, None, Some(range.clone().into()), false)
                .await
                .ok()?,
        };
        Some(OpenGet {
            download: path.fetcher.observed(download),
            range: range.into(),
            room,
            is_prefetch: true,
        })
    }

    /// Gets the object's end, if that will probably be read next. After any failure a HEAD follows, since
    /// that can succeed where a GET cannot: for an empty object, or an archived one.
    async fn get_tail(&self) -> Option<OpenGet> {
        let path = &self.context.path;
        let options = self.context.resolved_options();
        // In a cluster the owner may have those bytes, and it cannot be found without the size.
        let is_worthwhile = self.guess == Guess::Tail
            && options.prefetch
            && options.block_fill
            && path.blocks.has_tier()
            && path.fetcher.peers().is_none();
        let length = is_worthwhile.then(|| path.prefetcher.tail_for_head(&self.name.key))??;
        let length = length + path.blocks.block_size - 1;
        let room = path.budget.try_reserve(length, Demand::Prefetch)?;
        let range = ByteRange::Suffix(length);
        let download =
            Download::from_origin(&self.context.origin, &self.name, None, Some(range.clone()), false);
        let download = path.fetcher.observed(download.await.ok()?);
        // An origin that ignores ranges would send the whole object.
        let size = download.version().info.size;
        (size <= length || !download.covers(&(0..size))).then_some(OpenGet {
            download,
            range,
            room,
            is_prefetch: true,
        })
    }

    /// Answers with the reply's version, and then feeds its whole blocks to their flights.
    async fn store(mut self, open: OpenGet, uncacheable: oneshot::Sender<Box<Download>>) {
        let OpenGet { download, range, room, is_prefetch } = open;
        let object = self.confirm(download.version().clone());
        if object.bypass.is_some() {
            let _ = uncacheable.send(Box::new(download));
            self.answer = Some(Ok((object.version, Vec::new())));
            return;
        }
        let asked = range.resolve(object.size()).unwrap_or_default();
        let first_block = asked.start.next_multiple_of(object.block_size());
        let leading = match &self.check.request {
            CheckRequest::Prefetch(_) => object.version.fragments(&(asked.start..first_block.min(asked.end))),
            _ => 0..0,
        };
        let blocks = leading.chain(object.version.blocks(&(first_block..asked.end)));
        let target = object.target();
        let options = FetchOptions { is_prefetch, ..FetchOptions::for_read(&target.options) };
        let (flights, transfer) = self.context.path.fetcher.adopt(target, download, blocks, options, room);
        if is_prefetch {
            self.context.count(Counter::PrefetchBytes, flights.iter().map(|flight| flight.length()).sum());
        }
        self.answer = Some(Ok((object.version, flights)));
        drop(self);
        transfer.run().await;
    }

    fn confirm(&self, version: Arc<Version>) -> Object {
        let path = &self.context.path;
        let mut object = Object::new(self.context.clone(), version, self.check.version_id.as_deref());
        object.version = path.versions.confirm(&self.check, &object.version, object.bypass.is_none());
        // The table's entries count against the memory tier's budget.
        if path.blocks.memory().is_enabled() {
            path.blocks.memory().make_room(0);
        }
        object
    }
}

impl Drop for CheckTask {
    fn drop(&mut self) {
        let unreachable = matches!(&self.answer, Some(Err(error)) if error.kind() == ErrorKind::Unavailable);
        self.context.path.versions.end_check(&self.name, &self.check, unreachable);
        let _ = self.check.answer.set(self.answer.take());
    }
}
