//! Starting and stopping a node.

use std::fs;

use lakecache_testkit::random_bytes;
use rustix::process::Signal;

use crate::node::{Node, Site, fails};

#[test]
fn a_signal_stops_it_cleanly_and_the_cache_outlives_it() {
    let site = Site::new();
    for (seed, signal) in [(1, Signal::TERM), (2, Signal::INT)] {
        let key = seed.to_string();
        let data = random_bytes(seed, 3 << 20);
        site.origin.put(&format!("lake/{key}"), data.clone());
        let mut node = site.start("--cache-dir cache");
        assert!(node.read(&key) == data);
        assert!(node.stop(signal).success());
        node.logged("stopped");

        site.origin.take_requests();
        assert!(site.start("--cache-dir cache").read(&key) == data);
        assert_eq!(site.origin.bytes_sent(), 0);
    }
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let site = Site::new();
    let file = "metadata_ttl_seconds = 1\r\nserve_stale_seconds = 1\r\norigin_max_retries = 1\r\n";
    fs::write(site.home.path().join("be.conf"), file).unwrap();
    let mut command = site.serve("--config be.conf --set metadata_ttl_seconds=3");
    let node = Node::start(
        command.env("LAKECACHE_METADATA_TTL_SECONDS", "2").env("LAKECACHE_SERVE_STALE_SECONDS", "2"),
    );
    let values =
        ["metadata_ttl_seconds", "serve_stale_seconds", "origin_max_retries"].map(|name| node.setting(name));
    assert_eq!(values, ["3", "2", "1"]);
}

#[test]
fn bad_input_stops_the_start_and_names_its_cause() {
    let site = Site::new();
    fs::write(site.home.path().join("be.conf"), "# sizes\ndatacache_memsize = 1G\n").unwrap();
    let taken = site.origin.addr().to_string();
    for (flags, parts) in [
        ("--config be.conf", &["be.conf, line 2", "did you mean datacache_mem_size"][..]),
        ("--config missing.conf", &["missing.conf"]),
        ("--set Disk_Low_Level=85", &["Disk_Low_Level"]),
        ("--set read_only", &["read_only", "NAME=VALUE"]),
        ("--cache-dir a --set datacache_disk_path=b", &["--cache-dir", "datacache_disk_path"]),
        ("--cache-dir be.conf", &["be.conf"]),
        ("--mount lake", &["BUCKET=URL"]),
        ("--listen 9400", &["HOST:PORT"]),
        (&format!("--listen {taken}"), &[&taken]),
        (&format!("--admin-listen {taken}"), &[&taken, "--admin-listen"]),
        ("--admin-listen 0.0.0.0:0", &["LAKECACHE_ADMIN_TOKEN", "loopback"]),
    ] {
        fails(&mut site.serve(flags), parts);
    }
    for (variable, value) in [
        ("LAKECACHE_READ_ONLY", "perhaps"),
        ("LAKECACHE_REED_ONLY", "true"),
        ("LAKECACHE_LOG", "loud"),
        ("LAKECACHE_LOG_FORMAT", "xml"),
        ("LAKECACHE_ADMIN_TOKEN", ""),
        ("LAKECACHE_ADMIN_TOKEN", "two words"),
        ("LAKECACHE_ADMIN_TOKEN_FILE", "missing"),
    ] {
        fails(site.serve("").env(variable, value), &[variable]);
    }
    let said = fails(&mut site.serve("--set admin_token=hunter2"), &["LAKECACHE_ADMIN_TOKEN"]);
    assert!(!said.contains("hunter2"), "{said}");
}

#[test]
fn a_second_node_runs_from_memory_unless_it_asked_for_the_directory() {
    let site = Site::new();
    site.origin.put("lake/a", "text");
    let mut first = site.start("");
    let directory = first.setting("datacache_disk_path").as_str().unwrap().to_owned();
    assert!(directory.starts_with(site.home.path().to_str().unwrap()), "{directory}");
    assert!(first.logged("using the default cache directory").to_string().contains(&directory));
    assert_eq!(first.stats()["DiskQuotaBytes"], 64 << 20);

    let mut second = site.start("");
    assert!(second.logged("running from memory only").to_string().contains(&directory));
    assert_eq!([second.read("a"), second.read("a")], [b"text"; 2]);
    let stats = second.stats();
    assert_eq!((stats["DiskQuotaBytes"], stats["DataCacheReadMemBytes"]), (0, 4));

    fails(site.serve("").args(["--cache-dir", &directory]), &[&directory]);
}

#[test]
fn mounts_alone_need_no_origin() {
    let site = Site::new();
    fs::create_dir(site.home.path().join("data")).unwrap();
    fs::write(site.home.path().join("data/a"), "text").unwrap();
    let flags = "serve --mount lake=data --listen localhost:0 --admin-listen localhost:0 --set block_cache_enable=false";
    assert_eq!(Node::start(site.program().args(flags.split(' '))).read("a"), b"text");
    assert!(site.origin.requests().is_empty());
    assert!(!site.home.path().join(".cache").exists());
}
