//! The functions of arrays and maps whose names mean something else in DataFusion.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::functions_nested::array_compact::array_compact;
use datafusion::functions_nested::expr_fn::{
    array_distinct, array_element, array_length, array_position, array_remove_all, array_slice,
    array_to_string, cardinality, map_extract, string_to_array,
};
use datafusion::logical_expr::{Expr, Operator, lit};

use super::{Rewrite, call, rewrite};
use crate::dialect::arithmetic;
use crate::dialect::logic::if_else;
use crate::dialect::scope::{Scope, null};

pub(super) static REWRITES: &[Rewrite] = &[
    rewrite("split", 2..=2, |scope, mut args| {
        Ok(string_to_array(scope.text(args.next())?, scope.text(args.next())?, lit(ScalarValue::Utf8(None))))
    }),
    rewrite("cardinality", 1..=1, |scope, mut args| match args.next() {
        map if is_map(scope, &map)? => Ok(cardinality(map)),
        array => Ok(array_length(array)),
    }),
    rewrite("element_at", 2..=2, |scope, mut args| match args.next() {
        map if is_map(scope, &map)? => Ok(array_element(map_extract(map, args.next()), lit(1i64))),
        array => Ok(array_element(array, args.next())),
    }),
    rewrite("array_remove", 2..=2, |scope, mut args| {
        let array = args.next();
        let item = as_item_of(scope, &array, args.next())?;
        Ok(array_remove_all(array, item))
    }),
    // An item that is missing has the position 0.
    rewrite("array_position", 2..=2, |scope, mut args| {
        let array = args.next();
        let item = as_item_of(scope, &array, args.next())?;
        let found = scope.coerce(array_position(array.clone(), item, lit(1i64)), &DataType::Int64)?;
        if_else(scope, array.is_null(), null(), coalesce(vec![found, lit(0i64)]))
    }),
    // Its third argument is a length, and DataFusion's an end.
    rewrite("array_slice", 2..=3, |scope, mut args| {
        let array = args.next();
        let length = scope.coerce(array_length(array.clone()), &DataType::Int64)?;
        let offset = scope.coerce(args.next(), &DataType::Int64)?;
        let add = |left, right| arithmetic::binary(scope, left, Operator::Plus, right);
        let from_end = add(add(length.clone(), offset.clone())?, lit(1i64))?;
        let start = if_else(scope, offset.clone().lt(lit(0i64)), from_end, offset)?;
        let end = add(add(start.clone(), args.optional().unwrap_or(length))?, lit(-1i64))?;
        let end = call(scope, "greatest", vec![end, lit(0i64)])?;
        let end = if_else(scope, start.clone().lt(lit(1i64)), lit(0i64), end)?;
        Ok(array_slice(array, call(scope, "greatest", vec![start, lit(1i64)])?, end, None))
    }),
    // The last step of `group_concat`.
    rewrite("JOIN", 2..=2, |scope, mut args| join(scope, args.next(), args.next())),
    rewrite("JOIN DISTINCT", 2..=2, |scope, mut args| join(scope, array_distinct(args.next()), args.next())),
];

fn is_map(scope: &Scope, value: &Expr) -> Result<bool> {
    Ok(matches!(scope.type_of(value)?, DataType::Map(..)))
}

fn as_item_of(scope: &Scope, array: &Expr, item: Expr) -> Result<Expr> {
    match scope.type_of(array)? {
        DataType::List(field) if field.data_type().is_floating() => scope.coerce(item, field.data_type()),
        _ => Ok(item),
    }
}

/// NULL if there is no value but NULL.
fn join(scope: &Scope, values: Expr, separator: Expr) -> Result<Expr> {
    let has_values = array_length(array_compact(values.clone())).gt(lit(0u64));
    if_else(scope, has_values, array_to_string(values, separator), null())
}
