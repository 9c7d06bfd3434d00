//! Scans ORC files. A stripe takes the place of Parquet's row group, so splits are cut and placed in the same way.

mod opener;
mod selection;
mod source;

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, Statistics};
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt};
use lakecache::Object;

pub(super) use opener::OrcReads;
pub(crate) use source::OrcSource;

use super::columns::ColumnMap;
use super::footer::{CONCURRENT_FOOTERS, RowGroup, Summary};
use super::selection::ReadRequest;
use crate::orc::{Stripe, Tail};
use crate::storage::{File, Reads, cannot_read};

async fn read_tail(reads: &Reads, file: &File) -> Result<Arc<Tail>> {
    Tail::of(&reads.open(file)).await.map_err(|error| cannot_read(&file.location, error))
}

pub(crate) async fn read_orc_schema(reads: &Reads, file: &File) -> Result<Schema> {
    Ok(Schema::clone(&read_tail(reads, file).await?.schema))
}

/// The row count is exact. The bounds are estimates, so that no query is answered from them.
pub(super) async fn summarise(
    reads: &Reads,
    file: &File,
    table: &SchemaRef,
    map: &ColumnMap,
) -> Result<Summary> {
    let tail = read_tail(reads, file).await?;
    let stored = tail.schema_for(table);
    let rows = tail.stripes.iter().map(|stripe| stripe.rows).sum();
    let mut statistics = Statistics::new_unknown(table).with_num_rows(Precision::Exact(rows));
    for (field, column) in table.fields().iter().zip(&mut statistics.column_statistics) {
        if let Some(position) = map.find(field.name(), &stored)
            && let Some((minimum, maximum)) = &tail.bounds[position].of_file
            && minimum.data_type() == *field.data_type()
        {
            *column = ColumnStatistics::new_unknown()
                .with_min_value(Precision::Inexact(minimum.clone()))
                .with_max_value(Precision::Inexact(maximum.clone()));
        }
    }
    let stripes =
        tail.stripes.iter().map(|stripe| RowGroup { offset: stripe.streams.start as i64, rows: stripe.rows });
    Ok(Summary {
        statistics: Arc::new(statistics),
        row_groups: stripes.collect(),
        misread_columns: Vec::new(),
    })
}

/// The bytes that a scan would read, with the metadata.
pub(super) async fn byte_ranges(file: &Object, wanted: &ReadRequest) -> Result<Vec<Range<u64>>> {
    let tail = &Tail::of(file).await?;
    let columns = &selection::columns(wanted, &tail.schema_for(&wanted.schema));
    let of_stripe = |index: usize| async move {
        let stripe = Stripe::read(file, tail, index, columns).await?;
        Result::<Vec<_>>::Ok(stripe.ranges().chain([tail.stripes[index].footer.clone()]).collect())
    };
    let stripes = futures::stream::iter(selection::stripes(wanted, tail)).map(of_stripe);
    let ranges = stripes.buffered(CONCURRENT_FOOTERS).try_concat().await?;
    Ok(lakecache::join_ranges(ranges.into_iter().chain([tail.range.clone()]), 0))
}
