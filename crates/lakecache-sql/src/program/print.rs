//! Prints results as they arrive.

use std::io::{self, BufWriter, Write};

use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::json::WriterBuilder;
use datafusion::arrow::json::writer::JsonArray;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;

/// A table's columns are as wide as these first rows need.
const MEASURED_ROWS: usize = 1000;

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub(super) enum Format {
    Table,
    Csv,
    Json,
}

/// Prints to standard error, and ignores a failure to.
pub(super) fn note(message: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{}", printable(&message.to_string(), true));
}

/// Escapes control characters, so that data cannot send commands to the terminal.
fn printable(text: &str, keep_lines: bool) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        match letter.is_control() && !(keep_lines && letter == '\n') {
            true => shown.extend(letter.escape_default()),
            false => shown.push(letter),
        }
    }
    shown
}

type Row = Vec<Option<String>>;

fn rows(batch: &RecordBatch) -> Result<Vec<Row>> {
    let options = FormatOptions::new()
        .with_null("NULL")
        .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"))
        .with_timestamp_tz_format(Some("%Y-%m-%d %H:%M:%S%.f%:z"));
    let mut rows = vec![Row::new(); batch.num_rows()];
    for column in batch.columns() {
        let formatter = ArrayFormatter::try_new(column, &options)?;
        let nulls = column.logical_nulls();
        for (index, row) in rows.iter_mut().enumerate() {
            let is_valid = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(index));
            row.push(is_valid.then(|| formatter.value(index).try_to_string()).transpose()?);
        }
    }
    Ok(rows)
}

/// Returns the number of rows.
pub(super) async fn print(format: Format, mut batches: SendableRecordBatchStream) -> Result<usize> {
    let mut out = BufWriter::new(io::stdout());
    let mut count = 0;
    let header: Row = batches.schema().fields().iter().map(|field| Some(field.name().clone())).collect();
    match format {
        Format::Csv => {
            write_csv(&mut out, &header)?;
            while let Some(batch) = batches.try_next().await? {
                count += batch.num_rows();
                rows(&batch)?.iter().try_for_each(|row| write_csv(&mut out, row))?;
            }
        }
        Format::Json => {
            let mut writer = WriterBuilder::new().with_explicit_nulls(true).build::<_, JsonArray>(&mut out);
            while let Some(batch) = batches.try_next().await? {
                count += batch.num_rows();
                writer.write(&batch)?;
            }
            writer.finish()?;
            writeln!(out)?;
        }
        Format::Table => {
            let mut first = Vec::new();
            let mut ended = false;
            while first.len() < MEASURED_ROWS && !ended {
                match batches.try_next().await? {
                    Some(batch) => first.extend(rows(&batch)?),
                    None => ended = true,
                }
            }
            let width = |column: usize| {
                first.iter().chain([&header]).map(|row| cell(&row[column]).chars().count()).max()
            };
            let widths: Vec<_> = (0..header.len()).map(|column| width(column).unwrap_or(0)).collect();
            let rule: String = widths
                .iter()
                .map(|width| format!("+{}", "-".repeat(width + 2)))
                .chain(["+".into()])
                .collect();
            writeln!(out, "{rule}")?;
            write_cells(&mut out, &header, &widths)?;
            writeln!(out, "{rule}")?;
            count = first.len();
            first.iter().try_for_each(|row| write_cells(&mut out, row, &widths))?;
            while !ended && let Some(batch) = batches.try_next().await? {
                count += batch.num_rows();
                rows(&batch)?.iter().try_for_each(|row| write_cells(&mut out, row, &widths))?;
            }
            if count > 0 {
                writeln!(out, "{rule}")?;
            }
        }
    }
    out.flush()?;
    Ok(count)
}

fn cell(value: &Option<String>) -> String {
    printable(value.as_deref().unwrap_or("NULL"), false)
}

fn write_cells(out: &mut impl Write, row: &Row, widths: &[usize]) -> io::Result<()> {
    for (value, width) in row.iter().zip(widths) {
        let text = cell(value);
        write!(out, "| {text}{} ", " ".repeat(width.saturating_sub(text.chars().count())))?;
    }
    writeln!(out, "|")
}

/// Null is nothing at all, and the empty string is `""`.
fn write_csv(out: &mut impl Write, row: &Row) -> io::Result<()> {
    for (column, value) in row.iter().enumerate() {
        let comma = if column > 0 { "," } else { "" };
        match value {
            Some(text) if text.is_empty() || text.contains([',', '"', '\n', '\r']) => {
                write!(out, "{comma}\"{}\"", text.replace('"', "\"\""))?;
            }
            other => write!(out, "{comma}{}", other.as_deref().unwrap_or_default())?,
        }
    }
    writeln!(out)
}
