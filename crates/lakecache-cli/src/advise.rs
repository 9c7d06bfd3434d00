//! `lakecache advise`.

use anyhow::Result;
use lakecache_server::admin::messages::{Advice, CurvePoint, Verdict};

use crate::client::Client;
use crate::output::{bytes, print, print_json, print_table};

const EXAMPLES: &str = "\
Examples:
  lakecache advise                            the curve, and the size past which more does not help
  lakecache advise --json | jq .enough_bytes

The ratio is of bytes, for a cache with this eviction policy that starts empty and does not prefetch.";

const ROWS: usize = 13;
const BAR_WIDTH: f64 = 40.0;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Advise {
    /// Print every point of the curve, as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    client: Client,
}

impl Advise {
    pub async fn run(self) -> Result<()> {
        let advice: Advice = self.client.get("/api/advice").await?;
        if self.json {
            return print_json(&advice);
        }
        let Some(best) = advice.curve.last() else {
            return print("There is no advice yet: this node has cached no reads.");
        };
        let enough = bytes(advice.enough_bytes);
        let verdict = match advice.verdict {
            Verdict::NotEnoughReads => {
                return print(
                    "Not enough reads yet: too little has been read twice since this node started.",
                );
            }
            Verdict::TooSmall => format!("This cache is too small: {enough} would do."),
            Verdict::LargeEnough => format!("More than {enough} does not help."),
        };
        let is_enough = |point: &CurvePoint| point.capacity_bytes == advice.enough_bytes;
        let step = advice.curve.len().div_ceil(ROWS);
        let shown = advice
            .curve
            .iter()
            .rev()
            .enumerate()
            .filter(|(index, point)| index % step == 0 || is_enough(point));
        let mut rows = vec![["CACHE SIZE", "HIT RATIO", "", ""].map(String::from)];
        rows.extend(shown.rev().map(|(_, point)| {
            let bar = "#".repeat((point.hit_ratio.clamp(0.0, 1.0) * BAR_WIDTH).round() as usize);
            let mark = if is_enough(point) { "<- enough" } else { "" };
            [bytes(point.capacity_bytes), format!("{:.1}%", 100.0 * point.hit_ratio), bar, mark.to_owned()]
        }));
        print_table(&rows, &[0, 1])?;
        print(format_args!(
            "\n{verdict} The working set is {}, and {:.1}% of the bytes read were first reads.",
            bytes(advice.working_set_bytes),
            100.0 * (1.0 - best.hit_ratio),
        ))?;
        if advice.sample_rate < 1.0 {
            print(format_args!("This is estimated from 1 block in {:.1}.", 1.0 / advice.sample_rate))?;
        }
        Ok(())
    }
}
