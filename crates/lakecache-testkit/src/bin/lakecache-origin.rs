//! Serves a directory as a distant S3 origin, for benchmarks.

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use lakecache_testkit::TestOrigin;

const USAGE: &str =
    "usage: lakecache-origin DIRECTORY [--port N] [--delay-ms N] [--mb-per-second N] [--slow-tail]

Serves each folder of DIRECTORY as a bucket on loopback, and prints its URL. The rate is for each
connection. With --slow-tail, one request in 50 waits 300 ms longer, and one in 500 waits 2 s longer.
GET /_stats gives the requests and object bytes so far.";

fn start() -> Result<TestOrigin, Box<dyn Error>> {
    let mut root = None;
    let mut port = 0;
    let mut delay_ms = 0;
    let mut mb_per_second = 0;
    let mut slow_tail = false;
    let mut arguments = std::env::args().skip(1);
    while let Some(argument) = arguments.next() {
        let mut number = || -> Result<u64, String> {
            arguments
                .next()
                .and_then(|text| text.parse().ok())
                .ok_or(format!("{argument} needs a whole number"))
        };
        match argument.as_str() {
            "--port" => port = u16::try_from(number()?)?,
            "--delay-ms" => delay_ms = number()?,
            "--mb-per-second" => mb_per_second = number()?,
            "--slow-tail" => slow_tail = true,
            _ if argument.starts_with('-') || root.is_some() => return Err(USAGE.into()),
            _ => root = Some(PathBuf::from(&argument)),
        }
    }
    let root = root.ok_or(USAGE)?;
    let origin = TestOrigin::serve_directory(&root, port)
        .map_err(|error| format!("cannot serve {} on port {port}: {error}", root.display()))?;
    origin.set_delay(Duration::from_millis(delay_ms));
    origin.set_rate(mb_per_second.saturating_mul(1_000_000));
    if slow_tail {
        origin.add_slow_tail();
    }
    Ok(origin)
}

fn main() -> ExitCode {
    match start() {
        Ok(origin) => {
            println!("{}", origin.url());
            loop {
                std::thread::park();
            }
        }
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}
