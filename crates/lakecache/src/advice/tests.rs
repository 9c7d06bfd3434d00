use std::collections::HashMap;
use std::time::Duration;

use rand::prelude::*;

use super::*;
use crate::info::ObjectInfo;
use crate::policy::{Order, Standing, Weighted};
use crate::version::ObjectName;

const BLOCK: u64 = 4096;

/// A read of `bytes` from a block of `size` bytes.
#[derive(Clone, Copy)]
struct Read {
    hash: u64,
    size: u64,
    bytes: u64,
}

impl Weighted for Read {
    fn weight(&self) -> u64 {
        self.size
    }
}

/// One block in five is short.
fn trace(seed: u64, reads: usize, mut next: impl FnMut(&mut StdRng) -> u64) -> Vec<Read> {
    let mut rng = StdRng::seed_from_u64(seed);
    let read = |_| {
        let hash = mix(seed, next(&mut rng));
        let size = if hash.is_multiple_of(5) { 1 + hash % BLOCK } else { BLOCK };
        Read { hash, size, bytes: rng.random_range(1..=size) }
    };
    (0..reads).map(read).collect()
}

/// Uniform, skewed, and scans of tables of several sizes.
fn traces(blocks: u64, reads: usize) -> [Vec<Read>; 3] {
    let mut scan = 0..0;
    let scans = |rng: &mut StdRng| {
        if scan.is_empty() {
            let end = blocks >> rng.random_range(0..4);
            scan = end / 2..end;
        }
        scan.next().unwrap()
    };
    [
        trace(1, reads, |rng| rng.random_range(0..blocks)),
        trace(2, reads, |rng| (blocks as f64).powf(rng.random()) as u64),
        trace(3, reads, scans),
    ]
}

fn feed(curve: &mut Curve, trace: &[Read]) -> Advice {
    count_and_sample(curve, &mut History::new(), trace);
    Estimate::of(curve, BLOCK).unwrap().advice(0)
}

fn sampled(read: &Read) -> SampledRead {
    SampledRead { hash: read.hash, block_bytes: read.size as u32, range: 0..read.bytes as u32 }
}

fn count_and_sample(curve: &mut Curve, history: &mut History, trace: &[Read]) {
    for read in trace {
        curve.count(read.bytes);
        history.count(read.bytes);
        if read.hash < curve.threshold() {
            curve.access(&sampled(read));
            history.push(sampled(read), curve);
        }
    }
}

/// The byte hit ratio of the tiers' own LRU.
fn run_lru(trace: &[Read], capacity: u64) -> f64 {
    let mut order = Order::new();
    let mut ids = HashMap::new();
    let mut hits = 0;
    for read in trace {
        if let Some(&id) = ids.get(&read.hash) {
            hits += read.bytes;
            order.touch(id, true);
            continue;
        }
        ids.insert(read.hash, order.insert(*read));
        while curve::with_overhead(order.weight(Standing::Probation)) > capacity {
            ids.remove(&order.remove(order.victim().unwrap()).hash);
        }
    }
    hits as f64 / trace.iter().map(|read| read.bytes).sum::<u64>() as f64
}

/// A repeated scan makes a cliff, which a sample places only as well as it knows the scan's size. So
/// `tolerance` applies to the capacity too.
fn assert_near_lru(advice: &Advice, trace: &[Read], step: usize, tolerance: f64) {
    assert!(advice.curve.len() >= 40, "{advice:?}");
    for point in advice.curve.iter().rev().step_by(step) {
        let real =
            |error: f64| run_lru(trace, (point.capacity_bytes as f64 * (1.0 + error)).round() as u64) + error;
        let bounds = real(-tolerance)..=real(tolerance);
        assert!(bounds.contains(&point.hit_ratio), "{point:?} against {bounds:?}");
    }
}

#[test]
fn a_working_set_that_fits_the_sample_gives_the_exact_curve() {
    for trace in traces(400, 5000) {
        let advice = feed(&mut Curve::new(400), &trace);
        assert_eq!(advice.sample_rate, 1.0);
        assert_near_lru(&advice, &trace, 3, 1e-9);
    }
}

#[test]
fn a_sampled_curve_is_within_three_points_of_lru() {
    for trace in traces(24_000, 150_000) {
        let advice = feed(&mut Curve::new(curve::SAMPLED_BLOCKS), &trace);
        assert!(advice.sample_rate < 0.6, "{}", advice.sample_rate);
        assert_near_lru(&advice, &trace, 12, 0.03);
        let sizes: HashMap<_, _> = trace.iter().map(|read| (read.hash, read.size)).collect();
        let error = advice.working_set_bytes as f64 / sizes.values().sum::<u64>() as f64 - 1.0;
        assert!(error.abs() < 0.05, "{error}");
    }
}

#[test]
fn a_sampled_curve_is_within_five_points_of_lirs_and_slru() {
    for trace in traces(12_000, 120_000) {
        let mut curve = Curve::new(curve::SAMPLED_BLOCKS);
        let mut history = History::new();
        count_and_sample(&mut curve, &mut history, &trace);
        let reads: Vec<_> = trace.iter().map(sampled).collect();
        let numbers: HashMap<_, _> = reads.iter().map(|read| read.hash).zip(0..).collect();
        let total: u64 = trace.iter().map(|read| read.bytes).sum();
        let whole: Vec<_> = reads
            .iter()
            .map(|read| replay::Step {
                number: numbers[&read.hash],
                read,
                miss_cost: read.range.len() as f64 / total as f64,
            })
            .collect();
        let estimate = || Estimate::of(&curve, BLOCK).unwrap();
        for policy in [EvictionPolicy::Lirs, EvictionPolicy::Slru] {
            for index in [3, 8, 16].map(|below| estimate().indexes.end() - below) {
                let mut estimate = estimate();
                estimate.set_capacity_misses(&history.capacity_misses(policy, index..=index));
                let capacity = curve::capacity(index);
                let point = estimate
                    .advice(0)
                    .curve
                    .into_iter()
                    .find(|point| point.capacity_bytes == capacity)
                    .unwrap();
                let real = 1.0 - replay::run(policy, curve::without_overhead(capacity), &whole, reads.len());
                assert!((point.hit_ratio - real).abs() < 0.05, "{policy}: {point:?} against {real}");
            }
        }
    }
}

#[test]
fn the_verdict_waits_for_repeated_reads_and_names_the_size_that_a_loop_needs() {
    let advisor = Advisor::new(BLOCK);
    let version = Version::new(name("t/a"), ObjectInfo::new(300 * BLOCK), BLOCK);
    let read_in_pieces = || {
        for (block, start) in (0..300).flat_map(|block| [(block, 0), (block, 2048)]) {
            advisor.record(&version, block, start..start + 2048, true);
        }
    };
    let advice = |blocks| advisor.advice(EvictionPolicy::Lirs, blocks * BLOCK);
    assert_eq!(advice(200).verdict, Verdict::NotEnoughReads);
    read_in_pieces();
    assert_eq!(advice(200).verdict, Verdict::NotEnoughReads);
    read_in_pieces();
    assert_eq!((advice(200).verdict, advice(200).enough_bytes), (Verdict::TooSmall, 320 * BLOCK));
    assert_eq!([310, 320, 5000].map(|blocks| advice(blocks).verdict), [Verdict::LargeEnough; 3]);
}

#[test]
fn enough_is_the_hot_set_however_much_is_read_once() {
    let mut once = 1000..;
    let trace = trace(4, 16_000, |rng| match rng.random_range(0..4) {
        0 => once.next().unwrap(),
        _ => rng.random_range(0..20),
    });
    let advice = feed(&mut Curve::new(curve::SAMPLED_BLOCKS), &trace);
    assert!((20 * BLOCK..64 * BLOCK).contains(&advice.enough_bytes), "{advice:?}");
    assert!(advice.curve[0].capacity_bytes < advice.enough_bytes / 4);
    assert!(advice.curve.last().unwrap().capacity_bytes >= advice.working_set_bytes);
}

#[test]
fn old_traffic_fades_and_the_sample_recovers() {
    let mut curve = Curve::new(256);
    assert!(feed(&mut curve, &trace(5, 20_000, |rng| rng.random())).sample_rate < 0.02);
    let today = trace(6, 2000, |rng| rng.random_range(0..100));
    for _ in 0..8 {
        curve.age();
        feed(&mut curve, &today);
    }
    assert_eq!(feed(&mut curve, &[]), feed(&mut Curve::new(256), &today));
}

#[test]
fn a_rush_is_sampled_in_bounded_bursts_and_calm_traffic_in_full() {
    let mut now = Instant::now();
    let mut bursts = BurstLimiter::new(now);
    let mut sampler = ReadSampler::new(now);
    let mut run = |reads: u64, gap: Duration| {
        let mut taken = 0;
        let mut counted = 0;
        let mut one_in = sampler.advance(now);
        for read in 0..reads {
            now += gap;
            if !bursts.is_paused() {
                taken += 1;
                bursts.count();
            }
            bursts.advance(now);
            if read.is_multiple_of(one_in) {
                counted += 1;
                sampler.count();
                one_in = sampler.advance(now);
            }
        }
        (taken, counted)
    };
    run(400_000, Duration::from_micros(5));
    let (taken, counted) = run(800_000, Duration::from_micros(5));
    assert!((32_000..100_000).contains(&taken) && (4000..18_000).contains(&counted), "{taken} {counted}");
    run(5000, Duration::from_millis(1));
    assert_eq!(run(5000, Duration::from_millis(1)), (5000, 5000));
}

fn name(key: &str) -> ObjectName {
    ObjectName { store: "http://origin/lake".into(), key: key.into() }
}

#[test]
fn a_table_is_one_prefix() {
    let long = format!("a/{}/b", "x".repeat(300));
    for (key, folder) in [
        ("a", ""),
        ("t/_delta_log/0.json", "t/"),
        ("t/x=1.csv", "t/"),
        ("db/t/day=1/h/f", "db/t/"),
        ("a/b/c/d/e/f", "a/b/c/d/"),
        (&long, "a/"),
    ] {
        assert_eq!(report_prefix(key), folder);
    }
}

#[test]
fn a_busy_prefix_stands_out_among_thousands() {
    let mut prefixes = Prefixes::default();
    for index in 0..5000 {
        prefixes.add(&name(&format!("{index}/file")), 100, false);
        if index >= 1000 && index % 10 == 0 {
            prefixes.add(&name("busy/file"), 100, index % 20 == 0);
        }
    }
    prefixes.age();
    let busiest = &prefixes.busiest()[0];
    assert_eq!((&*busiest.prefix, busiest.bytes, busiest.hit_bytes), ("lake/busy/", 20_000, 10_000));
}

#[test]
fn the_advisor_follows_reads() {
    let advisor = Advisor::new(BLOCK);
    assert_eq!(advisor.advice(EvictionPolicy::Lru, 0).curve, []);
    let version = Version::new(name("t/a"), ObjectInfo::new(64 * BLOCK), BLOCK);
    for read in 0..256 {
        advisor.record(&version, read % 64, 0..10, read >= 64);
    }
    let advice = advisor.advice(EvictionPolicy::Lru, 0);
    // A quota of just the blocks' size does not hold them all.
    assert_eq!((advice.working_set_bytes, advice.enough_bytes), (64 * BLOCK, 72 * BLOCK));
    let ratios: Vec<_> = advice.curve.iter().rev().take(2).map(|point| point.hit_ratio).collect();
    assert_eq!(ratios, [0.75, 0.0], "a loop hits only if all of it fits");
    let expected = PrefixTraffic { prefix: "lake/t/".into(), bytes: 2560, hit_bytes: 1920, share: 1.0 };
    assert_eq!(advisor.busiest_prefixes(), [expected]);
}
