//! Figures in the units that people read.

use std::time::Duration;

pub(crate) fn bytes(count: u64) -> String {
    const UNITS: [&str; 5] = ["B", "KB", "MB", "GB", "TB"];
    let power = (count.max(1).ilog2() / 10).min(4);
    format!("{:.3} {}", count as f64 / (1u64 << (10 * power)) as f64, UNITS[power as usize])
}

pub(crate) fn count(count: u64) -> String {
    match count {
        0..1_000 => count.to_string(),
        1_000..1_000_000 => format!("{:.3}K ({count})", count as f64 / 1e3),
        _ => format!("{:.3}M ({count})", count as f64 / 1e6),
    }
}

pub(crate) fn time(time: Duration) -> String {
    match time.as_nanos() {
        nanos @ 0..1_000 => format!("{nanos}ns"),
        nanos @ 1_000..1_000_000 => format!("{:.3}us", nanos as f64 / 1e3),
        nanos @ 1_000_000..1_000_000_000 => format!("{:.3}ms", nanos as f64 / 1e6),
        _ => format!("{:.3}s", time.as_secs_f64()),
    }
}
