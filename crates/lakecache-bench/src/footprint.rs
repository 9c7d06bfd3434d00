//! What this process may open, and what it takes of memory.

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, setrlimit};

/// Lowers the hard limit too, for this process and its children.
pub fn limit_descriptors(count: u64) -> Result<()> {
    Ok(setrlimit(Resource::Nofile, Rlimit { current: Some(count), maximum: Some(count) })?)
}

pub fn resident_mebibytes() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status").context("this benchmark needs Linux")?;
    let kibibytes = status.split_whitespace().skip_while(|&word| word != "VmRSS:").nth(1);
    Ok(kibibytes.context("the kernel gives no VmRSS")?.parse::<f64>()? / 1024.0)
}
