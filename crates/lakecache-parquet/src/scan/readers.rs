//! Runs a few readers at once, each in a task, and returns their output in order.

use std::sync::Arc;
use std::task::{Poll, ready};

use futures::stream::{self, Stream};
use futures::{StreamExt, future};
use parquet::errors::Result;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinSet;

use crate::open_file::OpenFile;

/// How far a reader may decode ahead of the stream's consumer.
const BUFFERED_BYTES: usize = 64 << 20;

/// Where a reader puts its items.
pub(super) struct Output<T> {
    /// Bounded by `room`.
    items: mpsc::UnboundedSender<(T, OwnedSemaphorePermit)>,
    room: Arc<Semaphore>,
}

impl<T> Output<T> {
    /// Waits until there is room for an item that takes `bytes`.
    pub async fn send(&self, item: T, bytes: usize) {
        if let Ok(permit) =
            self.room.clone().acquire_many_owned(bytes.clamp(1024, BUFFERED_BYTES) as u32).await
        {
            _ = self.items.send((item, permit));
        }
        // Decoding never waits by itself, and the consumer may share this thread.
        tokio::task::yield_now().await;
    }
}

/// The items of `read` for each job in turn, with `readers` jobs under way. Dropping the stream ends them.
pub(super) fn in_order<J, T, F>(
    file: OpenFile,
    jobs: Vec<J>,
    readers: usize,
    read: impl Fn(J, Output<T>) -> F,
) -> impl Stream<Item = Result<T>>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let start = move |job| {
        let (items, mut receiver) = mpsc::unbounded_channel();
        let mut task = JoinSet::new();
        task.spawn(read(job, Output { items, room: Arc::new(Semaphore::new(BUFFERED_BYTES)) }));
        let file = file.clone();
        future::ready(stream::poll_fn(move |context| {
            if let Some((item, _room)) = ready!(receiver.poll_recv(context)) {
                return Poll::Ready(Some(Ok(item)));
            }
            // The parquet crate panics on some damaged files.
            let outcome = ready!(task.poll_join_next(context));
            Poll::Ready(
                outcome
                    .and_then(|it| it.unwrap_or_else(|panic| Err(file.source.error(panic))).err())
                    .map(Err),
            )
        }))
    };
    stream::iter(jobs).map(start).buffered(readers).flatten()
}
