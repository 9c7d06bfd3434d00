//! Hive's conventions for the paths inside a table's folder.

use datafusion::arrow::array::StringArray;
use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::error::refuse;
use crate::text::{ValueFormat, parse_column};

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// How the names of files end while Hadoop, Flume, Spark or a copying program is still writing them.
const UNFINISHED: [&str; 6] = ["._COPYING_", ".tmp", ".inprogress", ".partial", ".filepart", ".crdownload"];

/// Markers, checksums and unfinished work are not data.
pub(super) fn is_data(relative: &str) -> bool {
    let (folders, name) = relative.rsplit_once('/').unwrap_or(("", relative));
    let hidden = |segment: &str| segment.starts_with(['.', '_']);
    !name.is_empty()
        && !hidden(name)
        && !name.ends_with("_$folder$")
        && !UNFINISHED.iter().any(|suffix| name.ends_with(suffix))
        && !folders.split('/').any(|folder| hidden(folder) && !folder.contains('='))
}

/// The format that this path belongs to, and how to read it. As plain files, its tables would show deleted and old
/// rows.
pub(super) fn foreign_format(relative: &str) -> Option<&'static str> {
    let is_number = |text: &str| text.parse::<u64>().is_ok();
    let name = relative.rsplit('/').next()?;
    if name.starts_with(".hoodie_partition_metadata") {
        return Some("Hudi: use STORED AS HUDI, on that table's folder");
    } else if name.starts_with("ducklake-") && name.ends_with(".parquet") {
        return Some("DuckLake, whose catalog alone knows which rows count: read it with DuckDB");
    }
    let mut pairs = relative.split('/').zip(relative.split('/').skip(1));
    pairs.find_map(|(folder, name)| {
        let is_paimon = (folder == "snapshot" && name.strip_prefix("snapshot-").is_some_and(is_number))
            || (folder.strip_prefix("bucket-").is_some_and(is_number) && name.starts_with("data-"));
        match folder {
            "_delta_log" => Some("Delta: use STORED AS DELTA, on that table's folder"),
            ".hoodie" => Some("Hudi: use STORED AS HUDI, on that table's folder"),
            "metadata" if name.trim_end_matches(".gz").ends_with(".metadata.json") => {
                Some("Iceberg: use STORED AS ICEBERG, on that table's folder")
            }
            _ if is_paimon => Some("Paimon: use STORED AS PAIMON, on that table's folder"),
            _ if is_transactional(folder) => Some(
                "transactional Hive (ACID), whose metastore alone knows which rows count: read it with Hive",
            ),
            _ => None,
        }
    })
}

/// Whether it is named like `base_0000005` or `delta_0000006_0000007`, and not like `base_2025` or `delta_2025_01`.
fn is_transactional(folder: &str) -> bool {
    let parts: Vec<_> = folder.strip_prefix("delete_").unwrap_or(folder).split('_').collect();
    match parts[..] {
        ["base", id, ..] => id.len() == 7 && id.parse::<u64>().is_ok(),
        ["delta", first, last, ..] => {
            first.len() == last.len()
                && first.parse::<u64>().is_ok_and(|first| last.parse().is_ok_and(|last: u64| first <= last))
        }
        _ => false,
    }
}

/// The `name=value` folders on the way to a file.
pub(super) fn partition_folders(relative: &str) -> impl Iterator<Item = (String, &str)> {
    let folders = relative.rsplit_once('/').map_or("", |(folders, _)| folders);
    let pairs = folders.split('/').filter_map(|folder| folder.split_once('='));
    pairs.map(|(name, value)| (percent_decode_str(name).decode_utf8_lossy().into_owned(), value))
}

fn partition_value(escaped: &str, column: &FieldRef) -> Result<ScalarValue> {
    if escaped == NULL {
        return ScalarValue::try_new_null(column.data_type());
    }
    parse_value(&percent_decode_str(escaped).decode_utf8_lossy(), column)
}

/// Takes a value as a catalog gives it, which is not escaped.
pub(crate) fn parse_partition_value(text: &str, column: &FieldRef) -> Result<ScalarValue> {
    if text == NULL { ScalarValue::try_new_null(column.data_type()) } else { parse_value(text, column) }
}

fn parse_value(text: &str, column: &FieldRef) -> Result<ScalarValue> {
    match parse_column(&StringArray::from(vec![text]), column.data_type(), &ValueFormat::default()) {
        Ok(value) => ScalarValue::try_from_array(&value, 0),
        Err(_) => refuse!("{text:?} is no {} for the partition column {}", column.data_type(), column.name()),
    }
}

pub(super) fn partition_values(relative: &str, columns: &[FieldRef]) -> Result<Vec<ScalarValue>> {
    let folders: Vec<_> = partition_folders(relative).collect();
    let value = |column: &FieldRef| match folders
        .iter()
        .find(|(name, _)| name.to_lowercase() == column.name().to_lowercase())
    {
        Some((_, value)) => partition_value(value, column),
        None => refuse!("it is in no {}=... folder, as the table's files must be", column.name()),
    };
    columns.iter().map(value).collect()
}

/// One folder's name, with its final slash.
pub(super) fn partition_folder(column: &str, value: Option<&str>) -> String {
    let value = match value {
        None => NULL.to_owned(),
        Some(NULL) => NULL.replacen('_', "%5F", 1),
        Some(text) => utf8_percent_encode(text, ESCAPED).to_string(),
    };
    format!("{}={value}/", utf8_percent_encode(column, ESCAPED))
}
