//! `lakecache demo`, on a small table.

use std::process::{Command, Output};

fn demo(temporary: &std::path::Path, flags: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lakecache"));
    command.env_clear().env("TMPDIR", temporary).env("AWS_EC2_METADATA_DISABLED", "true");
    command.arg("demo").args(flags).output().unwrap()
}

#[test]
fn every_run_gives_the_known_answer_and_only_cold_ones_fetch_data() {
    let temporary = tempfile::tempdir().unwrap();
    let output = demo(temporary.path(), &["--scale", "0.01", "--delay", "1ms"]);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let printed = String::from_utf8(output.stdout).unwrap();
    // DuckDB's answer to query 6 at this scale factor.
    assert!(printed.contains("revenue 1193053.2253.") && printed.contains("CREATE SECRET"), "{printed}");
    assert!(printed.contains("in 14 Parquet files"), "{printed}");
    let runs = printed.lines().filter(|line| line.contains(" s ") && line.contains("x "));
    let fetched: Vec<_> = runs.map(|run| !run.ends_with(" 0.0")).collect();
    assert_eq!(fetched, [true, true, true, false, false, true, false], "{printed}");
    assert_eq!(temporary.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_scale_out_of_range_is_refused() {
    let output = demo(tempfile::tempdir().unwrap().path(), &["--scale", "nan"]);
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("from 0.001 to 10"));
}
