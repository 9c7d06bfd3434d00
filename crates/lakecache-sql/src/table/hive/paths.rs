//! Hive's conventions for the paths inside a table's folder.

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::error::refuse;

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// Markers, checksums and unfinished work are not data.
pub(super) fn is_data(relative: &str) -> bool {
    let (folders, name) = relative.rsplit_once('/').unwrap_or(("", relative));
    let hidden = |segment: &str| segment.starts_with(['.', '_']);
    !name.is_empty()
        && !hidden(name)
        && !name.ends_with("_$folder$")
        && !folders.split('/').any(|folder| hidden(folder) && !folder.contains('='))
}

/// The format whose metadata this is. Read as plain files, such a table would show deleted and old rows.
pub(super) fn foreign_format(relative: &str) -> Option<&'static str> {
    let mut pairs = relative.split('/').zip(relative.split('/').skip(1));
    pairs.find_map(|pair| match pair {
        ("_delta_log", _) => Some("DELTA"),
        (".hoodie", _) => Some("HUDI"),
        ("metadata", name) if name.ends_with(".metadata.json") => Some("ICEBERG"),
        ("snapshot", name) if name.strip_prefix("snapshot-").is_some_and(|id| id.parse::<u64>().is_ok()) => {
            Some("PAIMON")
        }
        _ => None,
    })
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
    let text = percent_decode_str(escaped).decode_utf8_lossy();
    match ScalarValue::try_from_string(text.to_string(), column.data_type()) {
        Ok(value) => Ok(value),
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
