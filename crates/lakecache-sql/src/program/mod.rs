//! The `lakecache-sql` program. This module is public for its binary, and is not a stable API.
//!
//! It has two runtimes. Fetches, listings and the admin API run on one, and statements on the other, so a
//! query that keeps every core busy delays no I/O beyond the kernel's time slice.

mod mysql;
mod print;
mod shell;
mod stores;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::Parser;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use lakecache::{Cache, Settings};
use lakecache_cluster::Cluster;
use lakecache_server::admin::{Admin, TOKEN_VARIABLE};
use lakecache_server::node::{self, NodeArgs, StopSignal, listen_address};
use tokio::runtime::{Builder, Handle};

use crate::distributed::Coordinator;
use crate::error::describe;
use crate::{Session, SessionBuilder};
pub use mysql::serve_one;
use print::Format;
use shell::{Ending, Shell};
use stores::Stores;

/// Planning recurses as deep as an expression is long. Only the pages that are touched take memory.
const QUERY_STACK_BYTES: usize = 64 << 20;

const EXAMPLES: &str = "\
Examples:
  lakecache-sql                                     a shell
  lakecache-sql -f tables.sql -c 'SELECT count(*) FROM orders' --format csv
  lakecache-sql --set warehouse=s3://lake/warehouse --mysql-listen 127.0.0.1:9030

Environment:
  LAKECACHE_<NAME>          a setting; SELECT * FROM be_configs lists them
  LAKECACHE_MYSQL_PASSWORD  without it the MySQL server stays on loopback
  LAKECACHE_ADMIN_TOKEN     without it the admin API stays on loopback
  LAKECACHE_CLUSTER_SECRET  with the settings cluster_listen and cluster_seeds, queries run on a cluster
  LAKECACHE_LOG             error, warn, info, debug or trace

A secret can also come from the file that <VARIABLE>_FILE names.";

/// SQL over lake tables, with the cache inside.
///
/// It runs the file and then each -c, and stops at the first error. Then it serves MySQL clients, if asked to.
/// With none of these it reads statements from the terminal or standard input.
#[derive(Parser)]
#[command(name = "lakecache-sql", version, after_help = EXAMPLES)]
struct Arguments {
    /// Statements to run. May be repeated
    #[arg(short, long, value_name = "SQL", allow_hyphen_values = true)]
    command: Vec<String>,

    /// A file of statements to run
    #[arg(short, long, value_name = "FILE")]
    file: Option<PathBuf>,

    /// How results are printed
    #[arg(long, value_enum, default_value = "table")]
    format: Format,

    /// Serve the MySQL protocol here. The settings tls_certificate_path and tls_key_path add TLS
    #[arg(long, value_name = "ADDR", value_parser = listen_address)]
    mysql_listen: Option<SocketAddr>,

    /// Refuse MySQL clients that do not use TLS
    #[arg(long, requires = "mysql_listen")]
    mysql_require_tls: bool,

    /// Serve the admin API and the status page here
    #[arg(long, value_name = "ADDR", value_parser = listen_address)]
    admin_listen: Option<SocketAddr>,

    /// Memory for the joins, sorts and aggregates of all queries, beside the cache's
    #[arg(long, value_name = "SIZE", default_value = "50%", value_parser = memory_size)]
    query_memory: u64,

    #[command(flatten)]
    node: NodeArgs,
}

fn memory_size(text: &str) -> Result<u64, &'static str> {
    let settings = Settings::default().with("datacache_mem_size", text);
    settings
        .map(|settings| settings.datacache_mem_size())
        .map_err(|_| "expected a size such as 8G, or a percentage")
}

/// Runs the program.
pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    node::prepare_process();
    let run = std::thread::Builder::new().stack_size(QUERY_STACK_BYTES).spawn(|| arguments.run());
    match run
        .map_err(anyhow::Error::from)
        .and_then(|thread| thread.join().map_err(|_| anyhow!("internal failure"))?)
    {
        Ok(Ending::Success) => ExitCode::SUCCESS,
        Ok(Ending::Failure) => ExitCode::FAILURE,
        Ok(Ending::Signal(number)) => ExitCode::from(128 + number),
        Err(error) => {
            print::note(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

/// Wraps an error whose text already includes its causes, so that they are not printed twice.
fn plain(error: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("{error}")
}

impl Arguments {
    fn run(self) -> Result<Ending> {
        node::init_logging(if self.mysql_listen.is_some() { "info" } else { "warn" }).map_err(plain)?;
        let io = Builder::new_multi_thread().thread_name("io").enable_all().build()?;
        let queries = Builder::new_multi_thread()
            .thread_name("query")
            .thread_stack_size(QUERY_STACK_BYTES)
            .enable_all()
            .build()?;
        let cache = self.node.open_cache_on("lakecache-sql", io.handle().clone()).map_err(plain)?;
        let ending = queries.block_on(self.serve(&cache, io.handle()));
        io.block_on(cache.close());
        // A cancelled INSERT may still be removing its files, and a terminal's reader never ends.
        queries.block_on(crate::table::wait_for_rollbacks());
        queries.shutdown_background();
        io.shutdown_background();
        ending
    }

    async fn serve(&self, cache: &Cache, io: &Handle) -> Result<Ending> {
        let read = |path: &PathBuf| {
            std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
        };
        let scripts: Vec<_> =
            self.file.iter().map(read).chain(self.command.iter().cloned().map(Ok)).collect::<Result<_>>()?;
        let stores = Stores::new(cache.clone(), self.node.clone()).await.map_err(plain)?;
        let server = match self.mysql_listen {
            Some(address) => {
                Some(mysql::Server::bind(address, &cache.settings(), self.mysql_require_tls).await?)
            }
            None => None,
        };
        let (_running, stopped) = tokio::sync::oneshot::channel::<()>();
        if let Some(address) = self.admin_listen {
            let buckets = stores.buckets().await.map_err(plain)?.clone();
            let bind = Admin::bind(address, buckets, node::secret(TOKEN_VARIABLE).map_err(plain)?);
            let admin = io.spawn(bind).await?.map_err(plain)?;
            tracing::info!(admin = admin.url(), "listening");
            io.spawn(admin.serve(async { drop(stopped.await) }));
        }

        let mut cluster = None;
        if ["cluster_listen", "cluster_seeds"].iter().any(|name| cache.settings().is_given(name)) {
            let cache = cache.clone();
            let buckets = stores.buckets().await.map_err(plain)?.clone();
            cluster =
                io.spawn(async move { node::join_cluster(&cache, buckets).await }).await?.map_err(plain)?;
        }
        // A shell or a script still ends with its terminal.
        if server.is_some() {
            let reload_certificates = cluster.as_ref().map(Cluster::certificate_reloader);
            let also = move || reload_certificates.iter().for_each(|reload| reload());
            node::reload_on_hangup(self.node.clone(), cache.clone(), also).map_err(plain)?;
        }
        let builder = Session::builder(cache.clone()).with_resolver(stores).with_io_runtime(io.clone());
        let ending = self
            .run_statements(cache, builder, &scripts, server, cluster.as_ref().map(|cluster| (cluster, io)))
            .await;
        if let Some(cluster) = cluster {
            cluster.leave().await;
        }
        ending
    }

    async fn run_statements(
        &self,
        cache: &Cache,
        builder: SessionBuilder,
        scripts: &[String],
        server: Option<mysql::Server>,
        cluster: Option<(&Cluster, &Handle)>,
    ) -> Result<Ending> {
        let config = SessionConfig::new().with_default_catalog_and_schema("default_catalog", "default");
        let runtime =
            RuntimeEnvBuilder::new().with_memory_limit(self.query_memory as usize, 1.0).build_arc()?;
        let session = builder.attach_unopened(&SessionContext::new_with_config_rt(config, runtime)).await;
        let session = session.map_err(|error| plain(describe(&error)))?;
        // Until the disk index is loaded, every read would go to the origin. A server's clients wait only briefly.
        let max_wait = if server.is_some() { Duration::from_millis(500) } else { Duration::MAX };
        let _ = tokio::time::timeout(max_wait, cache.ready()).await;
        if let Some((cluster, io)) = cluster {
            let mounts = self.node.mounts().map_err(plain)?;
            let directories =
                mounts.iter().filter(|mount| mount.is_directory()).map(|mount| mount.bucket().to_owned());
            let mut state = session.context().state();
            crate::dialect::register_kernels(&mut state);
            let coordinator = Coordinator::start(cluster.services().clone(), state, directories, io)?;
            // A node that only runs a script may exit at any time, so it takes no work from others.
            if scripts.is_empty() || server.is_some() {
                coordinator.offer_to_work().await;
            }
            if server.is_none() && !cache.settings().get("cluster_seeds").map_err(plain)?.is_empty() {
                cluster.services().settled().await;
            }
            session.distribute_with(Arc::new(coordinator));
        }

        let mut shell = Shell::new(&session, self.format)?;
        if scripts.is_empty() && server.is_none() {
            return shell.read_input().await;
        }
        let ending = shell.run_scripts(scripts).await;
        if let (Ending::Success, Some(server)) = (&ending, server) {
            server.serve(session.fork(), StopSignal::listen().map_err(plain)?).await;
        }
        Ok(ending)
    }
}
