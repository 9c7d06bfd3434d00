//! Runs a few readers at once, each in a task, and gives their output in order.

use std::sync::Arc;

use futures::stream::{self, Stream};
use futures::{StreamExt, future};
use parquet::errors::Result;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinSet;

use crate::ParquetFile;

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
    file: ParquetFile,
    jobs: Vec<J>,
    readers: usize,
    read: impl Fn(J, Output<T>) -> F,
) -> impl Stream<Item = Result<T>>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let start = move |job| {
        let (items, receiver) = mpsc::unbounded_channel();
        let mut task = JoinSet::new();
        task.spawn(read(job, Output { items, room: Arc::new(Semaphore::new(BUFFERED_BYTES)) }));
        future::ready(stream::unfold(
            (receiver, task, file.clone()),
            |(mut receiver, mut task, file)| async move {
                let item = match receiver.recv().await {
                    Some((item, _room)) => Ok(item),
                    // The parquet crate asserts on some damage.
                    None => Err(task
                        .join_next()
                        .await?
                        .unwrap_or_else(|error| Err(file.source().error(error)))
                        .err()?),
                };
                Some((item, (receiver, task, file)))
            },
        ))
    };
    stream::iter(jobs).map(start).buffered(readers).flatten()
}
