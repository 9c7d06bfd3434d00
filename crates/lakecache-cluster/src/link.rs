//! The connections to one other node. If it fails or falls silent, it is avoided until a probe gets
//! through, so it costs the readers of this node one time-out.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use lakecache::internal::peers::{Command, Outcome, PeerBytes, PeerRead, PeerReply};
use lakecache::{Cache, Error, ErrorKind, OriginReply};
use parking_lot::Mutex;
use tokio::io::DuplexStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::channel::{Channel, Connector, within};
use crate::message::{Reply, Request, decode, encode};
use crate::tunnel;

/// For each peer and [`Queue`]. Further calls wait.
const MAX_CALLS: usize = 64;
const MAX_IDLE_CONNECTIONS: usize = 8;
/// Well under the time after which the other side closes them.
const MAX_IDLE_TIME: Duration = Duration::from_secs(20);
pub(crate) const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// A node that answers probes but keeps failing is avoided for twice as long each time, up to this.
const MAX_PROBE_BACKOFF: Duration = Duration::from_secs(32);
/// How many commands wait for one avoided node, to be sent when it is back.
const MAX_MISSED_ORDERS: usize = 4096;

/// Each kind of call has its own permits. An owner reads from other caches while it answers, so with shared
/// permits two nodes could use them all on reads of each other, and deadlock.
#[derive(Clone, Copy)]
enum Queue {
    /// The node answers without asking another.
    Immediate,
    /// A read that the owner may fetch.
    Owner,
    /// A warm or an eviction.
    Long,
}

impl Queue {
    fn of(request: &Request) -> Self {
        match request {
            Request::Read(read) if !read.cache_only => Self::Owner,
            Request::Command(Command::Warm { .. } | Command::Evict { .. }) => Self::Long,
            _ => Self::Immediate,
        }
    }
}

/// This node's connections to one other.
pub(crate) struct Link {
    address: SocketAddr,
    connector: Arc<Connector>,
    permits: [Arc<Semaphore>; 3],
    idle: Mutex<Vec<(Channel, Instant)>>,
    avoided: AtomicBool,
    /// How often it was avoided since it last answered a read.
    failures: AtomicU32,
    next_probe: Mutex<Instant>,
    missed: Mutex<Vec<Command>>,
}

/// A connection in use. It is closed when dropped, unless `finish` returns it to the pool.
struct Call {
    link: Arc<Link>,
    channel: Channel,
    timeout: Duration,
    _permit: OwnedSemaphorePermit,
}

impl Link {
    pub fn new(address: SocketAddr, connector: Arc<Connector>) -> Self {
        let permits = std::array::from_fn(|_| Arc::new(Semaphore::new(MAX_CALLS)));
        Self {
            address,
            connector,
            permits,
            idle: Mutex::default(),
            avoided: AtomicBool::new(false),
            failures: AtomicU32::new(0),
            next_probe: Mutex::new(Instant::now()),
            missed: Mutex::default(),
        }
    }

    pub fn is_avoided(&self) -> bool {
        self.avoided.load(Relaxed)
    }

    pub fn wants_probe(&self) -> bool {
        self.is_avoided() && *self.next_probe.lock() <= Instant::now()
    }

    pub fn close_idle(&self) {
        self.idle.lock().retain(|(_, since)| since.elapsed() < MAX_IDLE_TIME);
    }

    fn avoid(&self, error: &io::Error) {
        self.idle.lock().clear();
        if !self.avoided.swap(true, Relaxed) {
            let doublings = 2u32.saturating_pow(self.failures.fetch_add(1, Relaxed));
            *self.next_probe.lock() =
                Instant::now() + (PROBE_INTERVAL * (doublings - 1)).min(MAX_PROBE_BACKOFF);
            tracing::warn!(address = %self.address, %error, "avoiding a node until it answers again");
        }
    }

    /// Sends a request, and returns its reply with the connection that any body follows on.
    async fn call(self: &Arc<Self>, request: &Request, timeout: Duration) -> Option<(Reply, Call)> {
        let permit = self.permits[Queue::of(request) as usize].clone().acquire_owned().await.ok()?;
        if self.avoided.load(Relaxed) && *request != Request::Ping {
            return None;
        }
        let request = encode(request).ok()?;
        let mut pooled = self.idle.lock().pop().map(|(channel, _)| channel);
        loop {
            let was_pooled = pooled.is_some();
            match self.exchange(pooled.take(), &request, timeout).await {
                Ok((reply, channel)) => {
                    return Some((reply, Call { link: self.clone(), channel, timeout, _permit: permit }));
                }
                // The node may have restarted since that connection was used.
                Err(error) if was_pooled && error.kind() != io::ErrorKind::TimedOut => {}
                Err(error) => {
                    self.avoid(&error);
                    return None;
                }
            }
        }
    }

    async fn exchange(
        &self,
        channel: Option<Channel>,
        request: &[u8],
        timeout: Duration,
    ) -> io::Result<(Reply, Channel)> {
        let mut channel = match channel {
            Some(channel) => channel,
            None => within(timeout, self.connector.connect(self.address)).await?,
        };
        within(timeout, channel.sender.send(request)).await?;
        loop {
            match decode(&within(timeout, channel.receiver.receive()).await?)? {
                Reply::Working => {}
                reply => return Ok((reply, channel)),
            }
        }
    }

    pub async fn read(self: &Arc<Self>, read: PeerRead, timeout: Duration) -> Option<PeerReply> {
        let (reply, call) = self.call(&Request::Read(read), timeout).await?;
        if let Reply::Bytes { version, range, misses } = reply {
            let body = call.into_body(range.end.checked_sub(range.start)?);
            let reply = OriginReply { info: version, range, body };
            return Some(PeerReply::Bytes(PeerBytes { reply, misses }));
        }
        call.finish();
        if let Reply::Missing { until } = reply { Some(PeerReply::Missing { until }) } else { None }
    }

    pub async fn send_command(self: &Arc<Self>, request: &Request, timeout: Duration) -> Option<Outcome> {
        let (reply, call) = self.call(request, timeout).await?;
        let Reply::Outcome(outcome) = reply else { return None };
        call.finish();
        Some(outcome)
    }

    /// Opens a tunnel and returns its local end. If the node stops sending heartbeats, it is avoided.
    pub async fn open_tunnel(self: Arc<Self>, service: String, cache: Cache) -> Option<DuplexStream> {
        let timeout = cache.settings().cluster_timeout_seconds();
        let (Reply::Outcome(_), Call { channel, .. }) = self.call(&Request::Open(service), timeout).await?
        else {
            return None;
        };
        let (near, far) = tunnel::pipe();
        tokio::spawn(async move {
            match tunnel::relay(channel, far, &cache).await {
                Err(error) if error.kind() == io::ErrorKind::TimedOut => self.avoid(&error),
                _ => {}
            }
        });
        Some(near)
    }

    /// Uses an avoided node again if it answers, and says whether it did.
    pub async fn probe(self: &Arc<Self>) -> bool {
        let answers = self.send_command(&Request::Ping, PROBE_INTERVAL).await.is_some();
        if answers {
            self.avoided.store(false, Relaxed);
            tracing::info!(address = %self.address, "a node answers again");
        }
        answers
    }

    /// Sends the node the commands that it missed.
    pub async fn replay_missed(self: Arc<Self>) {
        let missed = std::mem::take(&mut *self.missed.lock());
        for command in missed {
            self.send_or_queue(command, 2 * PROBE_INTERVAL).await;
        }
    }

    pub async fn send_or_queue(self: &Arc<Self>, command: Command, timeout: Duration) -> Option<Outcome> {
        let outcome = self.send_command(&Request::Command(command.clone()), timeout).await;
        if outcome.is_none() && self.avoided.load(Relaxed) {
            let mut missed = self.missed.lock();
            if missed.len() < MAX_MISSED_ORDERS {
                missed.push(command);
            }
        }
        outcome
    }
}

impl Call {
    fn finish(self) {
        let mut idle = self.link.idle.lock();
        if idle.len() < MAX_IDLE_CONNECTIONS {
            idle.push((self.channel, Instant::now()));
        }
    }

    fn into_body(self, length: u64) -> BoxStream<'static, lakecache::Result<Bytes>> {
        let next = async |state: Option<(Self, u64)>| {
            let Some((mut call, left)) = state else { return Ok(None) };
            let piece = within(call.timeout, call.channel.receiver.receive()).await;
            let piece = piece.inspect_err(|error| call.link.avoid(error)).ok();
            let piece = piece.filter(|piece| (1..=left).contains(&(piece.len() as u64)));
            let piece =
                piece.ok_or_else(|| Error::new(ErrorKind::Unavailable, "a peer's reply broke off"))?;
            match left - piece.len() as u64 {
                0 => {
                    call.link.failures.store(0, Relaxed);
                    call.finish();
                }
                left => return Ok(Some((piece, Some((call, left))))),
            }
            Ok(Some((piece, None)))
        };
        stream::try_unfold(Some((self, length)), next).boxed()
    }
}
