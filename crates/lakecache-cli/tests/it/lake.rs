//! Objects whose every version is known, and which of those versions a read may return.
//!
//! A version is a window on one buffer of noise, so a data set of any size takes no memory. It states its
//! number in a header, so that a reply's headers and bytes are also checked against each other.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use bytes::Bytes;
use lakecache_testkit::{TestOrigin, random_bytes};
use rand::prelude::*;

pub const GENERATION: &str = "x-amz-meta-generation";
/// What a node needs to read a lake by these rules.
pub const FLAGS: &str = "--set metadata_ttl_seconds=1 --set immutable_paths=lake/immutable/";
const TTL: Duration = Duration::from_secs(1);

/// How an object is overwritten.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    Never,
    /// It shows once the node has acknowledged it.
    ThroughNode,
    /// It shows after the TTL.
    AtOrigin,
    /// It shows once the node has acknowledged an eviction.
    AtOriginThenEvicted,
}

pub struct Object {
    /// With its bucket.
    pub path: String,
    pub size: usize,
    pub change: Change,
    salt: u64,
    history: Mutex<History>,
}

struct History {
    /// The newest generation that the origin may have.
    begun: usize,
    /// For each generation whose write has ended, from when on no read may return an older one.
    shows_from: Vec<Instant>,
}

impl Object {
    /// The oldest generation that a read which began at `began` may return.
    pub fn oldest_allowed(&self, began: Instant) -> usize {
        self.history.lock().unwrap().shows_from.iter().rposition(|&from| from <= began).unwrap_or(0)
    }

    pub fn newest(&self) -> usize {
        self.history.lock().unwrap().begun
    }

    /// The generation to write. One that was never acknowledged comes again, as a client would retry it.
    pub fn begin_write(&self) -> usize {
        let mut history = self.history.lock().unwrap();
        history.begun = history.shows_from.len();
        history.begun
    }

    pub fn end_write(&self) {
        let delay = if self.change == Change::AtOrigin { TTL } else { Duration::ZERO };
        self.history.lock().unwrap().shows_from.push(Instant::now() + delay);
    }
}

pub struct Lake<'a> {
    origin: &'a TestOrigin,
    noise: Bytes,
    pub objects: Vec<Object>,
}

impl<'a> Lake<'a> {
    /// Puts about `bytes` at the origin, in objects of every magnitude from 64 bytes to `largest`. They take
    /// turns at `changes`.
    pub fn new(origin: &'a TestOrigin, bytes: usize, largest: usize, changes: &[Change]) -> Self {
        let mut rng = StdRng::seed_from_u64(1);
        let noise = random_bytes(1, 2 * largest);
        let mut lake = Self { origin, noise, objects: Vec::new() };
        let mut total = 0;
        while total < bytes {
            let size = rng.random_range(6.0..(largest as f64).log2()).exp2() as usize;
            let change = match changes[lake.objects.len() % changes.len()] {
                // Uploads are not what is under load.
                Change::ThroughNode if size > 1 << 20 => Change::AtOrigin,
                change => change,
            };
            let folder = if change != Change::AtOrigin && rng.random() { "immutable" } else { "mutable" };
            let path = format!("lake/{folder}/{:06}", lake.objects.len());
            let history = Mutex::new(History { begun: 0, shows_from: vec![Instant::now()] });
            let object = Object { path, size, change, salt: rng.random::<u32>().into(), history };
            lake.put(&object, 0);
            lake.objects.push(object);
            total += size;
        }
        lake
    }

    pub fn total_bytes(&self) -> u64 {
        self.objects.iter().map(|object| object.size as u64).sum()
    }

    /// Every generation has the same size, so that only the ETag tells them apart.
    pub fn bytes(&self, object: &Object, generation: usize) -> Bytes {
        let start = (object.salt + generation as u64 * 104_729) % (self.noise.len() as u64 / 2);
        self.noise.slice(start as usize..start as usize + object.size)
    }

    pub fn put(&self, object: &Object, generation: usize) {
        let headers = [(GENERATION, &*generation.to_string()), ("etag", &format!("\"{generation}\""))];
        self.origin.put_with_headers(&object.path, self.bytes(object, generation), &headers);
    }
}
