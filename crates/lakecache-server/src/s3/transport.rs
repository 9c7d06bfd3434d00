//! Connections to the origin, and the bodies that travel over them.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures::stream::{BoxStream, Stream, StreamExt};
use http::{Request, Response, StatusCode, Uri};
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::{Connected, HttpConnector, capture_connection};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use lakecache::Result;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::proxy::{Proxy, ProxyConnector};
use crate::open_files::SHARES;
use crate::tls::{client_tls, client_trusting};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// S3 closes a connection that has idled for 20 seconds.
const POOL_IDLE: Duration = Duration::from_secs(15);
const POOL_SIZE: usize = 256;
/// What a connection reads ahead of its consumer, and so part of what a stalled client can hold.
const BUFFER_BYTES: usize = 128 << 10;
/// How long the origin may send nothing. Some servers copy a large object before they send a byte.
pub(crate) const ORIGIN_IDLE_TIMEOUT: Duration = Duration::from_secs(300);

/// How many failed requests are remembered, for their retries.
const MAX_FAILED_URLS: usize = 256;

type Pool = hyper_util::client::legacy::Client<HttpsConnector<ProxyConnector>, Payload>;

/// Connections to the origin. One that may be broken is never used again, and the retry of the request that
/// failed on it gets a new one.
#[derive(Debug)]
pub(super) struct Client {
    pooled: Pool,
    /// Keeps no connection.
    unpooled: Pool,
    failed_urls: Mutex<VecDeque<Uri>>,
}

impl Client {
    pub async fn send(
        &self,
        mut request: Request<Payload>,
    ) -> Result<Response<Incoming>, hyper_util::client::legacy::Error> {
        let url = request.uri().clone();
        let has_body = !request.body().is_end_stream();
        let connection = capture_connection(&mut request);
        let pool = if self.take_failure(&url) { &self.unpooled } else { &self.pooled };
        let outcome = pool.request(request).await;
        let is_sound = outcome.as_ref().is_ok_and(|response| {
            let status = response.status();
            // A server that refuses an upload may not have read all of it.
            !is_fault(status) && (status.is_success() || !has_body)
        });
        if !is_sound {
            connection.connection_metadata().iter().for_each(Connected::poison);
            let mut failed = self.failed_urls.lock();
            failed.push_front(url);
            failed.truncate(MAX_FAILED_URLS);
        }
        outcome
    }

    fn take_failure(&self, url: &Uri) -> bool {
        let mut failed = self.failed_urls.lock();
        failed.iter().position(|failed| failed == url).and_then(|at| failed.remove(at)).is_some()
    }
}

/// Whether a status may be about the connection or the server behind it, and not about the request.
pub(super) fn is_fault(status: StatusCode) -> bool {
    status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT || is_unknown(status)
}

/// A status below 500 that HTTP does not define, such as 499. Clients do not retry these.
pub(super) fn is_unknown(status: StatusCode) -> bool {
    status.canonical_reason().is_none() && !status.is_server_error()
}

/// A pooling client. If `tls`, it trusts the certificates in `AWS_CA_BUNDLE`, or else the system's.
pub(super) fn client(tls: bool, proxy: Option<&Proxy>) -> Result<Client> {
    let config =
        if tls { client_tls("AWS_CA_BUNDLE")? } else { client_trusting(rustls::RootCertStore::empty())? };
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let https =
        || HttpsConnectorBuilder::new().with_tls_config(config.clone()).https_or_http().enable_http1();
    let connector = https().wrap_connector(ProxyConnector::new(https().wrap_connector(tcp), proxy));
    let pool = |size| {
        hyper_util::client::legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(POOL_IDLE)
            .pool_max_idle_per_host(size)
            .http1_max_buf_size(BUFFER_BYTES)
            .build(connector.clone())
    };
    let pooled = pool(POOL_SIZE.min(SHARES.idle_origin_connections));
    Ok(Client { pooled, unpooled: pool(0), failed_urls: Mutex::default() })
}

/// Waits until the process can spare a descriptor for one more request.
pub(super) async fn request_permit() -> SemaphorePermit<'static> {
    static PERMITS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(SHARES.origin_requests));
    PERMITS.acquire().await.expect("it is never closed")
}

/// The body of a request or of a reply. An error in a stream closes the connection, so that the other
/// side cannot mistake a partial body for a complete one.
pub(crate) enum Payload {
    /// All of it, in memory. It can be sent again.
    Whole(Bytes),
    Stream(BoxStream<'static, io::Result<Bytes>>),
}

impl Payload {
    pub const EMPTY: Self = Self::Whole(Bytes::new());

    /// A reply's body, which fails if the origin stops sending. It holds its request's permit until it ends.
    pub fn from_origin(body: Incoming, permit: SemaphorePermit<'static>) -> Self {
        if body.is_end_stream() {
            return Self::EMPTY;
        }
        let pieces =
            futures::stream::try_unfold((body.into_data_stream(), permit), async |(mut body, permit)| {
                let piece = tokio::time::timeout(ORIGIN_IDLE_TIMEOUT, body.next()).await?.transpose();
                Ok(piece
                    .map_err(|error| io::Error::other(super::causes(&error)))?
                    .map(|piece| (piece, (body, permit))))
            });
        Self::Stream(pieces.boxed())
    }

    pub async fn into_bytes(mut self, limit: usize) -> io::Result<Bytes> {
        let mut bytes = BytesMut::new();
        while let Some(piece) = self.next().await.transpose()? {
            if bytes.len() + piece.len() > limit {
                return Err(io::Error::other(format!("the reply is longer than {limit} bytes")));
            }
            bytes.extend_from_slice(&piece);
        }
        Ok(bytes.freeze())
    }
}

impl Stream for Payload {
    type Item = io::Result<Bytes>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        match self.get_mut() {
            Self::Whole(bytes) => Poll::Ready((!bytes.is_empty()).then(|| Ok(std::mem::take(bytes)))),
            Self::Stream(pieces) => pieces.poll_next_unpin(context),
        }
    }
}

impl Body for Payload {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        Poll::Ready(ready!(self.poll_next(context)).map(|piece| piece.map(Frame::data)))
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Whole(bytes) if bytes.is_empty())
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Stream(_) => SizeHint::default(),
        }
    }
}
