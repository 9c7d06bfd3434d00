//! DataFusion reads `1.1` as a double, which would put other digits into a wide `DECIMAL` column.

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::TableReference;
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{Expr, Insert, SetExpr, TableObject, UnaryOperator, Value};

/// Turns the numbers that `VALUES` gives to decimal columns into strings, which are cast exactly.
pub(super) fn keep_exact(insert: &mut Insert, schema_of: impl Fn(&TableReference) -> Option<SchemaRef>) {
    let (TableObject::TableName(table), Some(query)) = (&insert.table, &mut insert.source) else { return };
    let schema = object_name_to_table_reference(table.clone(), true).ok().and_then(|name| schema_of(&name));
    let (Some(schema), SetExpr::Values(values)) = (schema, &mut *query.body) else { return };
    let is_decimal = |position: usize| {
        let field = match insert.columns.get(position) {
            Some(name) => schema.field_with_name(&name.0.last()?.as_ident()?.value.to_lowercase()).ok()?,
            None => schema.fields().get(position)?,
        };
        Some(field.data_type().is_decimal())
    };
    let decimals: Vec<_> = (0..schema.fields().len()).map(is_decimal).collect();
    for row in &mut values.rows {
        for (expr, _) in row.content.iter_mut().zip(&decimals).filter(|(_, is)| **is == Some(true)) {
            if let Some(text) = plain_number(expr) {
                *expr = Expr::value(Value::SingleQuotedString(text));
            }
        }
    }
}

fn plain_number(expr: &Expr) -> Option<String> {
    let (sign, number) = match expr {
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => ("-", &**expr),
        other => ("", other),
    };
    match number {
        Expr::Value(value) => match &value.value {
            Value::Number(digits, _) if !digits.contains(['e', 'E']) => Some(format!("{sign}{digits}")),
            _ => None,
        },
        _ => None,
    }
}
