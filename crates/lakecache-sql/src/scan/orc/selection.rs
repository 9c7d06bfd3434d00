//! The stripes and columns of an ORC file that a scan will read.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, UInt64Array};
use datafusion::arrow::datatypes::Schema;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column, ScalarValue};

use crate::orc::{ColumnBounds, Tail};
use crate::scan::selection::ReadRequest;

/// Sorted positions in the file's schema.
pub(super) fn columns(wanted: &ReadRequest, file: &Schema) -> Vec<usize> {
    let found: BTreeSet<_> = wanted.columns.iter().filter_map(|name| wanted.map.find(name, file)).collect();
    found.into_iter().collect()
}

/// The stripes that may hold a wanted row.
pub(super) fn stripes(wanted: &ReadRequest, tail: &Tail) -> Vec<usize> {
    let schema = tail.schema_for(&wanted.schema);
    let prune = || wanted.predicate(&schema)?.prune(&StripeStatistics { tail, schema: &schema });
    // A condition that cannot be used only leaves more stripes.
    let may_match = (!wanted.conditions.is_empty()).then(prune).and_then(Result::ok);
    (0..tail.stripes.len()).filter(|&index| may_match.as_ref().is_none_or(|all| all[index])).collect()
}

struct StripeStatistics<'a> {
    tail: &'a Tail,
    schema: &'a Schema,
}

impl StripeStatistics<'_> {
    fn of(&self, column: &Column) -> Option<&ColumnBounds> {
        let bounds = &self.tail.bounds[self.schema.index_of(column.name()).ok()?];
        bounds.describes_stripes().then_some(bounds)
    }
}

impl PruningStatistics for StripeStatistics<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        Some(Arc::clone(&self.of(column)?.minimums))
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        Some(Arc::clone(&self.of(column)?.maximums))
    }

    fn num_containers(&self) -> usize {
        self.tail.stripes.len()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        Some(Arc::new(self.of(column)?.null_counts.clone()))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(UInt64Array::from_iter_values(
            self.tail.stripes.iter().map(|stripe| stripe.rows as u64),
        )))
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
