//! `lakecache evict`.

use anyhow::{Result, ensure};
use http::Method;
use lakecache_server::admin::messages::{EvictRequest, Evicted, Location};

use crate::client::Client;
use crate::output::{bytes, objects, print};

const EXAMPLES: &str = "\
Examples:
  lakecache evict s3://lake/orders/     one table, pinned or not
  lakecache evict s3://lake             a whole bucket

Only the cache's copies are removed. The origin is not touched.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Evict {
    /// The objects whose keys begin with PREFIX
    #[arg(value_name = "s3://BUCKET/PREFIX")]
    location: Location,

    #[command(flatten)]
    client: Client,
}

impl Evict {
    pub async fn run(self) -> Result<()> {
        let request = serde_json::to_vec(&EvictRequest { location: self.location })?;
        let evicted: Evicted = self.client.call(Method::POST, "/api/evict", request).await?;
        let summary = format!("Evicted {} of {}.", bytes(evicted.bytes), objects(evicted.objects));
        let unreached = evicted.unreached_nodes;
        ensure!(
            unreached == 0,
            "{summary} But {unreached} of the cluster's nodes did not confirm, and may have more"
        );
        print(summary)
    }
}
