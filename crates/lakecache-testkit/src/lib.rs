//! An S3 origin on loopback for tests and benchmarks: it logs every request, can be made slow, and
//! fails on demand. It checks no signatures.
//!
//! Objects are named by paths of the form `bucket/key`, with raw keys.
//!
//! ```
//! use lakecache_testkit::{Fault, TestOrigin};
//!
//! let origin = TestOrigin::start();
//! origin.put("lake/a.txt", "hello");
//! origin.inject(Fault::Status(503).on("GET").times(2));
//! assert!(origin.url().starts_with("http://127.0.0.1:"));
//! assert!(origin.requests().is_empty());
//! ```

mod fault;
mod listing;
mod objects;
mod read;
mod reply;
mod request;
mod server;
mod settings_page;
mod write;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use rand::{RngCore, SeedableRng};

pub use fault::{Fault, Gate, Rule};
use objects::Objects;
pub use request::LoggedRequest;
use server::{Server, State};
pub use settings_page::check_settings_page;

/// The same `length` bytes for the same `seed`.
pub fn random_bytes(seed: u64, length: usize) -> Bytes {
    let mut bytes = vec![0; length];
    rand::rngs::StdRng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes.into()
}

/// A running origin. It has a thread and a clock of its own, and stops when dropped.
pub struct TestOrigin {
    state: Arc<State>,
    server: Server,
}

impl TestOrigin {
    /// An empty origin on a free port.
    pub fn start() -> Self {
        Self::bind(Objects::default(), 0).expect("a loopback port is free")
    }

    /// An origin whose buckets are the folders of `root`, on `port` (0 for a free one). Writes are
    /// kept in memory and never change the directory.
    pub fn serve_directory(root: &Path, port: u16) -> io::Result<Self> {
        Self::bind(Objects::from_directory(root)?, port)
    }

    fn bind(objects: Objects, port: u16) -> io::Result<Self> {
        let state = Arc::new(State::new(objects));
        let server = Server::start((Ipv4Addr::LOCALHOST, port).into(), state.clone())?;
        Ok(Self { state, server })
    }

    /// Where it listens.
    pub fn addr(&self) -> SocketAddr {
        self.server.addr
    }

    /// `http://127.0.0.1:PORT`.
    pub fn url(&self) -> String {
        format!("http://{}", self.addr())
    }

    /// Makes an empty bucket. [`put`](Self::put) makes one by itself.
    pub fn create_bucket(&self, bucket: &str) {
        self.state.objects.lock().create_bucket(bucket);
    }

    /// From now on each write gets a version id, and older versions stay readable by theirs.
    pub fn enable_versioning(&self) {
        self.state.objects.lock().versioning = true;
    }

    /// Writes an object, unlogged. Returns its ETag, with quotes.
    pub fn put(&self, path: &str, data: impl Into<Bytes>) -> String {
        self.put_with_headers(path, data, &[])
    }

    /// Writes an object that has headers of its own, such as `content-type`. An `etag` among them
    /// takes the place of the hash of its bytes.
    pub fn put_with_headers(&self, path: &str, data: impl Into<Bytes>, headers: &[(&str, &str)]) -> String {
        let header = |(name, value): &(&str, &str)| {
            (name.parse().expect("a header name"), value.parse().expect("a header value"))
        };
        let headers = headers.iter().map(header).collect();
        self.state.objects.lock().put(path, data.into(), headers).etag.clone()
    }

    /// Deletes an object, unlogged.
    pub fn delete(&self, path: &str) {
        self.state.objects.lock().delete(path);
    }

    /// The current bytes of an object.
    pub fn object(&self, path: &str) -> Option<Bytes> {
        let object = self.state.objects.lock().get(path, None)?;
        object.read(0..object.size).ok()
    }

    /// The current version id of an object.
    pub fn version_id(&self, path: &str) -> Option<String> {
        self.state.objects.lock().get(path, None)?.version_id.clone()
    }

    /// Waits this long before each reply.
    pub fn set_delay(&self, delay: Duration) {
        self.state.link.lock().delay = delay;
    }

    /// From now on one request in 50 waits 300 ms longer, and one in 500 waits 2 s longer. The choice is seeded.
    pub fn add_slow_tail(&self) {
        self.state.link.lock().has_slow_tail = true;
    }

    /// Limits each connection to this many bytes a second. Zero is no limit.
    pub fn set_rate(&self, bytes_per_second: u64) {
        self.state.link.lock().bytes_per_second = bytes_per_second;
    }

    /// Adds a fault. Every rule that matches a request applies to it.
    pub fn inject(&self, rule: impl Into<Rule>) {
        self.state.rules.lock().push(rule.into());
    }

    /// Removes every fault.
    pub fn heal(&self) {
        self.state.rules.lock().clear();
    }

    /// The latest 100,000 requests, in order of arrival.
    pub fn requests(&self) -> Vec<LoggedRequest> {
        self.state.log.lock().iter().cloned().collect()
    }

    /// The requests since the last call. Also sets [`bytes_sent`](Self::bytes_sent) to zero.
    pub fn take_requests(&self) -> Vec<LoggedRequest> {
        self.state.bytes_sent.store(0, Relaxed);
        self.state.log.lock().drain(..).collect()
    }

    /// The object bytes handed to connections so far.
    pub fn bytes_sent(&self) -> u64 {
        self.state.bytes_sent.load(Relaxed)
    }
}
