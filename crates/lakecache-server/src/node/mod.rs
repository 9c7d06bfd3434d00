//! The start-up that both programs share: flags, settings, the default
//! cache directory, secrets, logging and signals.

mod cluster;
mod process;
mod signals;

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

pub use cluster::join_cluster;
use lakecache::{Cache, CacheBuilder, Error, ErrorKind, Result, Settings};
use lakecache_orc::OrcPrefetcher;
use lakecache_parquet::ParquetPrefetcher;
pub use process::{init_logging, prepare_process};
pub use signals::{StopSignal, reload_on_hangup};
use tracing::{info, warn};

pub use crate::secret::secret;
use crate::settings::ServerSettings;
use crate::{Buckets, Mount, S3Service};

/// The flags that say what a node reads and how it caches it.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct NodeArgs {
    /// An S3-compatible endpoint, all of whose buckets are served [default: from the AWS configuration,
    /// unless there is a mount]
    #[arg(long, value_name = "URL")]
    pub origin: Option<String>,

    /// Serve a gs://, az://, hdfs://, s3:// or http(s):// location, or a directory, as a bucket. May be
    /// repeated
    #[arg(long, value_name = "BUCKET=URL")]
    pub mount: Vec<String>,

    /// A directory for the disk tier. May be repeated [default: in the user's cache directory]
    #[arg(long, value_name = "DIR")]
    pub cache_dir: Vec<PathBuf>,

    /// A file of `name = value` settings
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// One setting, which beats `LAKECACHE_<NAME>` variables and the file. May be repeated
    #[arg(long, value_name = "NAME=VALUE")]
    pub set: Vec<String>,
}

impl NodeArgs {
    /// The file, then variables, then flags.
    pub fn settings(&self) -> Result<Settings> {
        let invalid = |message: String| Error::new(ErrorKind::InvalidSetting, message);
        let from_file = self.config.iter().try_fold(Settings::default(), Settings::with_file)?;
        let mut settings = from_file.with_env()?;
        for assignment in &self.set {
            let (name, value) = (assignment.split_once('='))
                .ok_or_else(|| invalid(format!("--set {assignment:?} has no value: write NAME=VALUE")))?;
            settings.set(name, value)?;
            if !self.cache_dir.is_empty() && name.trim().eq_ignore_ascii_case("datacache_disk_path") {
                return Err(invalid(format!("--cache-dir and --set {name} say the same thing: give one")));
            }
        }
        if !self.cache_dir.is_empty() {
            settings = settings.with_directories(&self.cache_dir);
        }
        settings.validate()?;
        Ok(settings)
    }

    /// Opens the cache, with Parquet prefetch. Given no directory it uses `program`'s default one, or
    /// runs from memory if that cannot be had.
    pub fn open_cache(&self, program: &str) -> Result<Cache> {
        self.open_cache_with(program, |builder| builder)
    }

    /// Like [`open_cache`](Self::open_cache), with fetches on `runtime`.
    pub fn open_cache_on(&self, program: &str, runtime: tokio::runtime::Handle) -> Result<Cache> {
        self.open_cache_with(program, |builder| builder.runtime(runtime.clone()))
    }

    fn open_cache_with(&self, program: &str, adjust: impl Fn(CacheBuilder) -> CacheBuilder) -> Result<Cache> {
        let open = |settings| {
            adjust(Cache::builder(settings))
                .prefetcher(ParquetPrefetcher::new())
                .prefetcher(OrcPrefetcher::new())
                .build()
        };
        let settings = self.settings()?;
        let wants_disk = settings.datacache_enable() && settings.block_cache_enable();
        if !wants_disk || settings.is_given("datacache_disk_path") {
            return open(settings);
        }
        let Some(directory) = user_cache_directory().map(|root| root.join("lakecache").join(program)) else {
            warn!(
                "running from memory only, as there is no home directory: give --cache-dir for a disk tier"
            );
            return open(settings);
        };
        match open(settings.clone().with_directories([&directory])) {
            Err(error) if error.kind() == ErrorKind::Directory => {
                warn!(%error, "running from memory only: give --cache-dir for a disk tier");
                open(settings)
            }
            opened => opened.inspect(|_| {
                info!(
                    ?directory,
                    "using the default cache directory: --cache-dir moves it, datacache_disk_size bounds it"
                );
            }),
        }
    }

    /// The parsed `--mount` flags.
    pub fn mounts(&self) -> Result<Vec<Mount>> {
        self.mount.iter().map(|mount| mount.parse()).collect()
    }

    /// The buckets of the origin and the mounts. Mounts alone imply no origin.
    pub async fn buckets(&self, cache: &Cache) -> Result<Buckets> {
        let mounts = self.mounts()?;
        if self.origin.is_some() || mounts.is_empty() {
            let origin = S3Service::from_env(self.origin.as_deref()).await?;
            return Buckets::new(cache.clone(), Some(origin), mounts);
        }
        let mounts = futures::future::try_join_all(mounts.into_iter().map(Mount::with_s3_from_env));
        Buckets::new(cache.clone(), None, mounts.await?)
    }
}

/// Logs the origin and where its credentials come from, and makes sure that they are tried soon, so that a node
/// that cannot work says so though no client has come.
pub async fn check_origin(buckets: Buckets) {
    /// A client's request tests the credentials too, so the probe is skipped if one arrives within this time.
    const PROBE_DELAY: Duration = Duration::from_secs(2);

    let Some(origin) = buckets.service() else { return };
    // A failure is logged, and shows in the origin's health.
    let _ = origin.credentials("").await;
    let report = origin.report();
    info!(
        url = report.url,
        credentials = report.credentials.as_deref().unwrap_or("none"),
        "using the origin"
    );
    tokio::time::sleep(PROBE_DELAY).await;
    let settings = buckets.cache().settings();
    if settings.enable_origin_probe() && origin.report().requests.is_empty() {
        buckets.count_service_request();
        let _ = tokio::time::timeout(settings.origin_timeout_seconds(), origin.probe()).await;
        info!(state = ?origin.report().state, "tried the origin");
    }
}

fn user_cache_directory() -> Option<PathBuf> {
    let chosen = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let usual = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };
    chosen.or_else(|| Some(std::env::home_dir().filter(|home| home.is_absolute())?.join(usual)))
}

/// Parses the value of a `--listen` flag, which may name its host.
pub fn listen_address(text: &str) -> Result<SocketAddr, String> {
    let expected = |cause: String| format!("{cause}: expected HOST:PORT, such as 127.0.0.1:9400");
    let addresses = text.to_socket_addrs().map_err(|error| expected(error.to_string()))?;
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| expected("the host has no address".to_owned()))
}
