//! `lakecache space`.

use anyhow::Result;
use indicatif::HumanCount;
use lakecache_server::admin::messages::{self, PrefixSpace};

use crate::client::Client;
use crate::output::{bytes, escape_controls, percent, print, print_json, print_table};

const EXAMPLES: &str = "\
Examples:
  lakecache space                      the largest first
  lakecache space --json | jq '.prefixes[0].disk_bytes'

A row is a prefix with a quota, or else a table's folder, above its partitions. It is of this node alone.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Space {
    /// Print one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    client: Client,
}

impl Space {
    pub async fn run(self) -> Result<()> {
        let space: messages::Space = self.client.get("/api/space").await?;
        if self.json {
            return print_json(&space);
        }
        if space.prefixes.is_empty() {
            return print("Nothing is cached.");
        }
        let cells = |name: String, row: &PrefixSpace| {
            [
                name,
                HumanCount(row.objects).to_string(),
                bytes(row.disk_bytes),
                percent(row.disk_bytes, space.disk_quota_bytes),
                bytes(row.memory_bytes),
                row.quota_bytes.map_or_else(|| "-".to_owned(), bytes),
            ]
        };
        let mut rows =
            vec![["Prefix", "Objects", "On disk", "Of the disk", "In memory", "Quota"].map(String::from)];
        rows.extend(
            space.prefixes.iter().map(|row| cells(format!("s3://{}", escape_controls(&row.prefix)), row)),
        );
        rows.extend(space.others.iter().map(|row| cells("All others".to_owned(), row)));
        print_table(&rows, &[1, 2, 3, 4, 5])
    }
}
