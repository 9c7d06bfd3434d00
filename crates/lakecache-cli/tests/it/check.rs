//! `lakecache check`, and directories that are not this version's.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use lakecache_testkit::random_bytes;
use rustix::process::Signal;
use serde_json::json;

use crate::node::{Site, fails, succeeds};

fn contents(directory: &Path) -> BTreeMap<PathBuf, (Vec<u8>, SystemTime)> {
    let read = |path: PathBuf| {
        (path.clone(), (fs::read(&path).unwrap(), path.metadata().unwrap().modified().unwrap()))
    };
    fs::read_dir(directory).unwrap().map(|entry| read(entry.unwrap().path())).collect()
}

#[test]
fn it_reports_what_is_held_and_what_is_damaged_and_changes_nothing() {
    let site = Site::new();
    let segment = "lakecache-262144-0.segment";
    site.origin.put("lake/large\u{1b}", random_bytes(1, 512 << 10));
    site.origin.put("lake/inline", "text");
    site.origin.put("other/pinned", random_bytes(2, 3000));
    let mut node = site.start("--cache-dir cache");
    succeeds(&mut site.ask(&node, "warm s3://lake/"));
    succeeds(&mut site.ask(&node, "warm s3://other/ --pin 1h"));
    assert!(node.stop(Signal::TERM).success());

    let lake = format!("{}/lake", site.origin.addr());
    let directory = site.home.path().join("cache");
    let report = site.check("cache");
    let total =
        json!({"objects": 3, "blocks": 4, "bytes": 527_292, "pinned_bytes": 3000, "damaged_bytes": 0});
    assert_eq!((&report["total"], &report["stores"][&lake]["objects"]), (&total, &json!(2)));
    assert!(report["format"] == 1 && report["block_size"] == 256 << 10, "{report}");
    let (text, _) = succeeds(site.program().args(["check", "cache"]));
    assert!(
        text.contains(&lake) && text.contains("2.93 KiB") && text.ends_with("Nothing is damaged.\n"),
        "{text}"
    );

    let mut bytes = fs::read(directory.join(segment)).unwrap();
    bytes[266_240 + 200_000] ^= 1;
    fs::write(directory.join(segment), bytes).unwrap();
    let before = contents(&directory);
    assert_eq!(site.check("cache")["stores"][&lake]["damaged_bytes"], 256 << 10);
    let output = site.program().args(["check", "cache"]).output().unwrap();
    let [text, said] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    let finding = format!("{segment}: 1 block with a wrong checksum, the first at byte 266240");
    assert!(text.contains(&finding) && text.contains(r"lake/large\u{1b}"), "{text}");
    assert!(output.status.code() == Some(1) && said.contains("cache is damaged"), "{said}");
    assert!(contents(&directory) == before);
}

#[test]
fn it_refuses_a_directory_that_is_in_use_missing_or_not_ours() {
    let site = Site::new();
    let _node = site.start("--cache-dir busy");
    fs::create_dir(site.home.path().join("photos")).unwrap();
    fs::write(site.home.path().join("photos/a.jpg"), "").unwrap();
    for (directory, cause) in [
        ("busy", "a cache is using it"),
        ("missing", "No such file"),
        ("photos", "not a cache directory"),
        ("photos/a.jpg", "Not a directory"),
    ] {
        fails(site.program().args(["check", directory]), &[directory, cause]);
    }
    assert!(!site.home.path().join("missing").exists());
}

#[test]
fn a_node_warns_of_a_newer_format_and_serves_without_touching_it() {
    let site = Site::new();
    let directory = site.home.path().join("newer");
    fs::create_dir(&directory).unwrap();
    // The magic, format 1000 and their CRC32C are all that a later format is bound to.
    for name in ["lakecache.index", "lakecache.index.new", "lakecache-4096-0.segment"] {
        fs::write(directory.join(name), b"LAKECACH\xe8\x03\0\0\x61\x18\x7a\x11 and the rest").unwrap();
    }
    let before = contents(&directory);
    let data = random_bytes(1, 4000);
    site.origin.put("lake/a", data.clone());
    for (flags, quota) in [("--set datacache_persistence_enable=false", 0), ("--cache-dir ours", 64 << 20)] {
        let mut node = site.start(&format!("--cache-dir newer {flags}"));
        let warning = node.logged("running without this cache directory");
        assert!(warning["level"] == "WARN" && warning["directory"] == "newer", "{warning}");
        assert!(warning["message"].as_str().unwrap().contains("format 1000"), "{warning}");
        assert!(node.read("a") == data);
        assert_eq!(node.stats()["DiskQuotaBytes"], quota);
        succeeds(&mut site.ask(&node, "evict s3://lake/"));
        assert!(node.stop(Signal::TERM).success());
    }
    fails(site.program().args(["check", "newer"]), &["newer lakecache", "format 1000"]);
    assert!(contents(&directory) == before);
}
