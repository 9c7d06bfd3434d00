//! Where DataFusion's own conversions would lose a value without a word: Spark's timestamps, and fractions in a
//! column of integers.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::compute::kernels::numeric::add;
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, TimeUnit};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{ScalarValue, internal_datafusion_err};
use datafusion::datasource::physical_plan::{FileSource, JsonSource};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::parquet::arrow::{ARROW_SCHEMA_META_KEY, encode_arrow_schema, parquet_to_arrow_schema};
use datafusion::parquet::basic::Type;
use datafusion::parquet::errors::Result as ParquetResult;
use datafusion::parquet::file::metadata::{FileMetaData, KeyValue, ParquetMetaData, ParquetMetaDataBuilder};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};

use crate::error::refuse;

/// Holds every 64-bit integer, and a fraction.
const ANY_NUMBER: DataType = DataType::Decimal128(38, 18);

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
    Ok(map_schema(&schema, &mut |leaf| match (stored.next(), leaf) {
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

/// `stored`, with integers in each place where `wanted` has them and it could have a fraction.
pub(super) fn narrowed(stored: &FieldRef, wanted: &DataType) -> FieldRef {
    use DataType::*;
    let item = match wanted {
        List(item) | LargeList(item) | FixedSizeList(item, _) | Map(item, _) => item.data_type(),
        _ => &Null,
    };
    let data_type = match (stored.data_type(), wanted) {
        (Struct(fields), Struct(others)) => {
            let narrow = |field: &FieldRef| match others.find(field.name()) {
                Some((_, other)) => narrowed(field, other.data_type()),
                None => Arc::clone(field),
            };
            Struct(fields.iter().map(narrow).collect())
        }
        (List(own), _) => List(narrowed(own, item)),
        (LargeList(own), _) => LargeList(narrowed(own, item)),
        (FixedSizeList(own, length), _) => FixedSizeList(narrowed(own, item), *length),
        (Map(entries, is_sorted), _) => Map(narrowed(entries, item), *is_sorted),
        (Float16 | Float32 | Float64, _)
        | (Decimal32(_, 1..) | Decimal64(_, 1..) | Decimal128(_, 1..) | Decimal256(_, 1..), _)
            if wanted.is_integer() =>
        {
            wanted.clone()
        }
        (other, _) => other.clone(),
    };
    Arc::new(Field::clone(stored).with_data_type(data_type))
}

/// Converts a column to a type of the same shape, and fails at a value that would change.
pub(super) fn exactly(column: Column, stored: &DataType, wanted: &FieldRef) -> Arc<dyn PhysicalExpr> {
    let field = Arc::clone(wanted);
    let convert = move |values: &[ColumnarValue]| {
        Ok(ColumnarValue::Array(convert_exactly(&ColumnarValue::values_to_arrays(values)?[0], &field)?))
    };
    let (from, to) = (vec![stored.clone()], wanted.data_type().clone());
    let function = create_udf("exactly", from, to, Volatility::Immutable, Arc::new(convert));
    let (arguments, result) = (vec![Arc::new(column) as _], Arc::clone(wanted));
    Arc::new(ScalarFunctionExpr::new("exactly", Arc::new(function), arguments, result, Arc::default()))
}

fn convert_exactly(values: &ArrayRef, wanted: &Field) -> Result<ArrayRef> {
    let (stored, strictly) = (values.data_type(), CastOptions { safe: false, ..CastOptions::default() });
    // Adding zero makes -0.0 the same bits as 0.0.
    let values = match stored.is_floating() {
        true => add(values, &ScalarValue::new_zero(stored)?.to_scalar()?)?,
        false => Arc::clone(values),
    };
    let converted = cast_with_options(&values, wanted.data_type(), &strictly)?;
    if cast_with_options(&converted, stored, &strictly)?.to_data() != values.to_data() {
        refuse!(
            "the column {} is of integers, but has a fraction: list it as DOUBLE or DECIMAL",
            wanted.name()
        );
    }
    Ok(converted)
}

/// Gives the same rows as `source`, whose decoder would read 1.5 as 1.
pub(super) fn exact_json(source: &dyn FileSource, is_lines: bool) -> Result<Arc<dyn FileSource>> {
    let table = source.table_schema();
    let wanted = table.file_schema();
    let stored = map_schema(wanted, &mut |leaf| if leaf.is_integer() { ANY_NUMBER } else { leaf.clone() });
    let convert = |expr: Arc<dyn PhysicalExpr>| {
        let converted = expr.downcast_ref::<Column>().and_then(|column| {
            let (stored, wanted) = (stored.fields().get(column.index())?, &wanted.fields()[column.index()]);
            (stored != wanted).then(|| exactly(column.clone(), stored.data_type(), wanted))
        });
        Ok(converted.map_or(Transformed::no(expr), Transformed::yes))
    };
    let unprojected = || internal_datafusion_err!("a JSON scan takes no projection");
    let projection = source.projection().ok_or_else(unprojected)?.clone();
    let projection = projection.try_map_exprs(|expr| expr.transform(convert).data())?;
    let table = TableSchema::new(Arc::new(stored), table.table_partition_cols().clone());
    let source = JsonSource::new(table).with_newline_delimited(is_lines);
    source.try_pushdown_projection(&projection)?.ok_or_else(unprojected)
}
