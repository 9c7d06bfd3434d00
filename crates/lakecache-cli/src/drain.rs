//! `lakecache drain`.

use anyhow::{Result, ensure};
use http::Method;
use lakecache_server::admin::messages::Drained;

use crate::client::Client;
use crate::output::{bytes, note, print};

const EXAMPLES: &str = "\
Examples:
  lakecache drain && systemctl stop lakecache

The node goes on serving its own clients, and owns nothing until it is restarted.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Drain {
    #[command(flatten)]
    client: Client,
}

impl Drain {
    pub async fn run(self) -> Result<()> {
        note("Handing this node's blocks to their next owners, hottest first.");
        let Drained { sent_bytes, present_bytes, lost_bytes } =
            self.client.call(Method::POST, "/api/drain", "").await?;
        let summary =
            format!("Sent {}; the next owners had {} already.", bytes(sent_bytes), bytes(present_bytes));
        ensure!(
            lost_bytes == 0,
            "{summary} But {} found no owner that could take them: run this again, or stop the node anyway",
            bytes(lost_bytes)
        );
        print(format_args!("{summary}\nThe node can be stopped."))
    }
}
