//! The row groups and columns of a Parquet file that a scan will read.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::datasource::physical_plan::ParquetFileMetrics;
use datafusion::datasource::physical_plan::parquet::{
    ParquetAccessPlan, RowGroupAccess, RowGroupAccessPlanFilter, apply_file_schema_type_coercions,
};
use datafusion::error::Result;
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{RowSelection, RowSelector};
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::pruning::PruningPredicate;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;

use super::columns::ColumnMap;
use super::footer::RowGroup;
use super::types::arrow_schema;

/// What a scan wants of each of its files.
#[derive(Debug)]
pub(crate) struct ReadRequest {
    /// The table's stored columns.
    pub schema: SchemaRef,
    pub map: Arc<ColumnMap>,
    pub columns: Vec<String>,
    /// Conditions on stored columns, all of which hold for every row wanted.
    pub conditions: Vec<Arc<dyn PhysicalExpr>>,
}

pub(crate) struct Selection {
    pub row_groups: Vec<usize>,
    pub columns: ProjectionMask,
    /// Whether bloom filters may yet rule out some of these row groups.
    pub has_bloom_filters: bool,
}

impl ReadRequest {
    pub fn select(&self, footer: &ParquetMetaData, plan: ParquetAccessPlan) -> Result<Selection> {
        let leaves = footer.file_metadata().schema_descr();
        let file = arrow_schema(footer)?;
        let file = Arc::new(apply_file_schema_type_coercions(&self.schema, &file).unwrap_or(file));
        let roots = self.columns.iter().filter_map(|column| self.map.find(column, &file));
        let columns = ProjectionMask::roots(leaves, roots);
        let mut groups = RowGroupAccessPlanFilter::new(plan);
        let mut has_bloom_filters = false;
        // A condition that cannot be used only leaves more row groups.
        if let Some(Ok(predicate)) = (!self.conditions.is_empty()).then(|| self.predicate(&file)) {
            let unreported = ParquetFileMetrics::new(0, "", &ExecutionPlanMetricsSet::new());
            groups.prune_by_statistics(&file, leaves, footer.row_groups(), &predicate, &unreported);
            let compared = predicate.literal_columns();
            has_bloom_filters =
                footer.row_groups().iter().take(1).flat_map(|group| group.columns()).any(|chunk| {
                    chunk.bloom_filter_offset().is_some() && compared.contains(&chunk.column_path().string())
                });
        }
        Ok(Selection { row_groups: groups.build().row_group_indexes(), columns, has_bloom_filters })
    }

    pub(super) fn predicate(&self, file: &SchemaRef) -> Result<PruningPredicate> {
        let adapter = self.map.adapter(Arc::clone(&self.schema), Arc::clone(file))?;
        let usable =
            self.conditions.iter().filter(|condition| adapter.rewrite(Arc::clone(condition)).is_ok());
        // They are rewritten together, since a float prunes only by both ends of its range.
        let filter = adapter.rewrite(datafusion::physical_expr::conjunction(usable.cloned()))?;
        PruningPredicate::try_new(filter, Arc::clone(file))
    }
}

/// Reads all rows but those at these positions, which are sorted and distinct.
pub(crate) fn without_rows(row_groups: &[RowGroup], mut deleted: &[u64]) -> ParquetAccessPlan {
    let mut start = 0;
    let access = |group: &RowGroup| {
        let first = start;
        let end = start + group.rows as u64;
        let inside;
        (inside, deleted) = deleted.split_at(deleted.partition_point(|&row| row < end));
        start = end;
        if inside.is_empty() {
            return RowGroupAccess::Scan;
        } else if inside.len() == group.rows {
            return RowGroupAccess::Skip;
        }
        RowGroupAccess::Selection(skipping(first..end, inside))
    };
    ParquetAccessPlan::new(row_groups.iter().map(access).collect())
}

/// Selects `rows`, except for `deleted`. Those are sorted, and none is before the start.
pub(super) fn skipping(rows: std::ops::Range<u64>, deleted: &[u64]) -> RowSelection {
    let mut selectors = Vec::new();
    let mut next = rows.start;
    for &row in deleted.iter().take_while(|&&row| row < rows.end) {
        selectors.extend([RowSelector::select((row - next) as usize), RowSelector::skip(1)]);
        next = row + 1;
    }
    selectors.push(RowSelector::select((rows.end - next) as usize));
    RowSelection::from_iter(selectors)
}
