//! `lakecache check`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use lakecache::{CheckReport, StoredTotals, check_directory};
use serde_json::{Value, json};

use crate::output::{bytes, print, print_json, print_table};

const EXAMPLES: &str = "\
Examples:
  lakecache check /mnt/nvme/lakecache
  lakecache check ~/.cache/lakecache/lakecache --json | jq .damage

It reads every block and changes nothing. It exits with 1 if anything is damaged.";

const BAR: &str = "{wide_bar} {binary_bytes} of {binary_total_bytes}, {binary_bytes_per_sec}, {eta} left";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Check {
    /// A cache directory that no node is using
    #[arg(value_name = "DIR")]
    directory: PathBuf,

    /// Print the report as one JSON object
    #[arg(long)]
    json: bool,
}

impl Check {
    pub fn run(self) -> Result<()> {
        let style = ProgressStyle::with_template(BAR)?;
        let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
        let checked = check_directory(&self.directory, move |done, total| {
            if bar.length().is_none() {
                bar.set_length(total);
            }
            bar.set_position(done);
        })?;
        let printed = if self.json { print_json(&as_json(&checked)) } else { print_report(&checked) };
        // The verdict comes first, so that a reader that left early cannot turn damage into success.
        ensure!(
            checked.damage.is_empty(),
            "{} is damaged. A node serves nothing that is damaged, and fetches it again when it is read",
            self.directory.display()
        );
        printed
    }
}

fn as_json(checked: &CheckReport) -> Value {
    let figures = |StoredTotals { objects, blocks, bytes, pinned_bytes, damaged_bytes, .. }| {
        json!({
            "objects": objects,
            "blocks": blocks,
            "bytes": bytes,
            "pinned_bytes": pinned_bytes,
            "damaged_bytes": damaged_bytes,
        })
    };
    let damage = checked.damage.iter().map(|damage| json!({"file": damage.file, "problem": damage.problem}));
    json!({
        "format": checked.format,
        "block_size": checked.block_size,
        "allocated_bytes": checked.allocated_bytes,
        "total": figures(checked.total()),
        "stores": checked.stores.iter().map(|(name, store)| (name.as_str(), figures(*store))).collect::<Value>(),
        "damage": damage.collect::<Value>(),
    })
}

fn print_report(checked: &CheckReport) -> Result<()> {
    let layout = checked.format.zip(checked.block_size);
    let layout =
        layout.map(|(format, block)| format!(", in format {format} with blocks of {}", bytes(block.into())));
    print(format_args!("{} on disk{}\n", bytes(checked.allocated_bytes), layout.unwrap_or_default()))?;
    let row = |name: &str, store: &StoredTotals| {
        let [objects, blocks] = [store.objects, store.blocks].map(|count| HumanCount(count).to_string());
        let [data, pinned, damaged] = [store.bytes, store.pinned_bytes, store.damaged_bytes].map(bytes);
        [name.escape_debug().to_string(), objects, blocks, data, pinned, damaged]
    };
    let mut rows = vec![["Store", "Objects", "Blocks", "Data", "Pinned", "Damaged"].map(String::from)];
    rows.extend(checked.stores.iter().map(|(name, store)| row(name, store)));
    if checked.stores.len() != 1 {
        rows.push(row("All", &checked.total()));
    }
    print_table(&rows, &[1, 2, 3, 4, 5])?;
    print(if checked.damage.is_empty() { "\nNothing is damaged." } else { "" })?;
    checked.damage.iter().try_for_each(|damage| print(format_args!("{}: {}", damage.file, damage.problem)))
}
