//! A lookup's request to the origin, in a task of its own so that it outlives the reader that began it.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::entry::{Answer, Lookup, Span};
use crate::read::{Download, Fetch, Keep, Need, Reservation};
use crate::usage::Pass;
use crate::version::{ObjectName, Version};
use crate::{ByteRange, Counter, ErrorKind, Object, Store, prefetch};

/// A lookup's task. However it ends, dropping it takes the lookup off the table and wakes its readers.
pub(super) struct Running {
    pub store: Store,
    pub name: ObjectName,
    pub lookup: Lookup,
    /// The caller wants only the current version, and nothing is known of the object.
    pub is_first: bool,
    pub answer: Option<Answer>,
}

impl Running {
    pub async fn run(mut self, unwanted: oneshot::Sender<Box<Download>>) {
        let store = self.store.clone();
        let (shared, version_id) = (store.shared(), self.lookup.version_id.as_deref());
        let (mut range, length) = match self.lookup.span.clone() {
            Span::Head => {
                if let Some((download, range, room)) = self.guess().await {
                    return self.adopt(download, range, room, Pass::PREFETCHED, unwanted).await;
                }
                let found = Download::head(&store, self.name.clone(), version_id).await;
                self.answer = Some(found.map(|version| (self.confirm(version).version, Vec::new())));
                return;
            }
            Span::Bytes(range) => (ByteRange::Bounded(range.clone()), range.end - range.start),
            Span::Suffix(length) => (ByteRange::Suffix(length), length),
        };
        let room = match shared.budget.try_reserve(length, Need::Run) {
            Some(room) => room,
            None => {
                range = match range {
                    ByteRange::Bounded(range) => {
                        ByteRange::Bounded(range.start..range.start + shared.block_size)
                    }
                    _ => ByteRange::Suffix(shared.block_size),
                };
                tokio::select! {
                    biased;
                    room = shared.budget.reserve(shared.block_size) => room,
                    () = self.lookup.readers.closed() => return,
                }
            }
        };
        let from_owner = match &range {
            ByteRange::Bounded(range) => {
                Download::discover_shared(&store, self.name.clone(), version_id, range).await
            }
            _ => None,
        };
        let download = match from_owner {
            Some(download) => download,
            None => {
                match Download::discover(&store, self.name.clone(), version_id, Some(range.clone())).await {
                    Ok(download) => download,
                    Err(error) => return self.answer = Some(Err(error)),
                }
            }
        };
        self.adopt(download, range, room, Pass::UNREAD, unwanted).await;
    }

    /// The object's end, if a prefetcher expects it to be read next. On any setback a HEAD follows, since
    /// that can succeed where a GET cannot: for an empty object, or an archived one.
    async fn guess(&self) -> Option<(Download, ByteRange, Reservation)> {
        let (store, name) = (&self.store, &self.name);
        let length = self.is_first.then(|| prefetch::tail_to_guess(store, &name.key))??
            + store.shared().block_size
            - 1;
        let (room, range) =
            (store.shared().budget.try_reserve(length, Need::Ahead)?, ByteRange::Suffix(length));
        let download = Download::try_discover(store, name.clone(), range.clone()).await?;
        // An origin that ignores ranges would send the whole object.
        let size = download.version().info.size;
        (size <= length || !download.covers(&(0..size))).then_some((download, range, room))
    }

    /// Answers with the reply's version, and then feeds its whole blocks to their flights.
    async fn adopt(
        mut self,
        download: Download,
        range: ByteRange,
        room: Reservation,
        pass: Pass,
        unwanted: oneshot::Sender<Box<Download>>,
    ) {
        let object = self.confirm(download.version().clone());
        if object.bypass.is_some() {
            let _ = unwanted.send(Box::new(download));
            return self.answer = Some(Ok((object.version, Vec::new())));
        }
        let asked = range.resolve(object.size()).unwrap_or_default();
        let blocks = object.version.blocks(&(asked.start.next_multiple_of(object.block_size())..asked.end));
        let fetch = Fetch { pass, ..Fetch::new(&object, Keep::for_read(&object.options())) };
        let (flights, transfer) = fetch.adopt(download, blocks, room);
        if pass == Pass::PREFETCHED {
            let lengths = flights.iter().map(|flight| u64::from(object.version.block_length(flight.number)));
            self.store.count(Counter::PrefetchBytes, lengths.sum());
        }
        self.answer = Some(Ok((object.version, flights)));
        drop(self);
        transfer.run().await;
    }

    fn confirm(&self, version: Arc<Version>) -> Object {
        let shared = self.store.shared();
        let mut object = Object::new(self.store.clone(), version, self.lookup.version_id.as_deref());
        object.version = shared.versions.confirm(&self.lookup, &object.version, object.bypass.is_none());
        if shared.memory.is_enabled() {
            shared.memory.make_room(0);
        }
        object
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let unreachable = matches!(&self.answer, Some(Err(error)) if error.kind() == ErrorKind::Unavailable);
        self.store.shared().versions.end(&self.name, &self.lookup, unreachable);
        let _ = self.lookup.answer.set(self.answer.take());
    }
}
