//! Partition pruning: evaluates filters on partitions' values, before any file is opened.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{FieldRef, Schema};
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;

use crate::scan::{Share, is_decided_by};

/// Items, each with its partition's values.
type Partitioned<T> = Vec<(Vec<ScalarValue>, T)>;

/// Keeps the items whose partition passes the filters, and counts the partitions.
pub(crate) fn prune<T>(
    state: &dyn Session,
    columns: &[FieldRef],
    filters: &[Expr],
    mut items: Partitioned<T>,
) -> Result<(Partitioned<T>, Share)> {
    let partitions: Vec<_> =
        items.iter().map(|(values, _)| values).collect::<HashSet<_>>().into_iter().collect();
    let total = partitions.len();
    let filter = filters.iter().filter(|filter| is_decided_by(filter, columns)).cloned().reduce(Expr::and);
    let Some(filter) = filter.filter(|_| total > 0) else { return Ok((items, Share { read: total, total })) };

    let nullable = columns.iter().map(|column| column.as_ref().clone().with_nullable(true));
    let schema = Arc::new(Schema::new(nullable.collect::<Vec<_>>()));
    let array =
        |column: usize| ScalarValue::iter_to_array(partitions.iter().map(|values| values[column].clone()));
    let batch =
        RecordBatch::try_new(Arc::clone(&schema), (0..columns.len()).map(array).collect::<Result<_>>()?)?;
    let filter = state.create_physical_expr(unnormalize_col(filter), &DFSchema::try_from(schema)?)?;
    let answers = filter.evaluate(&batch)?.into_array(total)?;
    let answers =
        datafusion::arrow::compute::cast(&answers, &datafusion::arrow::datatypes::DataType::Boolean)?;
    let passes: HashMap<_, _> = partitions.into_iter().cloned().zip(answers.as_boolean()).collect();
    items.retain(|(values, _)| passes[values] == Some(true));
    Ok((items, Share { read: passes.values().filter(|&&passes| passes == Some(true)).count(), total }))
}
