//! TPC-H's `lineitem` table, as Parquet files that are partitioned by the year of shipping.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use arrow_array::{ArrayRef, Date32Array, Decimal128Array, Int64Array, RecordBatch, StringArray};
use indicatif::ProgressBar;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use tpchgen::distribution::Distributions;
use tpchgen::generators::{LineItem, LineItemGenerator};
use tpchgen::text::TextPool;

pub const ROWS_AT_SCALE_1: f64 = 6_001_215.0;
/// Each part of the rows becomes one file in each year.
const PARTS_AT_SCALE_1: f64 = 16.0;
const MIN_PARTS: i32 = 2;
const THREADS: usize = 4;
const BATCH_ROWS: usize = 8192;
/// Comments are cut from a pool of text. The benchmark's own 300 MB would take longer than the table.
const TEXT_POOL_BYTES: i32 = 4 << 20;

pub struct Table {
    pub rows: u64,
    pub files: usize,
    pub bytes: u64,
}

/// Writes the table into `folder`.
pub fn generate(folder: &Path, scale: f64, progress: &ProgressBar) -> Result<Table> {
    let distributions = Distributions::static_default();
    let text = &TextPool::new(TEXT_POOL_BYTES, distributions);
    let parts = ((PARTS_AT_SCALE_1 * scale) as i32).max(MIN_PARTS);
    let write = |part| {
        let items =
            LineItemGenerator::new_with_distributions_and_text_pool(scale, part, parts, distributions, text);
        write_part(folder, part, items.iter(), progress)
            .with_context(|| format!("cannot write to {}", folder.display()))
    };
    std::thread::scope(|scope| {
        let start = |first| {
            scope.spawn(move || (first..=parts).step_by(THREADS).map(write).collect::<Result<Vec<_>>>())
        };
        let threads: Vec<_> = (1..=THREADS as i32).map(start).collect();
        let mut sizes = Vec::new();
        for thread in threads {
            sizes.extend(thread.join().map_err(|_| anyhow!("the generator failed"))??.concat());
        }
        Ok(Table { rows: progress.position(), files: sizes.len(), bytes: sizes.iter().sum() })
    })
}

/// Writes a file for each year, and returns their sizes.
fn write_part<'a>(
    folder: &Path,
    part: i32,
    mut items: impl Iterator<Item = LineItem<'a>>,
    progress: &ProgressBar,
) -> Result<Vec<u64>> {
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writers = BTreeMap::new();
    loop {
        let mut rows: Vec<_> = items.by_ref().take(BATCH_ROWS).collect();
        if rows.is_empty() {
            return writers
                .into_values()
                .map(|writer| Ok(ArrowWriter::<File>::into_inner(writer)?.metadata()?.len()))
                .collect();
        }
        rows.sort_by_cached_key(year);
        for of_year in rows.chunk_by(|row, next| year(row) == year(next)) {
            let batch = batch(of_year)?;
            let writer = match writers.entry(year(&of_year[0])) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    let partition = folder.join(format!("year={}", entry.key()));
                    std::fs::create_dir_all(&partition)?;
                    let file = File::create(partition.join(format!("part-{part:03}.parquet")))?;
                    entry.insert(ArrowWriter::try_new(file, batch.schema(), Some(properties.clone()))?)
                }
            };
            writer.write(&batch)?;
        }
        progress.inc(rows.len() as u64);
    }
}

/// TPC-H's dates begin with 1992, a leap year, which is 8035 days after 1970. Four years have 1461 days.
fn year(row: &LineItem) -> i32 {
    1992 + (row.l_shipdate.to_unix_epoch() - 8035) * 4 / 1461
}

fn batch<'a>(rows: &[LineItem<'a>]) -> Result<RecordBatch> {
    let integers =
        |value: fn(&LineItem) -> i64| Arc::new(Int64Array::from_iter_values(rows.iter().map(value)));
    let dates = |value: fn(&LineItem) -> i32| Arc::new(Date32Array::from_iter_values(rows.iter().map(value)));
    let texts =
        |value: fn(&LineItem<'a>) -> &'a str| Arc::new(StringArray::from_iter_values(rows.iter().map(value)));
    let cents = |value: fn(&LineItem) -> i64| {
        let values = rows.iter().map(|row| i128::from(value(row)));
        Decimal128Array::from_iter_values(values).with_precision_and_scale(15, 2).map(Arc::new)
    };
    let columns: [(&str, ArrayRef); 16] = [
        ("l_orderkey", integers(|row| row.l_orderkey)),
        ("l_partkey", integers(|row| row.l_partkey)),
        ("l_suppkey", integers(|row| row.l_suppkey)),
        ("l_linenumber", integers(|row| row.l_linenumber.into())),
        ("l_quantity", cents(|row| row.l_quantity * 100)?),
        ("l_extendedprice", cents(|row| row.l_extendedprice.0)?),
        ("l_discount", cents(|row| row.l_discount.0)?),
        ("l_tax", cents(|row| row.l_tax.0)?),
        ("l_returnflag", texts(|row| row.l_returnflag)),
        ("l_linestatus", texts(|row| row.l_linestatus)),
        ("l_shipdate", dates(|row| row.l_shipdate.to_unix_epoch())),
        ("l_commitdate", dates(|row| row.l_commitdate.to_unix_epoch())),
        ("l_receiptdate", dates(|row| row.l_receiptdate.to_unix_epoch())),
        ("l_shipinstruct", texts(|row| row.l_shipinstruct)),
        ("l_shipmode", texts(|row| row.l_shipmode)),
        ("l_comment", texts(|row| row.l_comment)),
    ];
    Ok(RecordBatch::try_from_iter(columns)?)
}
