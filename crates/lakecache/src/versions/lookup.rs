//! Finding the version that a read gets, in at most one round trip that readers share.
//!
//! If the read's first block may be cached, the lookup is a HEAD. Otherwise it is the read's own first
//! fetch, and the version comes from that reply.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::entry::{Lookup, Moment, Span};
use super::freshness::{Trust, Verdict};
use super::running::Running;
use super::table::Recalled;
use crate::info::strong_etag;
use crate::peers::Sharing;
use crate::read::{Download, Flight, is_at_hand, part_blocks};

use crate::version::{ObjectName, Version};
use crate::{ByteRange, Counter, Error, ErrorKind, Get, Result, Store};

/// Lookups can be too old for a reader that waited for them, or be dropped with their runtime.
const MAX_ROUNDS: u32 = 8;

pub(crate) struct Resolved {
    pub version: Arc<Version>,
    /// Blocks that the lookup fetched.
    pub flights: Vec<Arc<Flight>>,
    /// The lookup's open reply, if the object turned out not to be cacheable.
    pub download: Option<Box<Download>>,
}

impl From<Arc<Version>> for Resolved {
    fn from(version: Arc<Version>) -> Self {
        Self { version, flights: Vec::new(), download: None }
    }
}

/// The version that `get` is to be answered from. With `for_body`, its bytes will be read.
pub(crate) async fn resolve(store: &Store, key: &str, get: &Get<'_>, for_body: bool) -> Result<Resolved> {
    // A peer will trust our answer for a whole TTL of its own, so it must be the origin's word of now.
    let trust = match store.0.options.is_for_peer() {
        true => Trust::Never,
        false => Trust::of(store, key, &store.shared().settings.load()),
    };
    let question = Question { store, key, get, trust };
    match question.recall().and_then(|known| question.accept(known)) {
        Some(version) => Ok(version.into()),
        None => Box::pin(question.ask(for_body)).await,
    }
}

struct Question<'a> {
    store: &'a Store,
    key: &'a str,
    get: &'a Get<'a>,
    trust: Trust,
}

impl Question<'_> {
    fn recall(&self) -> Option<Recalled> {
        self.store.shared().versions.recall(self.store.name(), self.key, self.get.version_id, self.trust)
    }

    /// After a restart only the current version is known, and it may be the one that the caller names.
    fn current_if_named(&self) -> Option<Arc<Version>> {
        let id = self.get.version_id?;
        let current =
            self.store.shared().versions.recall(self.store.name(), self.key, None, self.trust)?.version;
        (current.info.version_id.as_deref() == Some(id)).then_some(current)
    }

    /// False if the caller names another version, which may be newer than ours.
    fn agrees(&self, version: &Version) -> bool {
        self.get.etag.is_none_or(|etag| etag == "*" || strong_etag(etag) == version.info.strong_etag())
    }

    /// The known version, if it may be served without waiting for the origin.
    fn accept(&self, known: Recalled) -> Option<Arc<Version>> {
        match known.verdict {
            _ if !self.agrees(&known.version) => return None,
            Verdict::Fresh => return Some(known.version),
            Verdict::Ageing => {}
            Verdict::Stale if known.unreachable => self.store.count(Counter::StaleReads, 1),
            Verdict::Stale | Verdict::Expired => return None,
        }
        if !known.is_being_looked_up {
            let (name, versions) = (&known.version.name, &self.store.shared().versions);
            let joined = versions.join((name, self.get.version_id), Span::Head, self.trust, |_, _| true);
            joined.started.map(|lookup| self.start(name, lookup, false));
        }
        Some(known.version)
    }

    async fn ask(&self, for_body: bool) -> Result<Resolved> {
        let (name, versions) = (self.store.name_of(self.key), &self.store.shared().versions);
        let arrival = versions.restore(&name, self.trust);
        // Whether the origin's word at `began` is new enough for this reader.
        let is_recent = |began: Moment, trust: Trust| {
            began.sequence > arrival.sequence
                || matches!(trust.judge(arrival.time - began.time), Verdict::Fresh | Verdict::Ageing)
        };
        let (mut for_body, mut held) = (for_body, Vec::<Arc<Flight>>::new());
        for round in 0..MAX_ROUNDS {
            let known = self.recall();
            let hint = known.as_ref().map(|known| known.version.clone()).or_else(|| self.current_if_named());
            if let Some(version) = known.and_then(|known| self.accept(known)) {
                return Ok(Resolved { flights: held, ..version.into() });
            }
            let span = if for_body { self.span(hint.as_deref()) } else { Span::Head };
            let suits = |lookup: &Lookup, trust| {
                // Waiting for the same bytes pays even if their version must then be confirmed again.
                let recent = is_recent(lookup.began, if round == 0 { trust } else { Trust::Never });
                if span == Span::Head {
                    // A fetch may be waiting for the very room that the held flights take.
                    recent && (held.is_empty() || lookup.span == Span::Head)
                } else {
                    span.overlaps(&lookup.span) && (recent || round == 0)
                }
            };
            let mut joined = versions.join((&name, self.get.version_id), span.clone(), self.trust, suits);
            let is_first = round == 0 && !for_body && hint.is_none() && self.get.version_id.is_none();
            let own = joined.started.take().map(|lookup| self.start(&name, lookup, is_first));
            let Some(answer) = joined.answer.wait().await.clone() else {
                continue;
            };
            let is_current = own.is_some() || joined.began.sequence > arrival.sequence;
            match answer {
                Ok((version, flights)) => {
                    held.extend(flights);
                    if is_current || (is_recent(joined.began, joined.trust) && self.agrees(&version)) {
                        let download = own.and_then(|mut reply| reply.try_recv().ok());
                        return Ok(Resolved { version, flights: held, download });
                    }
                    for_body = false;
                }
                Err(error) => match error.kind() {
                    // Another reader's range, or the first blocks of an empty object.
                    ErrorKind::InvalidRange if own.is_none() || self.get.range.is_none() => for_body = false,
                    // A missing key is never trusted, not even from a moment ago.
                    ErrorKind::NotFound if !is_current => {}
                    ErrorKind::Unavailable => {
                        return self
                            .recall()
                            .and_then(|known| self.accept(known))
                            .map(Resolved::from)
                            .ok_or(error);
                    }
                    _ => return Err(error),
                },
            }
        }
        Err(Error::new(
            ErrorKind::Unavailable,
            format!("lookups of {name} keep being cancelled: is their runtime gone?"),
        ))
    }

    /// What to ask the origin for: the read's first part in whole blocks, unless that may be cached.
    fn span(&self, hint: Option<&Version>) -> Span {
        let shared = self.store.shared();
        if let Some(hint) = hint.filter(|hint| self.agrees(hint)) {
            let part = self.get.select(hint).unwrap_or_default();
            let blocks = hint.blocks(&part).take(part_blocks(shared) as usize);
            let mut blocks = blocks.map(|number| hint.block_range(number)).peekable();
            if blocks.peek().is_none() || blocks.any(|block| is_at_hand(shared, hint, &block)) {
                return Span::Head;
            }
        }
        let (block, sharing) = (shared.block_size, Sharing::of(self.store, self.store.options()));
        let part = u64::from(part_blocks(shared)) * block;
        let (start, end) = match &self.get.range {
            None => (0, u64::MAX),
            Some(ByteRange::From(start)) => (*start, u64::MAX),
            Some(ByteRange::Bounded(range)) => (range.start, range.end),
            Some(ByteRange::Suffix(0)) => return Span::Head,
            // Its size has likely not changed, and with that the owner can be asked.
            Some(ByteRange::Suffix(_)) if sharing.is_some() && hint.is_some() => return Span::Head,
            // Wherever the object ends, this reaches back to a block boundary.
            Some(ByteRange::Suffix(length)) => return Span::Suffix(part.min(*length) + block - 1),
        };
        if start >= end
            || start > u64::MAX / 4
            || sharing.as_ref().is_some_and(|sharing| sharing.needs_version(self.key, start))
        {
            return Span::Head;
        }
        let (start, end) =
            (start - start % block, sharing.map_or(end, |sharing| end.min(sharing.stripe_end(start))));
        Span::Bytes(start..end.min(start + part).next_multiple_of(block))
    }

    /// Runs a lookup in a task of its own. The receiver gets its reply, if the cache has no use for that.
    fn start(&self, name: &ObjectName, lookup: Lookup, is_first: bool) -> oneshot::Receiver<Box<Download>> {
        let (sender, receiver) = oneshot::channel();
        let running =
            Running { store: self.store.clone(), name: name.clone(), lookup, is_first, answer: None };
        self.store.shared().tasks.spawn(running.run(sender));
        receiver
    }
}
