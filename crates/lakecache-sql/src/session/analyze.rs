//! `ANALYZE TABLE`: reads a table once, for the statistics that footers do not hold.

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::catalog::TableProvider;
use datafusion::common::Column;
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::{approx_distinct, avg, count};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, cast as cast_expr, lit};

use super::profile::QueryProfile;
use super::query::Prepared;
use super::{Output, Session, catalogs, query};
use crate::error::refuse;
use crate::scan::{Analysis, ColumnAnalysis, FileRequest};
use crate::statement::Name;
use crate::table::LakeTable;

/// Its one row has `rows`, and `values N`, `distinct N` and `bytes N` as they apply to column N.
pub(super) async fn prepare(session: &Session, name: &Name) -> Result<(LakeTable, Prepared)> {
    let state = session.statement_state(false);
    let table = catalogs::lake_table(session, &state, name).await?;
    if table.source.definition.is_none() {
        refuse!("cannot keep statistics of {}: it belongs to an external catalog", table.source.name);
    }
    let mut figures = vec![count(lit(1)).alias("rows")];
    for (number, field) in table.schema().fields().iter().enumerate() {
        let column = Expr::Column(Column::new_unqualified(field.name()));
        let data_type = field.data_type();
        figures.push(count(column.clone()).alias(format!("values {number}")));
        if data_type.is_string()
            && let Some(length) = state.scalar_functions().get("octet_length")
        {
            figures.push(avg(length.call(vec![column.clone()])).alias(format!("bytes {number}")));
        }
        // approx_distinct takes few types.
        let counted = match data_type {
            DataType::Utf8View | DataType::Int32 | DataType::Int64 => column,
            DataType::BinaryView => cast_expr(column, DataType::Binary),
            _ if data_type.is_primitive() || *data_type == DataType::Boolean => {
                cast_expr(column, DataType::Utf8)
            }
            _ => continue,
        };
        figures.push(approx_distinct(counted).alias(format!("distinct {number}")));
    }
    let scan = LogicalPlanBuilder::scan("analyzed", provider_as_source(Arc::new(table.clone())), None)?;
    let plan = scan.aggregate(Vec::<Expr>::new(), figures)?.build()?;
    let names = Some(plan.schema().fields().iter().map(|field| field.name().clone()).collect());
    Ok((table, Prepared { plan: state.create_physical_plan(&plan).await?, state, names }))
}

pub(super) async fn run(session: &Session, name: &Name, sql: &str) -> Result<Output> {
    let profile = QueryProfile::begin(sql);
    let (table, prepared) = prepare(session, name).await?;
    let batches = query::execute(session, &prepared, profile).await?.collect().await?;
    let figure = |name: String| {
        let column = cast(batches.first()?.column_by_name(&name)?, &DataType::Float64).ok()?;
        column.as_primitive::<Float64Type>().iter().next()?
    };
    let rows = figure("rows".to_owned()).unwrap_or(0.0) as u64;
    let column = |(number, name): (usize, &String)| {
        let values = figure(format!("values {number}")).unwrap_or(0.0) as u64;
        ColumnAnalysis {
            name: name.clone(),
            nulls: rows.saturating_sub(values),
            distinct: figure(format!("distinct {number}")).map(|distinct| values.min(distinct as u64)),
            average_bytes: figure(format!("bytes {number}")),
        }
    };
    let columns = table.schema().fields().iter().map(|field| field.name()).enumerate().map(column).collect();
    let snapshot = table.snapshot(&prepared.state).await?;
    let reads = session.scans.reads();
    let files = snapshot
        .files(FileRequest { state: &prepared.state, reads: &reads, columns: &[], filters: &[] })
        .await?
        .files;
    let bytes: u64 = files.iter().map(|data| data.file.info.size).sum();
    let stored_row_bytes = (rows > 0).then(|| bytes as f64 / rows as f64);
    *table.source.analysis.lock() = Some(Arc::new(Analysis { rows, stored_row_bytes, columns }));
    let row = [table.source.name.as_str(), "analyze", "status", "OK"].map(|text| Some(text.to_owned()));
    Output::of_rows(&["Table", "Op", "Msg_type", "Msg_text"], &[row.to_vec()])
}
