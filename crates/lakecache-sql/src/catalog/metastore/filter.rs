//! A query's filters on partition columns: the conditions that a catalog can apply, and the exact test.
//!
//! A catalog may return more partitions than the conditions ask for, since the exact test follows.

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::catalog::Session;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use crate::error::refuse;
use crate::table::{parse_partition_value, prune};

pub(in crate::catalog) struct PartitionFilter<'a> {
    pub state: &'a dyn Session,
    /// In the order of the table's partition keys.
    pub columns: &'a [FieldRef],
    /// The `CHAR` columns, whose values may be stored with trailing spaces.
    pub padded: &'a [String],
    pub filters: &'a [Expr],
}

/// A comparison of a partition column. With `=` it can have several values, and holds if any is equal.
pub(in crate::catalog) struct Condition {
    pub column: usize,
    pub operator: Operator,
    /// They have only letters, digits, `-` and `_`, so no catalog takes them for syntax or for a pattern.
    pub values: Vec<String>,
}

impl PartitionFilter<'_> {
    /// Conditions that every wanted partition meets.
    pub fn conditions(&self) -> Vec<Condition> {
        self.filters.iter().flat_map(split_conjunction).filter_map(|filter| self.condition(filter)).collect()
    }

    fn condition(&self, filter: &Expr) -> Option<Condition> {
        match filter {
            Expr::InList(list) if !list.negated => self.comparison(&list.expr, Operator::Eq, &list.list),
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
                let mut either = self.condition(left)?;
                let other = self.condition(right)?;
                either.values.extend(other.values);
                let are_equalities = either.operator == Operator::Eq && other.operator == Operator::Eq;
                (are_equalities && either.column == other.column).then_some(either)
            }
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: op @ (Operator::Eq | Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq),
                right,
            }) => self
                .comparison(left, *op, std::slice::from_ref(right))
                .or_else(|| self.comparison(right, op.swap()?, std::slice::from_ref(left))),
            _ => None,
        }
    }

    fn comparison(&self, column: &Expr, operator: Operator, values: &[Expr]) -> Option<Condition> {
        let name = &column.try_as_col().filter(|column| !self.padded.contains(&column.name))?.name;
        let column = self.columns.iter().position(|own| own.name() == name)?;
        let data_type = self.columns[column].data_type();
        if !(data_type.is_string() || data_type.is_integer() || *data_type == DataType::Date32) {
            return None;
        }
        // A catalog may order letters by a collation of its own. Digits have the same order in all.
        let is_plain = |letter: char| match operator {
            Operator::Eq => letter.is_ascii_alphanumeric() || matches!(letter, '-' | '_'),
            _ => letter.is_ascii_digit() || letter == '-',
        };
        let text = |value: &Expr| {
            let value =
                value.as_literal().filter(|value| !value.is_null() && value.data_type() == *data_type)?;
            Some(value.to_string()).filter(|text| !text.is_empty() && text.chars().all(is_plain))
        };
        Some(Condition { column, operator, values: values.iter().map(text).collect::<Option<_>>()? })
    }

    /// Keeps the items whose partition passes all filters, and gives their values the columns' types.
    pub fn retain<T>(&self, items: Vec<(Vec<String>, T)>) -> Result<Vec<(Vec<ScalarValue>, T)>> {
        let value = |(text, column): (&String, &FieldRef)| match self.padded.contains(column.name()) {
            true => parse_partition_value(text.trim_end_matches(' '), column),
            false => parse_partition_value(text, column),
        };
        let mut typed = Vec::new();
        for (texts, item) in items {
            if texts.len() != self.columns.len() {
                refuse!(
                    "the partition {texts:?} does not have a value for each of {} keys",
                    self.columns.len()
                );
            }
            typed.push((texts.iter().zip(self.columns).map(value).collect::<Result<_>>()?, item));
        }
        Ok(prune(self.state, self.columns, self.filters, typed)?.0)
    }
}
