//! A server of MySQL's text protocol, with a session for each connection.

mod connection;
mod handshake;
mod packet;
mod results;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use lakecache::Settings;
use lakecache_server::{Tls, node};
use parking_lot::Mutex;
use tokio::io::{AsyncWriteExt, BufReader, DuplexStream};
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::plain;
use crate::Session;
use connection::Connection;
use handshake::{Door, Socket};
use packet::{AUTOCOMMIT, Closed, Outbox, Refusal};

const PASSWORD_VARIABLE: &str = "LAKECACHE_MYSQL_PASSWORD";
const MAX_CONNECTIONS: usize = 512;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Server {
    listener: TcpListener,
    tls: Option<Tls>,
    door: Door,
}

/// What `KILL` presses.
#[derive(Default)]
struct Switches {
    query: Notify,
    connection: Notify,
}

struct Clients {
    /// Each connection's is forked from it.
    session: Session,
    door: Door,
    connected: Mutex<HashMap<u32, Arc<Switches>>>,
}

/// A connection's place among the clients, until it is dropped.
struct Seat {
    id: u32,
    switches: Arc<Switches>,
    clients: Arc<Clients>,
}

impl Server {
    pub async fn bind(address: SocketAddr, settings: &Settings, requires_tls: bool) -> Result<Self> {
        let (password, tls) =
            (node::secret(PASSWORD_VARIABLE).map_err(plain)?, Tls::from_settings(settings).map_err(plain)?);
        if password.is_none() && !address.ip().to_canonical().is_loopback() {
            bail!(
                "a MySQL server on {address} would let anyone in: set {PASSWORD_VARIABLE}, or listen on 127.0.0.1"
            );
        } else if requires_tls && tls.is_none() {
            bail!("--mysql-require-tls needs the settings tls_certificate_path and tls_key_path");
        }
        let listener =
            TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
        Ok(Self { listener, tls, door: Door { password, requires_tls } })
    }

    /// At `stop`, it cancels the statements that are running.
    pub async fn serve(self, session: Session, stop: node::StopSignal) {
        let Self { listener, mut tls, door } = self;
        let clients = Arc::new(Clients { session, door, connected: Mutex::default() });
        let (mut connections, mut shutdown, mut last_id) = (JoinSet::new(), pin!(stop.received()), 0u32);
        if let Ok(address) = listener.local_addr() {
            tracing::info!(mysql = address.to_string(), "listening");
        }
        loop {
            let accepted = tokio::select! {
                () = &mut shutdown => return connections.shutdown().await,
                Some(_) = connections.join_next() => continue,
                accepted = listener.accept() => accepted,
            };
            match accepted {
                Ok((socket, peer)) => {
                    last_id = last_id.checked_add(1).unwrap_or(1);
                    let (seat, tls) = (clients.seat(last_id), tls.as_mut().map(Tls::acceptor));
                    let _ = socket.set_nodelay(true);
                    connections.spawn(attend(Box::new(socket), peer, seat, tls));
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a MySQL connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }
}

impl Clients {
    fn seat(self: &Arc<Self>, id: u32) -> Option<Seat> {
        let (mut connected, switches) = (self.connected.lock(), Arc::<Switches>::default());
        if connected.len() >= MAX_CONNECTIONS || connected.contains_key(&id) {
            return None;
        }
        connected.insert(id, Arc::clone(&switches));
        Some(Seat { id, switches, clients: Arc::clone(self) })
    }

    fn kill(&self, id: u32, query_only: bool) -> Result<(), Refusal> {
        match self.connected.lock().get(&id) {
            Some(switches) if query_only => switches.query.notify_waiters(),
            Some(switches) => switches.connection.notify_one(),
            None => return Err(Refusal::new(1094, "HY000", format!("there is no connection {id}"))),
        }
        Ok(())
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.clients.connected.lock().remove(&self.id);
    }
}

/// Serves one remote client on the caller's thread, for the fuzzers.
pub async fn serve_one(session: &Session, password: Option<&str>, socket: DuplexStream) {
    let door = Door { password: password.map(String::from), requires_tls: false };
    let clients = Arc::new(Clients { session: session.fork(), door, connected: Mutex::default() });
    attend(Box::new(socket), ([127, 0, 0, 1], 0).into(), clients.seat(1), None).await;
}

async fn attend(mut socket: Box<dyn Socket>, peer: SocketAddr, seat: Option<Seat>, tls: Option<TlsAcceptor>) {
    let mut outbox = Outbox::default();
    let ending = match &seat {
        None => Err(Closed::Refused(Refusal::new(
            1040,
            "08004",
            format!("too many connections: the limit is {MAX_CONNECTIONS}"),
        ))),
        Some(seat) => tokio::select! {
            ending = converse(&mut socket, &mut outbox, seat, tls) => ending,
            () = seat.switches.connection.notified() => return,
        },
    };
    match ending {
        Ok(()) => {}
        Err(Closed::Broken(error)) => return tracing::debug!(%peer, %error, "a MySQL connection broke"),
        Err(Closed::Refused(refusal)) => {
            tracing::info!(%peer, reason = refusal.message, "refused a MySQL client");
            outbox.error(&refusal);
        }
    }
    let farewell = async { outbox.send(&mut socket).await.and(socket.shutdown().await) };
    let _ = timeout(HANDSHAKE_TIMEOUT, farewell).await;
}

async fn converse(
    socket: &mut Box<dyn Socket>,
    outbox: &mut Outbox,
    seat: &Seat,
    tls: Option<TlsAcceptor>,
) -> Result<(), Closed> {
    let clients = &*seat.clients;
    let login = timeout(HANDSHAKE_TIMEOUT, clients.door.admit(seat.id, socket, outbox, tls))
        .await
        .map_err(std::io::Error::from)??;
    let session = Arc::new(clients.session.fork_for_client(seat.id, &login.user));
    if let Some(database) = &login.database {
        let used = session.use_database(&connection::database_name(database)).await;
        used.map_err(|error| Closed::Refused(connection::refusal(&error)))?;
    }
    outbox.ok(0, AUTOCOMMIT);
    Connection { socket: BufReader::new(socket), outbox, clients, seat, login, session }.serve().await
}
