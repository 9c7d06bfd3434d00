//! Scans: one query's reads. A scan sees every change that was finished before it began.
//!
//! A caller can say where its scan begins. Otherwise scans are inferred from one client's requests.
//! A pause in which that client could have written to the origin ends its scan.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{Freshness, Moment};
use crate::ObjectInfo;
use crate::host::{Hasher, Mutex};
use crate::version::ObjectName;

/// The oldest check that an inferred scan accepts. A client that never pauses can lag by this much.
pub(crate) const MAX_LAG: Duration = Duration::from_secs(1);

/// A longer pause ends a scan, however far away the origin is.
const MAX_PAUSE: Duration = Duration::from_millis(50);
/// If the pause that ends a scan would be shorter than this, each read is a scan of its own.
const MIN_PAUSE: Duration = Duration::from_micros(500);

/// How many reads a scan remembers, to notice that one is repeated.
const MAX_READS: usize = 4096;
/// How many clients have a scan at one time. Each read of any further client is a scan of its own.
const MAX_CLIENTS: usize = 1024;

/// One reader of the cache, and its current scan.
pub(crate) struct Client {
    /// The same for all of one client's scans.
    pub id: u64,
    /// The caller said where the scan begins, so it neither ends nor ages.
    is_explicit: bool,
    scan: Mutex<Scan>,
}

struct Scan {
    began: Moment,
    last_active: Option<Instant>,
    /// The pause that ends it.
    max_pause: Duration,
    /// Hashes of the object and of the range.
    reads: BTreeSet<(u32, u32)>,
    /// The object of the last read, if that read was a repeated one.
    last_repeated: Option<u32>,
    /// For a client with its own credentials: when the origin last accepted them for each object.
    allowed: HashMap<ObjectName, (ObjectInfo, Moment)>,
}

impl Scan {
    fn new(max_pause: Duration) -> Self {
        Self {
            began: Moment::now(),
            last_active: None,
            max_pause,
            reads: BTreeSet::new(),
            last_repeated: None,
            allowed: HashMap::new(),
        }
    }

    /// Begins a new scan if the client has paused.
    fn resume(&mut self, now: Instant) {
        if self.max_pause < MIN_PAUSE || self.last_active.is_none_or(|last| now - last >= self.max_pause) {
            *self = Self::new(self.max_pause);
        }
        self.last_active = Some(now);
    }
}

impl Client {
    pub fn inferred(id: u64) -> Self {
        Self { id, is_explicit: false, scan: Mutex::new(Scan::new(Duration::ZERO)) }
    }

    /// One scan, which begins now.
    pub fn explicit() -> Self {
        let scan = Scan::new(Duration::MAX);
        Self { id: scan.began.sequence, is_explicit: true, scan: Mutex::new(scan) }
    }

    /// Records a request, and returns which checks it accepts.
    ///
    /// `read` has hashes of its object and of its range, unless it is a listing.
    /// `min_write_time` is too short a time for a write to the origin.
    pub fn begin_request(
        &self,
        read: Option<(u32, u32)>,
        min_write_time: Duration,
        grace: Duration,
    ) -> Freshness {
        let mut scan = self.scan.lock();
        if self.is_explicit {
            return Freshness::Scan { since: scan.began, max_age: Duration::MAX, grace };
        }
        let now = Instant::now();
        scan.max_pause = min_write_time.min(MAX_PAUSE);
        scan.resume(now);
        let mut since = scan.began;
        if let Some((object, range)) = read {
            let is_repeated = scan.reads.contains(&(object, range));
            if is_repeated && scan.last_repeated.is_some_and(|last| last != object) {
                // The client is reading the same files again. A new scan checks them together.
                *scan = Scan::new(scan.max_pause);
                since = scan.began;
            } else if is_repeated {
                // The client may be polling for a change. The new check serves its other ranges too.
                scan.reads.extract_if((object, 0)..=(object, u32::MAX), |_| true).for_each(drop);
                scan.last_repeated = Some(object);
                since = Moment::now();
            } else if scan.last_repeated != Some(object) {
                scan.last_repeated = None;
            }
            if scan.reads.len() == MAX_READS {
                scan.reads.clear();
            }
            scan.reads.insert((object, range));
        }
        scan.last_active = Some(now);
        Freshness::Scan { since, max_age: MAX_LAG, grace }
    }

    /// Records that the client asks for more of a reply. If it has paused since the last part, its scan is over.
    pub fn resume(&self) {
        if !self.is_explicit {
            self.scan.lock().resume(Instant::now());
        }
    }

    /// Records that the client was answered. The time that it waited for the answer is no pause.
    pub fn mark_active(&self) {
        self.scan.lock().last_active = Some(Instant::now());
    }

    /// The version that a fresh check showed the client's own credentials can read, if there was one.
    pub fn allowed_version(&self, name: &ObjectName, freshness: Freshness) -> Option<ObjectInfo> {
        let scan = self.scan.lock();
        let (info, sent) = scan.allowed.get(name)?;
        freshness.judge(*sent, Instant::now()).is_fresh().then(|| info.clone())
    }

    pub fn note_allowed(&self, name: ObjectName, info: ObjectInfo, sent: Moment) {
        const MAX_ALLOWED: usize = 64;
        let allowed = &mut self.scan.lock().allowed;
        if allowed.len() == MAX_ALLOWED {
            allowed.clear();
        }
        allowed.insert(name, (ObjectInfo { headers: Vec::new(), ..info }, sent));
    }

    fn is_idle(&self, now: Instant) -> bool {
        self.scan.lock().last_active.is_none_or(|last| now - last >= MAX_PAUSE)
    }
}

/// The clients whose scans are inferred, by a hash of their identity.
#[derive(Default)]
pub(crate) struct Clients {
    hasher: Hasher,
    by_id: Mutex<HashMap<u64, Arc<Client>>>,
}

impl Clients {
    pub fn hash(&self, value: impl Hash) -> u64 {
        self.hasher.hash_one(value)
    }

    pub fn get(&self, identity: impl Hash) -> Arc<Client> {
        let id = self.hash(identity);
        let mut clients = self.by_id.lock();
        if let Some(client) = clients.get(&id) {
            return client.clone();
        }
        if clients.len() == MAX_CLIENTS {
            let now = Instant::now();
            clients.retain(|_, client| !client.is_idle(now));
        }
        let client = Arc::new(Client::inferred(id));
        if clients.len() < MAX_CLIENTS {
            clients.insert(id, client.clone());
        }
        client
    }
}

#[tokio::test(start_paused = true)]
async fn a_million_clients_fit_the_table_and_idle_ones_make_room() {
    let clients = Clients::default();
    for number in 0..1_000_000 {
        clients.get(number).mark_active();
        if number % 1024 == 1023 {
            tokio::time::advance(MAX_PAUSE).await;
        }
    }
    assert!(clients.by_id.lock().len() <= MAX_CLIENTS);
    assert!(Arc::ptr_eq(&clients.get(999_999), &clients.get(999_999)));
    (0..2000).for_each(|number| clients.get(number).mark_active());
    assert!(!Arc::ptr_eq(&clients.get("one too many"), &clients.get("one too many")));
}
