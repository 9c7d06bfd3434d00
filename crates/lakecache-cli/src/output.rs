//! Results go to standard output, and all else to standard error.

use std::fmt::{self, Display};
use std::io::{self, Write};

use anyhow::{Context, Result};

/// The reader of our output, such as `head`, closed it. That is not a failure.
#[derive(Debug)]
pub struct OutputClosed;

impl Display for OutputClosed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("standard output was closed")
    }
}

impl std::error::Error for OutputClosed {}

pub fn print(line: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(OutputClosed.into()),
        written => written.context("cannot write to standard output"),
    }
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(serde_json::to_string(value)?)
}

/// For text that can hold an object's name, which must not drive the terminal.
pub fn escape_controls(text: &str) -> String {
    let shown = |character: char| match character.is_control() {
        true => character.escape_default().to_string(),
        false => character.to_string(),
    };
    text.chars().map(shown).collect()
}

pub fn note(text: impl Display) {
    for line in text.to_string().split('\n') {
        let _ = writeln!(io::stderr(), "{}", escape_controls(line));
    }
}

/// The error with each cause that its text does not include already.
pub fn explain(error: &anyhow::Error) -> String {
    let causes = error.chain().skip(1).map(ToString::to_string);
    causes.fold(
        error.to_string(),
        |told, cause| if told.contains(&cause) { told } else { format!("{told}: {cause}") },
    )
}

/// Prints rows in aligned columns. Those in `right` are aligned to the right.
pub fn print_table<const N: usize>(rows: &[[String; N]], right: &[usize]) -> Result<()> {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    rows.iter().try_for_each(|row| {
        let cell = |(column, (text, width)): (usize, (&String, usize))| match right.contains(&column) {
            true => format!("{text:>width$}"),
            false => format!("{text:width$}"),
        };
        print(row.iter().zip(widths).enumerate().map(cell).collect::<Vec<_>>().join("  ").trim_end())
    })
}

pub fn bytes(bytes: u64) -> String {
    indicatif::BinaryBytes(bytes).to_string()
}

/// `part` as a percentage of `whole`, or a dash if that is nothing.
pub fn percent(part: u64, whole: u64) -> String {
    if whole == 0 { "-".to_owned() } else { format!("{:.1}%", 100.0 * part as f64 / whole as f64) }
}

pub fn objects(count: u64) -> String {
    format!("{} object{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}
