//! Infers a table's columns from the first rows of each of its files.

use std::collections::HashSet;

use chrono::Utc;
use datafusion::arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt};
use lakecache::{Object, PopulateMode, ReadOptions};
use serde_json::Value;

use super::csv::{CsvFile, HEADER_HINT};
use super::format::{CsvDialect, TextFormat, ValueFormat, find_name};
use super::input::Input;
use super::json::JsonFile;
use super::values::{date, is_code, timestamp};
use crate::error::refuse;
use crate::storage::{File, Reads, cannot_read};

const CONCURRENT_FILES: usize = 32;
/// Files after these are sampled briefly, mostly for the columns that they add.
const FULLY_SAMPLED_FILES: usize = 32;
const BRIEF_SAMPLE_ROWS: usize = 20;
const MAX_COLUMNS: usize = 10_000;

/// Whether it looks like a missing value, a spreadsheet's error, or a formatted number such as `$1,200`. Among plain
/// numbers or dates these do not make the column text, in which 9 would sort after 10. Reading one is an error.
fn is_doubtful(text: &str) -> bool {
    const NULLS: [&str; 8] = ["", "null", "\\n", "na", "n/a", "#n/a", "none", "-"];
    const MARKS: [char; 5] = [',', '$', '€', '£', '%'];
    NULLS.iter().any(|null| text.eq_ignore_ascii_case(null))
        || (text.starts_with('#') && text.ends_with(['!', '?']))
        || (text.contains(MARKS)
            && text.chars().all(|c| c.is_ascii_digit() || MARKS.contains(&c) || ".- ".contains(c)))
}

/// The narrowest type that holds the values seen so far.
#[derive(Clone, PartialEq)]
enum Kind {
    Unknown,
    Boolean,
    Integer,
    /// An integer of more than 64 bits.
    LongInteger,
    Double,
    Date,
    Timestamp(TimeUnit),
    Text,
    /// JSON strings that hold this. They are text, unless the column has plain numbers too.
    Quoted(Box<Kind>),
    List(Box<Kind>),
    Struct(Columns),
}

type Columns = Vec<(String, Kind)>;

impl Kind {
    fn of_number(text: &str) -> Option<Self> {
        let digits = text.strip_prefix('-').unwrap_or(text);
        if digits.is_empty() || is_code(text) {
            None
        } else if !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            let is_spelled = digits.starts_with(|first: char| first.is_ascii_digit() || first == '.');
            let is_finite = is_spelled && text.parse().is_ok_and(f64::is_finite);
            (is_finite || matches!(digits, "NaN" | "nan" | "inf" | "Infinity")).then_some(Self::Double)
        } else if text.parse::<i64>().is_ok() {
            Some(Self::Integer)
        } else {
            (digits.len() <= 38).then_some(Self::LongInteger)
        }
    }

    fn of_csv(text: &str, format: &ValueFormat) -> Self {
        let text = text.trim_ascii();
        let is_date_shaped = format.date.is_some() || (text.len() == 10 && text.as_bytes()[4] == b'-');
        if is_doubtful(text) {
            Self::Unknown
        } else if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") {
            Self::Boolean
        } else if is_date_shaped && date(text, format).is_some() {
            Self::Date
        } else if let Some(moment) = timestamp(text, &Utc, format) {
            let has_nanos = !moment.timestamp_subsec_nanos().is_multiple_of(1000);
            Self::Timestamp(if has_nanos { TimeUnit::Nanosecond } else { TimeUnit::Microsecond })
        } else {
            Self::of_number(text).unwrap_or(Self::Text)
        }
    }

    fn of_json(value: Value) -> Self {
        match value {
            Value::Null => Self::Unknown,
            Value::Bool(_) => Self::Boolean,
            Value::Number(number) => Self::of_number(number.as_str()).unwrap_or(Self::Text),
            Value::String(text) if is_doubtful(&text) => Self::Quoted(Box::new(Self::Unknown)),
            Value::String(text) => {
                Self::of_number(&text).map_or(Self::Text, |kind| Self::Quoted(Box::new(kind)))
            }
            Value::Array(items) => {
                Self::List(Box::new(items.into_iter().map(Self::of_json).fold(Self::Unknown, Self::merge)))
            }
            Value::Object(members) => {
                Self::Struct(members.into_iter().map(|(key, value)| (key, Self::of_json(value))).collect())
            }
        }
    }

    fn merge(self, other: Self) -> Self {
        use Kind::*;
        match (self, other) {
            (Unknown, kind) | (kind, Unknown) => kind,
            (Integer, kind @ (LongInteger | Double)) | (kind @ (LongInteger | Double), Integer) => kind,
            (LongInteger, Double) | (Double, LongInteger) => Double,
            (Date, kind @ Timestamp(_)) | (kind @ Timestamp(_), Date) => kind,
            (Timestamp(left), Timestamp(right)) => Timestamp(left.max(right)),
            (Quoted(left), Quoted(right)) => Quoted(Box::new(left.merge(*right))),
            (Quoted(quoted), kind @ (Integer | LongInteger | Double))
            | (kind @ (Integer | LongInteger | Double), Quoted(quoted)) => quoted.merge(kind),
            (List(left), List(right)) => List(Box::new(left.merge(*right))),
            (Struct(mut columns), Struct(others)) => {
                merge_columns(&mut columns, others);
                // An object with this many keys is a map, and is kept as its text.
                if columns.len() > MAX_COLUMNS { Text } else { Struct(columns) }
            }
            (left, right) if left == right => left,
            _ => Text,
        }
    }

    fn data_type(&self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Integer => DataType::Int64,
            Self::LongInteger => DataType::Decimal128(38, 0),
            Self::Double => DataType::Float64,
            Self::Date => DataType::Date32,
            Self::Timestamp(unit) => DataType::Timestamp(*unit, None),
            Self::List(item) => DataType::new_list(item.data_type(), true),
            Self::Struct(columns) if !columns.is_empty() => DataType::Struct(fields(columns).into()),
            // A column that is empty in the first rows need not stay so.
            Self::Unknown | Self::Text | Self::Quoted(_) | Self::Struct(_) => DataType::Utf8,
        }
    }
}

fn fields(columns: &Columns) -> Vec<Field> {
    columns.iter().map(|(name, kind)| Field::new(name, kind.data_type(), true)).collect()
}

/// Names that differ only in case are one column, unless they occur together.
fn merge_columns(columns: &mut Columns, others: Columns) {
    let names: HashSet<_> = others.iter().map(|(name, _)| name.clone()).collect();
    for (name, kind) in others {
        let found = find_name(columns.iter().map(|(name, _)| name.as_str()), &name);
        match found.map(|position| &mut columns[position]) {
            Some((known, own)) if *known == name || !names.contains(known) => {
                *own = std::mem::replace(own, Kind::Unknown).merge(kind);
            }
            _ => columns.push((name, kind)),
        }
    }
}

/// The first rows are data, and the population rules let only a SELECT store data.
fn open_unstored(reads: &Reads, file: &File) -> Object {
    reads.open(file).with_options(ReadOptions::default().with_populate_mode(PopulateMode::Never))
}

async fn sample_csv(
    input: Input,
    dialect: &CsvDialect,
    format: &ValueFormat,
    rows: usize,
) -> Result<Columns> {
    let mut file = CsvFile::open(input, dialect).await?;
    file.check_delimiter()?;
    let positions: Vec<_> = file.named().collect();
    if positions.len() > MAX_COLUMNS {
        refuse!("it has more than {MAX_COLUMNS} columns");
    }
    let mut columns: Columns = positions.iter().map(|&at| (file.names[at].clone(), Kind::Unknown)).collect();
    for _ in 0..rows {
        if !file.next_row().await? {
            break;
        }
        for (&position, (_, kind)) in positions.iter().zip(&mut columns) {
            if *kind != Kind::Text
                && let Some(text) = file.value(position)?
            {
                *kind = Kind::of_csv(text, format).merge(kind.clone());
            }
        }
    }
    let mut seen = HashSet::new();
    for (name, _) in &columns {
        if dialect.has_header.is_none() && !matches!(Kind::of_csv(name, format), Kind::Text | Kind::Unknown) {
            refuse!("its first line has the value {name:?}, so it could be a header or a row: {HEADER_HINT}");
        } else if !seen.insert(name) {
            refuse!("two columns of its header are named {name:?}: list the columns under other names");
        }
    }
    Ok(columns)
}

async fn sample(object: Object, format: &TextFormat, rows: usize) -> Result<Columns> {
    let input = Input::head(&object, format).await?;
    if let Some(dialect) = &format.csv {
        return sample_csv(input, dialect, &format.values, rows).await;
    }
    let mut file = JsonFile::new(input);
    let mut columns = Columns::new();
    for _ in 0..rows {
        let Some(row) = file.next_object().await? else { break };
        if columns.len() + row.len() > 2 * MAX_COLUMNS {
            refuse!("it has more than {MAX_COLUMNS} keys: list the columns");
        }
        merge_columns(
            &mut columns,
            row.into_iter().map(|(key, value)| (key, Kind::of_json(value))).collect(),
        );
    }
    Ok(columns)
}

/// The columns of all files together.
pub(crate) async fn infer_columns(
    reads: &Reads,
    files: Vec<File>,
    format: &TextFormat,
) -> Result<Vec<Field>> {
    let sample = |(number, file): (usize, File)| async move {
        let rows = if number < FULLY_SAMPLED_FILES { format.sample_rows } else { BRIEF_SAMPLE_ROWS };
        match sample(open_unstored(reads, &file), format, rows.min(format.sample_rows)).await {
            Ok(columns) => Ok((file.location, columns)),
            Err(error) => Err(cannot_read(&file.location, error)),
        }
    };
    let mut samples = futures::stream::iter(files).enumerate().map(sample).buffered(CONCURRENT_FILES);
    let mut columns = Columns::new();
    while let Some((location, own)) = samples.try_next().await? {
        let widest = columns.len().max(own.len());
        let names: Vec<_> = own.iter().map(|(name, _)| name.clone()).collect();
        merge_columns(&mut columns, own);
        if format.csv.is_some() && columns.len() > widest {
            refuse!(
                "the header of {location}, {names:?}, both adds and lacks columns of earlier files: if none was \
                 renamed, list the columns of all files"
            );
        } else if columns.len() > MAX_COLUMNS {
            refuse!("the files up to {location} have more than {MAX_COLUMNS} columns: list the columns");
        }
    }
    Ok(fields(&columns))
}

/// The first header that has the table's listed columns under other names. A file that cannot be read is left for
/// the scan to report.
pub(crate) async fn find_other_names(
    reads: &Reads,
    files: Vec<File>,
    format: &TextFormat,
    table: &Schema,
) -> Result<Option<Vec<String>>> {
    let Some(dialect) = format.csv.as_ref().filter(|csv| csv.has_header != Some(false)) else {
        return Ok(None);
    };
    let other_names = |file: File| async move {
        let open =
            async { CsvFile::open(Input::head(&open_unstored(reads, &file), format).await?, dialect).await };
        match open.await {
            Ok(csv)
                if csv.match_names(table).is_none()
                    && csv.check_other_names(table, &format.values).is_ok() =>
            {
                Ok(Some(csv.names))
            }
            Err(error) if crate::error::cache_error_kind(&error).is_some() => {
                Err(cannot_read(&file.location, error))
            }
            _ => Ok(None),
        }
    };
    let mut headers = futures::stream::iter(files).map(other_names).buffered(CONCURRENT_FILES);
    while let Some(names) = headers.try_next().await? {
        if names.is_some() {
            return Ok(names);
        }
    }
    Ok(None)
}
