//! How a table's text files are written, according to its `OPTIONS`.

use std::collections::HashMap;

use datafusion::catalog::Session;
use datafusion::common::config::ConfigFileType;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::error::Result;
use serde::{Deserialize, Serialize};

use crate::error::refuse;

const SKIP_ROWS: &str = "format.skip_rows";
const KEEP_EMPTY_ROWS: &str = "format.keep_empty_rows";

/// It is plain data, so that it can be sent to the workers of a distributed query.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct TextFormat {
    /// JSON has neither this nor `hive`.
    pub csv: Option<CsvDialect>,
    pub hive: Option<HiveDialect>,
    /// Overrides what the files' names say.
    pub compression: Option<String>,
    pub values: ValueFormat,
    /// How many rows of a file are used to infer types.
    pub sample_rows: usize,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct ValueFormat {
    /// The types come from a sample, so a later value such as `007` shows that a column is not a number after all.
    pub is_inferred: bool,
    pub date: Option<String>,
    pub timestamp: Option<String>,
}

/// An `Option` is `None` where the user did not say. A file that leaves doubt is then refused.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct CsvDialect {
    pub has_header: Option<bool>,
    pub delimiter: Option<u8>,
    pub keep_empty_rows: Option<bool>,
    pub quote: u8,
    pub escape: Option<u8>,
    pub comment: Option<u8>,
    pub terminator: Option<u8>,
    pub skip_rows: usize,
    pub allows_short_rows: bool,
    pub allows_line_breaks: bool,
    pub trims_start: bool,
    pub trims_end: bool,
    pub null_value: Option<String>,
    pub null_regex: Option<String>,
    /// The header of the files whose columns the table lists under other names. They are read by position.
    pub other_names: Option<Vec<String>>,
}

/// Delimited text as a Hive table's SerDe describes it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct HiveDialect {
    pub delimiter: u8,
    pub escape: Option<u8>,
    /// Only `OpenCSVSerde` has quotes.
    pub quote: Option<u8>,
    pub null_text: Option<String>,
    pub header_lines: usize,
    /// How many of the table's columns the files have. The others are null.
    pub columns: usize,
}

/// The compression that a file's name shows.
pub(crate) fn compression_of(name: &str) -> Option<&'static str> {
    match name.rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
        "gz" | "gzip" => Some("gzip"),
        "zst" | "zstd" => Some("zstd"),
        "bz2" => Some("bzip2"),
        "xz" => Some("xz"),
        _ => None,
    }
}

fn take_option<T: std::str::FromStr>(options: &mut HashMap<String, String>, name: &str) -> Result<Option<T>> {
    let Some(text) = options.remove(name) else { return Ok(None) };
    match text.to_lowercase().parse() {
        Ok(value) => Ok(Some(value)),
        Err(_) => refuse!("{text:?} is not a valid value for '{name}'"),
    }
}

impl TextFormat {
    /// The text files of a table in a catalog, which are JSON unless they have a dialect.
    pub fn of_catalog(hive: Option<HiveDialect>) -> Self {
        Self { csv: None, hive, compression: None, values: ValueFormat::default(), sample_rows: 0 }
    }

    pub fn json(state: &dyn Session, options: &HashMap<String, String>) -> Result<Self> {
        let mut parsed = state.default_table_options();
        parsed.set_config_format(ConfigFileType::JSON);
        parsed.alter_with_string_hash_map(options)?;
        Ok(Self {
            csv: None,
            hive: None,
            compression: options.get("format.compression").cloned(),
            values: ValueFormat::default(),
            sample_rows: parsed.json.schema_infer_max_rec.unwrap_or(1000),
        })
    }

    /// Removes from `options` those that DataFusion does not know.
    pub fn csv(state: &dyn Session, options: &mut HashMap<String, String>) -> Result<Self> {
        let skip_rows = take_option(options, SKIP_ROWS)?.unwrap_or(0);
        let keep_empty_rows = take_option(options, KEEP_EMPTY_ROWS)?;
        let mut parsed = state.default_table_options();
        parsed.set_config_format(ConfigFileType::CSV);
        parsed.alter_with_string_hash_map(options)?;
        let csv = parsed.csv;
        let dialect = CsvDialect {
            has_header: csv.has_header,
            delimiter: options.contains_key("format.delimiter").then_some(csv.delimiter),
            keep_empty_rows,
            quote: csv.quote,
            escape: csv.escape,
            comment: csv.comment,
            terminator: csv.terminator,
            skip_rows,
            allows_short_rows: csv.truncated_rows == Some(true),
            allows_line_breaks: csv.newlines_in_values != Some(false),
            trims_start: csv.ignore_leading_whitespace == Some(true),
            trims_end: csv.ignore_trailing_whitespace == Some(true),
            null_value: csv.null_value,
            null_regex: csv.null_regex,
            other_names: None,
        };
        dialect.null_pattern()?;
        Ok(Self {
            csv: Some(dialect),
            hive: None,
            compression: options.get("format.compression").cloned(),
            values: ValueFormat {
                is_inferred: false,
                date: csv.date_format,
                timestamp: csv.timestamp_format.or(csv.datetime_format),
            },
            sample_rows: csv.schema_infer_max_rec.unwrap_or(1000),
        })
    }

    pub fn compression(&self, file_name: &str) -> Result<FileCompressionType> {
        self.compression.as_deref().or(compression_of(file_name)).unwrap_or("uncompressed").parse()
    }

    /// Whether several threads may share a file, each beginning at a line break.
    pub fn can_split(&self, file_name: &str) -> bool {
        self.compression(file_name).is_ok_and(|compression| !compression.is_compressed())
            && self.csv.as_ref().is_none_or(|csv| !csv.allows_line_breaks)
            && self.hive.as_ref().is_none_or(|hive| hive.header_lines == 0)
    }
}

impl CsvDialect {
    /// `null_regex`, made to match whole fields only.
    pub fn null_pattern(&self) -> Result<Option<regex::Regex>> {
        let Some(pattern) = &self.null_regex else { return Ok(None) };
        match regex::Regex::new(&format!("^(?:{pattern})$")) {
            Ok(pattern) => Ok(Some(pattern)),
            Err(error) => refuse!("'format.null_regex' is not valid: {error}"),
        }
    }
}

/// The position of a column among `names`: in its own case, or else in another.
pub(super) fn find_name<'a>(mut names: impl Iterator<Item = &'a str> + Clone, name: &str) -> Option<usize> {
    names.clone().position(|own| own == name).or_else(|| {
        let name = name.to_lowercase();
        names.position(|own| own.to_lowercase() == name)
    })
}
