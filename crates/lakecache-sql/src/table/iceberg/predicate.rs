//! Filters as Iceberg predicates, which prune partitions and files. A predicate may pass more than its filter.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use iceberg::expr::{Predicate, Reference};
use iceberg::spec::{Datum, PrimitiveType, Schema, TableMetadata, Type};

use super::widening::may_have_widened;

/// Filters name the columns of the schema that is read, and the planner binds names in the snapshot's.
pub(super) struct Translator<'a> {
    pub table: &'a TableMetadata,
    pub read: &'a Schema,
    pub snapshot: &'a Schema,
}

impl Translator<'_> {
    pub fn predicate(&self, filter: &Expr) -> Option<Predicate> {
        match filter {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
                [left, right].into_iter().filter_map(|side| self.predicate(side)).reduce(Predicate::and)
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
                Some(self.predicate(left)?.or(self.predicate(right)?))
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                self.comparison(left, *op, right).or_else(|| self.comparison(right, op.swap()?, left))
            }
            Expr::InList(list) if !list.negated => {
                let (column, data_type) = self.column(&list.expr)?;
                Some(
                    column.is_in(
                        list.list.iter().map(|item| datum(item, data_type)).collect::<Option<Vec<_>>>()?,
                    ),
                )
            }
            Expr::IsNull(column) => Some(self.column(column)?.0.is_null()),
            Expr::IsNotNull(column) => Some(self.column(column)?.0.is_not_null()),
            _ => None,
        }
    }

    fn column(&self, expr: &Expr) -> Option<(Reference, &PrimitiveType)> {
        let field = self.read.field_by_name(&expr.try_as_col()?.name)?;
        let then = self.snapshot.as_struct().field_by_id(field.id)?;
        match &*then.field_type {
            // The planner cannot compare the narrower bounds of older manifests, and drops their files.
            Type::Primitive(data_type) if !may_have_widened(self.table, field.id) => {
                Some((Reference::new(&then.name), data_type))
            }
            _ => None,
        }
    }

    fn comparison(&self, column: &Expr, operator: Operator, value: &Expr) -> Option<Predicate> {
        let (column, data_type) = self.column(column)?;
        let value = datum(value, data_type)?;
        Some(match operator {
            Operator::Eq => column.equal_to(value),
            Operator::NotEq => column.not_equal_to(value),
            Operator::Lt => column.less_than(value),
            Operator::LtEq => column.less_than_or_equal_to(value),
            Operator::Gt => column.greater_than(value),
            Operator::GtEq => column.greater_than_or_equal_to(value),
            _ => return None,
        })
    }
}

/// Floats are left out, since Iceberg and DataFusion order NaN differently.
fn datum(value: &Expr, data_type: &PrimitiveType) -> Option<Datum> {
    use {PrimitiveType as Iceberg, ScalarValue as Arrow};
    Some(match (value.as_literal()?, data_type) {
        (&Arrow::Boolean(Some(value)), Iceberg::Boolean) => Datum::bool(value),
        (&Arrow::Int32(Some(value)), Iceberg::Int) => Datum::int(value),
        (&Arrow::Int64(Some(value)), Iceberg::Long) => Datum::long(value),
        (&Arrow::Date32(Some(days)), Iceberg::Date) => Datum::date(days),
        (&Arrow::TimestampMicrosecond(Some(micros), None), Iceberg::Timestamp) => {
            Datum::timestamp_micros(micros)
        }
        (&Arrow::TimestampMicrosecond(Some(micros), Some(_)), Iceberg::Timestamptz) => {
            Datum::timestamptz_micros(micros)
        }
        (text, Iceberg::String) => Datum::string(text.try_as_str()??),
        _ => return None,
    })
}
