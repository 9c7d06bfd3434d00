//! The tables of `information_schema` that describe tables, with the columns that MySQL's clients read.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::{CatalogProviderList, MemTable, TableProvider};
use datafusion::common::ScalarValue;
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, lit};

use super::types::mysql_type;

pub(super) const CHARACTER_SET: &str = "utf8mb4";
pub(super) const COLLATION: &str = "utf8mb4_bin";
pub(super) const ENGINE: &str = "lakecache";

/// Tables have no keys or indexes. Clients ask all the same, so these tables have their columns and no rows.
pub(super) const EMPTY_TABLES: [(&str, &str); 4] = [
    (
        "key_column_usage",
        "constraint_catalog constraint_schema constraint_name table_catalog table_schema table_name column_name \
         ordinal_position position_in_unique_constraint referenced_table_schema referenced_table_name \
         referenced_column_name",
    ),
    (
        "referential_constraints",
        "constraint_catalog constraint_schema constraint_name unique_constraint_catalog unique_constraint_schema \
         unique_constraint_name match_option update_rule delete_rule table_name referenced_table_name",
    ),
    (
        "statistics",
        "table_catalog table_schema table_name non_unique index_schema index_name seq_in_index column_name collation \
         cardinality sub_part packed nullable index_type comment index_comment",
    ),
    (
        "table_constraints",
        "constraint_catalog constraint_schema constraint_name table_schema table_name constraint_type",
    ),
];

pub(super) fn empty_table(columns: &str) -> Result<Arc<dyn TableProvider>> {
    let fields: Vec<_> =
        columns.split_whitespace().map(|name| Field::new(name, DataType::Utf8, true)).collect();
    Ok(Arc::new(MemTable::try_new(Arc::new(Schema::new(fields)), vec![Vec::new()])?))
}

/// One of DataFusion's tables, with those of MySQL's columns that have the same value in every row.
pub(super) fn with_constant_columns(
    name: &str,
    table: Arc<dyn TableProvider>,
) -> Result<Arc<dyn TableProvider>> {
    let unknown = || lit(ScalarValue::Int64(None));
    let constants = match name {
        "tables" => vec![
            ("engine", lit(ENGINE)),
            ("table_rows", unknown()),
            ("data_length", unknown()),
            ("index_length", unknown()),
            ("table_collation", lit(COLLATION)),
            ("table_comment", lit("")),
        ],
        "columns" => vec![
            ("column_key", lit("")),
            ("extra", lit("")),
            ("column_comment", lit("")),
            ("generation_expression", lit("")),
        ],
        _ => return Ok(table),
    };
    let scan = LogicalPlanBuilder::scan(name, provider_as_source(table), None)?;
    let own = scan.schema().columns().into_iter().map(Expr::Column);
    let columns: Vec<_> = own.chain(constants.into_iter().map(|(name, value)| value.alias(name))).collect();
    Ok(Arc::new(ViewTable::new(scan.project(columns)?.build()?, None)))
}

struct Column {
    /// Its catalog, database and table.
    table: [String; 3],
    position: i64,
    field: Arc<Field>,
    default: Option<String>,
}

fn precision_and_scale(data_type: &DataType) -> Option<(i64, i64)> {
    Some(match data_type {
        DataType::Int8 | DataType::UInt8 => (3, 0),
        DataType::Int16 | DataType::UInt16 => (5, 0),
        DataType::Int32 | DataType::UInt32 => (10, 0),
        DataType::Int64 => (19, 0),
        DataType::UInt64 => (20, 0),
        &DataType::Decimal128(precision, scale) => (precision.into(), scale.into()),
        _ => return None,
    })
}

/// DataFusion's own table has Arrow's names for types, and counts positions from 0.
pub(super) async fn columns(catalogs: &dyn CatalogProviderList) -> Result<Arc<dyn TableProvider>> {
    let mut rows = Vec::new();
    for catalog_name in catalogs.catalog_names() {
        let Some(catalog) = catalogs.catalog(&catalog_name) else { continue };
        for database_name in catalog.schema_names() {
            let Some(database) = catalog.schema(&database_name) else { continue };
            for table_name in database.table_names() {
                let Some(table) = database.table(&table_name).await? else { continue };
                rows.extend((1..).zip(table.schema().fields()).map(|(position, field)| Column {
                    table: [catalog_name.clone(), database_name.clone(), table_name.clone()],
                    position,
                    field: Arc::clone(field),
                    default:
                        table.get_column_default(field.name()).map(|value| value.human_display().to_string()),
                }));
            }
        }
    }
    let text = |value: fn(&Column) -> Option<String>| {
        Arc::new(rows.iter().map(value).collect::<StringArray>()) as ArrayRef
    };
    let number = |value: fn(&Column) -> Option<i64>| {
        Arc::new(rows.iter().map(value).collect::<Int64Array>()) as ArrayRef
    };
    let longest = number(|column| column.field.data_type().is_string().then_some(i32::MAX.into()));
    let batch = RecordBatch::try_from_iter([
        ("table_catalog", text(|column| Some(column.table[0].clone()))),
        ("table_schema", text(|column| Some(column.table[1].clone()))),
        ("table_name", text(|column| Some(column.table[2].clone()))),
        ("column_name", text(|column| Some(column.field.name().clone()))),
        ("ordinal_position", number(|column| Some(column.position))),
        ("column_default", text(|column| column.default.clone())),
        (
            "is_nullable",
            text(|column| Some(if column.field.is_nullable() { "YES" } else { "NO" }.to_owned())),
        ),
        (
            "data_type",
            text(|column| mysql_type(column.field.data_type()).split([' ', '(']).next().map(String::from)),
        ),
        ("character_maximum_length", Arc::clone(&longest)),
        ("character_octet_length", longest),
        ("numeric_precision", number(|column| Some(precision_and_scale(column.field.data_type())?.0))),
        ("numeric_scale", number(|column| Some(precision_and_scale(column.field.data_type())?.1))),
        (
            "datetime_precision",
            number(|column| matches!(column.field.data_type(), DataType::Timestamp(..)).then_some(6)),
        ),
        (
            "character_set_name",
            text(|column| column.field.data_type().is_string().then(|| CHARACTER_SET.to_owned())),
        ),
        ("collation_name", text(|column| column.field.data_type().is_string().then(|| COLLATION.to_owned()))),
        ("column_type", text(|column| Some(mysql_type(column.field.data_type())))),
    ])?;
    Ok(Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?))
}
