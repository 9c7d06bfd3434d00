//! What the endpoint counts about its requests, for the admin API and the access log.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Instant, SystemTime};

use chrono::{DateTime, SecondsFormat, Utc};
use http::header::RANGE;
use lakecache::{Counter, ReadOptions, Stats, Store};
use serde::{Deserialize, Serialize};

use super::access_log::{AccessLog, Line, clip};
use super::clients::{Client, Clients};
use super::headers::text;
use super::request::S3Request;
use crate::counts::{Counts, RequestCount, RequestCounts};

/// The endpoint's traffic since the node started, as the admin API shows it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct EndpointReport {
    /// Connections that are being served now.
    pub open_connections: u64,
    /// Connections that got a 503 because there were `max_connections` already.
    pub rejected_connections: u64,
    /// Requests refused for a wrong signature, an unknown key or another local user.
    pub unauthenticated_requests: u64,
    /// Every request that has ended.
    pub requests: Vec<RequestCount>,
    /// The header or parameter behind each read that is counted as `BypassRequested`, and how often.
    pub bypass_causes: Vec<BypassCause>,
    /// The clients that have keys now, by name.
    pub clients: Vec<ClientReport>,
    /// Why the clients file's current contents were rejected, if they were.
    pub clients_error: Option<String>,
    /// Lines of the access log that could not be written.
    pub dropped_log_lines: u64,
}

/// One header or parameter that made reads bypass the cache.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BypassCause {
    /// The name of a header or a parameter. Empty for those past the first thousand names.
    pub cause: String,
    /// How many reads had it.
    pub count: u64,
}

/// One client's traffic.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClientReport {
    /// Its name in the clients file, or `default` for the environment's key pair.
    pub name: String,
    /// Its requests that have ended.
    pub requests: u64,
    /// Those of them that got a 403, from the node or from the origin.
    pub denied: u64,
    /// The bytes of the replies' bodies.
    pub sent_bytes: u64,
}

#[derive(Default)]
pub(super) struct Traffic {
    pub open_connections: AtomicU64,
    pub rejected_connections: AtomicU64,
    pub unauthenticated_requests: AtomicU64,
    pub bypass_causes: Counts<String>,
    requests: RequestCounts,
    log: Option<AccessLog>,
}

impl Traffic {
    pub fn new(log: Option<AccessLog>) -> Self {
        Self { log, ..Self::default() }
    }

    pub fn report(&self, clients: Option<&Clients>) -> EndpointReport {
        let client_report = |client: Arc<Client>| ClientReport {
            name: client.config.name.clone(),
            requests: client.counters.requests.load(Relaxed),
            denied: client.counters.denied.load(Relaxed),
            sent_bytes: client.counters.sent_bytes.load(Relaxed),
        };
        let mut reports: Vec<_> = clients.into_iter().flat_map(Clients::all).map(client_report).collect();
        reports.sort_by(|a, b| a.name.cmp(&b.name));
        let causes = self.bypass_causes.snapshot().into_iter();
        EndpointReport {
            open_connections: self.open_connections.load(Relaxed),
            rejected_connections: self.rejected_connections.load(Relaxed),
            unauthenticated_requests: self.unauthenticated_requests.load(Relaxed),
            requests: RequestCount::list(&self.requests),
            bypass_causes: causes.map(|(cause, count)| BypassCause { cause, count }).collect(),
            clients: reports,
            clients_error: clients.and_then(Clients::error),
            dropped_log_lines: self.log.as_ref().map_or(0, AccessLog::dropped_lines),
        }
    }
}

/// Counts a connection as open, until it is dropped.
pub(super) struct OpenConnection(Arc<Traffic>);

impl OpenConnection {
    pub fn new(traffic: Arc<Traffic>) -> Self {
        traffic.open_connections.fetch_add(1, Relaxed);
        Self(traffic)
    }
}

impl Drop for OpenConnection {
    fn drop(&mut self) {
        self.0.open_connections.fetch_sub(1, Relaxed);
    }
}

/// What is known of one request. It is counted and logged when it is dropped, however the request ended.
pub(super) struct Record {
    traffic: Arc<Traffic>,
    call: &'static str,
    pub client: Option<Arc<Client>>,
    /// 0 until there is a reply.
    pub status: u16,
    pub sent_bytes: u64,
    /// `None` without an access log.
    details: Option<Box<Details>>,
}

struct Details {
    line: Line,
    started: Instant,
    /// Has the counters of this read alone.
    store: Option<Store>,
}

impl Record {
    pub fn new(traffic: &Arc<Traffic>, address: SocketAddr) -> Self {
        let details = traffic.log.as_ref().map(|_| {
            let line = Line {
                time: DateTime::<Utc>::from(SystemTime::now()).to_rfc3339_opts(SecondsFormat::Millis, true),
                client: None,
                address,
                call: "",
                bucket: String::new(),
                key: String::new(),
                range: None,
                status: 0,
                bytes: 0,
                milliseconds: 0.0,
                cache: None,
            };
            Box::new(Details { line, started: Instant::now(), store: None })
        });
        Self { traffic: traffic.clone(), call: "Other", client: None, status: 0, sent_bytes: 0, details }
    }

    pub fn describe(&mut self, request: &S3Request) {
        self.call = request.call_name();
        self.set_key(request.query.get("prefix").filter(|_| request.key.is_empty()).unwrap_or(&request.key));
        if let Some(details) = &mut self.details {
            details.line.bucket = clip(&request.bucket);
            details.line.range = text(&request.headers, RANGE).map(clip);
        }
    }

    pub fn set_key(&mut self, key: &str) {
        if let Some(details) = &mut self.details {
            details.line.key = clip(key);
        }
    }

    /// The store to read through instead of `store`, if the log must learn whether the read was a hit.
    pub fn track_read(&mut self, store: &Store) -> Option<Store> {
        Some(self.details.as_mut()?.store.insert(store.scoped(ReadOptions::default())).clone())
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        self.traffic.requests.increment((self.call, self.status));
        if let Some(client) = &self.client {
            client.counters.requests.fetch_add(1, Relaxed);
            client.counters.sent_bytes.fetch_add(self.sent_bytes, Relaxed);
            if self.status == 403 {
                client.counters.denied.fetch_add(1, Relaxed);
            }
        }
        if let (Some(log), Some(details)) = (&self.traffic.log, self.details.take()) {
            log.write(Line {
                client: self.client.as_ref().map(|client| client.config.name.clone()),
                call: self.call,
                status: self.status,
                bytes: self.sent_bytes,
                milliseconds: details.started.elapsed().as_micros() as f64 / 1000.0,
                cache: details.store.and_then(|store| cache_outcome(&store.stats())),
                ..details.line
            });
        }
    }
}

/// `None` if the read served no bytes.
fn cache_outcome(stats: &Stats) -> Option<&'static str> {
    if stats.iter().any(|(counter, count)| count > 0 && counter.name().starts_with("Bypass")) {
        return Some("bypass");
    }
    match (stats[Counter::DataCacheReadBytes], stats[Counter::BytesRead]) {
        (_, 0) => None,
        (0, _) => Some("miss"),
        (hit, all) if hit == all => Some("hit"),
        _ => Some("partial"),
    }
}
