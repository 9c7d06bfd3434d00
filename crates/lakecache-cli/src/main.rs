//! The lakecache program: `serve` runs a node, and most other commands talk to one.

mod advise;
mod check;
mod client;
mod config;
mod demo;
mod drain;
mod evict;
mod output;
mod parent;
mod serve;
mod space;
mod stats;
mod warm;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A memory and disk cache for data-lake analytics on object storage.
#[derive(Parser)]
#[command(name = "lakecache", version, after_help = EXAMPLES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "\
Examples:
  lakecache demo                                    see what it does
  lakecache serve --cache-dir /mnt/nvme/lakecache   cache S3 at http://127.0.0.1:9400
  lakecache stats --watch                           watch that node work
  lakecache help warm                               more on one command";

#[derive(Subcommand)]
enum Command {
    /// See the cache at work on generated data, with nothing to set up
    Demo(demo::Demo),
    /// Run a node: an S3 endpoint that reads through the cache, with its admin API and status page
    Serve(serve::Serve),
    /// Show a node's state and counters
    Stats(stats::Stats),
    /// Show how much of a node's cache each table takes
    Space(space::Space),
    /// Show a node's settings, or change one while it runs
    Config(config::Config),
    /// Load a prefix, or some of its Parquet columns, into a node's cache
    Warm(warm::Warm),
    /// Remove a prefix from every tier of a node's cache
    Evict(evict::Evict),
    /// Hand a node's blocks to the rest of its cluster, before it is stopped
    Drain(drain::Drain),
    /// Show the hit ratio that a node's traffic would have at other cache sizes
    Advise(advise::Advise),
    /// Verify a stopped cache directory, and show what it holds
    Check(check::Check),
}

impl Command {
    async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Demo(command) => command.run().await,
            Self::Serve(command) => command.run().await,
            Self::Stats(command) => command.run().await,
            Self::Space(command) => command.run().await,
            Self::Config(command) => command.run().await,
            Self::Warm(command) => command.run().await,
            Self::Evict(command) => command.run().await,
            Self::Drain(command) => command.run().await,
            Self::Advise(command) => command.run().await,
            Self::Check(command) => command.run(),
        }
    }
}

fn main() -> ExitCode {
    let command = Arguments::parse().command;
    lakecache_server::node::prepare_process();
    let outcome = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(command.run());
        // A name look-up or a read of a hung mount must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Err(error) if !error.is::<output::OutputClosed>() => {
            output::note(format_args!("error: {}", output::explain(&error)));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
