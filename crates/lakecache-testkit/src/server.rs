//! The listener: it logs, applies faults, routes, and paces what it sends.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{io, thread};

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use http::{Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rand::prelude::*;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until};

use crate::objects::{Object, Objects};
use crate::reply::{Payload, Reply};
use crate::{Fault, LoggedRequest, Rule, listing, read, write};

const LOG_LIMIT: usize = 100_000;
const CHUNK_BYTES: u64 = 128 << 10;

type Body = StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>;

#[derive(Clone, Copy, Default)]
pub(crate) struct Link {
    pub delay: Duration,
    pub bytes_per_second: u64,
    pub has_slow_tail: bool,
}

#[derive(Default)]
pub(crate) struct State {
    pub objects: Mutex<Objects>,
    pub link: Mutex<Link>,
    pub rules: Mutex<Vec<Rule>>,
    pub log: Mutex<VecDeque<LoggedRequest>>,
    pub bytes_sent: AtomicU64,
    requests: AtomicU64,
}

impl State {
    pub fn new(objects: Objects) -> Self {
        Self { objects: Mutex::new(objects), ..Self::default() }
    }

    /// Returns the request's number.
    fn record(&self, request: &LoggedRequest) -> u64 {
        let mut log = self.log.lock();
        if log.len() == LOG_LIMIT {
            log.pop_front();
        }
        log.push_back(request.clone());
        self.requests.fetch_add(1, Relaxed)
    }
}

/// Dropping it closes the port and every connection.
pub(crate) struct Server {
    pub addr: SocketAddr,
    running: Option<(oneshot::Sender<()>, thread::JoinHandle<()>)>,
}

impl Server {
    pub fn start(addr: SocketAddr, state: Arc<State>) -> io::Result<Self> {
        let listener = std::net::TcpListener::bind(addr)?;
        listener.set_nonblocking(true)?;
        let addr = listener.local_addr()?;
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("test-origin".into()).spawn(move || {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
            runtime.spawn(accept(listener, state));
            let _ = runtime.block_on(stopped);
        })?;
        Ok(Self { addr, running: Some((stop, thread)) })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

async fn accept(listener: std::net::TcpListener, state: Arc<State>) {
    let listener = TcpListener::from_std(listener).expect("a non-blocking listener");
    for connection in 0.. {
        let Ok((socket, _)) = listener.accept().await else {
            sleep(Duration::from_millis(10)).await;
            continue;
        };
        let _ = socket.set_nodelay(true);
        let state = state.clone();
        let service = service_fn(move |request| answer(state.clone(), request, connection));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}

/// An error closes the connection.
async fn answer(
    state: Arc<State>,
    request: Request<Incoming>,
    connection: u64,
) -> io::Result<Response<Body>> {
    let (parts, body) = request.into_parts();
    let request = LoggedRequest::new(parts, connection);
    if request.path == "_stats" {
        let requests = state.requests.load(Relaxed);
        let bytes = state.bytes_sent.load(Relaxed);
        let payload = Payload::Text(format!("{{\"requests\": {requests}, \"bytes\": {bytes}}}"));
        return Ok(send(state, Reply { payload, ..Reply::empty(200) }, Vec::new()));
    }
    let number = state.record(&request);
    let faults: Vec<_> = state.rules.lock().iter_mut().filter_map(|rule| rule.apply_to(&request)).collect();
    let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
    let link = *state.link.lock();
    let delay = link.delay + if link.has_slow_tail { tail_delay(number) } else { Duration::ZERO };
    if !delay.is_zero() {
        sleep(delay).await;
    }
    for fault in &faults {
        match fault {
            Fault::Hold(gate) => gate.pass().await,
            Fault::Status(status) => return Ok(send(state, Reply::usual_error(*status), Vec::new())),
            Fault::Disconnect => return Err(io::ErrorKind::ConnectionAborted.into()),
            _ => {}
        }
    }
    let mut reply = route(&mut state.objects.lock(), &request, body, &faults);
    for fault in &faults {
        match fault {
            Fault::HoldReply(gate) => gate.pass().await,
            Fault::LoseReply => return Err(io::ErrorKind::ConnectionAborted.into()),
            Fault::NoEtag => drop(reply.headers.remove("etag")),
            _ => {}
        }
    }
    Ok(send(state, reply, faults))
}

fn tail_delay(request_number: u64) -> Duration {
    match StdRng::seed_from_u64(request_number).random_range(0..500) {
        0 => Duration::from_secs(2),
        1..=10 => Duration::from_millis(300),
        _ => Duration::ZERO,
    }
}

fn route(objects: &mut Objects, request: &LoggedRequest, body: Bytes, faults: &[Fault]) -> Reply {
    let (bucket, key) = request.bucket_and_key();
    let has = |name| request.parameter(name).is_some();
    match (request.method.as_str(), key) {
        ("GET", _) if bucket.is_empty() => listing::list_buckets(objects),
        _ if ["acl", "attributes", "location", "tagging", "versioning", "versions"].into_iter().any(has) => {
            Reply::usual_error(501)
        }
        ("PUT", "") => {
            objects.create_bucket(bucket);
            Reply::empty(200)
        }
        _ if !objects.buckets.contains(bucket) => Reply::error(404, "NoSuchBucket"),
        ("HEAD", "") => Reply::empty(200),
        ("GET", "") => listing::list_objects(objects, request),
        ("POST", "") if has("delete") => write::delete_objects(objects, bucket, &body),
        (_, "") => Reply::usual_error(501),
        ("GET" | "HEAD", _) => read::read(objects, request, faults),
        _ => write::write_object(objects, request, body),
    }
}

/// For a HEAD, hyper sends the headers and never polls the body.
fn send(state: Arc<State>, reply: Reply, faults: Vec<Fault>) -> Response<Body> {
    let (length, chunks) = match reply.payload {
        Payload::Text(text) => (text.len() as u64, stream::iter([Ok(Bytes::from(text))]).boxed()),
        Payload::Object(object, range) => {
            let length = range.end - range.start;
            let transfer = Transfer { state, object, range, faults, sent: 0, started: Instant::now() };
            (length, stream::try_unfold(transfer, Transfer::next).boxed())
        }
    };
    let mut response = Response::new(StreamBody::new(chunks.map_ok(Frame::data).boxed()));
    *response.status_mut() = reply.status;
    *response.headers_mut() = reply.headers;
    response.headers_mut().insert("content-length", length.into());
    response
}

/// An object's bytes on their way out.
struct Transfer {
    state: Arc<State>,
    object: Arc<Object>,
    range: Range<u64>,
    faults: Vec<Fault>,
    sent: u64,
    started: Instant,
}

impl Transfer {
    async fn next(mut self) -> io::Result<Option<(Bytes, Self)>> {
        let start = self.range.start + self.sent;
        let mut length = CHUNK_BYTES.min(self.range.end - start);
        if length == 0 {
            return Ok(None);
        }
        for fault in &self.faults {
            match fault {
                Fault::HoldBody(after, gate) if *after == self.sent => gate.pass().await,
                Fault::CutBody(after) if *after == self.sent => {
                    // hyper writes out what it has buffered when the body is not ready, but not when it fails.
                    sleep(Duration::from_millis(5)).await;
                    return Err(io::ErrorKind::ConnectionAborted.into());
                }
                Fault::HoldBody(after, _) | Fault::CutBody(after) if *after > self.sent => {
                    length = length.min(after - self.sent);
                }
                _ => {}
            }
        }
        let chunk = self.object.read(start..start + length)?;
        self.sent += length;
        let rate = self.state.link.lock().bytes_per_second;
        if rate > 0 {
            let due = self.started + Duration::from_secs_f64(self.sent as f64 / rate as f64);
            // The timer rounds up to a millisecond, which would overcharge small replies.
            if due > Instant::now() + Duration::from_micros(500) {
                sleep_until(due).await;
            }
        }
        self.state.bytes_sent.fetch_add(length, Relaxed);
        Ok(Some((chunk, self)))
    }
}
