//! Calls one origin, with time-outs, retries and hedging, and counts the requests. It knows nothing of the cache.
//!
//! To *hedge* a request that is much slower than usual is to send it again, and use the reply that comes first.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
use futures::future::{Either, select};
use futures::stream::BoxStream;
use tokio::time::Instant;

use super::health::Health;
use super::{Backoff, Origin, OriginReply, OriginRequest};
use crate::counters::Tally;
use crate::host::Mutex;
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
    health: Arc<Mutex<Health>>,
    /// False for a stand-in that sends nothing.
    counts_requests: bool,
}

impl OriginClient {
    pub fn new(name: &str, origin: Arc<dyn Origin>, settings: Arc<ArcSwap<Settings>>, tally: Tally) -> Self {
        Self {
            name: name.into(),
            tally,
            origin,
            settings,
            latency: Arc::default(),
            health: Arc::default(),
            counts_requests: true,
        }
    }

    /// For an origin that refuses every request without sending it.
    pub fn uncounted(&self) -> Self {
        Self { counts_requests: false, ..self.clone() }
    }

    /// The same origin, with its requests counted elsewhere.
    pub fn with_tally(&self, tally: Tally) -> Self {
        Self { tally, ..self.clone() }
    }

    /// The same origin, reached with other credentials.
    pub fn with_origin(&self, origin: Arc<dyn Origin>) -> Self {
        Self { origin, ..self.clone() }
    }

    pub fn settings(&self) -> arc_swap::Guard<Arc<Settings>> {
        self.settings.load()
    }

    pub fn name_of(&self, key: &str) -> ObjectName {
        ObjectName { store: self.name.clone(), key: key.into() }
    }

    /// Sends a HEAD, with retries.
    pub async fn head(&self, key: &str, version_id: Option<&str>, backoff: Backoff) -> Result<ObjectInfo> {
        let (info, waited) = self.with_retries(key, backoff, || self.origin.head(key, version_id)).await?;
        self.record_latency(waited);
        Ok(info)
    }

    /// Sends a GET, with retries until its headers arrive. Also returns how long those took.
    pub async fn get(&self, request: OriginRequest<'_>) -> Result<(OriginReply, Duration)> {
        self.with_retries(request.key, self.backoff(), || self.origin.get(request.clone())).await
    }

    /// Like [`get`](Self::get), with one attempt.
    pub async fn get_once(&self, request: OriginRequest<'_>) -> Result<(OriginReply, Duration)> {
        self.hedged(request.key, || self.origin.get(request.clone())).await
    }

    pub fn list(&self, prefix: &str) -> BoxStream<'static, Result<(String, ObjectInfo)>> {
        self.origin.list(prefix)
    }

    pub fn list_after(
        &self,
        prefix: &str,
        after: &str,
    ) -> Option<BoxStream<'static, Result<(String, ObjectInfo)>>> {
        self.origin.list_after(prefix, after)
    }

    /// A lower bound on how long a write to the origin takes.
    pub fn min_write_time(&self) -> Duration {
        if self.origin.is_local() { Duration::ZERO } else { self.health.lock().min_write_time() }
    }

    /// Whether the origin has just asked for fewer requests.
    pub fn is_throttling(&self) -> bool {
        self.health.lock().is_throttling(Instant::now())
    }

    /// Sleeps for `factor` times the hedge delay, and then until the hedge budget allows another request.
    pub async fn time_to_hedge(&self, factor: u32) {
        let started = Instant::now();
        loop {
            // The usual latency may have risen meanwhile, as it does in a burst of requests.
            let delay = self.health.lock().hedge_delay() * factor;
            let now = Instant::now();
            if now < started + delay {
                tokio::time::sleep_until(started + delay).await;
            } else if self.health.lock().try_hedge(now) {
                return self.tally.add(Counter::OriginHedges, 1);
            } else {
                tokio::time::sleep(delay).await;
            }
        }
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

    async fn with_retries<T, F>(
        &self,
        key: &str,
        mut backoff: Backoff,
        request: impl Fn() -> F,
    ) -> Result<(T, Duration)>
    where
        F: Future<Output = Result<T>>,
    {
        loop {
            match self.hedged(key, &request).await {
                Ok(answer) => return Ok(answer),
                Err(error) => self.retry_after(error, &mut backoff).await?,
            }
        }
    }

    /// One attempt, which is hedged if it is slow.
    async fn hedged<T, F>(&self, key: &str, request: impl Fn() -> F) -> Result<(T, Duration)>
    where
        F: Future<Output = Result<T>>,
    {
        let mut first = pin!(self.send(key, request()));
        if let Either::Left((answer, _)) = select(&mut first, pin!(self.time_to_hedge(1))).await {
            return answer;
        }
        let second = pin!(self.send(key, request()));
        match select(first, second).await.factor_first() {
            (Err(error), other) if error.kind() == ErrorKind::Unavailable => other.await,
            (answer, _) => answer,
        }
    }

    async fn send<T>(&self, key: &str, request: impl Future<Output = Result<T>>) -> Result<(T, Duration)> {
        self.tally.add(Counter::OriginRequests, self.counts_requests.into());
        let was_quiet = self.health.lock().begin_request();
        let _running = Running(&self.health);
        let started = Instant::now();
        let answer = self.with_timeout(key, request).await;
        if answer.as_ref().is_err_and(Error::is_throttling) {
            self.health.lock().record_throttle(Instant::now());
        }
        let answer = answer?;
        let waited = started.elapsed();
        self.health.lock().record_reply(waited, was_quiet);
        self.tally.node.observe(Tier::Origin, waited, 1);
        Ok((answer, waited))
    }
}

/// Counts a request as running until its headers arrive or it is dropped.
struct Running<'a>(&'a Mutex<Health>);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.lock().end_request();
    }
}
