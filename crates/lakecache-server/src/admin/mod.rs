//! The admin API and the status page.
//!
//! With a token, every route but `/readyz` needs it. Without one the listener stays on loopback, and
//! refuses other users and what a web page could make a browser send.

mod contents;
mod history;
pub mod messages;
mod metrics;
mod page;
mod reply;
mod routes;
mod status;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use history::History;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use lakecache::{Cache, Error, ErrorKind, Result, Store};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep};

use crate::local_user::check_same_user;

/// The variable that holds the admin API's token.
pub const TOKEN_VARIABLE: &str = "LAKECACHE_ADMIN_TOKEN";

const MAX_CONNECTIONS: usize = 256;
const MAX_WARMS: usize = 16;
/// Evictions and drains, which go on when their client leaves.
const MAX_JOBS: usize = 256;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// For a request's head, and again for its body.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);

/// Finds the store that serves a bucket.
pub type Resolver = Arc<dyn Fn(&str) -> Result<Store> + Send + Sync>;

/// The admin listener of one node.
pub struct Admin {
    listener: TcpListener,
    address: SocketAddr,
    node: Arc<Node>,
}

/// What the routes share.
struct Node {
    cache: Cache,
    resolver: Resolver,
    token: Option<String>,
    started: Instant,
    history: Mutex<History>,
    warms: Arc<Semaphore>,
    jobs: Arc<Semaphore>,
}

impl Admin {
    /// Listens on `address`, which must be a loopback one unless there is a token.
    pub async fn bind(
        address: SocketAddr,
        cache: Cache,
        resolver: Resolver,
        token: Option<String>,
    ) -> Result<Self> {
        let refusal = |message: String| Error::new(ErrorKind::InvalidSetting, message);
        match &token {
            None if !address.ip().to_canonical().is_loopback() => {
                return Err(refusal(format!(
                    "without {TOKEN_VARIABLE} the admin API accepts anyone, so it cannot listen on {address}: \
                     set the token, or use a loopback address"
                )));
            }
            Some(token) if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) => {
                return Err(refusal(format!("{TOKEN_VARIABLE} must be printable ASCII without spaces")));
            }
            _ => {}
        }
        let failed =
            |error| refusal(format!("the admin API cannot listen on {address} (--admin-listen): {error}"));
        let listener = TcpListener::bind(address).await.map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;
        let history = Mutex::default();
        let warms = Arc::new(Semaphore::new(MAX_WARMS));
        let node = Node {
            cache,
            resolver,
            token,
            started: Instant::now(),
            history,
            warms,
            jobs: Arc::new(Semaphore::new(MAX_JOBS)),
        };
        Ok(Self { listener, address, node: Arc::new(node) })
    }

    /// The address that it listens on.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `shutdown` ends, and then drops its connections and the warms that they began.
    pub async fn serve(self, shutdown: impl Future<Output = ()>) {
        let mut shutdown = std::pin::pin!(shutdown);
        let mut connections = JoinSet::new();
        let mut tick = interval(history::TICK);
        let most = MAX_CONNECTIONS.min(crate::open_files::SHARES.admin);
        tick.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            tokio::select! {
                () = &mut shutdown => break,
                _ = tick.tick() => self.node.history.lock().record(self.node.started.elapsed(), &self.node.cache.stats()),
                Some(_) = connections.join_next() => {}
                accepted = self.listener.accept(), if connections.len() < most => match accepted {
                    Ok((stream, _)) => drop(connections.spawn(serve_connection(self.node.clone(), stream))),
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

async fn serve_connection(node: Arc<Node>, stream: TcpStream) {
    let _ = stream.set_nodelay(true);
    let other_user = if node.token.is_none() { check_same_user(&stream).await.err() } else { None };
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
