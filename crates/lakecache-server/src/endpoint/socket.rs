//! Watches a client's connection from below hyper: whether it makes progress, and whether the client keeps up.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Once};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::Response;
use http_body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::backlog::{Backlog, Pieces};
use super::traffic::{OpenConnection, Record};
use crate::s3::Payload;

/// The first byte that a TLS client sends.
const TLS_HANDSHAKE: u8 = 0x16;

/// The state of one connection. Only its own task touches the fields: they are atomic to make it `Send`.
pub(super) struct ConnectionState {
    pub client_address: SocketAddr,
    /// From a request's head until the last piece of its reply has been handed to hyper.
    serving: AtomicBool,
    /// Some of the next request's head has arrived.
    receiving_head: AtomicBool,
    /// The socket is full, and hyper holds bytes that it could not write.
    blocked: AtomicBool,
    /// Counts writes and finished requests. Reads do not count, so a head that trickles in still times out.
    steps: AtomicU64,
    /// Of the latest reply, if it can be read again.
    pieces: Mutex<Option<Pieces>>,
    _open: OpenConnection,
    /// Why the client may not use a node without keys, if it may not.
    pub other_user: Option<String>,
}

impl ConnectionState {
    pub fn new(open: OpenConnection, client_address: SocketAddr, other_user: Option<String>) -> Arc<Self> {
        Arc::new(Self {
            client_address,
            serving: AtomicBool::new(false),
            receiving_head: AtomicBool::new(false),
            blocked: AtomicBool::new(false),
            steps: AtomicU64::new(0),
            pieces: Mutex::default(),
            _open: open,
            other_user,
        })
    }

    /// A progress count while the node waits for the client, and `None` while the client waits for the node.
    pub fn waiting_for_client(&self) -> Option<u64> {
        (!self.serving.load(Relaxed) || self.blocked.load(Relaxed)).then(|| self.steps.load(Relaxed))
    }

    pub fn has_partial_head(&self) -> bool {
        self.receiving_head.load(Relaxed) && !self.blocked.load(Relaxed)
    }

    fn step(&self) {
        self.steps.store(self.steps.load(Relaxed) + 1, Relaxed);
    }
}

/// Marks a request as being served, until it is dropped.
pub(super) struct RequestGuard(Arc<ConnectionState>);

impl RequestGuard {
    pub fn begin(state: &Arc<ConnectionState>) -> Self {
        state.serving.store(true, Relaxed);
        state.receiving_head.store(false, Relaxed);
        Self(state.clone())
    }

    pub fn reply(self, mut response: Response<Payload>, record: Record) -> Response<ReplyBody> {
        *self.0.pieces.lock() = response.extensions_mut().remove().map(Pieces::new);
        response.map(|payload| ReplyBody { payload, record, guard: self })
    }
}

impl Drop for RequestGuard {
    fn drop(&mut self) {
        self.0.serving.store(false, Relaxed);
        self.0.step();
    }
}

/// Gives hyper no further piece while the client has yet to take the last. Left alone, hyper would ask
/// for the next one early, and a stalled client would hold two.
pub(super) struct ReplyBody {
    payload: Payload,
    record: Record,
    guard: RequestGuard,
}

impl Body for ReplyBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if self.guard.0.blocked.load(Relaxed) {
            // The socket wakes this task, when it has room and again when it has been flushed.
            return Poll::Pending;
        }
        let frame = ready!(Pin::new(&mut self.payload).poll_frame(context));
        if let Some(piece) = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()) {
            self.record.sent_bytes += piece.len() as u64;
            self.guard.0.pieces.lock().iter_mut().for_each(|pieces| pieces.push(piece));
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.payload.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        Body::size_hint(&self.payload)
    }
}

/// The stream as hyper sees it. Its owner closes it, since it may send the client an error first.
pub(super) struct Socket<'a, S> {
    pub stream: &'a mut S,
    pub state: &'a ConnectionState,
    pub backlog: Backlog<'a>,
}

impl<S: AsyncRead + Unpin> AsyncRead for Socket<'_, S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut *self.stream).poll_read(context, buffer))?;
        if buffer.filled().len() > before && !self.state.serving.load(Relaxed) {
            let is_first =
                !self.state.receiving_head.swap(true, Relaxed) && self.state.steps.load(Relaxed) == 0;
            if is_first && buffer.filled()[before] == TLS_HANDSHAKE {
                warn_of_tls(self.state.client_address);
            }
        }
        Poll::Ready(Ok(()))
    }
}

/// A TLS client cannot read an HTTP error, and sees only a broken handshake.
fn warn_of_tls(address: SocketAddr) {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        tracing::warn!(%address, "a client tried https:// on a plain port: give it an http:// URL, or set tls_certificate_path");
    });
}

impl<S: AsyncWrite + Unpin> Socket<'_, S> {
    fn poll_backlog(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let sent = self.backlog.poll_send(self.stream, context, || self.state.step());
        if sent.is_pending() {
            self.state.blocked.store(true, Relaxed);
        }
        sent
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Socket<'_, S> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_backlog(context))?;
        let state = self.state;
        if let Poll::Ready(written) = Pin::new(&mut *self.stream).poll_write_vectored(context, slices) {
            state.step();
            return Poll::Ready(written);
        }
        state.blocked.store(true, Relaxed);
        match state.pieces.lock().as_ref().and_then(|pieces| self.backlog.take_over(slices, pieces)) {
            Some(length) => Poll::Ready(Ok(length)),
            None => Poll::Pending,
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        // hyper flushes only once it has written all that it holds.
        self.backlog.release();
        ready!(self.poll_backlog(context))?;
        let flushed = Pin::new(&mut *self.stream).poll_flush(context);
        if flushed.is_ready() && self.state.blocked.load(Relaxed) {
            context.waker().wake_by_ref();
        }
        self.state.blocked.store(flushed.is_pending(), Relaxed);
        flushed
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(context)
    }
}
