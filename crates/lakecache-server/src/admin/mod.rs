//! The admin API and the status page.
//!
//! With a token, every route but `/readyz` needs it. Without one the listener stays on loopback, and
//! refuses other users and what a web page could make a browser send.

mod contents;
mod health;
mod history;
pub mod messages;
mod metrics;
mod page;
mod reply;
mod routes;
mod space;
mod status;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use history::History;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use lakecache::{Cache, Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep};
use tokio_rustls::TlsAcceptor;

use crate::endpoint::{Buckets, Endpoint, EndpointReport};
use crate::local_user::check_same_user;
use crate::node::StopSignal;
use crate::settings::ServerSettings;
use crate::tls::Tls;

/// The variable that holds the admin API's token.
pub const TOKEN_VARIABLE: &str = "LAKECACHE_ADMIN_TOKEN";

const MAX_CONNECTIONS: usize = 256;
const MAX_WARMS: usize = 16;
/// Evictions and drains, which go on when their client leaves.
const MAX_JOBS: usize = 256;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// For a request's head, and again for its body.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);

/// The admin listener of one node.
pub struct Admin {
    listener: TcpListener,
    address: SocketAddr,
    tls: Option<Tls>,
    node: Node,
}

/// What the routes share.
struct Node {
    cache: Cache,
    buckets: Buckets,
    /// `None` if the program has no S3 endpoint.
    endpoint: Option<Box<dyn Fn() -> EndpointReport + Send + Sync>>,
    stop: Option<StopSignal>,
    token: Option<String>,
    started: Instant,
    history: Mutex<History>,
    space: space::SpaceReport,
    warms: Arc<Semaphore>,
    jobs: Arc<Semaphore>,
}

impl Node {
    fn is_stopping(&self) -> bool {
        self.stop.as_ref().is_some_and(StopSignal::has_come)
    }

    fn record_history(&self) {
        let failed_requests = self.traffic().failed_requests();
        self.history.lock().record(self.started.elapsed(), &self.cache.stats(), failed_requests);
    }

    fn traffic(&self) -> messages::Traffic {
        messages::Traffic {
            origin: self.buckets.service().map(crate::s3::S3Service::report),
            endpoint: self.endpoint.as_ref().map(|report| report()),
            bypasses: messages::Bypass::list(&self.cache.stats()),
        }
    }
}

impl Admin {
    /// Listens on `address`, which must be a loopback one unless there is a token.
    pub async fn bind(address: SocketAddr, buckets: Buckets, token: Option<String>) -> Result<Self> {
        let invalid = |message: String| Error::new(ErrorKind::InvalidSetting, message);
        match &token {
            None if !address.ip().to_canonical().is_loopback() => {
                return Err(invalid(format!(
                    "without {TOKEN_VARIABLE} the admin API accepts anyone, so it cannot listen on {address}: \
                     set the token, or use a loopback address"
                )));
            }
            Some(token) if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) => {
                return Err(invalid(format!("{TOKEN_VARIABLE} must be printable ASCII without spaces")));
            }
            _ => {}
        }
        let cache = buckets.cache().clone();
        let settings = cache.settings();
        let missing = || invalid("admin_tls needs tls_certificate_path and tls_key_path".into());
        let tls =
            settings.admin_tls().then(|| Tls::from_settings(&settings)?.ok_or_else(missing)).transpose()?;
        let failed =
            |error| invalid(format!("the admin API cannot listen on {address} (--admin-listen): {error}"));
        let listener = TcpListener::bind(address).await.map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;
        let history = Mutex::default();
        let warms = Arc::new(Semaphore::new(MAX_WARMS));
        let node = Node {
            cache,
            buckets,
            endpoint: None,
            stop: None,
            token,
            started: Instant::now(),
            history,
            space: space::SpaceReport::default(),
            warms,
            jobs: Arc::new(Semaphore::new(MAX_JOBS)),
        };
        Ok(Self { listener, address, tls, node })
    }

    /// Also reports the traffic of this endpoint.
    #[must_use]
    pub fn with_endpoint(mut self, endpoint: &Endpoint) -> Self {
        self.node.endpoint = Some(Box::new(endpoint.reporter()));
        self
    }

    /// Fails `/readyz` once this signal has come.
    #[must_use]
    pub fn with_stop_signal(mut self, stop: StopSignal) -> Self {
        self.node.stop = Some(stop);
        self
    }

    /// The URL for `--admin` and for a browser.
    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address)
    }

    /// The address that it listens on.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `shutdown` ends, and then drops its connections and the warms that they began.
    pub async fn serve(self, shutdown: impl Future<Output = ()>) {
        let Self { listener, mut tls, node, .. } = self;
        let node = Arc::new(node);
        let mut shutdown = std::pin::pin!(shutdown);
        let mut connections = JoinSet::new();
        let mut tick = interval(history::TICK);
        let most = MAX_CONNECTIONS.min(crate::open_files::SHARES.admin);
        tick.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            tokio::select! {
                () = &mut shutdown => break,
                _ = tick.tick() => node.record_history(),
                Some(_) = connections.join_next() => {}
                accepted = listener.accept(), if connections.len() < most => match accepted {
                    Ok((stream, _)) => drop(connections.spawn(accept(node.clone(), stream, tls.as_mut().map(Tls::acceptor)))),
                    Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {}
                    Err(error) => {
                        tracing::warn!(%error, "the admin API cannot accept a connection");
                        sleep(Duration::from_secs(1)).await;
                    }
                },
            }
        }
        connections.shutdown().await;
    }
}

async fn accept(node: Arc<Node>, stream: TcpStream, tls: Option<TlsAcceptor>) {
    let _ = stream.set_nodelay(true);
    let other_user = if node.token.is_none() { check_same_user(&stream).await.err() } else { None };
    let Some(tls) = tls else { return serve_connection(node, stream, other_user).await };
    if let Ok(Ok(stream)) = tokio::time::timeout(REQUEST_TIMEOUT, tls.accept(stream)).await {
        serve_connection(node, stream, other_user).await;
    }
}

async fn serve_connection(
    node: Arc<Node>,
    stream: impl AsyncRead + AsyncWrite + Unpin,
    other_user: Option<String>,
) {
    let service = service_fn(|request| async {
        Ok::<_, Infallible>(routes::answer(&node, request, other_user.as_deref()).await)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(REQUEST_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    if let Err(error) = connection.await {
        tracing::debug!(%error, "an admin connection ended");
    }
}
