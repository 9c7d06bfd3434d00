//! Loads the bytes that a scan would read, without decoding them.

use std::sync::Arc;
use std::time::Duration;

use datafusion::catalog::Session;
use datafusion::common::DFSchema;
use datafusion::datasource::physical_plan::parquet::ParquetAccessPlan;
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};
use lakecache::{Counter, PopulateMode, Warmed};
use lakecache_parquet::ParquetFile;

use super::context::ScanContext;
use super::plan::Scan;
use super::pruning::trusted;
use super::selection::ReadRequest;
use super::snapshot::{Encoding, FileRequest};
use crate::error::external;
use crate::storage::{File, Reads, cannot_read};

const CONCURRENT_FILES: usize = 8;

#[derive(Debug, Default)]
pub(crate) struct Loaded {
    pub files: u64,
    /// Found in the cache.
    pub cached_bytes: u64,
    pub written_bytes: u64,
    pub pinned_bytes: u64,
    /// Did not fit.
    pub unstored_bytes: u64,
    /// For one block.
    pub average_write_time: Duration,
}

pub(crate) async fn warm<'a>(
    scan: &Scan<'_>,
    state: &dyn Session,
    pin: Option<Duration>,
    before_loading: impl FnOnce(Vec<File>) -> BoxFuture<'a, ()>,
) -> Result<Loaded> {
    let context = ScanContext::of(state)?;
    let layout = scan.snapshot.layout();
    let columns = scan.used_columns();
    let options = context.reads().options.clone().with_scan_datacache(true).with_async_populate(false);
    let options = options.with_populate_mode(PopulateMode::Always);
    let reads = context.reads().sibling(options);
    let chosen = scan
        .snapshot
        .files(FileRequest { state, reads: &reads, columns: &columns, filters: scan.filters })
        .await?;

    let schema = Arc::clone(layout.table_schema().file_schema());
    let stored = DFSchema::try_from(Arc::clone(&schema))?;
    let conditions = scan
        .filters
        .iter()
        .map(|filter| state.create_physical_expr(unnormalize_col(filter.clone()), &stored));
    let conditions = conditions.filter_map(Result::ok).collect();
    let wanted = ReadRequest { schema, map: Arc::clone(&layout.columns), columns, conditions };

    // We cannot tell which parts a format's reader will want, so its files are loaded whole.
    let merged = chosen.merges.into_iter().flat_map(|merge| merge.files);
    let of_other_formats = chosen.other_formats.into_iter().flat_map(|part| part.files).map(|data| data.file);
    let whole = merged.chain(of_other_formats).map(|file| (file, false));
    let files: Vec<_> = chosen.files.into_iter().map(|data| (data.file, true)).chain(whole).collect();
    before_loading(files.iter().map(|(file, _)| file.clone()).collect()).await;
    let load = |(file, by_column): (File, bool)| {
        let reads = &reads;
        let wanted = by_column.then_some((&layout.encoding, &wanted));
        async move { load(reads, &file, wanted, pin).await.map_err(|error| cannot_read(&file.location, error)) }
    };
    let mut loads = futures::stream::iter(files).map(load).buffer_unordered(CONCURRENT_FILES);
    let mut loaded = Loaded::default();
    let mut selected_bytes = 0;
    while let Some(warmed) = loads.try_next().await? {
        loaded.files += 1;
        selected_bytes += warmed.total_bytes;
        loaded.written_bytes += warmed.fetched_bytes;
        loaded.pinned_bytes += warmed.pinned_bytes;
        loaded.unstored_bytes += warmed.unstored_bytes;
    }
    // The counters include the footers, which were fetched before `load` ran.
    let counts = reads.counts();
    let count =
        |counter: Counter| counts.iter().find(|(name, _)| *name == counter.name()).map_or(0, |found| found.1);
    let stored_bytes = selected_bytes.saturating_sub(loaded.unstored_bytes);
    loaded.written_bytes = loaded.written_bytes.max(count(Counter::DataCacheWriteBytes)).min(stored_bytes);
    loaded.cached_bytes = stored_bytes - loaded.written_bytes;
    let blocks = count(Counter::DataCacheWriteCounter).max(1);
    loaded.average_write_time = Duration::from_nanos(count(Counter::DataCacheWriteTimer) / blocks);
    Ok(loaded)
}

async fn load(
    reads: &Reads,
    file: &File,
    wanted: Option<(&Encoding, &ReadRequest)>,
    pin: Option<Duration>,
) -> Result<Warmed> {
    let object = reads.open(file);
    let ranges = match wanted {
        None | Some((Encoding::Text(_), _)) => std::iter::once(0..object.size()).collect(),
        #[cfg(feature = "orc")]
        Some((Encoding::Orc, wanted)) => super::orc::byte_ranges(&object, wanted).await?,
        Some((Encoding::Parquet, wanted)) => {
            let parquet = ParquetFile::new(object.clone());
            let footer = trusted(parquet.footer().await?)?;
            let selection = wanted.select(&footer, ParquetAccessPlan::new_all(footer.num_row_groups()))?;
            parquet.byte_ranges(&selection.row_groups, &selection.columns).await?
        }
    };
    lakecache::internal::warm_ranges(&object, &ranges, pin).await.map_err(external)
}
