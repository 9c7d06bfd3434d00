//! The runs. `LAKECACHE_TEST_SEEDS` names one seed, whose log is then printed, or a range such as `0..500`.

use std::ops::Range;
use std::time::Duration;

use super::trace::Event;
use super::{Defence, Run};

/// This many seeds are enough for every event to occur.
const COVERING_SEEDS: u64 = 200;
const MAX_FAILURES: usize = 20;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("LAKECACHE_TEST_SEEDS") else { return 0..10 };
    let number =
        |text: &str| text.parse().expect("LAKECACHE_TEST_SEEDS is a seed, or a range such as 0..500");
    match text.split_once("..") {
        Some((start, end)) => number(start)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

#[test]
fn every_promise_holds() {
    let seeds = seeds();
    let mut failures = Vec::new();
    let mut runs = 0;
    let mut elapsed = Duration::ZERO;
    let mut totals = [(0, 0); Event::ALL.len()];
    for seed in seeds.clone() {
        let (outcome, trace) = Run { seed, without: None, with_log: seeds.end - seeds.start == 1 }.simulate();
        print!("{}", trace.log);
        runs += 1;
        elapsed += trace.elapsed;
        for ((times, seeds), count) in totals.iter_mut().zip(trace.counts) {
            *times += count;
            *seeds += u64::from(count > 0);
        }
        failures.extend(outcome.err().map(|failure| format!("seed {seed}: {failure}")));
        if failures.len() == MAX_FAILURES {
            break;
        }
    }
    println!("\nseeds: {runs}, simulated seconds: {}\n{:>12} {:>8}", elapsed.as_secs(), "times", "in seeds");
    for ((_, meaning), (times, seeds)) in Event::ALL.iter().zip(totals) {
        println!("{times:12} {seeds:8}  {meaning}");
    }
    assert!(failures.is_empty(), "`scripts/simulate SEED` prints the log of each:\n{}", failures.join("\n"));
    for ((_, meaning), (times, _)) in Event::ALL.iter().zip(totals) {
        assert!(times > 0 || runs < COVERING_SEEDS, "there were no {meaning}");
    }
}

/// Twice, and at the same time, so that neither the real clock nor shared state can go unnoticed.
#[test]
fn a_seed_repeats_its_run_exactly() {
    let mut digests = std::collections::HashSet::new();
    let seeds = seeds();
    for seed in seeds.start..seeds.start + (seeds.end - seeds.start).div_ceil(20).max(4) {
        let run = move || Run { seed, without: None, with_log: true }.simulate();
        let other = std::thread::spawn(run);
        let (outcome, trace) = run();
        let (other_outcome, other) = other.join().unwrap();
        let difference = trace.log.lines().zip(other.log.lines()).find(|(ours, theirs)| ours != theirs);
        assert!(outcome == other_outcome && trace == other, "seed {seed} ran differently: {difference:?}");
        assert!(digests.insert(trace.digest), "seed {seed} repeats another");
    }
}

/// A seed fails in the right way, does so again with its log kept, and passes with the defence in place.
fn fails_without(defence: Defence, expected: &str) {
    let run = |seed, without, with_log| Run { seed, without, with_log }.simulate().0;
    let mut failures =
        (0..COVERING_SEEDS).filter_map(|seed| Some((seed, run(seed, Some(defence), false).err()?)));
    // Other seeds may fail by another symptom, such as a range past the end of a stale version.
    let (seed, failure) =
        failures.find(|(_, failure)| failure.starts_with(expected)).expect("no seed fails in that way");
    println!("without the {defence:?}, seed {seed} is the first to fail: {failure}");
    assert_eq!(run(seed, Some(defence), true), Err(failure));
    assert_eq!(run(seed, None, false), Ok(()));
}

#[test]
fn without_the_checksum_wrong_bytes_are_caught() {
    fails_without(Defence::Checksum, "wrong bytes");
}

#[test]
fn without_the_version_check_wrong_bytes_are_caught() {
    fails_without(Defence::VersionCheck, "wrong bytes");
}

#[test]
fn without_the_start_of_a_scan_a_stale_read_is_caught() {
    fails_without(Defence::ScanStart, "a stale read");
}
