//! A server of MySQL's protocol, with a session for each connection.
//!
//! It is not built on `opensrv-mysql`, whose version 0.7 buffers a packet of any size before the login, and panics on
//! a malformed parameter.

mod connection;
mod handshake;
mod packet;
mod prepared;
mod results;
mod rows;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use lakecache::Settings;
use lakecache_server::{Tls, check_same_user, node};
use parking_lot::Mutex;
use tokio::io::{AsyncWriteExt, BufReader, DuplexStream};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::plain;
use crate::Session;
use connection::Connection;
use handshake::{LoginPolicy, Socket};
use packet::{AUTOCOMMIT, Closed, Outbox, Refusal};

const PASSWORD_VARIABLE: &str = "LAKECACHE_MYSQL_PASSWORD";
const MAX_CONNECTIONS: usize = 512;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Server {
    listener: TcpListener,
    tls: Option<Tls>,
    policy: LoginPolicy,
}

/// How `KILL` reaches a connection.
#[derive(Default)]
struct KillSignals {
    query: Notify,
    connection: Notify,
}

struct Clients {
    /// Each connection's session is forked from it.
    session: Session,
    policy: LoginPolicy,
    connected: Mutex<HashMap<u32, Arc<KillSignals>>>,
}

/// Keeps a connection in the list of clients, until it is dropped.
struct Registration {
    id: u32,
    kill: Arc<KillSignals>,
    clients: Arc<Clients>,
}

impl Server {
    pub async fn bind(address: SocketAddr, settings: &Settings, requires_tls: bool) -> Result<Self> {
        let password = node::secret(PASSWORD_VARIABLE).map_err(plain)?;
        let tls = Tls::from_settings(settings).map_err(plain)?;
        if password.is_none() && !address.ip().to_canonical().is_loopback() {
            bail!(
                "a MySQL server on {address} would let anyone in: set {PASSWORD_VARIABLE}, or listen on 127.0.0.1"
            );
        } else if requires_tls && tls.is_none() {
            bail!("--mysql-require-tls needs the settings tls_certificate_path and tls_key_path");
        }
        let listener =
            TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
        Ok(Self { listener, tls, policy: LoginPolicy { password, requires_tls } })
    }

    /// At `stop`, it cancels the statements that are running.
    pub async fn serve(self, session: Session, stop: node::StopSignal) {
        let Self { listener, mut tls, policy } = self;
        let clients = Arc::new(Clients { session, policy, connected: Mutex::default() });
        let mut connections = JoinSet::new();
        let mut shutdown = pin!(stop.received());
        let mut last_id = 0u32;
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
                    let registration = clients.register(last_id);
                    let tls = tls.as_mut().map(Tls::acceptor);
                    let _ = socket.set_nodelay(true);
                    connections.spawn(check_and_serve(socket, peer, registration, tls));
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
    fn register(self: &Arc<Self>, id: u32) -> Result<Registration, Refusal> {
        let mut connected = self.connected.lock();
        let kill = Arc::<KillSignals>::default();
        if connected.len() >= MAX_CONNECTIONS || connected.contains_key(&id) {
            let message = format!("too many connections: the limit is {MAX_CONNECTIONS}");
            return Err(Refusal::new(1040, "08004", message));
        }
        connected.insert(id, Arc::clone(&kill));
        Ok(Registration { id, kill, clients: Arc::clone(self) })
    }

    fn kill(&self, id: u32, query_only: bool) -> Result<(), Refusal> {
        match self.connected.lock().get(&id) {
            Some(kill) if query_only => kill.query.notify_waiters(),
            Some(kill) => kill.connection.notify_one(),
            None => return Err(Refusal::new(1094, "HY000", format!("there is no connection {id}"))),
        }
        Ok(())
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.clients.connected.lock().remove(&self.id);
    }
}

/// Serves one remote client on the caller's thread, for the fuzzers.
pub async fn serve_one(session: &Session, password: Option<&str>, socket: DuplexStream) {
    let policy = LoginPolicy { password: password.map(String::from), requires_tls: false };
    let clients = Arc::new(Clients { session: session.fork(), policy, connected: Mutex::default() });
    serve_client(Box::new(socket), ([127, 0, 0, 1], 0).into(), clients.register(1), None).await;
}

/// A server without a password turns the machine's other users away before the handshake.
async fn check_and_serve(
    socket: TcpStream,
    peer: SocketAddr,
    registration: Result<Registration, Refusal>,
    tls: Option<TlsAcceptor>,
) {
    let registration = match registration {
        Ok(registration) if registration.clients.policy.password.is_none() => {
            check_same_user(&socket).await.map(|()| registration).map_err(|reason| {
                let message = format!(
                    "a server without a password serves only its own user and root, but {reason}. To let \
                     others in, set {PASSWORD_VARIABLE} on the server"
                );
                Refusal::new(1045, "28000", message)
            })
        }
        other => other,
    };
    serve_client(Box::new(socket), peer, registration, tls).await;
}

async fn serve_client(
    mut socket: Box<dyn Socket>,
    peer: SocketAddr,
    registration: Result<Registration, Refusal>,
    tls: Option<TlsAcceptor>,
) {
    let mut outbox = Outbox::default();
    let ending = match registration {
        Err(refusal) => Err(Closed::Refused(refusal)),
        Ok(ref registration) => tokio::select! {
            ending = log_in_and_serve(&mut socket, &mut outbox, registration, tls) => ending,
            () = registration.kill.connection.notified() => return,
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
    let closing = async { outbox.send(&mut socket).await.and(socket.shutdown().await) };
    let _ = timeout(HANDSHAKE_TIMEOUT, closing).await;
}

async fn log_in_and_serve(
    socket: &mut Box<dyn Socket>,
    outbox: &mut Outbox,
    registration: &Registration,
    tls: Option<TlsAcceptor>,
) -> Result<(), Closed> {
    let clients = &*registration.clients;
    let login = timeout(HANDSHAKE_TIMEOUT, clients.policy.log_in(registration.id, socket, outbox, tls))
        .await
        .map_err(std::io::Error::from)??;
    let session = Arc::new(clients.session.fork_for_client(registration.id, &login.user));
    if let Some(database) = &login.database {
        let used = session.use_database(&connection::database_name(database)).await;
        used.map_err(|error| Closed::Refused(connection::refusal(&error)))?;
    }
    outbox.ok(0, AUTOCOMMIT);
    Connection {
        socket: BufReader::new(socket),
        outbox,
        clients,
        registration,
        login,
        session,
        prepared: Default::default(),
    }
    .serve()
    .await
}
