//! Which file format a table or partition has, according to its SerDe.
//!
//! A SerDe or an option that would change how rows are read is either honoured or refused.

use std::collections::BTreeMap;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::error::Result;

use super::client::{StorageDescriptor, TableRecord};
use super::types;
use crate::error::refuse;
use crate::text::HiveDialect;

const PARQUET_SERDES: [&str; 2] =
    ["org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe", "parquet.hive.serde.ParquetHiveSerDe"];
const ORC_SERDE: &str = "org.apache.hadoop.hive.ql.io.orc.OrcSerde";
const TEXT_SERDE: &str = "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe";
const CSV_SERDE: &str = "org.apache.hadoop.hive.serde2.OpenCSVSerde";
const JSON_SERDES: [&str; 3] = [
    "org.apache.hadoop.hive.serde2.JsonSerDe",
    "org.apache.hive.hcatalog.data.JsonSerDe",
    "org.openx.data.jsonserde.JsonSerDe",
];
const TEXT_INPUT: &str = "org.apache.hadoop.mapred.TextInputFormat";

/// Options that are not honoured, each with the only value that changes nothing.
const COLUMNAR_DEFAULTS: [(&str, &str); 6] = [
    ("modifiedafter", ""),
    ("modifiedbefore", ""),
    ("orc.column.index.access", "false"),
    ("orc.force.positional.evolution", "false"),
    ("parquet.column.index.access", "false"),
    ("pathglobfilter", ""),
];
const TEXT_DEFAULTS: [(&str, &str); 9] = [
    ("case.insensitive", "true"),
    ("dots.in.keys", "false"),
    ("ignore.malformed.json", "false"),
    ("line.delim", "\n"),
    ("serialization.encoding", "utf-8"),
    ("serialization.last.column.takes.rest", "false"),
    ("skip.footer.line.count", "0"),
    ("textinputformat.record.delimiter", "\n"),
    ("timestamp.formats", ""),
];
/// The options of text SerDes that are honoured, or that matter only to writers and to nested columns.
const TEXT_OPTIONS: [&str; 15] = [
    "colelction.delim",
    "collection.delim",
    "compression",
    "escape.delim",
    "escapechar",
    "field.delim",
    "mapkey.delim",
    "path",
    "paths",
    "quotechar",
    "separatorchar",
    "serialization.escape.crlf",
    "serialization.format",
    "serialization.null.format",
    "skip.header.line.count",
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum FileFormat {
    Parquet,
    Orc,
    Json,
    Delimited(HiveDialect),
}

/// The options in force for some files. As in Hive, the table's properties outrank the SerDe's.
struct Options<'a> {
    of_serde: BTreeMap<&'a str, &'a str>,
    of_table: &'a BTreeMap<String, String>,
}

impl Options<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        self.of_table.get(name).map(String::as_str).or_else(|| self.of_serde.get(name).copied())
    }

    fn check_defaults(&self, defaults: &[(&str, &str)]) -> Result<()> {
        let of_table = self.of_table.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        for (name, value) in of_table.chain(self.of_serde.clone()) {
            let default = defaults.iter().find(|(own, _)| own.eq_ignore_ascii_case(name));
            if default.is_some_and(|(_, default)| !default.eq_ignore_ascii_case(value)) {
                refuse!("its option {name:?} = {value:?} is not supported");
            }
        }
        Ok(())
    }

    fn check_text(&self) -> Result<()> {
        let is_known = |name: &str| {
            let mut known = TEXT_OPTIONS.iter().chain(TEXT_DEFAULTS.iter().map(|(own, _)| own));
            known.any(|own| own.eq_ignore_ascii_case(name))
        };
        if let Some(name) = self.of_serde.keys().find(|name| !is_known(name)) {
            refuse!("its SerDe option {name:?} is not supported");
        }
        self.check_defaults(&TEXT_DEFAULTS)
    }

    fn character(&self, name: &str) -> Result<Option<u8>> {
        match self.get(name).and_then(|value| value.chars().next()) {
            Some(letter) if !letter.is_ascii() => refuse!("its option {name:?} is not an ASCII character"),
            first => Ok(first.map(|letter| letter as u8)),
        }
    }

    /// Hive's text SerDe takes a number for the code of a byte.
    fn byte(&self, name: &str) -> Result<Option<u8>> {
        match self.get(name).map(str::parse::<i8>) {
            Some(Ok(code)) => Ok(Some(code as u8)),
            _ => self.character(name),
        }
    }

    fn header_lines(&self) -> Result<usize> {
        match self.get("skip.header.line.count").unwrap_or("0").parse() {
            Ok(lines) => Ok(lines),
            Err(_) => refuse!("its option \"skip.header.line.count\" is not a number"),
        }
    }
}

impl FileFormat {
    /// The format of the files that `storage` describes, which is the table's own or a partition's.
    pub fn of(table: &TableRecord, storage: &StorageDescriptor) -> Result<Self> {
        let of_serde = table.storage.serde_properties.iter().chain(&storage.serde_properties);
        let options = Options {
            of_serde: of_serde.map(|(name, value)| (name.as_str(), value.as_str())).collect(),
            of_table: &table.properties,
        };
        let format = match table.spark_provider().as_deref() {
            Some("parquet") => Self::Parquet,
            Some("orc") => Self::Orc,
            Some("json") => Self::Json,
            Some(other) => {
                refuse!("Spark's format {other:?} is not supported in a catalog: define it by location")
            }
            None => Self::of_serde(table, storage, &options)?,
        };
        match format {
            Self::Parquet | Self::Orc => options.check_defaults(&COLUMNAR_DEFAULTS)?,
            Self::Json if options.header_lines()? > 0 => {
                refuse!("JSON with \"skip.header.line.count\" is not supported")
            }
            Self::Json | Self::Delimited(_) => options.check_text()?,
        }
        Ok(format)
    }

    fn of_serde(table: &TableRecord, storage: &StorageDescriptor, options: &Options<'_>) -> Result<Self> {
        let input = storage.input_format.as_str();
        Ok(match storage.serde.as_str() {
            serde if PARQUET_SERDES.contains(&serde) && input.ends_with("ParquetInputFormat") => {
                Self::Parquet
            }
            ORC_SERDE if input.ends_with(".OrcInputFormat") => Self::Orc,
            serde if JSON_SERDES.contains(&serde) && input == TEXT_INPUT => Self::Json,
            TEXT_SERDE if input == TEXT_INPUT => {
                let has = |name: &str| options.get(name).is_some();
                let delimiter = if has("field.delim") { "field.delim" } else { "serialization.format" };
                Self::Delimited(HiveDialect {
                    delimiter: options.byte(delimiter)?.unwrap_or(1),
                    escape: options.byte("escape.delim")?.or(has("escape.delim").then_some(b'\\')),
                    quote: None,
                    null_text: Some(options.get("serialization.null.format").unwrap_or("\\N").to_owned()),
                    header_lines: options.header_lines()?,
                    columns: stored_columns(table, storage)?,
                })
            }
            CSV_SERDE if input == TEXT_INPUT => Self::Delimited(HiveDialect {
                delimiter: options.character("separatorChar")?.unwrap_or(b','),
                // This SerDe takes a double quote as the escape to mean its default.
                escape: options.character("escapeChar")?.filter(|&byte| byte != b'"').or(Some(b'\\')),
                quote: options.character("quoteChar")?.or(Some(b'"')),
                null_text: None,
                header_lines: options.header_lines()?,
                columns: stored_columns(table, storage)?,
            }),
            serde => refuse!(
                "the SerDe {serde:?} with the input format {input:?} is not supported: Parquet, ORC, delimited text \
                 and JSON are"
            ),
        })
    }

    pub fn check_column(&self, column: &Field) -> Result<()> {
        let has_bytes =
            types::contains(column.data_type(), |own| matches!(own, DataType::Binary | DataType::BinaryView));
        let is_readable = match self {
            Self::Parquet | Self::Orc => true,
            Self::Json => !has_bytes,
            Self::Delimited(_) => !has_bytes && !column.data_type().is_nested(),
        };
        if !is_readable {
            refuse!(
                "the column {} is binary or nested, which is not supported in these text files",
                column.name()
            );
        }
        Ok(())
    }
}

/// How many of the table's columns some text files have. They are matched by position.
fn stored_columns(table: &TableRecord, storage: &StorageDescriptor) -> Result<usize> {
    let all = &table.storage.columns;
    for (position, column) in storage.columns.iter().enumerate() {
        let in_table = all.iter().position(|own| own.name.eq_ignore_ascii_case(&column.name));
        if in_table.is_some_and(|found| found != position) {
            refuse!("its text files have the column {} in another position than the table", column.name);
        }
    }
    Ok(if storage.columns.is_empty() { all.len() } else { storage.columns.len().min(all.len()) })
}
