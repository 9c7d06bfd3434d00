//! One client's connection, from its first request to its close, and the limits on it.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;

use super::backlog::Backlog;
use super::error::{Code, S3Error};
use super::route::Router;
use super::socket::{ConnectionState, RequestGuard, Socket};
use super::traffic::Record;
use crate::settings::ServerSettings;

const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 256;
/// Bounds both what hyper reads ahead and the pieces that it gathers for one write.
const BUFFER_BYTES: usize = 128 << 10;
/// How long a closing connection goes on reading.
const LINGER: Duration = Duration::from_secs(2);

pub(super) async fn serve<S>(
    mut stream: S,
    router: &Router,
    state: Arc<ConnectionState>,
    mut stopping: watch::Receiver<bool>,
) where
    S: AsyncRead + AsyncWrite + Unpin,
{
    let error = {
        let state = &state;
        let service = service_fn(|request| {
            let guard = RequestGuard::begin(state);
            async move {
                let mut record = Record::new(&router.traffic, state.client_address);
                let response = router.answer(request, state, &mut record).await;
                Ok::<_, Infallible>(guard.reply(response, record))
            }
        });
        let mut http = http1::Builder::new();
        http.max_buf_size(BUFFER_BYTES).max_header_size(MAX_HEAD_BYTES).max_headers(MAX_HEADERS);
        let socket = Socket { stream: &mut stream, state, backlog: Backlog::new(&router.unsent_budget) };
        let mut connection = pin!(http.serve_connection(TokioIo::new(socket), service));
        let mut timed_out = pin!(timed_out(state, router));
        let mut stopped = false;
        loop {
            tokio::select! {
                biased;
                _ = &mut connection => break None,
                () = &mut timed_out => break state.has_partial_head().then(|| {
                    Code::RequestTimeout.because("the request's headers took too long (client_timeout_seconds)")
                }),
                _ = stopping.changed(), if !stopped => {
                    stopped = true;
                    connection.as_mut().graceful_shutdown();
                }
            }
        }
    };
    let linger = !*stopping.borrow();
    close(stream, error, linger).await;
}

/// Ends once the connection has waited `client_timeout_seconds` for the client. It samples the state a few
/// times in that period, so that a request costs no timer.
async fn timed_out(state: &ConnectionState, router: &Router) {
    const SAMPLES: u32 = 4;
    let mut last = state.waiting_for_client();
    let mut unchanged = 0;
    while unchanged < SAMPLES {
        tokio::time::sleep(router.buckets.cache().settings().client_timeout_seconds() / SAMPLES).await;
        let now = state.waiting_for_client();
        unchanged = if now.is_some() && now == last { unchanged + 1 } else { 0 };
        last = now;
    }
}

/// Closes a connection, after an error if there is one. Closing it with input unread would reset it, and a
/// client that is still sending would never see our reply: with `linger`, input is discarded for a moment.
pub(super) async fn close<S: AsyncRead + AsyncWrite + Unpin>(
    mut stream: S,
    error: Option<S3Error>,
    linger: bool,
) {
    let closing = async {
        if let Some(error) = error {
            let status = error.status();
            let document = error.document();
            let headers = format!(
                "content-type: application/xml\r\ncontent-length: {}\r\nconnection: close",
                document.len()
            );
            stream.write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{document}").as_bytes()).await?;
        }
        stream.shutdown().await?;
        let mut discarded = vec![0; 16 << 10];
        while linger && stream.read(&mut discarded).await? > 0 {}
        std::io::Result::Ok(())
    };
    let _ = tokio::time::timeout(LINGER, closing).await;
}
