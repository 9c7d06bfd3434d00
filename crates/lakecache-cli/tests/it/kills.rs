//! Killing a node at random moments. `LAKECACHE_TEST_KILLS` says how often.

use std::process::Stdio;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::Duration;

use rand::prelude::*;
use rustix::process::Signal;

use crate::lake::{Change, FLAGS, Lake};
use crate::load::{Habits, Load};
use crate::node::{Process, Site, number_from_env};

#[test]
fn a_kill_at_any_moment_leaves_no_damage_and_no_wrong_byte() {
    let site = Site::new();
    let kills = number_from_env("LAKECACHE_TEST_KILLS", 6);
    let changes = [Change::Never, Change::ThroughNode, Change::AtOrigin, Change::AtOriginThenEvicted];
    let lake = Lake::new(&site.origin, 12 << 20, 1 << 20, &changes);
    let flags = format!(
        "{FLAGS} --cache-dir cache --set datacache_disk_size=4M --set datacache_mem_size=1M \
         --set datacache_block_size=64K --set populate_datacache_mode=never"
    );
    let mut reads = 0;
    let mut writes = 0;
    let mut checked = 0;
    let mut served = 0;
    let mut torn = 0;
    let mut check = |round| {
        let report = site.check("cache");
        // The kernel may end a write between two pages.
        let index_bytes = site.home.path().join("cache/lakecache.index").metadata().unwrap().len();
        let is_torn =
            |problem: &str| problem.ends_with("ends inside a frame") && index_bytes.is_multiple_of(4096);
        for damage in report["damage"].as_array().unwrap() {
            assert!(is_torn(damage["problem"].as_str().unwrap()), "after kill {round}: {report}");
            torn += 1;
        }
        assert!(report["allocated_bytes"].as_u64().unwrap() <= 6 << 20, "after kill {round}: {report}");
        checked += report["total"]["bytes"].as_u64().unwrap();
    };
    for round in 0..=kills {
        let mut rng = StdRng::seed_from_u64(round);
        if round % 4 == 3 {
            // A further kill, while it loads the index and tidies up after the last one.
            let starting = Process(site.serve(&flags).stderr(Stdio::null()).spawn().unwrap());
            sleep(Duration::from_micros(rng.random_range(0..30_000)));
            drop(starting);
            check(round);
        }
        // It stores nothing yet, so that no block which the kill left is evicted before it is read.
        let mut node = site.start(&flags);
        Load::new(&lake, &node, Habits { seed: round, ..Habits::default() }).read_everything();
        let stats = node.stats();
        assert_eq!(stats["ChecksumFailures"], 0, "after kill {round}");
        served += stats["DataCacheReadDiskBytes"];
        if round == kills {
            break;
        }

        assert_eq!(node.request("PUT /api/config/populate_datacache_mode", &[], "always").status, 200);
        let write_pause = Duration::from_millis(rng.random_range(2..100));
        let disk_sizes = &["2M", "4M", "6M"];
        let load = Load::new(
            &lake,
            &node,
            Habits { seed: round, clients: 8, write_pause, disk_sizes, ..Habits::default() },
        );
        load.during(|| {
            load.await_reads(50);
            sleep(Duration::from_micros(rng.random_range(0..400_000)));
            load.expect_death();
            if round % 5 == 4 {
                node.signal(Signal::TERM);
                sleep(Duration::from_micros(rng.random_range(0..10_000)));
            }
            node.stop(Signal::KILL);
        });
        reads += load.tally.reads.load(SeqCst);
        writes += load.tally.writes.load(SeqCst);
        check(round + 1);
    }
    println!(
        "{kills} kills under load and {} in a start, amid {reads} reads and {writes} overwrites",
        (kills + 1) / 4
    );
    println!("{} MiB checked, {} MiB read back from disk, {torn} torn frames", checked >> 20, served >> 20);
    assert!(served > 0, "nothing outlived a kill");
}
