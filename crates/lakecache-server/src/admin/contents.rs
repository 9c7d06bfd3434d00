//! Warming and evicting a prefix, and draining the node.

use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt, stream};
use http::StatusCode;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use lakecache::{Error, ErrorKind, Store, WarmOptions, Warmed};
use lakecache_parquet::ColumnSelector;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::messages::{Drained, EvictRequest, Evicted, Location, WarmProgress, WarmRequest};
use super::reply::{self, ApiError, Reply};
use super::{MAX_WARMS, Node};

const PROGRESS_EVERY: Duration = Duration::from_millis(200);
const MAX_PIN_SECONDS: f64 = 10.0 * 366.0 * 86_400.0;

/// Answers with a line of progress at intervals. The warm ends if its client goes away.
pub(super) async fn warm(node: &Node, request: WarmRequest) -> Result<Reply, ApiError> {
    let store = node.buckets.store(&request.location.bucket)?;
    let permit = node.warms.clone().try_acquire_owned().map_err(|_| {
        ApiError(
            StatusCode::TOO_MANY_REQUESTS,
            format!("{MAX_WARMS} warms are running already: wait for one to end"),
        )
    })?;
    let latest = Arc::new(Mutex::new(WarmProgress::default()));
    let options = warm_options(&request)?.with_progress({
        let latest = latest.clone();
        move |warmed| *latest.lock() = warmed.into()
    });
    // A task of its own, so that a client that reads slowly does not hold up fetches. The set aborts it.
    let mut task = JoinSet::new();
    task.spawn(async move {
        let location = request.location.to_string();
        let _permit = permit;
        let warmed = load(&store, request, options).await;
        match &warmed {
            Ok(warmed) => tracing::info!(
                location,
                objects = warmed.objects,
                fetched_bytes = warmed.fetched_bytes,
                pinned_bytes = warmed.pinned_bytes,
                unstored_bytes = warmed.unstored_bytes,
                "warmed"
            ),
            Err(error) => tracing::warn!(location, error = error.to_string(), "a warm failed"),
        }
        warmed
    });
    let mut running = Running { task, latest };
    // An early failure, such as a missing bucket, still gets its own status.
    let first = running.next().await?;
    let rest = stream::unfold((!first.done).then_some(running), async |running| {
        let mut running = running?;
        let line = running.next().await.unwrap_or_else(|ApiError(_, message)| WarmProgress {
            error: Some(message),
            ..running.latest.lock().clone()
        });
        let ended = line.done || line.error.is_some();
        Some((line, (!ended).then_some(running)))
    });
    let lines = stream::iter([first]).chain(rest).map(|line| Ok(Frame::data(reply::json_line(&line))));
    Ok(reply::streamed("application/x-ndjson", StreamBody::new(lines).boxed_unsync()))
}

fn warm_options(request: &WarmRequest) -> Result<WarmOptions, ApiError> {
    let refusal = |message: &str| Err(ApiError(StatusCode::BAD_REQUEST, message.to_owned()));
    let mut options = WarmOptions::default();
    match request.pin_seconds {
        None => {}
        Some(seconds) if seconds > 0.0 && seconds <= MAX_PIN_SECONDS => {
            options = options.with_pin(Duration::from_secs_f64(seconds));
        }
        Some(_) => return refusal("a pin lasts longer than 0 seconds and at most 10 years"),
    }
    if request.columns.iter().any(String::is_empty) {
        return refusal("a column's name is empty");
    }
    Ok(options)
}

async fn load(store: &Store, request: WarmRequest, options: WarmOptions) -> lakecache::Result<Warmed> {
    let WarmRequest { location, columns, .. } = request;
    if columns.is_empty() {
        return store.warm(&location.prefix, options).await;
    }
    let selector = Arc::new(ColumnSelector::new(columns));
    let warmed = store.warm(&location.prefix, options.with_selector(selector.clone())).await?;
    match selector.unmatched() {
        names if names.is_empty() || warmed.objects == 0 => Ok(warmed),
        names => {
            let message = format!("no Parquet file under {location} has these columns: {}", names.join(", "));
            Err(Error::new(ErrorKind::NotFound, message))
        }
    }
}

struct Running {
    task: JoinSet<lakecache::Result<Warmed>>,
    latest: Arc<Mutex<WarmProgress>>,
}

impl Running {
    async fn next(&mut self) -> Result<WarmProgress, ApiError> {
        match timeout(PROGRESS_EVERY, self.task.join_next()).await {
            Err(_) => Ok(self.latest.lock().clone()),
            Ok(Some(Ok(warmed))) => Ok(WarmProgress { done: true, ..(&warmed?).into() }),
            Ok(_) => Err(interrupted("warm")),
        }
    }
}

pub(super) async fn evict(node: &Node, EvictRequest { location }: EvictRequest) -> Result<Reply, ApiError> {
    let store = node.buckets.store(&location.bucket)?;
    let permit = node.jobs.clone().acquire_owned().await;
    // It runs to its end even if the client goes away, so that no tier is left out.
    let evicting = tokio::spawn(async move {
        let _permit = permit;
        let evicted = store.evict(&location.prefix).await?;
        if evicted.objects == 0 && evicted.unreached_nodes == 0 && is_mistaken(&store, &location).await {
            return Err(ApiError(
                StatusCode::NOT_FOUND,
                format!("nothing was evicted: {}", location.no_object()),
            ));
        }
        tracing::info!(
            location = location.to_string(),
            objects = evicted.objects,
            bytes = evicted.bytes,
            "evicted"
        );
        Ok(reply::json(&Evicted {
            objects: evicted.objects,
            bytes: evicted.bytes,
            unreached_nodes: evicted.unreached_nodes,
        }))
    });
    evicting.map(|joined| joined.unwrap_or_else(|_| Err(interrupted("eviction")))).await
}

/// Whether a prefix with nothing cached under it also matches no object at the origin.
async fn is_mistaken(store: &Store, location: &Location) -> bool {
    let limit = store.cache().settings().origin_timeout_seconds();
    match timeout(limit, store.list(&location.prefix).next()).await {
        Ok(None) => true,
        Ok(Some(Ok(_))) => false,
        Ok(Some(Err(error))) if error.kind() == ErrorKind::NotFound => true,
        // An eviction must work while the origin cannot be listed.
        _ => location.has_wildcard(),
    }
}

/// Answers when every block is handed over, which goes on if the client goes away.
pub(super) async fn drain(node: &Node) -> Result<Reply, ApiError> {
    let cache = node.cache.clone();
    let permit = node.jobs.clone().acquire_owned().await;
    let draining = tokio::spawn(async move {
        let _permit = permit;
        let lakecache::Drained { sent_bytes, present_bytes, lost_bytes, .. } = cache.drain().await?;
        tracing::info!(sent_bytes, present_bytes, lost_bytes, "drained");
        Ok(reply::json(&Drained { sent_bytes, present_bytes, lost_bytes }))
    });
    draining.map(|joined| joined.unwrap_or_else(|_| Err(interrupted("drain")))).await
}

fn interrupted(what: &str) -> ApiError {
    ApiError(StatusCode::INTERNAL_SERVER_ERROR, format!("the {what} was interrupted: see the node's log"))
}
