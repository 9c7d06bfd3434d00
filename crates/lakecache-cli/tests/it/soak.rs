//! Many clients: for a long time, and on a node with few descriptors.

use std::process::{Command, Stdio};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::lake::{Change, FLAGS, Lake};
use crate::load::{Habits, Load};
use crate::node::{Node, Site, number_from_env};

const MIB: usize = 1 << 20;
const CHANGES: &[Change] = &[Change::Never, Change::ThroughNode, Change::Never, Change::AtOrigin];

#[test]
#[ignore = "takes ten minutes, or LAKECACHE_TEST_SOAK_SECONDS"]
fn reads_stay_right_and_memory_stays_flat() {
    let site = Site::new();
    let seconds = number_from_env("LAKECACHE_TEST_SOAK_SECONDS", 600);
    let memory = 256 * MIB;
    let inflight = 64 * MIB;
    let disk = 768 * MIB;
    let lake = Lake::new(&site.origin, 10 * (memory + disk), 32 * MIB, CHANGES);
    site.origin.set_delay(Duration::from_millis(20));
    let mut node = site.start(&format!(
        "{FLAGS} --cache-dir cache --set datacache_mem_size={memory} --set max_inflight_bytes={inflight} \
         --set datacache_disk_size={disk}"
    ));
    let habits = Habits {
        clients: 256,
        pause: Duration::from_millis(number_from_env("LAKECACHE_TEST_SOAK_PAUSE_MS", 1000)),
        write_pause: Duration::from_millis(50),
        burst_every: Some(Duration::from_secs(10)),
        ..Habits::default()
    };
    let load = Load::new(&lake, &node, habits);
    let resident: Vec<_> = load.during(|| {
        let sample = |_| {
            std::thread::sleep(Duration::from_secs(1));
            node.memory_bytes("VmRSS") / MIB
        };
        (0..seconds).take_while(|_| !load.has_stopped()).map(sample).collect()
    });
    let mean = |part: &[usize]| part.iter().sum::<usize>() / part.len();
    let tenths: Vec<_> = resident.chunks(resident.len().div_ceil(10)).map(mean).collect();
    let peak = node.memory_bytes("VmHWM");
    let stats = node.stats();
    println!("{} objects, {:?}\n{stats:?}", lake.objects.len(), load.tally);
    println!("resident MiB in each tenth of the run: {tenths:?}, and at the peak: {}", peak / MIB);

    assert!(peak <= memory + inflight + 100 * MIB);
    // The first fifth fills the tiers.
    assert!(tenths[2..].iter().all(|tenth| tenth.abs_diff(tenths[2]) <= tenths[2] / 10));
    assert_eq!((stats["ChecksumFailures"], stats["InflightBytes"]), (0, 0));
    assert!(node.stop(Signal::TERM).success());
    assert_eq!(site.check("cache")["damage"], json!([]));
}

#[test]
fn with_256_descriptors_excess_clients_are_told_to_retry_and_the_rest_are_served() {
    let site = Site::new();
    let lake = Lake::new(&site.origin, 32 * MIB, MIB, CHANGES);
    site.origin.set_delay(Duration::from_millis(50));
    let serve = site.serve(&format!(
        "{FLAGS} --cache-dir a --cache-dir b --set datacache_disk_size=4M --set datacache_mem_size=1M \
         --set origin_timeout_seconds=300"
    ));
    let mut limited = Command::new("/bin/sh");
    limited
        .args(["-c", r#"ulimit -n 256 && exec "$@""#, "sh"])
        .arg(serve.get_program())
        .args(serve.get_args());
    limited.env_clear().envs(serve.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let mut node = Node::start(limited.current_dir(site.home.path()).stdin(Stdio::null()));

    let pause = Duration::from_millis(50);
    let write_pause = Duration::from_millis(50);
    let load = Load::new(
        &lake,
        &node,
        Habits { clients: 300, pause, write_pause, may_be_busy: true, ..Habits::default() },
    );
    load.during(|| {
        load.await_reads(600);
        assert_eq!(node.get("/readyz").status, 200);
    });
    assert!(load.tally.turned_away.load(SeqCst) > 0);
    let stats = node.stats();
    assert!(stats["DataCacheWriteFailCounter"] == 0 && stats["DataCacheReadDiskBytes"] > 0, "{stats:?}");
    assert!(node.stop(Signal::TERM).success());
    node.logged("stopped");
    assert_eq!(node.logged("the limit on open files")["connections"], 64);
    let complaints: Vec<_> =
        node.log.iter().filter(|entry| entry.to_string().contains("Too many open files")).collect();
    assert!(complaints.is_empty(), "{complaints:?}");
}
