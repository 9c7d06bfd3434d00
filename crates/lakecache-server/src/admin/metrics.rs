//! The counters in Prometheus's text format. The cache keeps the figures, so there is no registry:
//! each scrape writes out a snapshot.

use std::fmt::{Display, Write};

use lakecache::{DiskStatus, Histogram, Stats, Tier};

use super::messages::{ClientReport, EndpointReport, OriginState, RequestCount, Severity, Traffic};
use super::{Node, health};

pub(super) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

type DiskGauge = (&'static str, &'static str, fn(&DiskStatus) -> f64);

const DISK_GAUGES: [DiskGauge; 7] = [
    ("directory_healthy", "0 while the directory's disk is taken out.", |disk| f64::from(disk.healthy)),
    ("directory_quota_bytes", "The directory's quota.", |disk| disk.quota_bytes as f64),
    ("directory_used_bytes", "Space in use, out of that quota.", |disk| disk.used_bytes as f64),
    ("directory_pinned_bytes", "Space held by pinned blocks.", |disk| disk.pinned_bytes as f64),
    ("directory_blocks", "Blocks stored.", |disk| disk.blocks as f64),
    ("directory_queued_reads", "Reads that wait for the disk.", |disk| disk.queue as f64),
    ("directory_latency_seconds", "How long the disk takes for a read.", |disk| disk.latency.as_secs_f64()),
];

type ClientCounter = (&'static str, &'static str, fn(&ClientReport) -> u64);

const CLIENT_COUNTERS: [ClientCounter; 3] = [
    ("client_requests_total", "The client's requests.", |client| client.requests),
    ("client_denied_total", "The client's requests that got a 403.", |client| client.denied),
    ("client_sent_bytes_total", "Bytes sent to the client.", |client| client.sent_bytes),
];

pub(super) fn render(node: &Node) -> String {
    let cache = &node.cache;
    let traffic = node.traffic();
    let mut page = Page::default();
    page.family("build_info", "gauge", "The running version.");
    page.sample("", &[("version", env!("CARGO_PKG_VERSION"))], 1);
    page.family("ready", "gauge", "1 once the disk index is loaded.");
    page.sample("", &[], u8::from(cache.is_ready()));
    page.counters(&cache.stats());
    page.traffic(&traffic);
    let problems = health::check(node, &traffic).problems;
    page.family("problems", "gauge", "What the status page and `lakecache stats` report, by severity.");
    for (name, severity) in
        [("error", Severity::Error), ("warning", Severity::Warning), ("notice", Severity::Notice)]
    {
        let count = problems.iter().filter(|problem| problem.severity == severity).count();
        page.sample("", &[("severity", name)], count);
    }
    page.family(
        "read_latency_seconds",
        "histogram",
        "Time to a hit's bytes, or to a peer's or the origin's headers.",
    );
    for (name, tier) in
        [("memory", Tier::Memory), ("disk", Tier::Disk), ("peer", Tier::Peer), ("origin", Tier::Origin)]
    {
        page.histogram(name, &cache.latencies(tier));
    }
    let disks = cache.disks();
    for (name, help, value) in DISK_GAUGES {
        page.family(name, "gauge", help);
        for disk in &disks {
            page.sample("", &[("path", &disk.path.to_string_lossy())], value(disk));
        }
    }
    page.text
}

#[derive(Default)]
struct Page {
    text: String,
    /// The family that samples now belong to.
    name: String,
}

impl Page {
    fn family(&mut self, name: &str, kind: &str, help: &str) {
        self.name = format!("lakecache_{name}");
        let _ = writeln!(self.text, "# HELP {0} {help}\n# TYPE {0} {kind}", self.name);
    }

    fn sample(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl Display) {
        let escape = |value: &str| value.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
        let labels: Vec<_> =
            labels.iter().map(|(name, value)| format!("{name}=\"{}\"", escape(value))).collect();
        let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        let _ = writeln!(self.text, "{}{suffix}{labels} {value}", self.name);
    }

    fn counters(&mut self, stats: &Stats) {
        for (counter, value) in stats.iter().filter(|(counter, _)| !counter.name().starts_with("Bypass")) {
            let name = snake_case(counter.name());
            if let Some(name) = name.strip_suffix("_timer") {
                self.family(&format!("{name}_seconds_total"), "counter", counter.meaning());
                self.sample("", &[], value as f64 / 1e9);
            } else if counter.is_gauge() {
                self.family(&name, "gauge", counter.meaning());
                self.sample("", &[], value);
            } else {
                self.family(
                    &format!("{}_total", name.trim_end_matches("_counter")),
                    "counter",
                    counter.meaning(),
                );
                self.sample("", &[], value);
            }
        }
    }

    fn traffic(&mut self, traffic: &Traffic) {
        self.family("bypass_total", "counter", "Reads that went past the cache to the origin, by reason.");
        for bypass in &traffic.bypasses {
            self.sample("", &[("reason", &bypass.reason)], bypass.count);
        }
        if let Some(origin) = &traffic.origin {
            self.family("origin_healthy", "gauge", "0 while the node cannot use its origin.");
            self.sample(
                "",
                &[],
                u8::from(matches!(origin.state, OriginState::Healthy | OriginState::Unknown)),
            );
            self.requests("origin_calls_total", "Requests sent to the origin.", &origin.requests);
        }
        traffic.endpoint.iter().for_each(|endpoint| self.endpoint(endpoint));
    }

    fn endpoint(&mut self, report: &EndpointReport) {
        self.requests("requests_total", "Requests to the S3 endpoint.", &report.requests);
        for (name, kind, help, value) in [
            ("open_connections", "gauge", "Connections to the S3 endpoint.", report.open_connections),
            (
                "rejected_connections_total",
                "counter",
                "Connections past max_connections.",
                report.rejected_connections,
            ),
            (
                "unauthenticated_requests_total",
                "counter",
                "Requests from no known client.",
                report.unauthenticated_requests,
            ),
            (
                "access_log_dropped_total",
                "counter",
                "Lines that the access log lost.",
                report.dropped_log_lines,
            ),
            (
                "clients_file_valid",
                "gauge",
                "0 while the clients file has a mistake.",
                report.clients_error.is_none().into(),
            ),
        ] {
            self.family(name, kind, help);
            self.sample("", &[], value);
        }
        for (name, help, value) in CLIENT_COUNTERS {
            self.family(name, "counter", help);
            report
                .clients
                .iter()
                .for_each(|client| self.sample("", &[("client", &client.name)], value(client)));
        }
    }

    fn requests(&mut self, name: &str, help: &str, requests: &[RequestCount]) {
        self.family(name, "counter", help);
        for row in requests {
            self.sample("", &[("call", &row.call), ("status", &row.status.to_string())], row.count);
        }
    }

    fn histogram(&mut self, tier: &str, histogram: &Histogram) {
        let mut count = 0;
        for (index, reads) in histogram.buckets.iter().enumerate() {
            count += reads;
            let is_last = index + 1 == histogram.buckets.len();
            let bound = if is_last { "+Inf".to_owned() } else { ((1u64 << index) as f64 / 1e6).to_string() };
            self.sample("_bucket", &[("tier", tier), ("le", &bound)], count);
        }
        self.sample("_sum", &[("tier", tier)], histogram.sum.as_secs_f64());
        self.sample("_count", &[("tier", tier)], count);
    }
}

fn snake_case(name: &str) -> String {
    let mut snake = String::new();
    for letter in name.chars() {
        if letter.is_ascii_uppercase() && !snake.is_empty() {
            snake.push('_');
        }
        snake.push(letter.to_ascii_lowercase());
    }
    snake
}

#[test]
fn a_label_stays_text() {
    let mut page = Page { name: "m".to_owned(), ..Page::default() };
    page.sample("", &[("path", "a\\\"} 1\nb")], 2);
    assert_eq!(page.text, "m{path=\"a\\\\\\\"} 1\\nb\"} 2\n");
}
