//! `lakecache warm`.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use http::Method;
use http_body_util::BodyExt;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use lakecache_server::admin::messages::{Location, WarmProgress, WarmRequest};

use crate::client::{Client, MAX_REPLY_BYTES};
use crate::output::{bytes, objects, print};

const EXAMPLES: &str = "\
Examples:
  lakecache warm s3://lake/orders/
  lakecache warm s3://lake/lineitem/ --columns l_orderkey,l_shipdate
  lakecache warm s3://lake/dimensions/ --pin 12h

What is cached already is skipped. Ctrl-C stops the warm, and keeps what it has loaded.
It exits with 1 unless all of the data is cached, and pinned if that was asked.";

const BAR: &str =
    "{spinner} {wide_bar} {binary_bytes} of {binary_total_bytes}, {msg}, {binary_bytes_per_sec}, {eta} left";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Warm {
    /// The objects whose keys begin with PREFIX
    #[arg(value_name = "s3://BUCKET/PREFIX")]
    location: Location,

    /// Load only these columns of Parquet files, with their footers and indexes
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    columns: Vec<String>,

    /// Protect it from eviction for this long, such as 90s, 12h or 7d. Pins take up to half of the quota
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pin: Option<Duration>,

    #[command(flatten)]
    client: Client,
}

/// A plain number is seconds, as in the settings.
fn parse_duration(text: &str) -> Result<Duration, humantime::DurationError> {
    text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text))
}

impl Warm {
    pub async fn run(self) -> Result<()> {
        let started = Instant::now();
        let warmed = self.follow().await?;
        ensure!(warmed.objects > 0, "{}", self.location.no_object());
        let total = bytes(warmed.total_bytes);
        ensure!(
            warmed.unstored_bytes == 0,
            "{} of {total} is not in the cache: the data does not fit, or is never cached (exclude_paths, or no \
             ETag). Warm less, or raise datacache_disk_size",
            bytes(warmed.unstored_bytes),
        );
        ensure!(
            self.pin.is_none() || warmed.pinned_bytes >= warmed.total_bytes,
            "all {total} is cached, but only {} is pinned, since pins take up to half of the quota. Pin less, or \
             raise datacache_disk_size",
            bytes(warmed.pinned_bytes),
        );
        print(format_args!(
            "Warmed {total} of {} in {:.1} s: {} fetched, {} cached already.",
            objects(warmed.objects),
            started.elapsed().as_secs_f64(),
            bytes(warmed.fetched_bytes),
            bytes(warmed.cached_bytes),
        ))?;
        if let Some(pin) = self.pin {
            print(format_args!(
                "Pinned {} for {}.",
                bytes(warmed.pinned_bytes),
                humantime::format_duration(pin)
            ))?;
        }
        Ok(())
    }

    /// Starts the warm and shows its progress, on a terminal, until it ends.
    async fn follow(&self) -> Result<WarmProgress> {
        let request = WarmRequest {
            location: self.location.clone(),
            columns: self.columns.iter().map(|column| column.trim().to_owned()).collect(),
            pin_seconds: self.pin.map(|pin| pin.as_secs_f64()),
        };
        let mut reply = self.client.send(Method::POST, "/api/warm", serde_json::to_vec(&request)?).await?;
        let bar = ProgressBar::new(0)
            .with_style(ProgressStyle::with_template(BAR)?)
            .with_finish(ProgressFinish::AndClear);
        let mut unread = Vec::new();
        while unread.len() <= MAX_REPLY_BYTES {
            let frame = reply.frame().await.and_then(Result::ok).with_context(|| self.client.lost())?;
            unread.extend(frame.into_data().unwrap_or_default());
            while let Some(end) = unread.iter().position(|&byte| byte == b'\n') {
                let line: Vec<_> = unread.drain(..=end).collect();
                let progress: WarmProgress =
                    serde_json::from_slice(&line).map_err(|_| self.client.not_an_admin_api())?;
                if let Some(error) = progress.error {
                    bail!("the warm stopped after {}: {error}", bytes(progress.fetched_bytes));
                } else if progress.done {
                    return Ok(progress);
                }
                bar.set_length(progress.total_bytes);
                bar.set_position(progress.cached_bytes + progress.fetched_bytes);
                bar.set_message(objects(progress.objects));
            }
        }
        Err(self.client.not_an_admin_api())
    }
}
