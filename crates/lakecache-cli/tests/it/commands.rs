//! The commands that talk to a node.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use lakecache_testkit::{Fault, Gate, random_bytes};
use parquet::arrow::ArrowWriter;
use rand::prelude::*;
use rustix::process::Signal;
use serde_json::Value;

use crate::node::{Process, Site, eventually, fails, succeeds};

const MIB: usize = 1 << 20;
const DISK_ONLY: &str =
    "--set disable_storage_page_cache=true --set enable_datacache_async_populate_mode=false";

#[test]
fn every_command_has_examples() {
    let site = Site::new();
    for command in ["serve", "stats", "space", "config", "warm", "evict", "advise"] {
        let (help, _) = succeeds(site.program().args([command, "--help"]));
        assert!(help.contains(&format!("Examples:\n  lakecache {command}")), "{help}");
    }
}

#[test]
fn a_missing_node_and_a_wrong_port_are_explained() {
    let site = Site::new();
    let mut node = site.start("");
    fails(site.program().args(["stats", "--admin", &node.endpoint]), &["is not a lakecache admin API"]);
    node.stop(Signal::KILL);
    fails(site.program().arg("stats").env("LAKECACHE_ADMIN_URL", &node.admin), &[&node.admin]);
}

#[test]
fn stats_show_totals_and_watch_until_their_reader_leaves() {
    let site = Site::new();
    site.origin.put("lake/a", random_bytes(1, MIB));
    let node = site.start(DISK_ONLY);
    node.read("a");
    node.read("a");
    let stats = node.stats();
    let (json, _) = succeeds(&mut site.ask(&node, "stats --json"));
    assert_eq!(
        serde_json::from_str::<BTreeMap<String, u64>>(&json).unwrap()["BytesRead"],
        stats["BytesRead"]
    );
    let (table, _) = succeeds(&mut site.ask(&node, "stats"));
    assert!(table.starts_with("State       Serving\nHit ratio   50.0% of 2.00 MiB read\n"), "{table}");

    let mut watch = Process(site.ask(&node, "stats --watch").stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(watch.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().contains("read/s"));
    node.read("a");
    assert!(lines.take(600).any(|line| line.trim_start().starts_with("100.0%")));
    assert!(watch.wait().success());
}

#[test]
fn config_resizes_both_tiers_while_they_serve() {
    let site = Site::new();
    let data = random_bytes(1, 12 * MIB);
    site.origin.put("lake/a", data.clone());
    let mut node = site.start("--set datacache_mem_size=64M");
    node.read("a");
    for (name, used) in [("datacache_mem_size", "MemUsedBytes"), ("datacache_disk_size", "DiskUsedBytes")] {
        assert!(node.stats()[used] >= data.len() as u64);
        let (result, notice) = succeeds(&mut site.ask(&node, &format!("config {name} 8mb")));
        assert_eq!(result, format!("{name} = 8M\n"));
        assert!(notice.contains("not written to the settings file"), "{notice}");
        eventually(|| node.stats()[used] <= 8 << 20);
    }
    assert!(node.read("a") == data);
    assert_eq!(node.logged("changed a setting")["from"], "64M");

    fails(&mut site.ask(&node, "config datacache_mem_size -1G"), &["datacache_mem_size", "-1G"]);
    fails(&mut site.ask(&node, "config mem_size"), &["did you mean datacache_mem_size"]);
    succeeds(&mut site.ask(&node, "config READ_ONLY=on"));
    let (listing, _) = succeeds(&mut site.ask(&node, "config"));
    let rows: Vec<Vec<_>> = listing.lines().map(|line| line.split_whitespace().collect()).collect();
    assert!(rows.contains(&vec!["datacache_mem_size", "yes", "20%", "8M"]), "{listing}");
    assert!(rows.contains(&vec!["read_only", "yes", "false", "true"]), "{listing}");
}

#[test]
fn warm_skips_what_is_cached_and_evict_removes_only_its_prefix() {
    let site = Site::new();
    for (seed, key) in ["a%20b/1", "a%20b/2", "other/1"].iter().enumerate() {
        site.origin.put(&format!("lake/{key}"), random_bytes(seed as u64, MIB));
    }
    let node = site.start("");
    let run = |words| succeeds(&mut site.ask(&node, words)).0;
    let warmed = run("warm s3://lake/a%20b/");
    assert!(warmed.contains("2.00 MiB of 2 objects") && warmed.contains("2.00 MiB fetched"), "{warmed}");
    assert!(run("warm s3://lake").contains("1.00 MiB fetched, 2.00 MiB cached already"));
    assert_eq!((node.stats()["BytesRead"], site.origin.bytes_sent()), (0, 3 << 20));

    fails(&mut site.ask(&node, "evict s3://lake/a%20b/*"), &["nothing was evicted", "wildcard"]);
    fails(&mut site.ask(&node, "evict s3://lake/mistyped/"), &["no object under s3://lake/mistyped/"]);
    fails(&mut site.ask(&node, "evict s3://mistyped/"), &["no object under s3://mistyped/"]);
    assert_eq!(run("evict s3://lake/a%20b/"), "Evicted 2.00 MiB of 2 objects.\n");
    assert_eq!(run("evict s3://lake/a%20b/"), "Evicted 0 B of 0 objects.\n");
    site.origin.take_requests();
    node.read("other/1");
    assert_eq!(site.origin.bytes_sent(), 0);
    node.read("a%2520b/1");
    assert_eq!(site.origin.bytes_sent(), 1 << 20);
}

#[test]
fn a_pin_outlives_a_restart_and_pressure_and_warm_says_what_does_not_fit() {
    let site = Site::new();
    site.origin.put("lake/pinned", random_bytes(1, 2 * MIB));
    site.origin.put("lake/large", random_bytes(2, 24 * MIB));
    let flags = format!("{DISK_ONLY} --set datacache_disk_size=16M --set datacache_eviction_policy=lru");
    let mut node = site.start(&flags);
    let (result, notices) = succeeds(&mut site.ask(&node, "warm s3://lake/pinned --pin 2h"));
    assert!(result.contains("Pinned 2.00 MiB for 2h") && notices.is_empty(), "{result}{notices}");
    node.stop(Signal::TERM);

    let node = site.start(&flags);
    fails(&mut site.ask(&node, "warm s3://lake/large"), &["does not fit"]);
    site.origin.put("lake/medium", random_bytes(3, 9 * MIB));
    fails(&mut site.ask(&node, "warm s3://lake/medium --pin 3600"), &["half of the quota"]);
    site.origin.take_requests();
    node.read("pinned");
    assert_eq!(site.origin.bytes_sent(), 0);
}

#[test]
fn warm_loads_only_the_named_columns() {
    let site = Site::new();
    let mut rng = StdRng::seed_from_u64(1);
    let column =
        |name| (name, Arc::new(Int64Array::from_iter_values((0..20_000).map(|_| rng.random()))) as ArrayRef);
    let batch = RecordBatch::try_from_iter(["a", "b", "c", "d", "e", "f", "g", "h"].map(column)).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    let file = writer.into_inner().unwrap();
    let size = file.len() as u64;
    site.origin.put("lake/t/part.parquet", file);
    site.origin.put("lake/t/_SUCCESS", "ok");
    let node = site.start("--set datacache_block_size=4K");
    succeeds(&mut site.ask(&node, "warm s3://lake/t/ --columns a,c"));
    assert!(
        (size / 4..size / 2).contains(&site.origin.bytes_sent()),
        "{} of {size}",
        site.origin.bytes_sent()
    );
    fails(&mut site.ask(&node, "warm s3://lake/t/ --columns no_such_column"), &["no_such_column"]);
}

#[test]
fn a_failed_warm_says_why() {
    let site = Site::new();
    site.origin.put("lake/a", "text");
    let mut node = site.start("");
    for (words, cause) in [
        ("warm lake/a", "s3://BUCKET/PREFIX"),
        ("warm s3://lake/none/", "no object under s3://lake/none/"),
        ("warm s3://nowhere/", "nowhere"),
        ("warm s3://lake/ --pin soon", "--pin"),
        ("warm s3://lake/ --pin 0s", "longer than 0"),
        ("warm s3://lake/ --columns a,,b", "empty"),
    ] {
        fails(&mut site.ask(&node, words), &[cause]);
    }

    let gate = Gate::new();
    site.origin.inject(Fault::Hold(gate.clone()));
    let mut warm = site.ask(&node, "warm s3://lake/");
    let warming = std::thread::spawn(move || fails(&mut warm, &["lost the connection"]));
    futures::executor::block_on(gate.reached(1));
    assert!(node.stop(Signal::TERM).success(), "a warm under way must not hold up a stop");
    warming.join().unwrap();
}

#[test]
fn advise_names_the_size_past_which_more_does_not_help() {
    let site = Site::new();
    site.origin.put("lake/a", random_bytes(1, 15 * MIB / 4));
    let node = site.start("--set block_cache_enable=false --set datacache_mem_size=1M");
    assert!(succeeds(&mut site.ask(&node, "advise")).0.contains("no advice yet"));
    node.read("a");
    assert!(succeeds(&mut site.ask(&node, "advise")).0.contains("Not enough reads yet"));
    for _ in 0..3 {
        node.read("a");
    }
    let advice: Value = serde_json::from_str(&succeeds(&mut site.ask(&node, "advise --json")).0).unwrap();
    for point in advice["curve"].as_array().unwrap() {
        assert_eq!(
            point["hit_ratio"],
            if point["capacity_bytes"] == 4 * MIB { 0.75 } else { 0.0 },
            "{point}"
        );
    }
    let (table, _) = succeeds(&mut site.ask(&node, "advise"));
    assert!(table.contains("75.0%") && table.contains("too small: 4.00 MiB would do"), "{table}");
    succeeds(&mut site.ask(&node, "config datacache_mem_size 8M"));
    assert!(succeeds(&mut site.ask(&node, "advise")).0.contains("More than 4.00 MiB does not help"));
}
