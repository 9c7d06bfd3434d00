//! `lakecache serve`.

use std::net::SocketAddr;

use anyhow::Result;
use lakecache::{Cache, Counter};
use lakecache_server::admin::{Admin, TOKEN_VARIABLE};
use lakecache_server::node::{self, NodeArgs, StopSignal, listen_address};
use lakecache_server::{Endpoint, EndpointOptions};
use tracing::info;

const EXAMPLES: &str = "\
Examples:
  lakecache serve                                   S3, as the AWS configuration names it
  lakecache serve --origin http://minio:9000 --cache-dir /mnt/a --cache-dir /mnt/b
  lakecache serve --mount lake=gs://my-lake/tables --set datacache_mem_size=8G

Environment:
  LAKECACHE_<NAME>          a setting; `lakecache config` lists them
  LAKECACHE_ACCESS_KEY_ID, LAKECACHE_SECRET_ACCESS_KEY
                            the keys of S3 clients. Without them or the setting clients_path, the
                            endpoint serves only this user, on loopback
  LAKECACHE_ADMIN_TOKEN     without it the admin API serves only this user, on loopback
  LAKECACHE_CLUSTER_SECRET  shared by the nodes of a cluster, and needed with cluster_listen
  LAKECACHE_LOG             error, warn, info (the default), debug or trace
  LAKECACHE_LOG_FORMAT      text (the default) or json

A secret can also come from the file that <VARIABLE>_FILE names. SIGTERM or Ctrl-C stops the node cleanly.
SIGHUP makes it read its settings again.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Serve {
    #[command(flatten)]
    node: NodeArgs,

    /// Where the S3 endpoint listens
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9400", value_parser = listen_address)]
    listen: SocketAddr,

    /// Where the admin API and the status page listen
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9401", value_parser = listen_address)]
    admin_listen: SocketAddr,

    /// Stop when this process ends. It must be the one that starts the node
    #[arg(long, value_name = "PID")]
    parent: Option<u32>,
}

impl Serve {
    pub async fn run(self) -> Result<()> {
        node::init_logging("info")?;
        let stop = StopSignal::listen()?;
        if let Some(parent) = self.parent {
            crate::parent::stop_with(parent)?;
        }
        let cache = self.node.open_cache("lakecache")?;
        let served = self.serve(&cache, stop).await;
        cache.close().await;
        served.inspect(|()| info!("stopped"))
    }

    async fn serve(&self, cache: &Cache, stop: StopSignal) -> Result<()> {
        let options = EndpointOptions::from_env()?;
        let token = node::secret(TOKEN_VARIABLE)?;
        let buckets = self.node.buckets(cache).await?;
        // The endpoint binds first, so that `/readyz` never answers before it does.
        let endpoint = Endpoint::bind(self.listen, buckets.clone(), options).await?;
        let cluster = node::join_cluster(cache, buckets.clone()).await?;
        let reload_certificates = cluster.as_ref().map(|cluster| cluster.certificate_reloader());
        node::reload_on_hangup(self.node.clone(), cache.clone(), move || {
            reload_certificates.iter().for_each(|reload| reload())
        })?;
        let admin = Admin::bind(self.admin_listen, buckets.clone(), token).await?;
        let admin = admin.with_endpoint(&endpoint).with_stop_signal(stop.clone());
        info!(
            version = env!("CARGO_PKG_VERSION"),
            endpoint = endpoint.url(),
            admin = admin.url(),
            "listening"
        );
        // As tasks, they accept connections on the threads that serve them.
        let endpoint = tokio::spawn(endpoint.serve(stop.clone().delayed(cache.clone())));
        tokio::spawn(node::check_origin(buckets));
        tokio::spawn(announce_when_ready(cache.clone()));
        tokio::try_join!(endpoint, tokio::spawn(admin.serve(stop.delayed(cache.clone()))))?;
        if let Some(cluster) = cluster {
            cluster.leave().await;
        }
        Ok(())
    }
}

async fn announce_when_ready(cache: Cache) {
    cache.ready().await;
    let stats = cache.stats();
    info!(
        memory_quota_bytes = stats[Counter::MemQuotaBytes],
        disk_quota_bytes = stats[Counter::DiskQuotaBytes],
        disk_used_bytes = stats[Counter::DiskUsedBytes],
        "ready"
    );
}
