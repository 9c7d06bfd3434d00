//! An encrypted, authenticated connection between two nodes. It carries frames: a little-endian `u32`
//! length, and that many bytes.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use arc_swap::ArcSwapOption;
use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, ReadHalf, WriteHalf};
use tokio::net::TcpStream;

use crate::tls::{Stream, Tls};

/// The version of the frames and messages. Nodes of different versions refuse each other.
const PROTOCOL: u8 = 2;

/// The largest block, with the description of its object.
const MAX_FRAME_BYTES: usize = 17 << 20;
/// rustls would otherwise read from the socket 4 KiB at a time.
const READ_BUFFER_BYTES: usize = 64 << 10;
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Opens and accepts channels, with the members of one cluster only.
pub(crate) struct Connector {
    from_secret: Arc<Tls>,
    /// From `cluster_tls_path`. The secret's session runs inside this one.
    from_folder: ArcSwapOption<Tls>,
    last_warning: Mutex<Option<Instant>>,
}

impl Connector {
    pub fn new(secret: &str, block_size: u64) -> anyhow::Result<Self> {
        let from_secret = Arc::new(Tls::from_secret(secret, &format!("lakecache/{PROTOCOL}/{block_size}"))?);
        Ok(Self { from_secret, from_folder: ArcSwapOption::empty(), last_warning: Mutex::default() })
    }

    /// Makes new connections require the certificates in `folder` too, if there is one.
    pub fn load_certificates(&self, folder: Option<&str>) -> anyhow::Result<()> {
        if let Some(folder) = folder {
            let tls = Tls::from_folder(Path::new(folder))
                .with_context(|| format!("cannot use cluster_tls_path {folder}"))?;
            self.from_folder.store(Some(Arc::new(tls)));
        }
        Ok(())
    }

    /// The outermost first.
    fn layers(&self) -> impl Iterator<Item = Arc<Tls>> + use<> {
        self.from_folder.load_full().into_iter().chain([self.from_secret.clone()])
    }

    pub async fn connect(&self, address: SocketAddr) -> io::Result<Channel> {
        let mut stream = buffered(TcpStream::connect(address).await?)?;
        for tls in self.layers() {
            stream = tls.connect(stream).await.inspect_err(|error| self.warn_if_refused(address, error))?;
        }
        Ok(Channel::new(stream))
    }

    pub async fn accept(&self, stream: TcpStream) -> io::Result<Channel> {
        let address = stream.peer_addr()?;
        let mut stream = buffered(stream)?;
        for tls in self.layers() {
            stream = tls.accept(stream).await.inspect_err(|error| self.warn_if_refused(address, error))?;
        }
        Ok(Channel::new(stream))
    }

    fn warn_if_refused(&self, address: SocketAddr, error: &io::Error) {
        let mut last = self.last_warning.lock();
        if error.kind() == io::ErrorKind::PermissionDenied
            && last.is_none_or(|last| last.elapsed() > WARNING_INTERVAL)
        {
            *last = Some(Instant::now());
            tracing::warn!(%address, "refused a node, because {error}");
        }
    }
}

fn buffered(stream: TcpStream) -> io::Result<Box<dyn Stream>> {
    stream.set_nodelay(true)?;
    Ok(Box::new(BufReader::with_capacity(READ_BUFFER_BYTES, stream)))
}

/// After an error, or a call that was cancelled, it must be dropped.
pub(crate) struct Channel {
    pub sender: Sender,
    pub receiver: Receiver,
}

impl Channel {
    fn new(stream: Box<dyn Stream>) -> Self {
        let (reader, writer) = tokio::io::split(stream);
        Self { sender: Sender(writer), receiver: Receiver(reader) }
    }
}

pub(crate) struct Sender(WriteHalf<Box<dyn Stream>>);

impl Sender {
    pub async fn send(&mut self, payload: &[u8]) -> io::Result<()> {
        let length = (payload.len() as u32).to_le_bytes();
        self.0.write_all_buf(&mut Buf::chain(&length[..], payload)).await?;
        self.0.flush().await
    }
}

pub(crate) struct Receiver(ReadHalf<Box<dyn Stream>>);

impl Receiver {
    pub async fn receive(&mut self) -> io::Result<Bytes> {
        let length = self.0.read_u32_le().await? as usize;
        if length > MAX_FRAME_BYTES {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "a frame is too long"));
        }
        let mut frame = vec![0; length];
        self.0.read_exact(&mut frame).await?;
        Ok(frame.into())
    }
}

/// Runs one step of an exchange, and fails with `TimedOut` if it takes longer than `timeout`.
pub(crate) async fn within<T>(timeout: Duration, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(timeout, step).await?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn frames_arrive_whole_and_one_past_the_limit_is_refused() {
        let (near, far) = tokio::io::duplex(1 << 16);
        let mut sender = Channel::new(Box::new(near)).sender;
        let mut receiver = Channel::new(Box::new(far)).receiver;
        for payload in [&b"hello"[..], b""] {
            sender.send(payload).await.unwrap();
            assert_eq!(receiver.receive().await.unwrap(), payload);
        }
        sender.0.write_u32_le(MAX_FRAME_BYTES as u32 + 1).await.unwrap();
        assert_eq!(receiver.receive().await.unwrap_err().kind(), io::ErrorKind::InvalidData);
    }
}
