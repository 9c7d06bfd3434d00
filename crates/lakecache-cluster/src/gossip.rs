//! Authenticated gossip. chitchat trusts whatever arrives, so each datagram is sealed here.
//!
//! ```text
//! protocol 1 | block size (log2) 1 | part 1 | session 8 | counter 8 | time in ms 8 | payload | MAC 32
//! ```
//!
//! The MAC also covers the receiver's advertised address. So a datagram is good at one node only, once
//! (the counter rises within a sender's session), and not after a restart of that node or a minute's
//! wait (the time). chitchat fills whole datagrams, so a message may need two: `part` says which.
//!
//! After chitchat's message comes the sender's advertised address, as text. The answer is sealed for that
//! address, which behind a port mapping is not the one that the datagram came from.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use bytes::{Buf, BufMut};
use chitchat::transport::{Socket, Transport};
use chitchat::{ChitchatMessage, Deserializable, Serializable};
use parking_lot::Mutex;
use tokio::net::UdpSocket;

use crate::channel::{Credentials, MAC_BYTES, PROTOCOL};

const HEADER_BYTES: usize = 27;
const MAX_PAYLOAD_BYTES: usize = 60_000;
const MAX_SKEW_MS: u64 = 60_000;
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

const WHOLE: u8 = 0;
const FIRST_HALF: u8 = 1;
const SECOND_HALF: u8 = 2;

/// What is known of one run of another node.
#[derive(Default)]
struct Session {
    counter: u64,
    time_ms: u64,
    first_half: Option<Vec<u8>>,
}

/// Seals and opens datagrams. No I/O, and time is passed in.
struct Seal {
    key: [u8; 32],
    block_bits: u8,
    address: SocketAddr,
    session: u64,
    counter: u64,
    started_ms: u64,
    /// Only holders of the secret add to it, and a session is dropped once its datagrams are too old.
    sessions: HashMap<u64, Session>,
}

impl Seal {
    fn new(credentials: &Credentials, address: SocketAddr, started_ms: u64) -> Self {
        let (key, block_bits) = (credentials.gossip_key(), credentials.block_bits);
        Self {
            key,
            block_bits,
            address,
            session: rand::random(),
            counter: 0,
            started_ms,
            sessions: HashMap::new(),
        }
    }

    fn mac(&self, receiver: SocketAddr, sealed: &[u8]) -> blake3::Hash {
        let receiver = format!("{} {}\n", receiver.ip().to_canonical(), receiver.port());
        blake3::Hasher::new_keyed(&self.key).update(receiver.as_bytes()).update(sealed).finalize()
    }

    fn seal(&mut self, receiver: SocketAddr, message: &[u8], now_ms: u64) -> Vec<Vec<u8>> {
        let parts = match message.split_at(message.len().min(MAX_PAYLOAD_BYTES)) {
            (whole, []) => vec![(WHOLE, whole)],
            (first, second) => vec![(FIRST_HALF, first), (SECOND_HALF, second)],
        };
        let datagram = |(part, payload)| {
            self.counter += 1;
            let mut datagram = vec![PROTOCOL, self.block_bits, part];
            [self.session, self.counter, now_ms].into_iter().for_each(|field| datagram.put_u64_le(field));
            datagram.put_slice(payload);
            let mac = self.mac(receiver, &datagram);
            datagram.put_slice(mac.as_bytes());
            datagram
        };
        parts.into_iter().map(datagram).collect()
    }

    /// The message that this datagram completes, if it does. An error says what an operator must mend.
    fn open(&mut self, datagram: &[u8], now_ms: u64) -> Result<Option<Vec<u8>>, &'static str> {
        let (mut sealed, _) = (datagram.split_last_chunk::<MAC_BYTES>())
            .filter(|(sealed, mac)| sealed.len() >= HEADER_BYTES && self.mac(self.address, sealed) == **mac)
            .ok_or("it has another secret, or does not know this node by its cluster_advertise address")?;
        let (protocol, block_bits, part) = (sealed.get_u8(), sealed.get_u8(), sealed.get_u8());
        let (session, counter, time_ms) = (sealed.get_u64_le(), sealed.get_u64_le(), sealed.get_u64_le());
        if protocol != PROTOCOL {
            return Err("it speaks another version of the cluster protocol");
        } else if block_bits != self.block_bits {
            return Err("it has another datacache_block_size");
        } else if time_ms.abs_diff(now_ms) > MAX_SKEW_MS {
            return Err("its clock is over a minute from ours");
        } else if time_ms < self.started_ms {
            return Ok(None);
        }
        if self.sessions.len() == self.sessions.capacity() {
            self.sessions.retain(|_, session| now_ms.saturating_sub(session.time_ms) <= MAX_SKEW_MS);
        }
        let session = self.sessions.entry(session).or_default();
        if counter <= session.counter {
            return Ok(None);
        }
        let first_half = session.first_half.take().filter(|_| counter == session.counter + 1);
        (session.counter, session.time_ms) = (counter, time_ms.max(session.time_ms));
        session.first_half = (part == FIRST_HALF).then(|| sealed.to_vec());
        Ok(match part {
            WHOLE => Some(sealed.to_vec()),
            SECOND_HALF => first_half.map(|first| [&first, sealed].concat()),
            _ => None,
        })
    }
}

fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}

/// Hands chitchat a socket that is bound already, to the same port as the listener for peer reads.
pub(crate) struct SealedTransport(Mutex<Option<SealedSocket>>);

struct SealedSocket {
    socket: UdpSocket,
    seal: Seal,
    buffer: Vec<u8>,
    last_warning: Option<Instant>,
}

impl SealedTransport {
    pub fn new(socket: UdpSocket, advertised: SocketAddr, credentials: &Credentials) -> Self {
        let seal = Seal::new(credentials, advertised, now_ms());
        Self(Mutex::new(Some(SealedSocket { socket, seal, buffer: vec![0; 1 << 16], last_warning: None })))
    }
}

#[async_trait]
impl Transport for SealedTransport {
    async fn open(&self, _: SocketAddr) -> anyhow::Result<Box<dyn Socket>> {
        let socket = self.0.lock().take().ok_or_else(|| anyhow::anyhow!("the gossip socket is in use"))?;
        Ok(Box::new(socket))
    }
}

#[async_trait]
impl Socket for SealedSocket {
    async fn send(&mut self, to: SocketAddr, message: ChitchatMessage) -> anyhow::Result<()> {
        let message = [message.serialize_to_vec(), self.seal.address.to_string().into_bytes()].concat();
        for datagram in self.seal.seal(to, &message, now_ms()) {
            // One node that cannot be reached is no fault of the socket.
            if let Err(error) = self.socket.send_to(&datagram, to).await {
                tracing::debug!(%to, %error, "cannot send gossip");
            }
        }
        Ok(())
    }

    async fn recv(&mut self) -> anyhow::Result<(SocketAddr, ChitchatMessage)> {
        loop {
            let Ok((length, from_addr)) = self.socket.recv_from(&mut self.buffer).await else {
                tokio::time::sleep(Duration::from_millis(10)).await;
                continue;
            };
            match self.seal.open(&self.buffer[..length], now_ms()) {
                Ok(Some(opened)) => {
                    let mut rest = &opened[..];
                    if let Ok(message) = ChitchatMessage::deserialize(&mut rest) {
                        let advertised = str::from_utf8(rest).ok().and_then(|text| text.parse().ok());
                        return Ok((advertised.unwrap_or(from_addr), message));
                    }
                }
                Err(why) if self.last_warning.is_none_or(|last| last.elapsed() > WARNING_INTERVAL) => {
                    self.last_warning = Some(Instant::now());
                    tracing::warn!(from = %from_addr, "refused a node, because {why}");
                }
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod fuzz;

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: u64 = 1_000_000;

    fn node(port: u16, secret: &str, block_size: u64) -> Seal {
        Seal::new(&Credentials::new(secret, block_size, None), ([127, 0, 0, 1], port).into(), NOW)
    }

    #[test]
    fn a_datagram_is_good_once_at_one_node_for_a_minute() {
        let [mut sender, mut receiver, mut other] = [1, 2, 3].map(|port| node(port, "secret", 4096));
        let datagram = sender.seal(receiver.address, b"news", NOW).remove(0);
        assert!(other.open(&datagram, NOW).is_err());
        assert!(receiver.open(&datagram, NOW + 61_000).unwrap_err().contains("clock"));
        assert_eq!(receiver.open(&datagram, NOW), Ok(Some(b"news".to_vec())));
        assert_eq!(receiver.open(&datagram, NOW), Ok(None));
        let mut restarted = Seal { started_ms: NOW + 1, ..node(2, "secret", 4096) };
        assert_eq!(restarted.open(&datagram, NOW + 2), Ok(None));
    }

    #[test]
    fn another_secret_or_block_size_or_any_damage_is_refused() {
        let mut receiver = node(2, "secret", 4096);
        let mut refusal = |mut sender: Seal| {
            let datagram = sender.seal(receiver.address, b"news", NOW).remove(0);
            receiver.open(&datagram, NOW).unwrap_err()
        };
        assert!(refusal(node(1, "other", 4096)).contains("secret"));
        assert!(refusal(node(1, "secret", 8192)).contains("datacache_block_size"));
        let datagram = node(1, "secret", 4096).seal(receiver.address, b"news", NOW).remove(0);
        for at in 0..datagram.len() {
            let mut damaged = datagram.clone();
            damaged[at] ^= 1;
            assert!(receiver.open(&damaged, NOW).is_err() && receiver.open(&datagram[..at], NOW).is_err());
        }
    }

    #[test]
    fn the_largest_message_travels_in_halves_that_cannot_be_mixed() {
        let [mut sender, mut receiver] = [1, 2].map(|port| node(port, "secret", 4096));
        let [first, second, third] =
            [1, 2, 3].map(|byte| sender.seal(receiver.address, &vec![byte; 65_507], NOW));
        assert!(first.iter().all(|datagram| datagram.len() <= 65_507));
        let opened =
            [&first[0], &second[1], &third[0], &third[1]].map(|half| receiver.open(half, NOW).unwrap());
        assert_eq!(opened, [None, None, None, Some(vec![3; 65_507])]);
    }
}
