//! Refuses the early dates of Parquet files that would be misread.
//!
//! Spark 2 and Hive 2 count days in the Julian calendar until October 1582, and Arrow in the Gregorian one throughout.
//! So their `0001-01-01` would read as `0000-12-30`. Such values are found by the footer's bounds. INT96 timestamps
//! have none, so they are checked as they are decoded.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayData, TimestampMicrosecondArray};
use datafusion::arrow::compute::min;
use datafusion::arrow::datatypes::{DataType, FieldRef, Schema, TimeUnit};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::parquet::basic::{ConvertedType, Type};
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, FileMetaData, ParquetMetaData};
use datafusion::parquet::file::statistics::Statistics;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};

/// 1582-10-15, in days since 1970.
const FIRST_GREGORIAN_DAY: i64 = -141_427;
const MILLIS_IN_DAY: i64 = 86_400_000;
/// The metadata that marks a file's column with INT96 timestamps in the hybrid calendar.
const HYBRID_INT96: &str = "lakecache:hybrid_int96";

pub(super) fn too_early(column: &str) -> DataFusionError {
    DataFusionError::Execution(format!(
        "its column {column} has dates before 1582-10-15 in the hybrid Julian calendar of Spark 2 and Hive 2. \
         Rewrite it with Spark 3 or later, without LEGACY rebasing"
    ))
}

/// The positions of the file's columns whose bounds show such dates.
pub(super) fn early_columns(footer: &ParquetMetaData) -> BTreeSet<usize> {
    if !may_be_hybrid(footer.file_metadata()) {
        return BTreeSet::new();
    }
    let chunks = footer.row_groups().iter().flat_map(|group| group.columns().iter().enumerate());
    let early = chunks.filter(|(_, chunk)| first_day(chunk).is_some_and(|day| day < FIRST_GREGORIAN_DAY));
    early.map(|(leaf, _)| footer.file_metadata().schema_descr().get_column_root_idx(leaf)).collect()
}

fn may_be_hybrid(file: &FileMetaData) -> bool {
    let entries = || file.key_value_metadata().into_iter().flatten();
    let get = |key: &str| {
        entries().find(|entry| entry.key == key).map(|entry| entry.value.as_deref().unwrap_or(""))
    };
    if let Some(version) = get("org.apache.spark.version") {
        return version.starts_with("2.")
            || get("org.apache.spark.legacyDateTime").or(get("org.apache.spark.legacyINT96")).is_some();
    }
    match get("writer.date.proleptic") {
        Some(is_proleptic) => is_proleptic != "true",
        None => {
            let is_old_spark = get("org.apache.spark.sql.parquet.row.metadata").is_some()
                && file.created_by().is_some_and(|writer| writer.starts_with("parquet-mr"));
            is_old_spark || file.schema().name() == "hive_schema"
        }
    }
}

/// The earliest day in a chunk of dates or timestamps, if its statistics tell.
fn first_day(chunk: &ColumnChunkMetaData) -> Option<i64> {
    match (chunk.statistics()?, chunk.column_descr().converted_type()) {
        (Statistics::Int32(days), ConvertedType::DATE) => days.min_opt().map(|&day| day.into()),
        (Statistics::Int64(times), ConvertedType::TIMESTAMP_MILLIS) => {
            Some(times.min_opt()?.div_euclid(MILLIS_IN_DAY))
        }
        (Statistics::Int64(times), ConvertedType::TIMESTAMP_MICROS) => {
            Some(times.min_opt()?.div_euclid(1000 * MILLIS_IN_DAY))
        }
        _ => None,
    }
}

/// Marks the columns of a file's schema that [`checked`] must test.
pub(super) fn mark_int96(schema: Schema, file: &FileMetaData) -> Schema {
    if !may_be_hybrid(file) {
        return schema;
    }
    let leaves = file.schema_descr().columns();
    let mark = |field: &FieldRef| {
        let mut metadata = field.metadata().clone();
        if leaves
            .iter()
            .any(|leaf| leaf.physical_type() == Type::INT96 && leaf.path().parts()[0] == *field.name())
        {
            metadata.insert(HYBRID_INT96.to_owned(), String::new());
        }
        field.as_ref().clone().with_metadata(metadata)
    };
    Schema::new_with_metadata(schema.fields().iter().map(mark).collect::<Vec<_>>(), schema.metadata().clone())
}

/// The file's column `stored`. If that is marked, it fails at a timestamp that would be misread.
pub(super) fn checked(column: Arc<dyn PhysicalExpr>, stored: &FieldRef) -> Arc<dyn PhysicalExpr> {
    if !stored.metadata().contains_key(HYBRID_INT96) {
        return column;
    }
    let name = stored.name().clone();
    let check = move |values: &[ColumnarValue]| {
        let array = ColumnarValue::values_to_arrays(values)?.remove(0);
        if has_early_time(&array.to_data()) { Err(too_early(&name)) } else { Ok(ColumnarValue::Array(array)) }
    };
    let data_type = stored.data_type().clone();
    let function =
        create_udf("gregorian", vec![data_type.clone()], data_type, Volatility::Immutable, Arc::new(check));
    Arc::new(ScalarFunctionExpr::new(
        "gregorian",
        Arc::new(function),
        vec![column],
        Arc::clone(stored),
        Arc::default(),
    ))
}

fn has_early_time(values: &ArrayData) -> bool {
    match values.data_type() {
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            min(&TimestampMicrosecondArray::from(values.clone()))
                .is_some_and(|time| time < FIRST_GREGORIAN_DAY * MILLIS_IN_DAY * 1000)
        }
        _ => values.child_data().iter().any(has_early_time),
    }
}
