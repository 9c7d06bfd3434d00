//! Calls one origin, with time-outs and retries, and counts the requests. It knows nothing of the cache.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
use futures::stream::BoxStream;
use tokio::time::Instant;

use super::{Backoff, Origin, OriginReply, OriginRequest};
use crate::counters::Tally;
use crate::version::ObjectName;
use crate::{Counter, Error, ErrorKind, ObjectInfo, Result, Settings, Tier};

/// An origin that has not been asked yet counts as this slow.
const ASSUMED_LATENCY: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub(crate) struct OriginClient {
    /// The store's name.
    pub name: Arc<str>,
    /// The counters that this client's requests add to.
    pub tally: Tally,
    origin: Arc<dyn Origin>,
    settings: Arc<ArcSwap<Settings>>,
    /// A moving average of the nanoseconds that the origin takes to deliver a piece. Zero until it has.
    latency: Arc<AtomicU64>,
}

impl OriginClient {
    pub fn new(name: &str, origin: Arc<dyn Origin>, settings: Arc<ArcSwap<Settings>>, tally: Tally) -> Self {
        Self { name: name.into(), tally, origin, settings, latency: Arc::default() }
    }

    /// The same origin, with its requests counted elsewhere.
    pub fn with_tally(&self, tally: Tally) -> Self {
        Self { tally, ..self.clone() }
    }

    pub fn settings(&self) -> arc_swap::Guard<Arc<Settings>> {
        self.settings.load()
    }

    pub fn name_of(&self, key: &str) -> ObjectName {
        ObjectName { store: self.name.clone(), key: key.into() }
    }

    /// Sends a HEAD, with retries.
    pub async fn head(&self, key: &str, version_id: Option<&str>) -> Result<ObjectInfo> {
        let (info, waited) = self.with_retries(key, || self.origin.head(key, version_id)).await?;
        self.record_latency(waited);
        Ok(info)
    }

    /// Sends a GET, with retries until its headers arrive. Also returns how long those took.
    pub async fn get(&self, request: OriginRequest<'_>) -> Result<(OriginReply, Duration)> {
        self.with_retries(request.key, || self.origin.get(request.clone())).await
    }

    /// Like [`get`](Self::get), with one attempt.
    pub async fn get_once(&self, request: OriginRequest<'_>) -> Result<(OriginReply, Duration)> {
        self.attempt(request.key, self.origin.get(request)).await
    }

    pub fn list(&self, prefix: &str) -> BoxStream<'static, Result<(String, ObjectInfo)>> {
        self.origin.list(prefix)
    }

    /// Waits for one step of the origin's reply: its headers, or its next bytes.
    pub async fn with_timeout<T>(&self, key: &str, step: impl Future<Output = Result<T>>) -> Result<T> {
        let timeout = self.settings.load().origin_timeout_seconds();
        tokio::time::timeout(timeout, step).await.unwrap_or_else(|_| {
            let name = self.name_of(key);
            let message =
                format!("the origin sent nothing of {name} for {timeout:?} (origin_timeout_seconds)");
            Err(Error::new(ErrorKind::Unavailable, message))
        })
    }

    pub fn backoff(&self) -> Backoff {
        Backoff::new(&self.settings.load())
    }

    /// Pauses before another attempt, or returns `error` if there is to be none.
    pub async fn retry_after(&self, error: Error, backoff: &mut Backoff) -> Result<()> {
        let Some(pause) = backoff.pause_after(&error) else { return Err(error) };
        tracing::debug!(%error, "retrying");
        tokio::time::sleep(pause).await;
        self.tally.add(Counter::OriginRetries, 1);
        Ok(())
    }

    /// How long the origin has lately taken to deliver a piece, if it has been asked.
    pub fn measured_latency(&self) -> Option<Duration> {
        Some(self.latency.load(Relaxed)).filter(|&nanos| nanos > 0).map(Duration::from_nanos)
    }

    pub fn expected_latency(&self) -> Duration {
        self.measured_latency().unwrap_or(ASSUMED_LATENCY)
    }

    pub fn record_latency(&self, latency: Duration) {
        let sample = (latency.as_nanos() as u64).max(1);
        let average = self.latency.load(Relaxed);
        self.latency.store(if average == 0 { sample } else { average - average / 8 + sample / 8 }, Relaxed);
    }

    async fn with_retries<T, F>(&self, key: &str, request: impl Fn() -> F) -> Result<(T, Duration)>
    where
        F: Future<Output = Result<T>>,
    {
        let mut backoff = self.backoff();
        loop {
            match self.attempt(key, request()).await {
                Ok(answer) => return Ok(answer),
                Err(error) => self.retry_after(error, &mut backoff).await?,
            }
        }
    }

    async fn attempt<T>(&self, key: &str, request: impl Future<Output = Result<T>>) -> Result<(T, Duration)> {
        self.tally.add(Counter::OriginRequests, 1);
        let started = Instant::now();
        let answer = self.with_timeout(key, request).await?;
        let waited = started.elapsed();
        self.tally.node.observe(Tier::Origin, waited, 1);
        Ok((answer, waited))
    }
}
