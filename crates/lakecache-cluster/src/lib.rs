//! Makes a [`Cache`] one node of a cluster, whose nodes share what they hold.
//!
//! Each stripe of an object has one owner (`placement`), among the nodes that gossip finds (`membership`). A miss
//! asks the owner (`peers`, `link`), whose `server` answers from its cache or the origin. All traffic is TLS (`channel`).
//!
//! ```no_run
//! # async fn example() -> lakecache::Result<()> {
//! use lakecache::{Cache, Settings};
//! use lakecache_cluster::Cluster;
//!
//! let settings = Settings::default()
//!     .with("cluster_listen", "10.0.0.7:9402")?
//!     .with("cluster_seeds", "lakecache.internal:9402")?;
//! let cache = Cache::new(settings)?;
//! let cluster = Cluster::join(&cache, "a long secret that every node has").await?;
//! // Every store on `cache` now reads through the cluster, until:
//! cluster.leave().await;
//! # Ok(())
//! # }
//! ```

mod channel;
mod gossip;
mod identity;
mod link;
mod membership;
mod message;
mod peers;
mod placement;
mod server;
pub mod services;
mod settings;
mod tls;
mod tunnel;

use std::net::SocketAddr;
use std::sync::Arc;

use lakecache::{Cache, Error, ErrorKind, Result};
use tokio::net::{TcpListener, lookup_host};
use tokio::task::JoinSet;

use self::channel::Connector;
use self::membership::Membership;
use self::peers::ClusterPeers;
use self::server::Server;
pub use self::server::StoreOpener;
use self::services::{Listeners, Services};
use self::settings::ClusterSettings;

/// Anyone who can reach a node can try secrets offline, so a short one is no protection.
const MIN_SECRET_BYTES: usize = 16;

/// A cache's membership of a cluster. Dropping it leaves without notice, as a crash would.
pub struct Cluster {
    services: Services,
    connector: Arc<Connector>,
    _tasks: JoinSet<()>,
}

impl Cluster {
    /// Listens on `cluster_listen`, and looks for other nodes at `cluster_seeds`. It does not wait for them.
    ///
    /// Nodes with the same `secret` trust each other fully. It must have at least 16 bytes.
    pub async fn join(cache: &Cache, secret: &str) -> Result<Self> {
        Self::join_with(cache, secret, Arc::new(|_| None)).await
    }

    /// Like [`join`](Self::join), for a node that opens its stores on demand, so that peers can read any of them.
    pub async fn join_with(cache: &Cache, secret: &str, open_store: StoreOpener) -> Result<Self> {
        let settings = cache.settings();
        if secret.len() < MIN_SECRET_BYTES {
            return Err(invalid(format!("the cluster secret must have at least {MIN_SECRET_BYTES} bytes")));
        }
        let seeds = seeds(settings.cluster_seeds().unwrap_or_default())?;
        let listen = address("cluster_listen", settings.cluster_listen().unwrap_or_default()).await?;
        let unusable = |error| invalid(format!("cannot listen on {listen} (cluster_listen): {error}"));
        let listener = TcpListener::bind(listen).await.map_err(unusable)?;
        let bound = listener.local_addr().map_err(unusable)?;
        let advertised = match settings.cluster_advertise() {
            None => bound,
            Some(text) => address("cluster_advertise", text).await?,
        };
        if advertised.ip().is_unspecified() {
            return Err(invalid(format!("other nodes cannot reach {advertised}: set cluster_advertise")));
        }
        let unusable = |error| invalid(format!("{error:#}"));
        let connector = Arc::new(Connector::new(secret, settings.datacache_block_size()).map_err(unusable)?);
        connector.load_certificates(settings.cluster_tls_path()).map_err(unusable)?;

        let id = identity::node_id(cache, advertised);
        let (transport, gossip) = gossip::GossipTransport::new(connector.clone(), advertised);
        let weight = settings.cluster_weight() as u32;
        let membership =
            Membership::start(id, advertised, weight, seeds, &transport).await.map_err(|error| {
                Error::new(ErrorKind::Unavailable, format!("cannot start gossip on {bound}: {error:#}"))
            })?;
        let peers = Arc::new(ClusterPeers::new(membership.clone(), connector.clone()));
        let listeners = Arc::<Listeners>::default();
        let server = Arc::new(Server {
            cache: cache.clone(),
            connector: connector.clone(),
            open_store,
            listeners: listeners.clone(),
            gossip,
        });
        let mut tasks = JoinSet::new();
        tasks.spawn(membership.clone().start_owning());
        tasks.spawn(membership.watch_gossip());
        tasks.spawn(peers.clone().maintain());
        tasks.spawn(server.serve(listener));
        cache.set_peers(Some(peers.clone()));
        tracing::info!(id, address = %advertised, %bound, "joined the cluster");
        let runtime = tokio::runtime::Handle::current();
        Ok(Self {
            services: Services { cache: cache.clone(), peers, listeners, runtime },
            connector,
            _tasks: tasks,
        })
    }

    /// The services that run beside the cache.
    pub fn services(&self) -> &Services {
        &self.services
    }

    /// A function that reads the files in `cluster_tls_path` again. If they are unusable, the old ones stay.
    pub fn certificate_reloader(&self) -> impl Fn() + Send + use<> {
        let connector = self.connector.clone();
        let settings = self.services.cache.settings();
        move || {
            if let Err(error) = connector.load_certificates(settings.cluster_tls_path()) {
                tracing::warn!("keeping the old certificates: {error:#}");
            }
        }
    }

    /// This node's id. With a cache directory it lasts across restarts and changes of address.
    pub fn id(&self) -> u64 {
        self.services.this().id
    }

    /// Where other nodes reach this one.
    pub fn address(&self) -> SocketAddr {
        self.services.this().address
    }

    /// Tells the other nodes, so that none of them waits for this one. [`Cache::drain`] keeps its blocks too.
    pub async fn leave(self) {
        self.services.peers.membership.announce(membership::LEFT).await;
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.services.cache.set_peers(None);
        self.services.peers.membership.stop();
    }
}

impl std::fmt::Debug for Cluster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Cluster").field("id", &self.id()).field("address", &self.address()).finish()
    }
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidSetting, message)
}

async fn address(setting: &str, text: &str) -> Result<SocketAddr> {
    let found = lookup_host(text).await.map(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
    let cause = match found {
        Ok(Some(address)) => return Ok(address),
        Ok(None) => "the host has no address".to_owned(),
        Err(error) => error.to_string(),
    };
    Err(invalid(format!("{setting} must be HOST:PORT, and {text:?} is not: {cause}")))
}

/// Host names stay unresolved here. Gossip resolves them repeatedly, since a service's pods come and go.
fn seeds(text: &str) -> Result<Vec<String>> {
    let check = |seed: &str| match seed.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(seed.to_owned()),
        _ => {
            Err(invalid(format!("cluster_seeds must be HOST:PORT separated by commas, and {seed:?} is not")))
        }
    };
    text.split([',', ';']).map(str::trim).filter(|seed| !seed.is_empty()).map(check).collect()
}
