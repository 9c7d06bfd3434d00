//! Carries chitchat's messages over [`Channel`]s, so that gossip is encrypted and authenticated as reads are.
//!
//! chitchat expects datagrams: sending never waits, and a message may be lost. So each destination has a short
//! queue, and a task that owns a connection to it.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use chitchat::transport::{Socket, Transport};
use chitchat::{ChitchatMessage, Deserializable, Serializable};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::channel::{Channel, Connector, within};
use crate::message::{Request, encode};

const MAX_QUEUED_FOR_A_NODE: usize = 8;
const MAX_QUEUED_FOR_CHITCHAT: usize = 256;
const SEND_TIMEOUT: Duration = Duration::from_secs(5);
/// Each round goes to a few random nodes, so this bounds the open connections in a large cluster.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

/// Where the server puts the gossip that it receives.
pub(crate) struct Inbox(mpsc::Sender<(SocketAddr, ChitchatMessage)>);

impl Inbox {
    pub fn deliver(&self, from: SocketAddr, mut message: &[u8]) {
        if let Ok(message) = ChitchatMessage::deserialize(&mut message) {
            let _ = self.0.try_send((from, message));
        }
    }
}

/// Gives chitchat its one socket.
pub(crate) struct GossipTransport(Mutex<Option<GossipSocket>>);

impl GossipTransport {
    pub fn new(connector: Arc<Connector>, advertised: SocketAddr) -> (Self, Inbox) {
        let (inbox, received) = mpsc::channel(MAX_QUEUED_FOR_CHITCHAT);
        let socket = GossipSocket { connector, advertised, received, queues: HashMap::new() };
        (Self(Mutex::new(Some(socket))), Inbox(inbox))
    }
}

#[async_trait]
impl Transport for GossipTransport {
    async fn open(&self, _: SocketAddr) -> anyhow::Result<Box<dyn Socket>> {
        let socket = self.0.lock().take().ok_or_else(|| anyhow::anyhow!("the gossip socket is in use"))?;
        Ok(Box::new(socket))
    }
}

struct GossipSocket {
    connector: Arc<Connector>,
    advertised: SocketAddr,
    received: mpsc::Receiver<(SocketAddr, ChitchatMessage)>,
    queues: HashMap<SocketAddr, mpsc::Sender<Vec<u8>>>,
}

#[async_trait]
impl Socket for GossipSocket {
    async fn send(&mut self, to: SocketAddr, message: ChitchatMessage) -> anyhow::Result<()> {
        let frame = encode(&Request::Gossip { from: self.advertised, message: message.serialize_to_vec() })?;
        self.queues.retain(|_, queue| !queue.is_closed());
        let queue = self.queues.entry(to).or_insert_with(|| {
            let (queue, frames) = mpsc::channel(MAX_QUEUED_FOR_A_NODE);
            let sending = send_queued(self.connector.clone(), to, frames);
            tokio::spawn(async move {
                if let Err(error) = sending.await {
                    tracing::debug!(%to, %error, "cannot send gossip");
                }
            });
            queue
        });
        let _ = queue.try_send(frame);
        Ok(())
    }

    async fn recv(&mut self) -> anyhow::Result<(SocketAddr, ChitchatMessage)> {
        match self.received.recv().await {
            Some(received) => Ok(received),
            // The node is leaving, and chitchat would log an error as a fault.
            None => std::future::pending().await,
        }
    }
}

/// Sends frames to one node until its queue is idle. On a failure, the rest of the queue is dropped.
async fn send_queued(
    connector: Arc<Connector>,
    to: SocketAddr,
    mut frames: mpsc::Receiver<Vec<u8>>,
) -> io::Result<()> {
    let Channel { mut sender, mut receiver } = within(SEND_TIMEOUT, connector.connect(to)).await?;
    while let Ok(Some(frame)) = timeout(IDLE_TIMEOUT, frames.recv()).await {
        within(SEND_TIMEOUT, sender.send(&frame)).await?;
        // The acknowledgement shows that the connection still works.
        within(SEND_TIMEOUT, receiver.receive()).await?;
    }
    Ok(())
}
