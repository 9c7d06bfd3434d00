//! The bytes of a read as a stream. Hits are served from `poll_next` itself; only a wait allocates.

use std::fmt;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};

use super::reader::{Purpose, Reader};
use super::{Object, hit};
use crate::blocks::Piece;
use crate::fetch::{Download, Flight};
use crate::versions::Client;
use crate::{Counter, Error, ResolvedOptions, Result};

/// The most that is allocated in advance for a body, since the origin's stated size may be wrong.
const MAX_PREALLOCATION: u64 = 256 << 20;

/// The bytes of one range of one version, in order. After an error it ends.
#[must_use]
pub struct Body {
    state: State,
    remaining: u64,
    /// Is marked active with each piece, so that reading the body does not count as a pause in its scan.
    client: Option<Arc<Client>>,
    /// The client has asked for the next piece, and has not got it yet.
    is_waiting: bool,
}

enum State {
    /// With the piece that is to be served next, if it was read already.
    Ready(Reader, Option<Piece>),
    Waiting(BoxFuture<'static, (Reader, Result<Piece>)>),
    Direct(BoxStream<'static, Result<Bytes>>),
    Failed(Error),
    Ended,
}

impl Body {
    fn new(state: State, remaining: u64) -> Self {
        Self { state, remaining, client: None, is_waiting: false }
    }

    pub(crate) fn cached(
        object: Object,
        range: Range<u64>,
        options: ResolvedOptions,
        purpose: Purpose,
    ) -> Self {
        let reader = Reader::new(object, range, options, purpose);
        let remaining = reader.remaining();
        Self::new(State::Ready(reader, None), remaining)
    }

    /// A body whose first piece has arrived and whose first fetch has been answered, so that an
    /// overwrite or an outage shows while the read can still start again, or fail cleanly.
    pub(crate) async fn started(
        object: &Object,
        range: Range<u64>,
        flights: Vec<Arc<Flight>>,
    ) -> Result<Self> {
        let mut reader = Reader::new(object.clone(), range, object.options(), Purpose::Read);
        let remaining = reader.remaining();
        if remaining == 0 {
            return Ok(Self::new(State::Ended, remaining));
        }
        if !flights.is_empty() {
            reader.hold(flights);
        }
        let first = match reader.try_next() {
            Ok(piece) => piece,
            Err(wait) => Box::pin(reader.next_after(wait)).await?,
        };
        if let Some(flight) = reader.first_flight()
            && let Err(Some(error)) = flight.wait_for_first_byte().await
        {
            return Err(error);
        }
        Ok(Self::new(State::Ready(reader, Some(first)), remaining))
    }

    pub(super) fn with_client(self, client: Option<Arc<Client>>) -> Self {
        Self { client, ..self }
    }

    /// Takes its blocks from `flights` where they have them.
    pub(crate) fn holding(mut self, flights: &[Arc<Flight>]) -> Self {
        if let State::Ready(reader, _) = &mut self.state {
            reader.hold(flights.iter().cloned());
        }
        self
    }

    /// Straight from the origin, at the caller's pace.
    pub(crate) fn direct(download: Download, counted: bool) -> Self {
        let remaining = download.remaining();
        let pieces = stream::try_unfold(download, move |mut download| async move {
            let Some(bytes) = download.next().await? else { return Ok(None) };
            if counted {
                download.tally().add(Counter::RemoteReadBytes, bytes.len() as u64);
            }
            Ok(Some((bytes, download)))
        });
        Self::new(State::Direct(pieces.boxed()), remaining)
    }

    pub(crate) fn failed(error: Error) -> Self {
        Self::new(State::Failed(error), 0)
    }

    /// All that remains, in one buffer.
    pub async fn bytes(mut self) -> Result<Bytes> {
        let first = self.try_next().await?.unwrap_or_default();
        if self.remaining == 0 {
            return Ok(first);
        }
        let mut all = Vec::with_capacity(first.len() + self.remaining.min(MAX_PREALLOCATION) as usize);
        all.extend_from_slice(&first);
        drop(first);
        while let Some(piece) = self.try_next().await? {
            all.extend_from_slice(&piece);
        }
        Ok(all.into())
    }

    fn poll_piece(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<Bytes>>> {
        loop {
            let wait = match &mut self.state {
                State::Ready(_, _) if self.remaining == 0 => return Poll::Ready(None),
                State::Ready(reader, first) => match first.take().map_or_else(|| reader.try_next(), Ok) {
                    Ok(piece) if reader.purpose != Purpose::Read => {
                        return Poll::Ready(Some(Ok(piece.bytes)));
                    }
                    Ok(piece) => {
                        return Poll::Ready(Some(Ok(hit::serve(&reader.object, piece, reader.position))));
                    }
                    Err(wait) => wait,
                },
                State::Waiting(wait) => {
                    self.state = match std::task::ready!(wait.as_mut().poll(context)) {
                        (reader, Ok(piece)) => State::Ready(reader, Some(piece)),
                        (_, Err(error)) => State::Failed(error),
                    };
                    continue;
                }
                State::Direct(pieces) => return pieces.poll_next_unpin(context),
                State::Failed(error) => return Poll::Ready(Some(Err(error.clone()))),
                State::Ended => return Poll::Ready(None),
            };
            if let State::Ready(mut reader, _) = std::mem::replace(&mut self.state, State::Ended) {
                self.state = State::Waiting(Box::pin(async move {
                    let piece = reader.next_after(wait).await;
                    (reader, piece)
                }));
            }
        }
    }
}

impl Stream for Body {
    type Item = Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let was_waiting = std::mem::replace(&mut self.is_waiting, true);
        self.client.iter().filter(|_| !was_waiting).for_each(|client| client.resume());
        let item = std::task::ready!(self.poll_piece(context));
        self.is_waiting = false;
        match &item {
            Some(Ok(bytes)) => {
                self.remaining -= bytes.len() as u64;
                self.client.iter().for_each(|client| client.mark_active());
            }
            _ => self.state = State::Ended,
        }
        Poll::Ready(item)
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").field("remaining", &self.remaining).finish_non_exhaustive()
    }
}
