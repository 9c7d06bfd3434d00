//! `lakecache config`.

use std::collections::BTreeMap;

use anyhow::Result;
use http::Method;
use lakecache_server::admin::messages::Setting;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::client::Client;
use crate::output::{note, print, print_table};

const EXAMPLES: &str = "\
Examples:
  lakecache config                            every setting, and whether it is live
  lakecache config datacache_mem_size         one value
  lakecache config datacache_disk_size 500G   resize the disk tier while it serves

A change is not written to the settings file, and lasts until the node restarts.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Config {
    /// The setting to show or change
    name: Option<String>,

    /// Its new value
    #[arg(allow_hyphen_values = true)]
    value: Option<String>,

    #[command(flatten)]
    client: Client,
}

impl Config {
    pub async fn run(self) -> Result<()> {
        let Some(name) = &self.name else { return self.list().await };
        let (name, value) = match (self.value.clone(), name.split_once('=')) {
            (None, Some((name, value))) => (name, Some(value.to_owned())),
            (value, _) => (name.as_str(), value),
        };
        let path = format!("/api/config/{}", utf8_percent_encode(name, NON_ALPHANUMERIC));
        let Some(value) = value else { return print(self.client.get::<Setting>(&path).await?.value) };
        let changed: Setting = self.client.call(Method::PUT, &path, value).await?;
        print(format_args!("{} = {}", changed.name, changed.value))?;
        note("This change is not written to the settings file, and lasts until the node restarts.");
        Ok(())
    }

    async fn list(&self) -> Result<()> {
        let settings: BTreeMap<String, Setting> = self.client.get("/api/config").await?;
        let or_dash = |text: String| if text.is_empty() { "-".to_owned() } else { text };
        let row = |setting: Setting| {
            let live = if setting.mutable { "yes" } else { "no" };
            [setting.name, live.to_owned(), or_dash(setting.default), or_dash(setting.value)]
        };
        let heading = ["NAME", "LIVE", "DEFAULT", "VALUE"].map(String::from);
        print_table(&[heading].into_iter().chain(settings.into_values().map(row)).collect::<Vec<_>>(), &[])
    }
}
