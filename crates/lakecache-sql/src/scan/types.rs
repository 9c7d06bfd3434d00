//! Where DataFusion's own conversions would silently change a value: Spark's timestamps, and a file's column that
//! the table lists with a narrower type.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::kernels::numeric::add;
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::parquet::arrow::{ARROW_SCHEMA_META_KEY, encode_arrow_schema, parquet_to_arrow_schema};
use datafusion::parquet::basic::Type;
use datafusion::parquet::errors::Result as ParquetResult;
use datafusion::parquet::file::metadata::{FileMetaData, KeyValue, ParquetMetaData, ParquetMetaDataBuilder};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};

use super::calendar::mark_int96;
use super::nested::{item, with_item};
use crate::error::refuse;
use crate::text::{ValueFormat, parse_column};

type Leaf<'a> = dyn FnMut(&DataType) -> DataType + 'a;

/// Changes the types of the leaves, in the order of Parquet's columns. Names and field ids stay.
fn map_leaves(field: &FieldRef, leaf: &mut Leaf<'_>) -> FieldRef {
    use DataType::*;
    let data_type = match field.data_type() {
        Struct(fields) => Struct(fields.iter().map(|field| map_leaves(field, leaf)).collect()),
        List(item) => List(map_leaves(item, leaf)),
        LargeList(item) => LargeList(map_leaves(item, leaf)),
        ListView(item) => ListView(map_leaves(item, leaf)),
        LargeListView(item) => LargeListView(map_leaves(item, leaf)),
        FixedSizeList(item, length) => FixedSizeList(map_leaves(item, leaf), *length),
        Map(entries, is_sorted) => Map(map_leaves(entries, leaf), *is_sorted),
        other => leaf(other),
    };
    Arc::new(Field::clone(field).with_data_type(data_type))
}

fn map_schema(schema: &Schema, leaf: &mut Leaf<'_>) -> Schema {
    let fields: Vec<_> = schema.fields().iter().map(|field| map_leaves(field, leaf)).collect();
    Schema::new_with_metadata(fields, schema.metadata().clone())
}

/// A file's schema, with INT96 timestamps in microseconds. As nanoseconds they wrap around outside the years
/// 1677 to 2262.
pub(super) fn arrow_schema(footer: &ParquetMetaData) -> ParquetResult<Schema> {
    let file = footer.file_metadata();
    let schema = parquet_to_arrow_schema(file.schema_descr(), file.key_value_metadata())?;
    if !has_int96(file) {
        return Ok(schema);
    }
    let mut stored = file.schema_descr().columns().iter().map(|column| column.physical_type());
    Ok(map_schema(&mark_int96(schema, file), &mut |leaf| match (stored.next(), leaf) {
        (Some(Type::INT96), DataType::Timestamp(_, zone)) => {
            DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
        }
        _ => leaf.clone(),
    }))
}

fn has_int96(file: &FileMetaData) -> bool {
    file.schema_descr().columns().iter().any(|column| column.physical_type() == Type::INT96)
}

/// The footer from which a decoder takes [`arrow_schema`]. DataFusion's `coerce_int96` would drop the ids of
/// nested columns.
pub(super) fn for_decoder(footer: Arc<ParquetMetaData>) -> ParquetResult<Arc<ParquetMetaData>> {
    let file = footer.file_metadata();
    if !has_int96(file) {
        return Ok(footer);
    }
    let hint = KeyValue::new(ARROW_SCHEMA_META_KEY.to_owned(), encode_arrow_schema(&arrow_schema(&footer)?));
    let hinted = FileMetaData::new(
        file.version(),
        file.num_rows(),
        file.created_by().map(str::to_owned),
        Some(vec![hint]),
        file.schema_descr_ptr(),
        file.column_orders().cloned(),
    );
    let builder = ParquetMetaDataBuilder::new(hinted)
        .set_row_groups(footer.row_groups().to_vec())
        .set_column_index(footer.column_index().cloned())
        .set_offset_index(footer.offset_index().cloned());
    Ok(Arc::new(builder.build()))
}

/// `stored`, with the type of `wanted` in each place where a cast to that could round.
pub(super) fn narrowed(stored: &FieldRef, wanted: &DataType) -> FieldRef {
    use DataType::{Null, Struct};
    let data_type = match (stored.data_type(), wanted) {
        (Struct(fields), Struct(others)) => {
            let narrow = |field: &FieldRef| match others.find(field.name()) {
                Some((_, other)) => narrowed(field, other.data_type()),
                None => Arc::clone(field),
            };
            Struct(fields.iter().map(narrow).collect())
        }
        (own, _) if let Some(inner) = item(own) => {
            let wanted = item(wanted).map_or(&Null, |other| other.data_type());
            with_item(own, narrowed(inner, wanted).data_type().clone())
        }
        (own, _) if may_round(own, wanted) => wanted.clone(),
        (other, _) => other.clone(),
    };
    Arc::new(Field::clone(stored).with_data_type(data_type))
}

/// The digits after the point, for integers and decimals.
pub(super) fn scale(data_type: &DataType) -> Option<i8> {
    use DataType::*;
    match *data_type {
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => {
            Some(scale)
        }
        _ => data_type.is_integer().then_some(0),
    }
}

fn may_round(stored: &DataType, wanted: &DataType) -> bool {
    match (scale(stored), scale(wanted)) {
        (Some(stored), Some(wanted)) => stored > wanted,
        (None, Some(_)) => stored.is_floating() || stored.is_string(),
        _ => *wanted == DataType::Date32 && (stored.is_string() || matches!(stored, DataType::Timestamp(..))),
    }
}

/// Converts a column to a type of the same shape, and fails at a value that would change.
pub(super) fn exactly(
    column: Arc<dyn PhysicalExpr>,
    stored: &DataType,
    wanted: &FieldRef,
) -> Arc<dyn PhysicalExpr> {
    let field = Arc::clone(wanted);
    let convert = move |values: &[ColumnarValue]| {
        Ok(ColumnarValue::Array(convert_exactly(&ColumnarValue::values_to_arrays(values)?[0], &field)?))
    };
    let from = vec![stored.clone()];
    let to = wanted.data_type().clone();
    let function = create_udf("exactly", from, to, Volatility::Immutable, Arc::new(convert));
    let arguments = vec![column];
    let result = Arc::clone(wanted);
    Arc::new(ScalarFunctionExpr::new("exactly", Arc::new(function), arguments, result, Arc::default()))
}

fn convert_exactly(values: &ArrayRef, wanted: &Field) -> Result<ArrayRef> {
    let stored = values.data_type();
    let strictly = CastOptions { safe: false, ..CastOptions::default() };
    if stored.is_string() {
        let texts = cast_with_options(values, &DataType::Utf8, &strictly)?;
        return match parse_column(texts.as_string(), wanted.data_type(), &ValueFormat::default()) {
            Ok(parsed) => Ok(parsed),
            Err(bad) => refuse!("column {}: {}", wanted.name(), bad.cause),
        };
    }
    // Adding zero makes -0.0 the same bits as 0.0.
    let values = match stored.is_floating() {
        true => add(values, &ScalarValue::new_zero(stored)?.to_scalar()?)?,
        false => Arc::clone(values),
    };
    let converted = cast_with_options(&values, wanted.data_type(), &strictly)?;
    if cast_with_options(&converted, stored, &strictly)?.to_data() != values.to_data() {
        refuse!(
            "the column {} is {}, which would cut a fraction or a time that this file has: list it as {stored}",
            wanted.name(),
            wanted.data_type()
        );
    }
    Ok(converted)
}
