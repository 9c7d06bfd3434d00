//! Answering other nodes, one request at a time on each connection.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use lakecache::internal::peers::{Command, Outcome, PeerBytes, PeerRead, PeerReply};
use lakecache::{Cache, Store};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;

use crate::channel::{Connector, Sender, within};
use crate::gossip::Inbox;
use crate::message::{Reply, Request, decode, encode};
use crate::services::Listeners;
use crate::tunnel;

const MAX_CONNECTIONS: usize = 8192;
/// Connections that have yet to prove the secret, so that outsiders cannot use up `MAX_CONNECTIONS`.
const MAX_HANDSHAKES: usize = 512;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a peer may send no request, or take no bytes.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const WORKING_INTERVAL: Duration = Duration::from_millis(250);
const MAX_FRAME_OF_BODY: usize = 256 << 10;

/// Opens the store that has this name, for a node that makes its stores on demand.
pub type StoreOpener = Arc<dyn Fn(&str) -> Option<Store> + Send + Sync>;

pub(crate) struct Server {
    pub cache: Cache,
    pub connector: Arc<Connector>,
    pub open_store: StoreOpener,
    pub listeners: Arc<Listeners>,
    pub gossip: Inbox,
}

impl Server {
    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        let mut connections = JoinSet::new();
        let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
        loop {
            let accepted = listener.accept().await;
            while connections.try_join_next().is_some() {}
            let Ok((stream, from)) = accepted else {
                // Most likely we are out of descriptors, and trying again at once would spin.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let handshake = handshakes.clone().try_acquire_owned().ok();
            if let Some(handshake) = handshake.filter(|_| connections.len() < MAX_CONNECTIONS) {
                let server = self.clone();
                connections.spawn(async move {
                    if let Err(error) = server.serve_connection(stream, handshake).await {
                        tracing::debug!(%from, %error, "a peer's connection ended");
                    }
                });
            }
        }
    }

    async fn serve_connection(&self, stream: TcpStream, handshake: OwnedSemaphorePermit) -> io::Result<()> {
        let mut channel = within(HANDSHAKE_TIMEOUT, self.connector.accept(stream)).await?;
        drop(handshake);
        loop {
            let frame = within(IDLE_TIMEOUT, channel.receiver.receive()).await?;
            let sender = &mut channel.sender;
            match decode(&frame)? {
                Request::Ping => reply(sender, Reply::Outcome(Outcome::Done)).await?,
                Request::Gossip { from, message } => {
                    self.gossip.deliver(from, &message);
                    reply(sender, Reply::Outcome(Outcome::Done)).await?;
                }
                Request::Read(read) => self.read(sender, read).await?,
                Request::Command(command) => self.execute(sender, command).await?,
                Request::Open(service) => match self.listeners.open(&service).await {
                    Some(end) => {
                        reply(sender, Reply::Outcome(Outcome::Done)).await?;
                        return tunnel::relay(channel, end, &self.cache).await;
                    }
                    None => reply(sender, Reply::Declined).await?,
                },
            }
        }
    }

    async fn read(&self, sender: &mut Sender, read: PeerRead) -> io::Result<()> {
        let _store = (!read.cache_only).then(|| (self.open_store)(&read.object.store));
        let PeerBytes { reply: mut found, misses } = match self.cache.peer_server().read(read).await {
            Ok(PeerReply::Bytes(found)) => found,
            Ok(PeerReply::Missing { until }) => return reply(sender, Reply::Missing { until }).await,
            Err(_) => return reply(sender, Reply::Declined).await,
        };
        reply(sender, Reply::Bytes { version: found.info, range: found.range, misses }).await?;
        while let Some(piece) = found.body.next().await {
            let Ok(piece) = piece else { return within(IDLE_TIMEOUT, sender.send(&[])).await };
            for frame in piece.chunks(MAX_FRAME_OF_BODY) {
                within(IDLE_TIMEOUT, sender.send(frame)).await?;
            }
        }
        Ok(())
    }

    async fn execute(&self, sender: &mut Sender, command: Command) -> io::Result<()> {
        let _store =
            if let Command::Warm { object, .. } = &command { (self.open_store)(&object.store) } else { None };
        // A write waits for every node, so a node that is slow to invalidate must time out.
        let may_take_long = !matches!(command, Command::Changed { .. });
        let mut outcome = std::pin::pin!(self.cache.peer_server().execute(command));
        loop {
            match tokio::time::timeout(WORKING_INTERVAL, &mut outcome).await {
                Ok(outcome) => return reply(sender, outcome.map_or(Reply::Declined, Reply::Outcome)).await,
                Err(_) if may_take_long => reply(sender, Reply::Working).await?,
                Err(_) => {}
            }
        }
    }
}

async fn reply(sender: &mut Sender, reply: Reply) -> io::Result<()> {
    within(IDLE_TIMEOUT, sender.send(&encode(&reply)?)).await
}
