//! The engine's gRPC, inside the cluster's encrypted tunnels: one connection to each node, for all queries.

use std::collections::HashMap;
use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{
    ChannelResolver, CoordinatorToWorkerMsg, ExecuteTaskRequest, GetWorkerInfoRequest, GetWorkerInfoResponse,
    Worker, WorkerChannel, WorkerToCoordinatorMsg,
};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use http::{HeaderMap, Uri};
use hyper_util::rt::TokioIo;
use lakecache_cluster::services::Provider;
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;
use tonic::transport::{Channel, Endpoint, Server};
use url::Url;

use super::Node;
use super::failure::{Failure, is_late};
use crate::error::{external, refuse};

/// What a stream may have in flight.
const STREAM_WINDOW: u32 = 256 << 10;
/// What waits for one partition's reader.
pub(super) const PARTITION_BUFFER_BYTES: usize = 1 << 20;
/// The largest there is. With less, the streams that a join does not read yet would stall all others.
const CONNECTION_WINDOW: u32 = i32::MAX as u32;
/// Errors travel in headers.
const MAX_HEADER_BYTES: u32 = 1 << 20;
/// A query that is cancelled resets all its streams at once, which HTTP/2 would take for an attack.
const MAX_RESETS: usize = 1 << 16;
const MAX_IDLE_TIME: Duration = Duration::from_secs(300);

pub(super) fn url(node: Provider) -> Result<Url> {
    Url::parse(&format!("node:{}/{}", node.id, node.address)).map_err(external)
}

fn provider(url: &Url) -> Option<Provider> {
    let (id, address) = url.path().split_once('/')?;
    Some(Provider { id: id.parse().ok()?, address: address.parse().ok()? })
}

/// Each connection, with the time of its last use. One that breaks is opened again when it is next used.
pub(super) type Connections = Mutex<HashMap<Provider, (Channel, Instant)>>;

pub(super) fn serve(node: &Arc<Node>, worker: Worker) {
    let mut streams = node.services.listen(&node.service);
    let incoming = stream::poll_fn(move |context| streams.poll_recv(context)).map(io::Result::Ok);
    let server = Server::builder()
        .http2_max_header_list_size(MAX_HEADER_BYTES)
        .http2_max_pending_accept_reset_streams(Some(MAX_RESETS))
        .http2_max_local_error_reset_streams(None);
    tokio::spawn(server.serve_with_incoming(worker.into_worker_server(), incoming));
    let node = Arc::clone(node);
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(MAX_IDLE_TIME).await;
            // A connection stays open for the streams that it still carries.
            node.connections.lock().retain(|_, (_, used)| used.elapsed() < MAX_IDLE_TIME);
        }
    });
}

/// The connection to a node, which is opened at its first use.
fn channel(node: &Node, to: Provider) -> Channel {
    let connect = || {
        let services = node.services.clone();
        let service = node.service.clone();
        let connector = tower::service_fn(move |_: Uri| {
            let services = services.clone();
            let service = service.clone();
            async move { services.connect(to, &service).await.map(TokioIo::new) }
        });
        let endpoint = Endpoint::from_static("http://lakecache")
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .http2_max_header_list_size(MAX_HEADER_BYTES)
            .http2_max_concurrent_reset_streams(MAX_RESETS)
            .http2_max_local_error_reset_streams(None);
        (endpoint.connect_with_connector_lazy(connector), Instant::now())
    };
    let mut connections = node.connections.lock();
    let (channel, used) = connections.entry(to).or_insert_with(connect);
    *used = Instant::now();
    channel.clone()
}

/// Gets a message when each of a query's tasks is accepted or refused, and another if its worker is lost.
pub(super) type Starts = UnboundedSender<Result<()>>;

pub(super) struct Resolver {
    pub node: Arc<Node>,
    /// On the coordinator.
    pub starts: Option<Starts>,
}

#[async_trait]
impl ChannelResolver for Resolver {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        let Some(to) = provider(url) else { refuse!("{url} names no node") };
        Ok(Box::new(WatchedWorker {
            inner: create_worker_client(BoxCloneSyncChannel::new(channel(&self.node, to))),
            loss: Failure::Lost { node: to.id, by: self.node.id() },
            starts: self.starts.clone(),
        }))
    }
}

/// Tells a worker's own errors from the loss of that worker.
struct WatchedWorker {
    inner: Box<dyn WorkerChannel>,
    loss: Failure,
    starts: Option<Starts>,
}

fn classify(error: DataFusionError, loss: Failure) -> DataFusionError {
    if is_late(&error) {
        return loss.because("it was too slow to take its task".to_owned());
    }
    let DataFusionError::External(cause) = &error else { return error };
    let Some(status) = cause.downcast_ref::<tonic::Status>() else { return error };
    let root = std::iter::successors(status.source(), |&error| error.source()).last();
    let detail = root.map_or_else(|| status.message().to_owned(), ToString::to_string);
    loss.because(format!("it stopped, froze or was cut off ({detail})"))
}

#[async_trait]
impl WorkerChannel for WatchedWorker {
    /// Its failures go to `starts` alone: a query that has all its rows need not fail with a worker.
    async fn coordinator_channel(
        &mut self,
        headers: HeaderMap,
        messages: BoxStream<'static, CoordinatorToWorkerMsg>,
    ) -> Result<BoxStream<'static, Result<WorkerToCoordinatorMsg>>> {
        let starts = self.starts.clone();
        let loss = self.loss;
        let report = move |outcome: Result<()>| {
            if let Some(starts) = &starts {
                let _ = starts.send(outcome.map_err(|error| classify(error, loss)));
            }
        };
        let replies = match self.inner.coordinator_channel(headers, messages).await {
            Ok(replies) => replies,
            Err(error) => {
                report(Err(error));
                return Ok(stream::empty().boxed());
            }
        };
        report(Ok(()));
        let until_failure = move |(): &mut (), reply: Result<_>| {
            std::future::ready(reply.map_err(|error| report(Err(error))).ok().map(Ok))
        };
        Ok(replies.scan((), until_failure).boxed())
    }

    /// A stream for each partition. The engine would put all in one, and then a merge that waits for one
    /// partition never gets it, once the others have filled the buffer.
    async fn execute_task(
        &mut self,
        headers: HeaderMap,
        request: ExecuteTaskRequest,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<Vec<BoxStream<'static, Result<RecordBatch>>>> {
        let loss = self.loss;
        let mut partitions = Vec::new();
        for partition in request.target_partition_start..request.target_partition_end {
            let request = ExecuteTaskRequest {
                task_key: request.task_key,
                target_partition_start: partition,
                target_partition_end: partition + 1,
                producer_head_spec: request.producer_head_spec.clone(),
            };
            let streams = self.inner.execute_task(headers.clone(), request, metrics.clone(), context).await;
            for batches in streams.map_err(|error| classify(error, loss))? {
                partitions.push(batches.map_err(move |error| classify(error, loss)).boxed());
            }
        }
        Ok(partitions)
    }

    async fn get_worker_info(&mut self, request: GetWorkerInfoRequest) -> Result<GetWorkerInfoResponse> {
        self.inner.get_worker_info(request).await
    }
}
