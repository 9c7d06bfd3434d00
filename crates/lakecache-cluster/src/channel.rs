//! An authenticated connection between two nodes.
//!
//! ```text
//! hello, each way   "LKCP" | protocol 1 | block size (log2) 1 | nonce 32
//! proof, each way   an empty frame
//! frame             length 4 | payload | MAC 32
//! ```
//!
//! Each direction has its own key, a keyed hash of both hellos under the secret, which itself is never
//! sent. A frame's MAC covers its number too. So it is the frame's checksum, and no frame can be replayed,
//! reordered or reflected. Frames are not encrypted: that is what TLS adds.

use std::io;
use std::net::SocketAddr;

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, ReadHalf, WriteHalf};
use tokio::net::TcpStream;

use crate::tls::Tls;

pub(crate) const PROTOCOL: u8 = 1;
pub(crate) const MAC_BYTES: usize = 32;
const MAGIC: &[u8; 4] = b"LKCP";
const HELLO_BYTES: usize = 38;

/// The largest block, with the description of its object.
const MAX_FRAME_BYTES: usize = 17 << 20;

/// A frame gets this much room on the word of its length, which no MAC has confirmed yet, and then more as it comes.
const FIRST_READ_BYTES: usize = 512 << 10;

/// What makes a node a member.
pub(crate) struct Credentials {
    key: [u8; 32],
    pub block_bits: u8,
    tls: Option<Tls>,
}

impl Credentials {
    pub fn new(secret: &str, block_size: u64, tls: Option<Tls>) -> Self {
        let key = blake3::derive_key("lakecache cluster secret 1", secret.as_bytes());
        Self { key, block_bits: block_size.ilog2() as u8, tls }
    }

    pub fn gossip_key(&self) -> [u8; 32] {
        blake3::keyed_hash(&self.key, b"gossip").into()
    }
}

pub(crate) trait Wire: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Wire for T {}

/// One direction's key, and how many frames it has sealed.
struct Direction {
    key: [u8; 32],
    frames: u64,
}

impl Direction {
    fn next_mac(&mut self, payload: &[u8]) -> blake3::Hash {
        self.frames += 1;
        // The number goes last, so that the payload is hashed in aligned chunks, which is much faster.
        blake3::Hasher::new_keyed(&self.key).update(payload).update(&self.frames.to_le_bytes()).finalize()
    }
}

pub(crate) struct Sender(WriteHalf<Box<dyn Wire>>, Direction);
pub(crate) struct Receiver(BufReader<ReadHalf<Box<dyn Wire>>>, Direction);

/// After an error, or a call that was cancelled, it must be dropped.
pub(crate) struct Channel {
    pub sender: Sender,
    pub receiver: Receiver,
}

pub(crate) fn broken(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}

impl Channel {
    pub async fn connect(address: SocketAddr, credentials: &Credentials) -> io::Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let wire = match &credentials.tls {
            Some(tls) => tls.connect(stream).await?,
            None => Box::new(stream),
        };
        Self::handshake(wire, credentials, true).await
    }

    pub async fn accept(stream: TcpStream, credentials: &Credentials) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        let wire = match &credentials.tls {
            Some(tls) => tls.accept(stream).await?,
            None => Box::new(stream),
        };
        Self::handshake(wire, credentials, false).await
    }

    async fn handshake(
        mut wire: Box<dyn Wire>,
        credentials: &Credentials,
        is_caller: bool,
    ) -> io::Result<Self> {
        let ours = [&MAGIC[..], &[PROTOCOL, credentials.block_bits], &rand::random::<[u8; 32]>()].concat();
        let mut theirs = [0; HELLO_BYTES];
        wire.write_all(&ours).await?;
        wire.flush().await?;
        wire.read_exact(&mut theirs).await?;
        if theirs[..5] != ours[..5] {
            return Err(broken("it speaks another protocol, or differs in cluster_tls_path"));
        } else if theirs[5] != ours[5] {
            return Err(broken("it has another datacache_block_size"));
        }
        let direction = |from_caller: bool, from: &[u8], to: &[u8]| {
            let key = blake3::keyed_hash(&credentials.key, &[&[u8::from(from_caller)], from, to].concat());
            Direction { key: key.into(), frames: 0 }
        };
        let (reader, writer) = tokio::io::split(wire);
        let mut sender = Sender(writer, direction(is_caller, &ours, &theirs));
        let mut receiver = Receiver(BufReader::new(reader), direction(!is_caller, &theirs, &ours));
        // The caller goes first, so that merely connecting yields nothing to try secrets against.
        if is_caller {
            sender.send(&[]).await?;
        }
        receiver.receive_up_to(0).await?;
        if !is_caller {
            sender.send(&[]).await?;
        }
        Ok(Self { sender, receiver })
    }
}

impl Sender {
    pub async fn send(&mut self, payload: &[u8]) -> io::Result<()> {
        let (length, mac) = ((payload.len() as u32).to_le_bytes(), self.1.next_mac(payload));
        let mut frame = Buf::chain(Buf::chain(&length[..], payload), &mac.as_bytes()[..]);
        self.0.write_all_buf(&mut frame).await?;
        self.0.flush().await
    }
}

impl Receiver {
    pub async fn receive(&mut self) -> io::Result<Bytes> {
        self.receive_up_to(MAX_FRAME_BYTES).await
    }

    async fn receive_up_to(&mut self, limit: usize) -> io::Result<Bytes> {
        let length = self.0.read_u32_le().await? as usize;
        if length > limit {
            return Err(broken("a frame is too long"));
        }
        let mut frame = Vec::new();
        while let missing @ 1.. = length + MAC_BYTES - frame.len() {
            let step = missing.min(frame.len().max(FIRST_READ_BYTES));
            if frame.len() == frame.capacity() {
                frame.reserve_exact(step);
            }
            if (&mut self.0).take(missing as u64).read_buf(&mut frame).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let (payload, mac) = frame.split_at(length);
        if self.1.next_mac(payload) != *mac {
            return Err(broken("a frame is damaged, or it has another secret"));
        }
        frame.truncate(length);
        Ok(frame.into())
    }
}

#[cfg(test)]
mod fuzz;

#[cfg(test)]
mod tests {
    use tokio::io::duplex;

    use super::*;

    async fn connect(caller: Credentials, called: Credentials) -> (io::Result<Channel>, io::Result<Channel>) {
        let (a, b) = duplex(1 << 16);
        tokio::join!(
            Channel::handshake(Box::new(a), &caller, true),
            Channel::handshake(Box::new(b), &called, false)
        )
    }

    fn member() -> Credentials {
        Credentials::new("secret", 4096, None)
    }

    #[tokio::test]
    async fn only_the_same_secret_and_block_size_connect() {
        for stranger in [Credentials::new("other", 4096, None), Credentials::new("secret", 8192, None)] {
            let (caller, called) = connect(stranger, member()).await;
            assert!(caller.is_err() && called.is_err());
        }
    }

    #[tokio::test]
    async fn a_frame_that_is_damaged_or_sent_again_is_refused() {
        for replay in [false, true] {
            let (caller, called) = connect(member(), member()).await;
            let (mut sender, mut receiver) = (caller.unwrap().sender, called.unwrap().receiver);
            sender.send(b"hello").await.unwrap();
            assert_eq!(receiver.receive().await.unwrap(), "hello");
            sender.1.frames -= u64::from(replay);
            let mac = sender.1.next_mac(b"hello");
            let payload = if replay { b"hello" } else { b"jello" };
            sender.0.write_all(&[&5u32.to_le_bytes()[..], payload, mac.as_bytes()].concat()).await.unwrap();
            assert_eq!(receiver.receive().await.unwrap_err().kind(), io::ErrorKind::InvalidData);
        }
    }
}
