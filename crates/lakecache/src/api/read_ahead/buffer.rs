//! The buffer of one range, which a task fills from the source. Each reader waits for its own bytes only.
//!
//! It sends no request itself. With an `Object` as the source, the cache's fetch engine does.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::StreamExt;
use tokio::sync::{Semaphore, watch};
use tokio::task::AbortHandle;

use super::RangeSource;

/// How many of a file's ranges are fetched ahead at once. Fetches that a read waits for do not count.
pub(super) const PARALLEL_FETCHES: usize = 32;

/// Starts the fetches of one file, and can end them all.
pub(super) struct Loader {
    source: Arc<dyn RangeSource>,
    turns: Arc<Semaphore>,
    /// Each task holds a receiver for as long as it uses the source.
    ending: watch::Sender<()>,
}

/// Dropping it ends the fetch and frees its bytes.
pub(super) struct RangeBuffer {
    range: Range<u64>,
    /// Closed before the range is complete if the fetch failed or was ended.
    arrived: watch::Receiver<Arrived>,
    task: AbortHandle,
    _reservation: Box<dyn Send + Sync>,
}

struct Arrived {
    /// Consecutive, each with its offset in the file.
    pieces: Vec<(u64, Bytes)>,
    end: u64,
}

impl Loader {
    pub fn new(source: Arc<dyn RangeSource>) -> Self {
        Self { source, turns: Arc::new(Semaphore::new(PARALLEL_FETCHES)), ending: watch::Sender::new(()) }
    }

    /// A fetch that is `awaited` by a read does not queue behind the look-ahead.
    pub fn start(
        &self,
        range: Range<u64>,
        awaited: bool,
        reservation: Box<dyn Send + Sync>,
    ) -> Arc<RangeBuffer> {
        let (sender, arrived) = watch::channel(Arrived { pieces: Vec::new(), end: range.start });
        let source = self.source.clone();
        let turns = self.turns.clone();
        let mut ending = self.ending.subscribe();
        let wanted = range.clone();
        let task = tokio::spawn(async move {
            let work = async {
                let _turn = if awaited { None } else { turns.acquire().await.ok() };
                receive(&*source, wanted, &sender).await;
            };
            tokio::select! {
                biased;
                _ = ending.changed() => {}
                () = work => {}
            }
        });
        Arc::new(RangeBuffer { range, arrived, task: task.abort_handle(), _reservation: reservation })
    }

    pub async fn end(self) {
        self.ending.send_replace(());
        self.ending.closed().await;
    }
}

async fn receive(source: &dyn RangeSource, range: Range<u64>, sender: &watch::Sender<Arrived>) {
    let mut body = source.read(range.clone());
    let mut offset = range.start;
    while let Some(piece) = body.next().await {
        let piece = match piece {
            Ok(piece) if piece.len() as u64 <= range.end - offset => piece,
            Ok(_) => {
                return tracing::debug!(?range, "the source sent more than the range: declining its reads");
            }
            Err(error) => return tracing::debug!(?range, %error, "read-ahead failed: declining its reads"),
        };
        let end = offset + piece.len() as u64;
        sender.send_modify(|arrived| {
            arrived.pieces.push((offset, piece));
            arrived.end = end;
        });
        offset = end;
    }
}

impl Drop for RangeBuffer {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Waits for `range` in the adjacent `fetches` that hold it. `None` if one failed before it got that far.
pub(super) async fn gather(fetches: &[Arc<RangeBuffer>], range: &Range<u64>) -> Option<Bytes> {
    let mut parts = Vec::new();
    for fetch in fetches {
        let start = range.start.max(fetch.range.start);
        let end = range.end.min(fetch.range.end);
        let mut receiver = fetch.arrived.clone();
        let arrived = receiver.wait_for(|arrived| arrived.end >= end).await.ok()?;
        let first = arrived.pieces.partition_point(|(offset, piece)| offset + piece.len() as u64 <= start);
        for (offset, piece) in arrived.pieces[first..].iter().take_while(|(offset, _)| *offset < end) {
            let stop = (end - offset).min(piece.len() as u64);
            parts.push(piece.slice(start.saturating_sub(*offset) as usize..stop as usize));
        }
    }
    Some(concat(parts))
}

/// Copies only if there are several parts.
pub(super) fn concat(mut parts: Vec<Bytes>) -> Bytes {
    if parts.len() == 1 { parts.swap_remove(0) } else { parts.concat().into() }
}
