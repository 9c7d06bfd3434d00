//! A relay that simulates a distant origin. It delays each request, limits each connection's rate, and counts traffic.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, sleep_until};

pub const BYTES_PER_SECOND: f64 = 90e6;
/// How far sending may run ahead of or behind the rate, since timers tick in milliseconds.
const SLACK: Duration = Duration::from_millis(2);

pub struct Link {
    pub addr: SocketAddr,
    delay: Duration,
    requests: AtomicU64,
    bytes: AtomicU64,
}

impl Link {
    /// Relays to `server` for as long as the runtime lives.
    pub async fn start(server: SocketAddr, delay: Duration) -> io::Result<Arc<Self>> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let link =
            Arc::new(Self { addr: listener.local_addr()?, delay, requests: 0.into(), bytes: 0.into() });
        let relay_link = link.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay_link.clone().relay(client, server));
            }
        });
        Ok(link)
    }

    /// The requests, and the bytes of their replies, since the last call.
    pub fn take_traffic(&self) -> (u64, u64) {
        (self.requests.swap(0, Relaxed), self.bytes.swap(0, Relaxed))
    }

    async fn relay(self: Arc<Self>, mut client: TcpStream, server: SocketAddr) -> io::Result<()> {
        let mut server = TcpStream::connect(server).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let mut request = vec![0; 16 << 10];
        let mut reply = vec![0; 256 << 10];
        let mut free_at = Instant::now();
        loop {
            tokio::select! {
                // The demo only reads, and a request without a body arrives in one piece.
                length = client.read(&mut request) => {
                    let length @ 1.. = length? else { return Ok(()) };
                    self.requests.fetch_add(1, Relaxed);
                    sleep(self.delay).await;
                    server.write_all(&request[..length]).await?;
                }
                length = server.read(&mut reply) => {
                    let length @ 1.. = length? else { return Ok(()) };
                    self.bytes.fetch_add(length as u64, Relaxed);
                    let now = Instant::now();
                    free_at = free_at.max(now - SLACK) + Duration::from_secs_f64(length as f64 / BYTES_PER_SECOND);
                    if free_at > now + SLACK {
                        sleep_until(free_at).await;
                    }
                    client.write_all(&reply[..length]).await?;
                }
            }
        }
    }
}
