//! Warm scans of TPC-H `lineitem` through the page cache, beside the parquet crate on a local file, and what
//! a decompressed chunk saves for its memory.

use std::collections::BTreeMap;
use std::fs::File;
use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures::TryStreamExt;
use lakecache::object_store::ObjectStoreExt;
use lakecache::object_store::memory::InMemory;
use lakecache::{Cache, CachedStore, Counter, Settings};
use lakecache_parquet::arrow_array::{
    ArrayRef, Date32Array, Decimal128Array, Int64Array, RecordBatch, StringArray,
};
use lakecache_parquet::{ParquetFile, pages_built};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use parquet::file::reader::{FileReader, SerializedFileReader};
use tpchgen::generators::{LineItem, LineItemGenerator};

const BATCH_ROWS: usize = 8192;
const ROW_GROUP_ROWS: usize = 15 * BATCH_ROWS;

/// The upper ends of the bands of decompressed over compressed size.
const GROWTHS: [u64; 6] = [2, 4, 8, 16, 32, u64::MAX];

#[derive(clap::Args)]
pub struct Args {
    /// The TPC-H scale factor. At 0.2 there are 1.2 million rows.
    #[arg(long, default_value_t = 0.2)]
    scale: f64,
    /// How often each scan runs. The median is shown.
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u16).range(1..))]
    repeats: u16,
}

pub fn run(args: Args) -> Result<()> {
    let rows = lineitem(args.scale)?;
    let codecs = [
        ("zstd", Compression::ZSTD(Default::default())),
        ("gzip", Compression::GZIP(Default::default())),
        ("snappy", Compression::SNAPPY),
        ("lz4", Compression::LZ4_RAW),
    ];
    // One thread, as the peer has.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    println!(
        "| Codec | parquet crate, ms | Blocks only, ms | Page cache, ms | Faster | File, MB | Cached, MB |"
    );
    println!("|---|---|---|---|---|---|---|");
    for (name, codec) in codecs {
        runtime.block_on(compare(name, write(&rows, codec, true)?, rows.num_rows(), args.repeats))?;
    }

    println!(
        "\nMilliseconds of decompression that a scan saves for each MB of added memory, by how much a chunk grows:\n"
    );
    println!("| Codec | to 2x | to 4x | to 8x | to 16x | to 32x | more |\n|---|---|---|---|---|---|---|");
    let sample = rows.slice(0, rows.num_rows().min(2 * ROW_GROUP_ROWS));
    for (name, codec) in codecs {
        // Without dictionaries, columns with few values give the chunks that shrink a lot.
        let bands = savings([write(&sample, codec, true)?, write(&sample, codec, false)?])?;
        let cell = |band| bands.get(band).map_or("-".into(), |saving| format!("{saving:.2}"));
        println!("| {name} | {} |", GROWTHS.iter().map(cell).collect::<Vec<_>>().join(" | "));
    }
    Ok(())
}

async fn compare(name: &str, bytes: Bytes, rows: usize, repeats: u16) -> Result<()> {
    let local = tempfile::NamedTempFile::new()?;
    std::fs::write(&local, &bytes)?;
    let origin = Arc::new(InMemory::new());
    origin.put(&"lineitem".into(), bytes.clone().into()).await?;
    let warm = async |page_cache: &str| -> Result<_> {
        let settings = Settings::default()
            .with("datacache_mem_size", "2G")?
            .with("enable_file_pagecache", page_cache)?;
        let cache = Cache::new(settings)?;
        let store = CachedStore::new(&cache, "bench", origin.clone());
        scan(&store).await?;
        cache.flush().await;
        pages_built().await;
        Ok((cache, store))
    };
    let (_, blocks) = warm("false").await?;
    let (cache, pages) = warm("true").await?;

    let mut times = [const { Vec::new() }; 3];
    for _ in 0..repeats {
        for (case, times) in times.iter_mut().enumerate() {
            let started = Instant::now();
            let found = match case {
                0 => scan_local(local.reopen()?)?,
                1 => scan(&blocks).await?,
                _ => scan(&pages).await?,
            };
            times.push(started.elapsed());
            ensure!(found == rows, "a scan gave {found} rows of {rows}");
        }
    }
    let [peer, blocks, pages] = times.map(|mut times| {
        times.sort();
        times[times.len() / 2].as_secs_f64() * 1e3
    });
    let file = bytes.len() as f64 / 1e6;
    let cached = cache.stats()[Counter::MemUsedBytes] as f64 / 1e6;
    println!(
        "| {name} | {peer:.0} | {blocks:.0} | {pages:.0} | {:.2}x | {file:.0} | {cached:.0} |",
        peer / pages
    );
    Ok(())
}

fn scan_local(file: File) -> Result<usize> {
    let batches = ParquetRecordBatchReaderBuilder::try_new(file)?.with_batch_size(BATCH_ROWS).build()?;
    batches.map(|batch| Ok(black_box(batch?).num_rows())).sum()
}

async fn scan(store: &CachedStore) -> Result<usize> {
    let file = ParquetFile::new(store.open(&"lineitem".into()).await?);
    let batches = file.scan().with_batch_size(BATCH_ROWS).with_readers(1).build().await?;
    Ok(batches.try_fold(0, async |rows, batch| Ok(rows + black_box(batch).num_rows())).await?)
}

/// For each band of growth, the time to decompress its chunks over the bytes that they grow by, in ms/MB.
fn savings(files: [Bytes; 2]) -> Result<BTreeMap<u64, f64>> {
    let mut bands = BTreeMap::<u64, (Duration, i64)>::new();
    for file in files {
        let reader = SerializedFileReader::new(file)?;
        for row_group in 0..reader.num_row_groups() {
            let row_group = reader.get_row_group(row_group)?;
            for (column, chunk) in row_group.metadata().columns().iter().enumerate() {
                let mut fastest = Duration::MAX;
                for _ in 0..5 {
                    let started = Instant::now();
                    row_group
                        .get_column_page_reader(column)?
                        .try_for_each(|page| page.map(black_box).map(drop))?;
                    fastest = fastest.min(started.elapsed());
                }
                let small = chunk.compressed_size();
                let large = chunk.uncompressed_size();
                let band = GROWTHS
                    [GROWTHS.partition_point(|&most| (small as u64).saturating_mul(most) < large as u64)];
                let (time, growth) = bands.entry(band).or_default();
                *time += fastest;
                *growth += large - small;
            }
        }
    }
    Ok(bands
        .into_iter()
        .map(|(band, (time, growth))| (band, time.as_secs_f64() * 1e9 / growth as f64))
        .collect())
}

fn write(rows: &RecordBatch, codec: Compression, dictionaries: bool) -> Result<Bytes> {
    let properties = WriterProperties::builder()
        .set_compression(codec)
        .set_dictionary_enabled(dictionaries)
        .set_max_row_group_row_count(Some(ROW_GROUP_ROWS));
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), Some(properties.build()))?;
    writer.write(rows)?;
    Ok(writer.into_inner()?.into())
}

fn lineitem(scale: f64) -> Result<RecordBatch> {
    type Item = LineItem<'static>;
    let items: Vec<Item> = LineItemGenerator::new(scale, 1, 1).into_iter().collect();
    let integers =
        |of: fn(&Item) -> i64| -> ArrayRef { Arc::new(Int64Array::from_iter_values(items.iter().map(of))) };
    let dates =
        |of: fn(&Item) -> i32| -> ArrayRef { Arc::new(Date32Array::from_iter_values(items.iter().map(of))) };
    let texts =
        |of: fn(&Item) -> &str| -> ArrayRef { Arc::new(StringArray::from_iter_values(items.iter().map(of))) };
    let decimals = |of: fn(&Item) -> i64| -> Result<ArrayRef> {
        let cents = Decimal128Array::from_iter_values(items.iter().map(|item| of(item).into()));
        Ok(Arc::new(cents.with_precision_and_scale(15, 2)?))
    };
    Ok(RecordBatch::try_from_iter([
        ("l_orderkey", integers(|item| item.l_orderkey)),
        ("l_partkey", integers(|item| item.l_partkey)),
        ("l_suppkey", integers(|item| item.l_suppkey)),
        ("l_linenumber", integers(|item| item.l_linenumber.into())),
        ("l_quantity", decimals(|item| item.l_quantity * 100)?),
        ("l_extendedprice", decimals(|item| item.l_extendedprice.0)?),
        ("l_discount", decimals(|item| item.l_discount.0)?),
        ("l_tax", decimals(|item| item.l_tax.0)?),
        ("l_returnflag", texts(|item| item.l_returnflag)),
        ("l_linestatus", texts(|item| item.l_linestatus)),
        ("l_shipdate", dates(|item| item.l_shipdate.to_unix_epoch())),
        ("l_commitdate", dates(|item| item.l_commitdate.to_unix_epoch())),
        ("l_receiptdate", dates(|item| item.l_receiptdate.to_unix_epoch())),
        ("l_shipinstruct", texts(|item| item.l_shipinstruct)),
        ("l_shipmode", texts(|item| item.l_shipmode)),
        ("l_comment", texts(|item| item.l_comment)),
    ])?)
}
