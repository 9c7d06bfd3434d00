//! The S3 endpoint: object reads come from the cache, and every other call goes to the origin.
//!
//! A connection is accepted here and watched in `connection`. `route` checks each request's signature
//! (`auth`) and rights (`authorize`), and hands it to
//! `read` (the cache), `forward` and `write` (the origin) or `mounted`.

mod access_log;
mod auth;
mod authorize;
mod backlog;
mod buckets;
mod clients;
mod conditions;
mod connection;
mod error;
mod forward;
#[cfg(test)]
mod fuzz;
mod headers;
mod listing;
mod mounted;
mod multiparts;
mod plain;
mod read;
mod request;
mod route;
mod socket;
mod traffic;
mod upload;
mod write;
mod write_fill;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use lakecache::{Error, ErrorKind, Result};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::local_user::check_same_user;
use crate::open_files::SHARES;
use crate::settings::ServerSettings;
use crate::tls::Tls;
use access_log::AccessLog;
pub use buckets::Buckets;
use clients::{ClientConfig, Clients};
use error::Code;
use plain::Plain;
use route::Router;
use socket::ConnectionState;
use traffic::OpenConnection;
pub use traffic::{BypassCause, ClientReport, EndpointReport};

const BACKLOG: u32 = 4096;
/// What a socket may hold beyond the bytes in flight. By default it takes 4 MiB from a client that reads nothing.
#[cfg(target_os = "linux")]
const MAX_UNSENT_BYTES: u32 = 1 << 20;
/// How many connections past `max_connections` are sent a 503 at one time. Further ones wait in the backlog.
const MAX_REJECTING: usize = 256;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long requests under way get to finish when the endpoint stops.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

/// What an [`Endpoint`] needs beyond the cache's settings: its secrets.
#[derive(Clone, Default)]
pub struct EndpointOptions {
    keys: Option<ClientConfig>,
}

impl std::fmt::Debug for EndpointOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("EndpointOptions").field("has_keys", &self.keys.is_some()).finish()
    }
}

impl EndpointOptions {
    /// Takes the client keys from `LAKECACHE_ACCESS_KEY_ID` and `LAKECACHE_SECRET_ACCESS_KEY`, or from the
    /// files that the same names with `_FILE` give.
    pub fn from_env() -> Result<Self> {
        let [id, secret] = ["LAKECACHE_ACCESS_KEY_ID", "LAKECACHE_SECRET_ACCESS_KEY"];
        match (crate::secret::secret(id)?, crate::secret::secret(secret)?) {
            (Some(id), Some(secret)) => Ok(Self::default().with_keys(id, secret)),
            (None, None) => Ok(Self::default()),
            _ => {
                Err(Error::new(ErrorKind::InvalidSetting, format!("{id} and {secret} must be set together")))
            }
        }
    }

    /// Requires signed requests, and gives these keys every right.
    #[must_use]
    pub fn with_keys(
        mut self,
        access_key_id: impl Into<String>,
        secret_access_key: impl Into<String>,
    ) -> Self {
        self.keys = Some(ClientConfig::unrestricted(access_key_id.into(), secret_access_key.into()));
        self
    }
}

/// A listener that speaks S3.
pub struct Endpoint {
    listener: TcpListener,
    address: SocketAddr,
    router: Arc<Router>,
    tls: Option<Tls>,
}

impl std::fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Endpoint").field(&self.url()).finish()
    }
}

impl Endpoint {
    /// Opens the port. Without client keys, `address` must be on loopback.
    pub async fn bind(address: SocketAddr, buckets: Buckets, options: EndpointOptions) -> Result<Self> {
        let refuse = |why: &dyn std::fmt::Display| {
            Error::new(
                ErrorKind::InvalidSetting,
                format!("the S3 endpoint cannot listen on {address}: {why}"),
            )
        };
        let settings = buckets.cache().settings();
        let has_keys = options.keys.is_some() || settings.clients_path().is_some();
        match &options.keys {
            None if !has_keys && !address.ip().to_canonical().is_loopback() => {
                return Err(refuse(
                    &"anyone could use the node's credentials. Listen on loopback, or set clients_path or \
                      LAKECACHE_ACCESS_KEY_ID and LAKECACHE_SECRET_ACCESS_KEY",
                ));
            }
            Some(keys) if keys.access_key_id.is_empty() || keys.secret.is_empty() => {
                return Err(refuse(&"a client key is empty"));
            }
            _ => {}
        }
        if buckets.service().is_some_and(|service| service.is_at_local_port(address.port())) {
            return Err(refuse(
                &"that is the origin's address too (is AWS_ENDPOINT_URL meant for clients?). Give --origin",
            ));
        }
        let tls = Tls::from_settings(&settings)?;
        let clients = has_keys.then(|| Clients::open(options.keys, settings.clients_path())).transpose()?;
        let log = settings.access_log_path().map(AccessLog::open).transpose()?;
        if settings.max_connections() > SHARES.clients as u64 {
            let open_files = SHARES.limit;
            let connections = SHARES.clients;
            tracing::warn!(
                open_files,
                connections,
                "the limit on open files (ulimit -n) allows fewer clients than max_connections"
            );
        }
        let listener = listen(address).map_err(|error| refuse(&error))?;
        let address = listener.local_addr().map_err(|error| refuse(&error))?;
        Ok(Self { listener, address, router: Arc::new(Router::new(buckets, clients, log)), tls })
    }

    /// Where it listens.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// The endpoint URL for clients.
    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address)
    }

    /// A function that reports the endpoint's traffic, for as long as it runs.
    pub(crate) fn reporter(&self) -> impl Fn() -> EndpointReport + Send + Sync + use<> {
        let router = Arc::downgrade(&self.router);
        move || {
            router.upgrade().map(|router| router.traffic.report(router.clients.as_ref())).unwrap_or_default()
        }
    }

    /// Serves until `shutdown` completes, and then gives the requests under way five seconds to finish.
    pub async fn serve(mut self, shutdown: impl Future<Output = ()>) {
        let (stop, stopping) = watch::channel(false);
        let mut connections = JoinSet::new();
        let mut shutdown = std::pin::pin!(shutdown);
        let mut tick = tokio::time::interval(Duration::from_secs(1));
        let traffic = &self.router.traffic;
        loop {
            let limit =
                || SHARES.clients.min(self.router.buckets.cache().settings().max_connections() as usize);
            let has_room = connections.len() < limit() + MAX_REJECTING.min(SHARES.refusals);
            let accepted = tokio::select! {
                () = &mut shutdown => break,
                Some(_) = connections.join_next() => continue,
                // So that a mistake in the clients file is logged though no request comes.
                _ = tick.tick() => {
                    self.router.clients.iter().for_each(Clients::refresh);
                    continue;
                }
                accepted = self.listener.accept(), if has_room => accepted,
            };
            match accepted {
                Ok((stream, address)) => {
                    let is_within_limit = traffic.open_connections.load(Relaxed) < limit() as u64;
                    let accepted = Accepted {
                        router: self.router.clone(),
                        open: is_within_limit.then(|| OpenConnection::new(traffic.clone())),
                        address,
                        other_user: None,
                        stopping: stopping.clone(),
                    };
                    connections.spawn(accepted.accept(stream, self.tls.as_mut().map(Tls::acceptor)));
                }
                Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    // Most likely we are out of descriptors, and trying again at once would spin.
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
        drop(self.listener);
        stop.send_replace(true);
        let _ =
            tokio::time::timeout(SHUTDOWN_GRACE, async { while connections.join_next().await.is_some() {} })
                .await;
        connections.shutdown().await;
    }
}

/// With a longer backlog than the standard library's, since an engine opens its connections in a burst.
fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // Nothing congests loopback, and a system that defaults to BBR would pace each reply with timers. Anyone
    // may choose Reno, and accepted connections inherit it.
    #[cfg(target_os = "linux")]
    if address.ip().is_loopback() {
        let _ = socket2::SockRef::from(&socket).set_tcp_congestion(b"reno");
    }
    // The cache fetches ahead by what a client has taken, and cannot tell that from what its socket holds.
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&socket).set_tcp_notsent_lowat(MAX_UNSENT_BYTES);
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn replies_on_loopback_are_not_paced() {
    let listener = listen(([127, 0, 0, 1], 0).into()).unwrap();
    let _client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let accepted = listener.accept().await.unwrap().0;
    assert!(socket2::SockRef::from(&accepted).tcp_congestion().unwrap().starts_with(b"reno"));
}

/// An accepted connection, before its first request.
struct Accepted {
    router: Arc<Router>,
    /// `None` past `max_connections`.
    open: Option<OpenConnection>,
    address: SocketAddr,
    other_user: Option<String>,
    stopping: watch::Receiver<bool>,
}

impl Accepted {
    async fn accept(mut self, stream: TcpStream, tls: Option<tokio_rustls::TlsAcceptor>) {
        let _ = stream.set_nodelay(true);
        if self.router.clients.is_none() {
            self.other_user = check_same_user(&stream).await.err();
        }
        let Some(tls) = tls else {
            let cache = self.router.buckets.cache().clone();
            return Box::pin(self.serve(Plain { stream, cache })).await;
        };
        match tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await {
            Ok(Ok(stream)) => Box::pin(self.serve(stream)).await,
            Ok(Err(error)) => tracing::debug!("a TLS handshake failed: {error}"),
            Err(_) => tracing::debug!("a TLS handshake timed out"),
        }
    }

    async fn serve(self, stream: impl AsyncRead + AsyncWrite + Unpin) {
        match self.open {
            Some(open) => {
                let state = ConnectionState::new(open, self.address, self.other_user);
                connection::serve(stream, &self.router, state, self.stopping).await;
            }
            None => {
                self.router.traffic.rejected_connections.fetch_add(1, Relaxed);
                let busy = Code::SlowDown
                    .because("this node has as many connections as max_connections and its open files allow");
                connection::close(stream, Some(busy), true).await;
            }
        }
    }
}
