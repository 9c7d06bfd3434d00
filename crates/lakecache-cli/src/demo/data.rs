//! TPC-H's `lineitem` table, as Parquet files.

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
pub const FILES: i32 = 4;
const ROW_GROUP_ROWS: usize = 65_536;
const BATCH_ROWS: usize = 8192;
/// Comments are cut from a pool of text. The benchmark's own 300 MB would take longer than the table.
const TEXT_POOL_BYTES: i32 = 4 << 20;

/// Writes the table into `folder`, and gives its rows and bytes.
pub fn generate(folder: &Path, scale: f64, progress: &ProgressBar) -> Result<(u64, u64)> {
    std::fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let distributions = Distributions::static_default();
    let text = &TextPool::new(TEXT_POOL_BYTES, distributions);
    let bytes = std::thread::scope(|scope| {
        let start = |part| {
            scope.spawn(move || {
                let items = LineItemGenerator::new_with_distributions_and_text_pool(
                    scale,
                    part,
                    FILES,
                    distributions,
                    text,
                );
                let path = folder.join(format!("part-{part}.parquet"));
                write(&path, items.iter(), progress)
                    .with_context(|| format!("cannot write {}", path.display()))
            })
        };
        let writers: Vec<_> = (1..=FILES).map(start).collect();
        writers
            .into_iter()
            .map(|writer| writer.join().map_err(|_| anyhow!("the generator failed"))?)
            .sum::<Result<u64>>()
    })?;
    Ok((progress.position(), bytes))
}

fn write<'a>(
    path: &Path,
    mut items: impl Iterator<Item = LineItem<'a>>,
    progress: &ProgressBar,
) -> Result<u64> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_max_row_group_row_count(Some(ROW_GROUP_ROWS));
    let mut writer =
        ArrowWriter::try_new(File::create(path)?, batch(&[])?.schema(), Some(properties.build()))?;
    loop {
        let rows: Vec<_> = items.by_ref().take(BATCH_ROWS).collect();
        if rows.is_empty() {
            return Ok(writer.into_inner()?.metadata()?.len());
        }
        writer.write(&batch(&rows)?)?;
        progress.inc(rows.len() as u64);
    }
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
