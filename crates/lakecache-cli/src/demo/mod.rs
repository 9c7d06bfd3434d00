//! `lakecache demo`: one query over a generated table of many files, directly and through the cache.
//!
//! The origin is our own endpoint over a directory with its cache off, behind a [`Link`] that makes it distant.

mod data;
mod link;
mod query;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use lakecache::{Cache, CachedStore, Settings};
use lakecache_parquet::ParquetPrefetcher;
use lakecache_server::mount::{Mount, open_location};
use lakecache_server::node::StopSignal;
use lakecache_server::{Buckets, Endpoint, EndpointOptions, S3Service};
use object_store::ObjectStore;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::output;
use link::Link;

const BUCKET: &str = "lineitem";

const NEXT_STEPS: &str = "\
To read your own bucket, start a node with your usual AWS credentials:

    lakecache serve

and point DuckDB at it:

    CREATE SECRET (TYPE s3, ENDPOINT '127.0.0.1:9400', URL_STYLE 'path', USE_SSL false);
    SELECT count(*) FROM 's3://your-bucket/your-table/*.parquet';";

const EXAMPLES: &str = "\
Examples:
  lakecache demo
  lakecache demo --scale 0.1 --delay 100ms   less data, from further away";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Demo {
    /// The TPC-H scale factor, from 0.001 to 10. At 1 the table takes about 230 MB of temporary space
    #[arg(long, default_value_t = 1.0, value_parser = scale_factor)]
    scale: f64,

    /// How long the origin takes to start each reply
    #[arg(long, value_name = "DURATION", default_value = "30ms", value_parser = humantime::parse_duration)]
    delay: Duration,
}

fn scale_factor(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|scale| (0.001..=10.0).contains(scale))
        .ok_or("it must be a number from 0.001 to 10")
}

impl Demo {
    pub async fn run(self) -> Result<()> {
        let stop = StopSignal::listen()?;
        let folder = tempfile::Builder::new().prefix("lakecache-demo-").tempdir();
        let folder = folder.context("cannot create a temporary directory (TMPDIR names the place)")?;
        tokio::select! {
            outcome = self.run_in(folder.path()) => outcome,
            () = stop.received() => bail!("interrupted"),
        }
    }

    async fn run_in(&self, folder: &Path) -> Result<()> {
        let table = folder.join(BUCKET);
        let scale = self.scale;
        let mount: Mount = format!("{BUCKET}={}", table.display()).parse()?;
        output::note(format_args!("Generating TPC-H lineitem at scale factor {scale}..."));
        let progress = progress_bar("generating", (data::ROWS_AT_SCALE_1 * scale) as u64);
        let data::Table { rows, files, bytes } =
            tokio::task::spawn_blocking(move || data::generate(&table, scale, &progress)).await??;

        let no_cache = Cache::new(Settings::default().with("datacache_enable", "false")?)?;
        let origin = Node::serve(no_cache, None, vec![mount]).await?;
        let link = Link::start(origin.addr, self.delay).await?;
        output::print(format_args!(
            "TPC-H query 6 over {rows} rows, in {files} Parquet files of {:.0} MB in all, partitioned by year.\n\
             The client lists the table and reads {} files at a time.\n\
             The origin is {} ms away and sends {:.0} MB/s on each connection.",
            bytes as f64 / 1e6,
            query::FILES_AT_ONCE,
            self.delay.as_millis(),
            link::BYTES_PER_SECOND / 1e6,
        ))?;
        let mut runs = Runs { link, rows, direct: None };
        runs.through_the_endpoint(&folder.join("cache")).await?;
        runs.in_process().await?;
        let revenue = runs.direct.map_or(0, |(revenue, _)| revenue);
        output::print(format_args!(
            "\nEvery run gave the revenue {}.{:04}.",
            revenue / 10_000,
            revenue % 10_000
        ))?;
        output::print(format_args!("\n{NEXT_STEPS}"))
    }
}

struct Runs {
    link: Arc<Link>,
    rows: u64,
    /// The first run's answer and time.
    direct: Option<(i128, Duration)>,
}

impl Runs {
    async fn through_the_endpoint(&mut self, cache_dir: &Path) -> Result<()> {
        heading("An ordinary S3 client")?;
        self.plain_run("direct", self.link.addr).await?;
        let settings = Settings::default().with("datacache_disk_size", "2G")?.with_directories([cache_dir]);
        let without_prefetch = Settings::default().with("enable_prefetch", "false")?;
        let starts = [
            (without_prefetch, &["cold, without prefetch"][..]),
            (settings.clone(), &["through lakecache, cold", "through lakecache, warm"]),
            (settings, &["after a restart"]),
        ];
        for (settings, runs) in starts {
            let cache = Cache::builder(settings).prefetcher(ParquetPrefetcher::new()).build()?;
            cache.ready().await;
            let node = Node::serve(cache, Some(s3_service(self.link.addr)?), Vec::new()).await?;
            for name in runs {
                self.plain_run(name, node.addr).await?;
            }
            node.stop().await?;
        }
        Ok(())
    }

    async fn in_process(&mut self) -> Result<()> {
        heading("The library's Parquet reader")?;
        let store = CachedStore::new(&Cache::new(Settings::default())?, BUCKET, s3_client(self.link.addr)?);
        for name in ["cold", "warm"] {
            self.run(name, async |progress| query::with_batch_stream(&store, progress).await).await?;
            lakecache_parquet::pages_built().await;
        }
        Ok(())
    }

    async fn plain_run(&mut self, name: &str, endpoint: SocketAddr) -> Result<()> {
        let store = s3_client(endpoint)?;
        self.run(name, async |progress| query::with_plain_reader(&store, progress).await).await
    }

    async fn run(&mut self, name: &str, query: impl AsyncFnOnce(&ProgressBar) -> Result<i128>) -> Result<()> {
        let progress = progress_bar(name, self.rows);
        let start = Instant::now();
        let answer = query(&progress).await.with_context(|| format!("the run {name:?} failed"))?;
        let time = start.elapsed();
        let (requests, bytes) = self.link.take_traffic();
        progress.finish_and_clear();
        let (direct_answer, direct_time) = *self.direct.get_or_insert((answer, time));
        ensure!(
            answer == direct_answer,
            "the run {name:?} gave {answer}, and the direct one {direct_answer}"
        );
        output::print(format_args!(
            "  {name:<26} {:>7.2} s {:>8.1}x {requests:>16} {:>10.1}",
            time.as_secs_f64(),
            direct_time.div_duration_f64(time),
            bytes as f64 / 1e6,
        ))
    }
}

fn heading(title: &str) -> Result<()> {
    output::print(format_args!(
        "\n{title:<28} {:>9} {:>9} {:>16} {:>10}",
        "time", "speed", "origin requests", "origin MB"
    ))
}

fn progress_bar(name: &str, rows: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("  {msg:26} {bar:36} {percent:>3}%").expect("a valid template");
    ProgressBar::new(rows)
        .with_style(style)
        .with_message(name.to_owned())
        .with_finish(ProgressFinish::AndClear)
}

/// Fixed keys, so that the user's AWS configuration is never read. Nothing checks them.
fn s3_service(addr: SocketAddr) -> Result<S3Service> {
    Ok(S3Service::with_keys(&format!("http://{addr}"), "us-east-1", "demo", "demo")?)
}

fn s3_client(addr: SocketAddr) -> Result<Arc<dyn ObjectStore>> {
    Ok(open_location(&format!("s3://{BUCKET}"), &s3_service(addr)?)?.store)
}

/// An endpoint on a free loopback port. Dropping it stops it too.
struct Node {
    addr: SocketAddr,
    cache: Cache,
    stop: oneshot::Sender<()>,
    serving: JoinHandle<()>,
}

impl Node {
    async fn serve(cache: Cache, origin: Option<S3Service>, mounts: Vec<Mount>) -> Result<Self> {
        let buckets = Buckets::new(cache.clone(), origin, mounts)?;
        let endpoint =
            Endpoint::bind((Ipv4Addr::LOCALHOST, 0).into(), buckets, EndpointOptions::default()).await?;
        let addr = endpoint.local_addr();
        let (stop, stopped) = oneshot::channel();
        Ok(Self {
            addr,
            cache,
            stop,
            serving: tokio::spawn(endpoint.serve(async { stopped.await.unwrap_or(()) })),
        })
    }

    async fn stop(self) -> Result<()> {
        drop(self.stop);
        self.serving.await?;
        self.cache.close().await;
        Ok(())
    }
}
