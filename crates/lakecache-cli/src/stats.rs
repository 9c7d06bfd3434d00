//! `lakecache stats`.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use lakecache::Counter::{self, *};
use tokio::time::{MissedTickBehavior, interval};

use crate::client::Client;
use crate::output::{bytes, percent, print, print_json, print_table};

const EXAMPLES: &str = "\
Examples:
  lakecache stats                             totals since the node started
  lakecache stats --watch                     a line of rates each second
  lakecache stats --json | jq .OriginBytes";

const HEADING_EVERY: usize = 20;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Stats {
    /// Print every counter, as one JSON object on a line
    #[arg(long)]
    json: bool,

    /// Print again each second, until Ctrl-C
    #[arg(long)]
    watch: bool,

    #[command(flatten)]
    client: Client,
}

/// By name, since the node may be of another version than this program.
#[derive(serde::Deserialize, serde::Serialize)]
struct Figures(BTreeMap<String, u64>);

impl Figures {
    fn of(&self, counter: Counter) -> u64 {
        self.0.get(counter.name()).copied().unwrap_or(0)
    }

    fn hit_bytes(&self) -> u64 {
        self.of(DataCacheReadBytes) + self.of(DataCacheReadPeerBytes)
    }
}

impl Stats {
    pub async fn run(self) -> Result<()> {
        let mut last: (Figures, _) = (self.client.get("/api/stats").await?, Instant::now());
        match (self.json, self.watch) {
            (true, false) => return print_json(&last.0),
            (false, false) => return print_totals(&last.0),
            (true, true) => print_json(&last.0)?,
            (false, true) => {}
        }
        let mut seconds = interval(Duration::from_secs(1));
        seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        seconds.tick().await;
        for line in 0usize.. {
            if !self.json && line.is_multiple_of(HEADING_EVERY) {
                print_line([
                    "hits",
                    "read/s",
                    "memory/s",
                    "disk/s",
                    "origin/s",
                    "requests/s",
                    "in memory",
                    "on disk",
                ])?;
            }
            seconds.tick().await;
            let now = (self.client.get("/api/stats").await?, Instant::now());
            if self.json { print_json(&now.0) } else { print_line(rates(&last.0, &now.0, now.1 - last.1)) }?;
            last = now;
        }
        Ok(())
    }
}

fn print_line(cells: [impl AsRef<str>; 8]) -> Result<()> {
    print(cells.map(|cell| format!("{:>11}", cell.as_ref())).join(" "))
}

fn rates(before: &Figures, now: &Figures, elapsed: Duration) -> [String; 8] {
    let grown = |counter| now.of(counter).saturating_sub(before.of(counter));
    let rate = |counter| (grown(counter) as f64 / elapsed.as_secs_f64()).round() as u64;
    [
        percent(now.hit_bytes().saturating_sub(before.hit_bytes()), grown(BytesRead)),
        bytes(rate(BytesRead)),
        bytes(rate(DataCacheReadMemBytes)),
        bytes(rate(DataCacheReadDiskBytes)),
        bytes(rate(OriginBytes)),
        rate(OriginRequests).to_string(),
        bytes(now.of(MemUsedBytes)),
        bytes(now.of(DiskUsedBytes)),
    ]
}

fn print_totals(figures: &Figures) -> Result<()> {
    let size = |counter| bytes(figures.of(counter));
    let row = |name: &str, text| [name.to_owned(), text];
    let summary = [
        row(
            "Hit ratio",
            format!("{} of {} read", percent(figures.hit_bytes(), figures.of(BytesRead)), size(BytesRead)),
        ),
        row("Origin", format!("{} in {} requests", size(OriginBytes), figures.of(OriginRequests))),
        row("Memory", format!("{} of {}", size(MemUsedBytes), size(MemQuotaBytes))),
        row("Disk", format!("{} of {}", size(DiskUsedBytes), size(DiskQuotaBytes))),
    ];
    print_table(&summary, &[])?;
    print("")?;
    let shown = |counter: &Counter| match (counter.name(), figures.of(*counter)) {
        (name, value) if name.ends_with("Bytes") || name == "BytesRead" => row(name, bytes(value)),
        (name, value) if name.ends_with("Timer") => row(name, format!("{:.3} s", value as f64 / 1e9)),
        (name, value) => row(name, value.to_string()),
    };
    print_table(&Counter::ALL.iter().map(shown).collect::<Vec<_>>(), &[1])
}
