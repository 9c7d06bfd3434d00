//! Stops a node when the program that started it ends, however that ends.
//!
//! The parent's id is polled. Linux's parent-death signal would come when the starting *thread* ends, and a
//! pipe would stay open in the parent's forked children.

use std::os::unix::process::parent_id;
use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::process::{Signal, getpid, kill_process};

const CHECK_EVERY: Duration = Duration::from_millis(250);

/// Sends this process SIGTERM once `parent` has ended. The caller names it, since it may have ended already.
pub fn stop_with(parent: u32) -> Result<()> {
    ensure!(parent_id() == parent, "--parent is {parent}, but this process's parent is {}", parent_id());
    tokio::spawn(async move {
        while parent_id() == parent {
            tokio::time::sleep(CHECK_EVERY).await;
        }
        tracing::info!(parent, "the parent process has ended");
        // A process may always signal itself.
        let _ = kill_process(getpid(), Signal::TERM);
    });
    Ok(())
}
