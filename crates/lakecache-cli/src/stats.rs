//! `lakecache stats`.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use lakecache::Counter::{self, *};
use lakecache_server::admin::messages::{Health, Space, Traffic};
use tokio::time::{MissedTickBehavior, interval};

use crate::client::Client;
use crate::output::{bytes, escape_controls, note, percent, print, print_json, print_table};

const EXAMPLES: &str = "\
Examples:
  lakecache stats                             its state, and totals since it started
  lakecache stats --watch                     a line of rates each second
  lakecache stats --json | jq .OriginBytes";

const HEADINGS: [&str; 8] =
    ["hits", "read/s", "memory/s", "disk/s", "origin/s", "requests/s", "in memory", "on disk"];
const HEADING_EVERY: usize = 20;
const LARGEST_SHOWN: usize = 3;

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
        let figures: Figures = self.client.get("/api/stats").await?;
        match (self.json, self.watch) {
            (_, true) => self.watch(figures).await,
            (true, false) => print_json(&figures),
            (false, false) => {
                let health = self.client.get("/api/health").await?;
                let traffic = self.client.get("/api/traffic").await?;
                let space = self.client.get("/api/space").await?;
                print_table(&summary(&figures, &health, &traffic, &space), &[])?;
                print("")?;
                print_counters(&figures)
            }
        }
    }

    async fn watch(&self, mut before: Figures) -> Result<()> {
        let mut taken_at = Instant::now();
        let mut state = Health::SERVING.to_owned();
        if self.json {
            print_json(&before)?;
        }
        let mut seconds = interval(Duration::from_secs(1));
        seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        seconds.tick().await;
        for line in 0usize.. {
            if !self.json && line.is_multiple_of(HEADING_EVERY) {
                print_line(HEADINGS)?;
            }
            seconds.tick().await;
            let now: Figures = self.client.get("/api/stats").await?;
            let elapsed = std::mem::replace(&mut taken_at, Instant::now()).elapsed();
            if self.json { print_json(&now) } else { print_line(rates(&before, &now, elapsed)) }?;
            before = now;

            let health: Health = self.client.get("/api/health").await?;
            if health.state != state {
                state_lines(&health).iter().for_each(note);
                state = health.state;
            }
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

/// Each problem with what to do about it, the worst first.
fn state_lines(health: &Health) -> Vec<String> {
    if health.problems.is_empty() {
        return vec![health.state.clone()];
    }
    let lines = health.problems.iter().flat_map(|problem| {
        [problem.state.clone(), format!("  {}", problem.detail), format!("  {}", problem.advice)]
    });
    lines.map(|line| escape_controls(&line)).collect()
}

/// The reasons for reads past the cache, the most frequent first. A header or parameter is named if it is known.
fn bypasses(traffic: &Traffic) -> String {
    let causes = traffic.endpoint.iter().flat_map(|endpoint| &endpoint.bypass_causes);
    let mut reasons: Vec<_> =
        causes.filter(|row| !row.cause.is_empty()).map(|row| (row.count, &row.cause)).collect();
    let named: u64 = reasons.iter().map(|(count, _)| count).sum();
    for bypass in &traffic.bypasses {
        let listed = if bypass.reason == "requested" { named } else { 0 };
        reasons.push((bypass.count.saturating_sub(listed), &bypass.reason));
    }
    reasons.retain(|&(count, _)| count > 0);
    reasons.sort_by_key(|&(count, _)| std::cmp::Reverse(count));
    let total: u64 = reasons.iter().map(|(count, _)| count).sum();
    let reasons: Vec<_> = reasons.iter().map(|(count, reason)| format!("{count} {reason}")).collect();
    match total {
        0 => "no reads".to_owned(),
        1 => format!("1 read: {}", reasons.join(", ")),
        _ => format!("{total} reads: {}", reasons.join(", ")),
    }
}

fn summary(figures: &Figures, health: &Health, traffic: &Traffic, space: &Space) -> Vec<[String; 2]> {
    let size = |counter| bytes(figures.of(counter));
    let tier = |used, quota| match figures.of(quota) {
        0 => "off".to_owned(),
        _ => format!("{} of {}", size(used), size(quota)),
    };
    let hit_ratio = percent(figures.hit_bytes(), figures.of(BytesRead));
    let prefetched = match percent(figures.of(PrefetchUsedBytes), figures.of(PrefetchBytes)) {
        _ if figures.of(PrefetchBytes) == 0 => bytes(0),
        used => format!("{}, of which {used} was read", size(PrefetchBytes)),
    };
    let largest = space.prefixes.iter().filter(|row| row.objects > 0).take(LARGEST_SHOWN).map(|row| {
        format!("s3://{}  {}", escape_controls(&row.prefix), bytes(row.disk_bytes.max(row.memory_bytes)))
    });

    let mut rows = Vec::new();
    let mut add = |name: &str, lines: &[String]| {
        let names = std::iter::once(name).chain(std::iter::repeat(""));
        rows.extend(names.zip(lines).map(|(name, line)| [name.to_owned(), line.clone()]));
    };
    add("State", &state_lines(health));
    add("Hit ratio", &[format!("{hit_ratio} of {} read", size(BytesRead))]);
    add("Served", &[format!("{} from cache", bytes(figures.hit_bytes()))]);
    add(
        "Fetched",
        &[format!("{} from the origin, in {} requests", size(OriginBytes), figures.of(OriginRequests))],
    );
    add("Prefetched", &[prefetched]);
    add("Bypassed", &[bypasses(traffic)]);
    add("Memory", &[tier(MemUsedBytes, MemQuotaBytes)]);
    add("Disk", &[tier(DiskUsedBytes, DiskQuotaBytes)]);
    add("Largest", &largest.collect::<Vec<_>>());
    rows
}

fn print_counters(figures: &Figures) -> Result<()> {
    let row = |name: &str, text| [name.to_owned(), text];
    let shown = |counter: &Counter| match (counter.name(), figures.of(*counter)) {
        (name, value) if name.ends_with("Bytes") || name == "BytesRead" => row(name, bytes(value)),
        (name, value) if name.ends_with("Timer") => row(name, format!("{:.3} s", value as f64 / 1e9)),
        (name, value) => row(name, value.to_string()),
    };
    print_table(&Counter::ALL.iter().map(shown).collect::<Vec<_>>(), &[1])
}
