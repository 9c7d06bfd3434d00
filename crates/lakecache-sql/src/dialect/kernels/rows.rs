//! Runs a function that is written for one row over a batch.

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::Arc;

use chrono::{DateTime, NaiveDate, NaiveDateTime};
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, BinaryViewBuilder, BooleanBuilder, Date32Builder,
    Float64Builder, Int64Builder, IntervalMonthDayNanoBuilder, StringViewArray, StringViewBuilder,
    TimestampMicrosecondBuilder,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{
    DataType, Date32Type, Float64Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType,
    IntervalUnit, TimestampMicrosecondType,
};
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarUDF};
use regex::Regex;

use super::{Batch, Body, udf};
use crate::dialect::calendar;
use crate::dialect::types::{DATETIME, TEXT};
use crate::error::refuse;

/// The type of a parameter or a result.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::dialect) enum Type {
    Bool,
    Int,
    Double,
    Text,
    Bytes,
    /// For results only.
    Date,
    Datetime,
    Interval,
}

impl Type {
    pub fn data_type(self) -> DataType {
        match self {
            Self::Bool => DataType::Boolean,
            Self::Int => DataType::Int64,
            Self::Double => DataType::Float64,
            Self::Text => TEXT,
            Self::Bytes => DataType::BinaryView,
            Self::Date => DataType::Date32,
            Self::Datetime => DATETIME,
            Self::Interval => DataType::Interval(IntervalUnit::MonthDayNano),
        }
    }
}

pub(in crate::dialect) enum Value<'a> {
    Bool(bool),
    Int(i64),
    Double(f64),
    Text(Cow<'a, str>),
    Bytes(Vec<u8>),
    Date(NaiveDate),
    Datetime(NaiveDateTime),
    Interval(IntervalMonthDayNano),
    /// Ends the statement with this message.
    Error(String),
}

/// `None` is NULL.
pub(in crate::dialect) type Outcome<'a> = Option<Value<'a>>;

pub(in crate::dialect) fn int<'a>(value: impl TryInto<i64>) -> Outcome<'a> {
    value.try_into().ok().map(Value::Int)
}

pub(in crate::dialect) fn text<'a>(value: impl Into<Cow<'a, str>>) -> Outcome<'a> {
    Some(Value::Text(value.into()))
}

type RowBody = for<'a> fn(&Row<'a>) -> Outcome<'a>;

/// Its result is NULL if any argument is.
#[derive(Debug)]
pub(in crate::dialect) struct RowFunction {
    pub name: &'static str,
    parameters: &'static [Type],
    required: usize,
    repeats_last: bool,
    pub(super) returns: Type,
    body: RowBody,
}

impl RowFunction {
    pub const fn new(name: &'static str, parameters: &'static [Type], returns: Type, body: RowBody) -> Self {
        Self { name, parameters, required: parameters.len(), repeats_last: false, returns, body }
    }

    /// The last `count` parameters may be left out.
    pub const fn optional(mut self, count: usize) -> Self {
        self.required -= count;
        self
    }

    /// The last parameter may be given many times.
    pub const fn variadic(mut self) -> Self {
        self.repeats_last = true;
        self
    }

    pub fn argument_counts(&self) -> std::ops::RangeInclusive<usize> {
        self.required..=if self.repeats_last { usize::MAX } else { self.parameters.len() }
    }

    pub fn parameter(&self, index: usize) -> Type {
        self.parameters[index.min(self.parameters.len() - 1)]
    }

    pub fn udf(&'static self) -> Arc<ScalarUDF> {
        udf(self.name, Body::Rows(self))
    }

    /// The arguments must have the parameters' types.
    pub fn call(&'static self, args: Vec<Expr>) -> Expr {
        Expr::ScalarFunction(ScalarFunction::new_udf(self.udf(), args))
    }

    pub(super) fn run(&self, batch: &Batch) -> Result<ArrayRef> {
        let mut arrays = Vec::new();
        let mut nulls = None;
        for (index, arg) in batch.args.iter().enumerate() {
            let is_constant = matches!(arg, ColumnarValue::Scalar(_));
            let array = arg.to_array(if is_constant { 1 } else { batch.rows })?;
            let array = cast(&array, &self.parameter(index).data_type())?;
            if !is_constant {
                nulls = NullBuffer::union(nulls.as_ref(), array.nulls());
            } else if array.is_null(0) {
                nulls = Some(NullBuffer::new_null(batch.rows));
            }
            arrays.push(array);
        }
        let mut row = Row {
            columns: arrays.iter().map(Column::new).collect(),
            index: 0,
            zone: calendar::zone(batch.options, None)?,
            regex: RefCell::new(None),
        };
        let mut results = Results::new(self.returns, batch.rows);
        for index in 0..batch.rows {
            row.index = index;
            let is_null = nulls.as_ref().is_some_and(|nulls| nulls.is_null(index));
            match if is_null { None } else { (self.body)(&row) } {
                Some(Value::Error(message)) => refuse!("{}: {message}", self.name),
                Some(value) => results.push(value)?,
                None => results.push_null(),
            }
        }
        Ok(results.finish())
    }
}

/// One argument's values. A constant has only one.
enum Column<'a> {
    Int(&'a [i64]),
    Double(&'a [f64]),
    Text(&'a StringViewArray),
    Bytes(&'a BinaryViewArray),
    Interval(&'a [IntervalMonthDayNano]),
}

impl<'a> Column<'a> {
    fn new(array: &'a ArrayRef) -> Self {
        match array.data_type() {
            DataType::Float64 => Self::Double(array.as_primitive::<Float64Type>().values()),
            DataType::Utf8View => Self::Text(array.as_string_view()),
            DataType::BinaryView => Self::Bytes(array.as_binary_view()),
            DataType::Timestamp(..) => Self::Int(array.as_primitive::<TimestampMicrosecondType>().values()),
            DataType::Interval(_) => {
                Self::Interval(array.as_primitive::<IntervalMonthDayNanoType>().values())
            }
            _ => Self::Int(array.as_primitive::<Int64Type>().values()),
        }
    }
}

/// One row of arguments. An argument that was left out is `None`.
pub(in crate::dialect) struct Row<'a> {
    columns: Vec<Column<'a>>,
    index: usize,
    /// The session's.
    pub zone: Tz,
    /// The pattern that was compiled last.
    regex: RefCell<Option<Regex>>,
}

impl<'a> Row<'a> {
    pub fn argument_count(&self) -> usize {
        self.columns.len()
    }

    fn position(&self, length: usize) -> usize {
        self.index.min(length - 1)
    }

    pub fn int(&self, argument: usize) -> Option<i64> {
        let Column::Int(values) = self.columns.get(argument)? else { return None };
        Some(values[self.position(values.len())])
    }

    pub fn double(&self, argument: usize) -> Option<f64> {
        let Column::Double(values) = self.columns.get(argument)? else { return None };
        Some(values[self.position(values.len())])
    }

    pub fn text(&self, argument: usize) -> Option<&'a str> {
        let &Column::Text(values) = self.columns.get(argument)? else { return None };
        Some(values.value(self.position(values.len())))
    }

    pub fn bytes(&self, argument: usize) -> Option<&'a [u8]> {
        let &Column::Bytes(values) = self.columns.get(argument)? else { return None };
        Some(values.value(self.position(values.len())))
    }

    pub fn interval(&self, argument: usize) -> Option<IntervalMonthDayNano> {
        let Column::Interval(values) = self.columns.get(argument)? else { return None };
        Some(values[self.position(values.len())])
    }

    pub fn datetime(&self, argument: usize) -> Option<NaiveDateTime> {
        Some(DateTime::from_timestamp_micros(self.int(argument)?)?.naive_utc())
    }

    pub fn date(&self, argument: usize) -> Option<NaiveDate> {
        Some(self.datetime(argument)?.date())
    }

    /// Calls `body` with the compiled `pattern`.
    pub fn with_regex(&self, pattern: &str, body: impl FnOnce(&Regex) -> Outcome<'a>) -> Outcome<'a> {
        let mut last = self.regex.borrow_mut();
        if last.as_ref().is_none_or(|regex| regex.as_str() != pattern) {
            match Regex::new(pattern) {
                Ok(regex) => *last = Some(regex),
                Err(error) => return Some(Value::Error(error.to_string())),
            }
        }
        body(last.as_ref()?)
    }
}

enum Results {
    Bool(BooleanBuilder),
    Int(Int64Builder),
    Double(Float64Builder),
    Text(StringViewBuilder),
    Bytes(BinaryViewBuilder),
    Date(Date32Builder),
    Datetime(TimestampMicrosecondBuilder),
    Interval(IntervalMonthDayNanoBuilder),
}

macro_rules! with_builder {
    ($results:expr, $builder:ident => $body:expr) => {
        match $results {
            Results::Bool($builder) => $body,
            Results::Int($builder) => $body,
            Results::Double($builder) => $body,
            Results::Text($builder) => $body,
            Results::Bytes($builder) => $body,
            Results::Date($builder) => $body,
            Results::Datetime($builder) => $body,
            Results::Interval($builder) => $body,
        }
    };
}

impl Results {
    fn new(of: Type, rows: usize) -> Self {
        match of {
            Type::Bool => Self::Bool(BooleanBuilder::with_capacity(rows)),
            Type::Int => Self::Int(Int64Builder::with_capacity(rows)),
            Type::Double => Self::Double(Float64Builder::with_capacity(rows)),
            Type::Text => Self::Text(StringViewBuilder::with_capacity(rows)),
            Type::Bytes => Self::Bytes(BinaryViewBuilder::with_capacity(rows)),
            Type::Date => Self::Date(Date32Builder::with_capacity(rows)),
            Type::Datetime => Self::Datetime(TimestampMicrosecondBuilder::with_capacity(rows)),
            Type::Interval => Self::Interval(IntervalMonthDayNanoBuilder::with_capacity(rows)),
        }
    }

    fn push(&mut self, value: Value) -> Result<()> {
        match (self, value) {
            (Self::Bool(all), Value::Bool(value)) => all.append_value(value),
            (Self::Int(all), Value::Int(value)) => all.append_value(value),
            (Self::Double(all), Value::Double(value)) => all.append_value(value),
            (Self::Text(all), Value::Text(value)) => all.try_append_value(value)?,
            (Self::Bytes(all), Value::Bytes(value)) => all.try_append_value(value)?,
            (Self::Date(all), Value::Date(value)) => all.append_value(Date32Type::from_naive_date(value)),
            (Self::Datetime(all), Value::Datetime(value)) => {
                all.append_value(value.and_utc().timestamp_micros())
            }
            (Self::Interval(all), Value::Interval(value)) => all.append_value(value),
            _ => return internal_err!("a function gave a value of another type than it declares"),
        }
        Ok(())
    }

    fn push_null(&mut self) {
        with_builder!(self, all => all.append_null());
    }

    fn finish(mut self) -> ArrayRef {
        with_builder!(&mut self, all => Arc::new(all.finish()))
    }
}
