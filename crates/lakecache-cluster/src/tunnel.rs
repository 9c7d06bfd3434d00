//! A connection that has become a plain byte stream, for another protocol such as gRPC.
//!
//! The bytes still travel in frames, inside TLS. An empty frame is a
//! heartbeat. Each end sends one when it has nothing else, so silence means a frozen or cut-off node, however
//! long the work behind the stream takes.

use std::io;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use lakecache::Cache;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::time::timeout;

use crate::channel::{Channel, Receiver};

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(250);
const FRAME_BYTES: usize = 256 << 10;

/// The two ends of a stream inside this process.
pub(crate) fn pipe() -> (DuplexStream, DuplexStream) {
    tokio::io::duplex(2 * FRAME_BYTES)
}

/// Carries bytes both ways until either end closes.
pub(crate) async fn relay(channel: Channel, end: DuplexStream, cache: &Cache) -> io::Result<()> {
    let Channel { mut sender, mut receiver } = channel;
    let (mut input, mut output) = tokio::io::split(end);
    let outgoing = async {
        let mut buffer = vec![0; FRAME_BYTES];
        loop {
            let length = match timeout(HEARTBEAT_INTERVAL, input.read(&mut buffer)).await {
                Ok(Ok(0)) => return Ok(()),
                Ok(read) => read?,
                Err(_) => 0,
            };
            sender.send(&buffer[..length]).await?;
        }
    };
    let incoming = async {
        loop {
            output.write_all(&next_frame(&mut receiver, cache).await?).await?;
        }
    };
    tokio::select! {
        ending = outgoing => ending,
        ending = incoming => ending,
    }
}

/// Counts missed heartbeats and not time, so that a pause of this process does not look like a failure of the other.
async fn next_frame(receiver: &mut Receiver, cache: &Cache) -> io::Result<Bytes> {
    let mut frame = pin!(receiver.receive());
    let mut silence = Duration::ZERO;
    loop {
        if let Ok(frame) = timeout(HEARTBEAT_INTERVAL, &mut frame).await {
            return frame;
        }
        silence += HEARTBEAT_INTERVAL;
        if silence > HEARTBEAT_INTERVAL + cache.settings().cluster_timeout_seconds() {
            return Err(io::ErrorKind::TimedOut.into());
        }
    }
}
