//! What is known while an expression is planned: the types of columns, and the values of constants.

use chrono::NaiveDateTime;
use datafusion::arrow::compute::can_cast_types;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, cast, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

use super::kernels::convert::{CAST, STRICT_CAST, convert};
use super::kernels::numbers::NORMALIZE;
use super::kernels::{self, Kernel, ResultType};
use super::types::{Digits, Family, MAX_DIGITS, TEXT, result_type, type_name, unpacked};
use crate::error::refuse;

pub(super) struct Scope<'a> {
    schema: &'a DFSchema,
    context: &'a SimplifyContext,
}

pub(super) fn null() -> Expr {
    lit(ScalarValue::Null)
}

impl<'a> Scope<'a> {
    pub fn new(schema: &'a DFSchema, context: &'a SimplifyContext) -> Self {
        Self { schema, context }
    }

    /// The same statement's scope over other columns.
    pub fn with_schema(&self, schema: &'a DFSchema) -> Self {
        Self { schema, context: self.context }
    }

    pub fn schema(&self) -> &DFSchema {
        self.schema
    }

    pub fn options(&self) -> &ConfigOptions {
        self.context.config_options()
    }

    /// When the statement began, in UTC.
    pub fn now(&self) -> NaiveDateTime {
        self.context.query_execution_start_time().unwrap_or_else(chrono::Utc::now).naive_utc()
    }

    /// DataFusion walks a whole expression for its type. The common cases are answered from the top node.
    pub fn type_of(&self, expr: &Expr) -> Result<DataType> {
        match expr {
            Expr::ScalarFunction(call) => match kernels::result_type(call) {
                Some(ResultType::Known(data_type)) => return Ok(data_type),
                Some(ResultType::Like(argument)) => return self.type_of(argument),
                None => {}
            },
            Expr::BinaryExpr(binary) if matches!(binary.op, Operator::And | Operator::Or) => {
                return Ok(DataType::Boolean);
            }
            Expr::BinaryExpr(binary)
                if binary.op.is_numerical_operators()
                    && self.type_of(&binary.right)? == DataType::Float64 =>
            {
                return Ok(DataType::Float64);
            }
            _ => {}
        }
        expr.get_type(self.schema)
            .or_else(|_| self.with_first_of_ambiguous_columns(expr)?.get_type(self.schema))
    }

    /// A column of a natural join is in both of its tables. DataFusion refuses other ambiguous names later.
    fn with_first_of_ambiguous_columns(&self, expr: &Expr) -> Result<Expr> {
        let qualify = |expr: Expr| {
            let first = match &expr {
                Expr::Column(column) if column.relation.is_none() => {
                    self.schema.columns_with_unqualified_name(&column.name).into_iter().next()
                }
                _ => None,
            };
            Ok(first.map_or(Transformed::no(expr), |column| Transformed::yes(Expr::Column(column))))
        };
        Ok(expr.clone().transform(qualify)?.data)
    }

    pub fn family(&self, expr: &Expr) -> Result<Family> {
        Ok(Family::of(&self.type_of(expr)?))
    }

    /// `None` if it is no exact number. An integer literal has only the digits that are written.
    pub fn digits(&self, expr: &Expr) -> Result<Option<Digits>> {
        Ok(match expr {
            Expr::Literal(ScalarValue::Int64(Some(value)), _) => {
                Some(Digits { whole: value.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1, scale: 0 })
            }
            _ => Digits::of(&self.type_of(expr)?),
        })
    }

    /// The value of an expression that is the same in all rows. One that fails is left to fail when it runs.
    pub fn constant(&self, expr: &Expr) -> Option<ScalarValue> {
        if let Expr::Literal(value, _) = expr {
            return Some(value.clone());
        }
        let varies = |expr: &Expr| {
            Ok(matches!(expr, Expr::Column(_) | Expr::OuterReferenceColumn(..) | Expr::ScalarSubquery(_))
                || matches!(expr, Expr::AggregateFunction(_) | Expr::WindowFunction(_)))
        };
        if expr.exists(varies).ok()? {
            return None;
        }
        let simplifier = ExprSimplifier::new(self.context.clone());
        match simplifier.simplify(simplifier.coerce(expr.clone(), &DFSchema::empty()).ok()?).ok()? {
            Expr::Literal(value, _) => Some(value),
            _ => None,
        }
    }

    pub fn constant_text(&self, expr: &Expr) -> Option<String> {
        Some(self.constant(expr)?.try_as_str()??.to_owned())
    }

    pub fn constant_integer(&self, expr: &Expr) -> Option<i64> {
        match self.constant(expr)?.cast_to(&DataType::Int64).ok()? {
            ScalarValue::Int64(value) => value,
            _ => None,
        }
    }

    /// As `CAST` does it: a value that cannot be converted becomes NULL.
    pub fn cast(&self, expr: Expr, to: &DataType) -> Result<Expr> {
        self.convert_with(&CAST, expr, to)
    }

    /// Where the query did not ask for it. Text that cannot be read is NULL, but a number is never lost.
    pub fn coerce(&self, expr: Expr, to: &DataType) -> Result<Expr> {
        let loses_numbers = self.family(&expr)?.is_number() && Family::of(to).is_number();
        self.convert_with(if loses_numbers { &STRICT_CAST } else { &CAST }, expr, to)
    }

    fn convert_with(&self, kernel: &'static Kernel, expr: Expr, to: &DataType) -> Result<Expr> {
        let from = self.type_of(&expr)?;
        let families = [Family::of(&from), Family::of(to)];
        if from == *to {
            return Ok(expr);
        } else if families.contains(&Family::Other) || families.contains(&Family::Interval) {
            if !can_cast_types(&from, to) && !to.is_nested() {
                refuse!("a {} cannot be converted to {}", type_name(&from), type_name(to));
            }
            return Ok(cast(expr, to.clone()));
        }
        // A BIGINT literal would be taken for a column's position in GROUP BY.
        if let Expr::Literal(value, _) = &expr
            && (*to != DataType::Int64 || value.is_null())
        {
            let converted =
                ScalarValue::try_from_array(&convert(&value.to_array()?, to, self.options())?, 0)?;
            if converted.is_null() == value.is_null() {
                return Ok(lit(converted));
            }
        }
        kernel.call_as(vec![expr], to)
    }

    /// Any kind of string is left as it is.
    pub fn text(&self, expr: Expr) -> Result<Expr> {
        if self.type_of(&expr)?.is_string() { Ok(expr) } else { self.coerce(expr, &TEXT) }
    }

    /// A number is true unless it is zero.
    pub fn condition(&self, expr: Expr) -> Result<Expr> {
        match self.family(&expr)? {
            Family::Text => self.cast(self.cast(expr, &DataType::Float64)?, &DataType::Boolean),
            family if family.is_number() || family == Family::Null => self.cast(expr, &DataType::Boolean),
            _ => refuse!("a {} is no condition", type_name(&self.type_of(&expr)?)),
        }
    }

    /// The value by which rows are compared, grouped and sorted.
    pub fn key(&self, expr: Expr) -> Result<Expr> {
        Ok(if self.type_of(&expr)?.is_floating() { NORMALIZE.call(vec![expr]) } else { expr })
    }

    /// The type that `meet` finds for all of `values`.
    pub fn common_type(
        &self,
        values: &[Expr],
        meet: fn(&DataType, &DataType) -> Option<DataType>,
    ) -> Result<DataType> {
        let types = values.iter().map(|value| self.type_of(value)).collect::<Result<Vec<_>>>()?;
        let has_decimal = types.iter().any(DataType::is_decimal);
        let mut common = DataType::Null;
        for (value, own) in values.iter().zip(types) {
            let own = match self.digits(value)? {
                Some(digits) if has_decimal && own.is_integer() => digits.decimal(),
                _ => unpacked(&own).clone(),
            };
            let Some(both) = meet(&common, &own) else {
                refuse!(
                    "{} and {} do not go together: cast one of them",
                    type_name(&common),
                    type_name(&own)
                );
            };
            common = both;
        }
        Ok(common)
    }

    /// Converts the alternatives of one result to one type.
    pub fn unify(&self, values: Vec<Expr>) -> Result<Vec<Expr>> {
        let common = match self.common_type(&values, result_type)? {
            DataType::Decimal256(_, scale) if !values.iter().any(|value| self.is_wide_decimal(value)) => {
                DataType::Decimal128(MAX_DIGITS, scale)
            }
            other => other,
        };
        values.into_iter().map(|value| self.coerce(value, &common)).collect()
    }

    fn is_wide_decimal(&self, expr: &Expr) -> bool {
        matches!(self.type_of(expr), Ok(DataType::Decimal256(..)))
    }
}
