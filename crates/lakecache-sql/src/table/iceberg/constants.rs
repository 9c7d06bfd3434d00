//! The value of a column in a file that lacks it: its partition's, or else its default.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use iceberg::scan::FileScanTask;
use iceberg::spec::{Literal, NestedField, PrimitiveLiteral, Transform};

use crate::error::refuse;

/// `None` stands for null.
pub(super) fn value_if_absent<'a>(task: &'a FileScanTask, column: &'a NestedField) -> Option<&'a Literal> {
    let partition_by = task.partition_spec().into_iter().flat_map(|spec| spec.fields());
    let mut values = partition_by.zip(task.partition().into_iter().flat_map(|values| values.iter()));
    match values.find(|(by, _)| by.source_id == column.id && by.transform == Transform::Identity) {
        Some((_, value)) => value,
        None => column.initial_default.as_ref(),
    }
}

pub(super) fn to_scalar(value: &Literal, data_type: &DataType) -> Result<ScalarValue> {
    use PrimitiveLiteral::*;
    let stored = match (value.as_primitive_literal(), data_type) {
        (Some(Boolean(own)), _) => own.into(),
        // A date column that has become one of timestamps.
        (Some(Int(days)), DataType::Timestamp(..)) => ScalarValue::Date32(Some(days)),
        (Some(Int(own)), _) => own.into(),
        (Some(Long(own)), _) => own.into(),
        (Some(Float(own)), _) => own.0.into(),
        (Some(Double(own)), _) => own.0.into(),
        (Some(String(own)), _) => own.into(),
        (Some(Binary(own)), _) => ScalarValue::Binary(Some(own)),
        (Some(UInt128(uuid)), _) => ScalarValue::Binary(Some(uuid.to_be_bytes().into())),
        (Some(Int128(own)), &DataType::Decimal128(precision, scale)) => {
            ScalarValue::Decimal128(Some(own), precision, scale)
        }
        _ => {
            refuse!("it lacks a column whose default or partition value is {value:?}, which is not supported")
        }
    };
    stored.cast_to(data_type)
}
