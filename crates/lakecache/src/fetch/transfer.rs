//! The task that feeds one download to the flights of its blocks.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use bytes::Buf;
use tracing::Instrument;

use super::download::Download;
use super::flight::{Flight, FlightTable, Sink};
use super::relay::{Offer, Promise, Relay};
use crate::blocks::BlockStore;
use crate::budget::Budget;
use crate::tasks::Tasks;
use crate::{Error, Result, Settings};

/// How long one request may be held up in all, so that the disk catches up with its fills.
const MAX_PAUSE_FOR_FILLS: Duration = Duration::from_millis(50);

/// What all transfers of a cache work with.
pub(super) struct TransferContext {
    pub flights: FlightTable,
    pub relay: Relay,
    pub blocks: Arc<BlockStore>,
    pub budget: Arc<Budget>,
    pub tasks: Arc<Tasks>,
    pub settings: Arc<ArcSwap<Settings>>,
}

/// If it is dropped unfinished, it fails its flights, so that no reader hangs.
pub(crate) struct Transfer {
    context: Arc<TransferContext>,
    download: Download,
    /// The flights that are not whole yet, in order.
    waiting: VecDeque<Arc<Flight>>,
    error: Option<Error>,
    /// If the origin ignores ranges: the rest of an earlier part's reply, which this one can continue.
    offer: Option<Offer>,
    /// Likewise, the rest of this reply for a later part.
    promise: Option<Promise>,
}

impl Transfer {
    pub(super) fn new(context: Arc<TransferContext>, download: Download, flights: &[Arc<Flight>]) -> Self {
        let waiting = flights.iter().cloned().collect();
        let mut transfer = Self { context, download, waiting, error: None, offer: None, promise: None };
        let range = transfer.range();
        if !range.is_empty() && !transfer.download.covers(&range) {
            transfer.offer = transfer.context.relay.take(transfer.download.version().key, range.start);
        }
        if transfer.offer.is_some() || transfer.download.is_overlong() {
            transfer.promise_rest(range.end);
        }
        transfer
    }

    pub fn run(mut self) -> impl Future<Output = ()> {
        let span =
            tracing::debug_span!("fetch", object = %self.download.version().name, range = ?self.range());
        let work = async move {
            if let Some(offer) = self.offer.take()
                && let Ok(rest) = offer.await
            {
                self.download.continue_reply(rest);
            }
            self.error = self.feed().await.err();
            if let Some((promise, rest)) = self.promise.take().zip(self.download.take_overlong_reply()) {
                promise.fulfil(rest, &self.context.tasks);
            }
        };
        work.instrument(span)
    }

    /// The bytes from the first waiting block to the last.
    fn range(&self) -> Range<u64> {
        let ends = self.waiting.front().zip(self.waiting.back());
        ends.map_or(0..0, |(first, last)| first.range().start..last.range().end)
    }

    fn promise_rest(&mut self, offset: u64) {
        let version = self.download.version();
        if self.promise.is_none() && offset < version.info.size {
            self.promise = self.context.relay.offer(version.key, offset);
        }
    }

    async fn feed(&mut self) -> Result<()> {
        let Range { start: mut offset, end } = self.range();
        self.download.set_range(offset..end);
        let mut patience = MAX_PAUSE_FOR_FILLS;
        while let Some(mut chunk) = self.download.next().await? {
            if self.download.is_overlong() {
                self.promise_rest(end);
            }
            while let Some(flight) = self.waiting.front().filter(|_| !chunk.is_empty()) {
                let sink = Sink {
                    blocks: &self.context.blocks,
                    tally: self.download.tally(),
                    keeps_copies: self.context.settings.load().cluster_keep_copies(),
                };
                // An adopted reply can hold blocks that are not ours to store.
                let (taken, is_whole) = match flight.range().start.saturating_sub(offset) {
                    0 => flight.feed(&chunk, self.download.source(), self.download.tier_at(offset), sink),
                    gap => (gap.min(chunk.len() as u64) as usize, false),
                };
                chunk.advance(taken);
                offset += taken as u64;
                if is_whole {
                    self.remove_first();
                    patience = patience.saturating_sub(self.context.budget.wait_for_fills(patience).await);
                }
            }
        }
        Ok(())
    }

    fn remove_first(&mut self) -> Option<Arc<Flight>> {
        let flight = self.waiting.pop_front()?;
        self.context.flights.lock().remove(&flight.key());
        Some(flight)
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        // They leave the table first, so that a reader that tries again does not find the failure.
        let failed: Vec<_> = std::iter::from_fn(|| self.remove_first()).collect();
        failed.iter().for_each(|flight| flight.fail(self.error.clone()));
    }
}
