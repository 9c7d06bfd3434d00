//! Keeps DataFusion from skipping data on statistics that do not prove what it takes them to prove.
//!
//! It assumes that every cast keeps the order of values, that bounds cover NaN, that a missing null count is zero,
//! and that every decimal is hashed as 16 bytes. Expressions that would mislead it are wrapped in a function that it
//! cannot see through, and statistics that would are removed from the footer that it is shown.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Operator, Volatility, create_udf};
use datafusion::parquet::basic::{ConvertedType, SortOrder, Type};
use datafusion::parquet::errors::Result as ParquetResult;
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use datafusion::parquet::file::statistics::Statistics;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Column, Literal, TryCastExpr};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr, conjunction, split_conjunction};

use super::types::scale;

type Expression = Arc<dyn PhysicalExpr>;

/// Whether a filter on the cast may be tested on the bounds of its input. DataFusion also moves some casts to the
/// other side of a comparison, so those between decimals or between timestamps must not round.
fn keeps_order(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        (Dictionary(_, from), _) => keeps_order(from, to),
        (_, Dictionary(_, to)) => keeps_order(from, to),
        (Timestamp(from, _), Timestamp(to, _)) => from <= to,
        // Where clocks go back at midnight, a later moment has an earlier date.
        (Timestamp(_, zone), Date32) => matches!(zone.as_deref(), None | Some("UTC" | "+00:00")),
        (Date32 | Date64, Date32 | Date64 | Timestamp(..)) => true,
        (Binary | LargeBinary | BinaryView, Binary | LargeBinary | BinaryView) => true,
        _ => match (scale(from), scale(to)) {
            (Some(from), Some(to)) => from <= to,
            (Some(_), None) => to.is_floating(),
            // Nested columns have no bounds, and the reader must see their casts to read single fields.
            _ => from == to || to.is_nested() || (from.is_string() && to.is_string()),
        },
    }
}

fn hide(expr: Expression, schema: &Schema) -> Result<Expression> {
    let field = expr.return_field(schema)?;
    let identity = Arc::new(|values: &[ColumnarValue]| Ok(values[0].clone()));
    let data_type = field.data_type();
    let function =
        create_udf("unpruned", vec![data_type.clone()], data_type.clone(), Volatility::Immutable, identity);
    Ok(Arc::new(ScalarFunctionExpr::new("unpruned", Arc::new(function), vec![expr], field, Arc::default())))
}

fn is_float_column(expr: &Expression, schema: &Schema) -> bool {
    expr.downcast_ref::<Column>().is_some() && expr.data_type(schema).is_ok_and(|own| own.is_floating())
}

/// The same expression, with the casts hidden that do not keep the order of values.
pub(super) fn guard_casts(expr: Expression, schema: &Schema) -> Result<Expression> {
    let guard = |expr: Expression| {
        let is_cast =
            expr.downcast_ref::<CastExpr>().is_some() || expr.downcast_ref::<TryCastExpr>().is_some();
        if is_cast && !keeps_order(&expr.children()[0].data_type(schema)?, &expr.data_type(schema)?) {
            return hide(expr, schema).map(Transformed::yes);
        }
        Ok(Transformed::no(expr))
    };
    expr.transform_up(guard).data()
}

/// The same expression, in which only what the bounds of row groups and pages can decide is left to prune by.
pub(super) fn guard(expr: Expression, schema: &Schema) -> Result<Expression> {
    let ranges = float_ranges(&expr, schema);
    let hide_floats = |expr: Expression| match is_float_column(&expr, schema) {
        true => hide(expr, schema).map(Transformed::yes),
        false => Ok(Transformed::no(expr)),
    };
    let guarded = guard_casts(expr, schema)?.transform_up(hide_floats).data()?;
    Ok(conjunction([guarded].into_iter().chain(ranges)))
}

/// The conditions that confine a float column on both sides. NaN sorts beyond all numbers, on the side of its sign,
/// so it fails these as the bounds say.
fn float_ranges(expr: &Expression, schema: &Schema) -> Vec<Expression> {
    let comparison = |condition: &Expression| {
        let binary = condition.downcast_ref::<BinaryExpr>()?;
        let value = binary.right().downcast_ref::<Literal>()?.value().cast_to(&DataType::Float64).ok()?;
        let datafusion::common::ScalarValue::Float64(Some(value)) = value else { return None };
        // A bloom filter tells the two zeros apart.
        let is_usable = !value.is_nan() && (value != 0.0 || *binary.op() != Operator::Eq);
        let column = binary.left().downcast_ref::<Column>()?.index();
        (is_usable && is_float_column(binary.left(), schema))
            .then(|| (column, *binary.op(), Arc::clone(condition)))
    };
    let comparisons: Vec<_> = split_conjunction(expr).into_iter().filter_map(comparison).collect();
    let has = |column: usize, operators: [Operator; 3]| {
        comparisons.iter().any(|(own, operator, _)| *own == column && operators.contains(operator))
    };
    let confined = comparisons.iter().filter(|(column, ..)| {
        has(*column, [Operator::Gt, Operator::GtEq, Operator::Eq])
            && has(*column, [Operator::Lt, Operator::LtEq, Operator::Eq])
    });
    confined.map(|(.., condition)| Arc::clone(condition)).collect()
}

fn has_misleading_statistics(chunk: &ColumnChunkMetaData) -> bool {
    let Some(statistics) = chunk.statistics() else { return false };
    let column = chunk.column_descr();
    let has_nan_bound = match statistics {
        Statistics::Float(own) => own.min_opt().into_iter().chain(own.max_opt()).any(|bound| bound.is_nan()),
        Statistics::Double(own) => own.min_opt().into_iter().chain(own.max_opt()).any(|bound| bound.is_nan()),
        _ => false,
    };
    // Old writers compared all values as signed, and strings and decimals byte by byte.
    let has_wrong_order = statistics.is_min_max_deprecated()
        && statistics.min_bytes_opt() != statistics.max_bytes_opt()
        && column.physical_type() != Type::BOOLEAN
        && (column.sort_order() != SortOrder::SIGNED
            || matches!(column.physical_type(), Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY));
    has_nan_bound || has_wrong_order || (statistics.null_count_opt().is_none() && column.max_def_level() > 0)
}

fn has_misleading_bloom_filter(chunk: &ColumnChunkMetaData) -> bool {
    let column = chunk.column_descr();
    chunk.bloom_filter_offset().is_some()
        && column.converted_type() == ConvertedType::DECIMAL
        && column.physical_type() == Type::FIXED_LEN_BYTE_ARRAY
        && column.type_length() != 16
}

/// The footer without the statistics and bloom filters that DataFusion would misread.
pub(super) fn trusted(footer: Arc<ParquetMetaData>) -> ParquetResult<Arc<ParquetMetaData>> {
    let mut chunks = footer.row_groups().iter().flat_map(|group| group.columns());
    if !chunks.any(|chunk| has_misleading_statistics(chunk) || has_misleading_bloom_filter(chunk)) {
        return Ok(footer);
    }
    let mut builder = Arc::unwrap_or_clone(footer).into_builder();
    let mut groups = builder.take_row_groups();
    for chunk in groups.iter_mut().flat_map(|group| group.columns_mut()) {
        if has_misleading_statistics(chunk) {
            *chunk = chunk.clone().into_builder().clear_statistics().build()?;
        }
        if has_misleading_bloom_filter(chunk) {
            *chunk = chunk.clone().into_builder().set_bloom_filter_offset(None).build()?;
        }
    }
    Ok(Arc::new(builder.set_row_groups(groups).build()))
}
