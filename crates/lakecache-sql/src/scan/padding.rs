//! Hive's `CHAR(n)`: some writers pad its values with spaces, and those count for nothing.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::functions::string::rtrim;
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;

/// The filters that mean the same for values as they are stored.
pub(crate) fn filters_before_trimming(filters: &[Expr], padded: &[String]) -> Vec<Expr> {
    let is_unaffected =
        |filter: &&Expr| filter.column_refs().iter().all(|column| !padded.contains(&column.name));
    filters.iter().filter(is_unaffected).cloned().collect()
}

/// Removes the trailing spaces from these columns of a scan.
pub(crate) fn trim_padding(
    scan: Arc<dyn ExecutionPlan>,
    padded: &[String],
) -> Result<Arc<dyn ExecutionPlan>> {
    let schema = scan.schema();
    if !schema.fields().iter().any(|field| padded.contains(field.name())) {
        return Ok(scan);
    }
    let mut columns = Vec::new();
    for (position, field) in schema.fields().iter().enumerate() {
        let mut column: Arc<dyn PhysicalExpr> = Arc::new(Column::new(field.name(), position));
        if padded.contains(field.name()) {
            column = Arc::new(ScalarFunctionExpr::try_new(rtrim(), vec![column], &schema, Arc::default())?);
        }
        columns.push((column, field.name().clone()));
    }
    Ok(Arc::new(ProjectionExec::try_new(columns, scan)?))
}
