//! The admin API, over HTTP.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};

use lakecache_testkit::{Fault, Gate, random_bytes};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::node::{Node, Site, eventually, fails, send, succeeds};

const ROUTES: [&str; 11] = [
    "GET /",
    "GET /metrics",
    "GET /api/stats",
    "GET /api/status",
    "GET /api/advice",
    "GET /api/config",
    "GET /api/config/read_only",
    "PUT /api/config/read_only",
    "POST /api/flush",
    "POST /api/warm",
    "POST /api/evict",
];

#[test]
fn with_a_token_only_readyz_is_open_and_the_token_shows_nowhere() {
    let site = Site::new();
    std::fs::write(site.home.path().join("token"), "s3cret-token\r\n").unwrap();
    let mut node =
        Node::start(site.serve("").env("LAKECACHE_ADMIN_TOKEN_FILE", "token").env("LAKECACHE_LOG", "trace"));
    assert_eq!(node.get("/readyz").status, 200);
    for route in ROUTES {
        for header in ["Accept: */*", "Authorization: Bearer s3cret", "Authorization: Basic s3cret-token"] {
            assert_eq!(node.request(route, &[header], "true").status, 401, "{route} {header}");
        }
        let reply = node.request(route, &["Authorization: bearer s3cret-token", "Host: cache.test"], "false");
        assert!(matches!(reply.status, 200 | 400) && !reply.text().contains("s3cret"), "{route}");
    }
    fails(&mut site.ask(&node, "stats"), &["set LAKECACHE_ADMIN_TOKEN"]);
    fails(site.ask(&node, "stats").env("LAKECACHE_ADMIN_TOKEN", "wrong"), &["is not the token"]);
    let (value, _) =
        succeeds(site.ask(&node, "config read_only").env("LAKECACHE_ADMIN_TOKEN", "s3cret-token"));
    assert_eq!(value, "false\n");
    node.stop(Signal::TERM);
    node.logged("stopped");
    assert!(
        !node
            .log
            .iter()
            .any(|entry| ["s3cret", "origin-secret"].iter().any(|secret| entry.to_string().contains(secret)))
    );
}

#[test]
fn without_a_token_another_site_is_refused() {
    let site = Site::new();
    let node = site.start("");
    for route in ROUTES {
        for header in ["Host: other.test", "Origin: http://other.test", "Sec-Fetch-Site: cross-site"] {
            assert_eq!(node.request(route, &[header], "true").status, 403, "{route} {header}");
        }
    }
    assert_eq!(node.setting("read_only"), "false");
}

#[test]
fn a_bad_request_is_refused_with_its_cause_and_changes_nothing() {
    let site = Site::new();
    let node = site.start("");
    let before = node.get("/api/config").json();
    assert_eq!(before["datacache_disk_size"]["value"], "64M");
    assert_eq!(
        (&before["datacache_block_size"]["default"], &before["datacache_block_size"]["mutable"]),
        (&json!("256K"), &json!(false))
    );
    for (line, body, status, cause) in [
        ("PUT /api/config/datacache_mem_size", "lots", 400, "datacache_mem_size"),
        ("PUT /api/config/Disk_Low_Level", "95", 400, "Disk_Low_Level"),
        ("PUT /api/config/datacache_block_size", "1M", 400, "restart"),
        ("PUT /api/config/datacache_memsize", "1G", 400, "did you mean datacache_mem_size"),
        ("PUT /api/config/exclude_paths", &"a".repeat(65_537), 413, "exclude_paths"),
        ("GET /api/config/%3Cb%3E%ff", "", 400, "<b>"),
        ("POST /api/config/read_only", "true", 405, "PUT"),
        ("GET /api/flush", "", 405, "POST"),
        ("GET /api/nothing", "", 404, "/api/nothing"),
        ("POST /api/evict", "", 400, "bad JSON"),
        ("POST /api/evict", r#"{"location": "lake"}"#, 400, "s3://BUCKET/PREFIX"),
        ("POST /api/warm", r#"{"location": "s3://lake", "pin": 1}"#, 400, "pin_seconds"),
        ("POST /api/warm", r#"{"location": "s3://lake", "pin_seconds": 1e300}"#, 400, "pin"),
    ] {
        let reply = node.request(line, &[], body);
        assert!(
            reply.status == status && reply.text().contains(cause),
            "{line}: {} {}",
            reply.status,
            reply.text()
        );
        assert!(reply.head.contains("text/plain") && reply.head.contains("nosniff"));
    }
    assert_eq!(node.get("/api/config").json(), before);
}

#[test]
fn metrics_agree_with_the_counters() {
    let site = Site::new();
    site.origin.put("lake/a", random_bytes(1, 100_000));
    site.origin.put("lake/b.tmp", "text");
    let node = site.start("--cache-dir a\"b --set exclude_paths=*.tmp");
    for key in ["a", "b.tmp", "a"] {
        node.read(key);
        node.stats();
    }
    let stats = node.stats();
    let page = node.get("/metrics");
    let samples = page.text().lines().filter(|line| !line.starts_with('#')).map(|line| {
        let (name, value) = line.strip_prefix("lakecache_").unwrap().rsplit_once(' ').unwrap();
        (name, value.parse().unwrap())
    });
    let metrics: BTreeMap<&str, f64> = samples.clone().collect();
    assert_eq!(metrics.len(), samples.count(), "a series appears twice");
    for (name, value) in [
        ("bytes_read_total", 200_004),
        ("data_cache_read_mem_bytes_total", 100_000),
        ("origin_requests_total", site.origin.requests().len() as u64),
        ("disk_quota_bytes", 64 << 20),
        (r#"bypass_total{reason="excluded"}"#, 1),
        (r#"bypass_total{reason="unversioned"}"#, 0),
        (r#"read_latency_seconds_bucket{tier="memory",le="+Inf"}"#, stats["DataCacheReadCounter"]),
        (r#"read_latency_seconds_count{tier="disk"}"#, 0),
        (r#"read_latency_seconds_count{tier="origin"}"#, stats["OriginRequests"]),
    ] {
        assert_eq!(metrics[name], value as f64, "{name}");
    }
    assert!(metrics.keys().any(|name| name.starts_with("directory_healthy") && name.ends_with(r#"a\"b"}"#)));
}

#[test]
fn the_status_page_stands_alone_and_gets_its_data() {
    let site = Site::new();
    site.origin.put("lake/orders/day=1/a", "text");
    let node = site.start("");
    let page = node.get("/");
    assert!(page.head.contains("default-src 'none'") && page.text().contains("api/status"));
    node.read("orders/day=1/a");
    let status = || node.get("/api/status?seconds=3600").json();
    eventually(|| status()["history"].as_array().unwrap().last().is_some_and(|now| now["remote_bytes"] == 4));
    assert_eq!(
        status()["prefixes"],
        json!([{"prefix": "lake/orders/", "bytes": 4, "hit_bytes": 0, "share": 1.0}])
    );
    assert_eq!(status()["disks"][0]["healthy"], true);
}

#[test]
fn a_warm_reports_progress_and_then_its_end_or_its_failure() {
    let site = Site::new();
    let node = site.start("");
    for (key, refused) in [("a", false), ("b", true)] {
        let path = format!("lake/{key}");
        let gate = Gate::new();
        site.origin.put(&path, random_bytes(1, 1000));
        site.origin.inject(Fault::Hold(gate.clone()).under(&path));
        if refused {
            site.origin.inject(Fault::Status(403).under(&path));
        }
        let reply = send(
            &node.admin,
            "POST /api/warm",
            &[],
            &json!({"location": format!("s3://{path}")}).to_string(),
        );
        let mut lines = BufReader::new(reply).lines().filter_map(|line| line.unwrap().parse::<Value>().ok());
        let held = lines.find(|line| line["total_bytes"] == 1000).unwrap();
        assert!(held["fetched_bytes"] == 0 && held["done"] == false, "{held}");
        gate.open();
        let last = lines.last().unwrap();
        assert!(last["done"] == !refused && last["error"].is_string() == refused, "{last}");
    }
}

#[test]
fn the_memory_quota_is_zero_while_the_tier_is_off() {
    let site = Site::new();
    let node = site.start("--set datacache_mem_size=8M --set disable_storage_page_cache=true");
    assert_eq!(node.stats()["MemQuotaBytes"], 0);
    assert_eq!(node.request("PUT /api/config/disable_storage_page_cache", &[], "false").status, 200);
    assert_eq!(node.stats()["MemQuotaBytes"], 8 << 20);
}

#[test]
fn a_refusal_is_one_line_whatever_it_quotes() {
    let site = Site::new();
    let reply = site.start("").request("POST /api/evict", &[], r#"{"two\nlines": 1}"#);
    assert!(reply.status == 400 && reply.text().lines().count() == 1, "{}", reply.text());
}
