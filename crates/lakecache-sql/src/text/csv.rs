//! CSV: which field of a file is which column of the table, and the rows as batches.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, StringBuilder};
use datafusion::arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::error::Result;
use futures::StreamExt;
use futures::stream::BoxStream;
use lakecache::Object;
use regex::Regex;

use super::format::{CsvDialect, TextFormat, ValueFormat, find_name};
use super::input::{Input, MAX_RECORD_BYTES};
use super::records::{Record, skip_lines};
use super::values::{is_valid, parse_batch};
use crate::error::refuse;

const TITLE_HINT: &str =
    "If a title comes before the header, give its lines as OPTIONS ('format.skip_rows' 'N')";
pub(super) const HEADER_HINT: &str =
    "add OPTIONS ('format.has_header' 'true') or ('format.has_header' 'false')";

/// The rows of one file.
pub(super) struct CsvFile {
    input: Input,
    dialect: CsvDialect,
    null_pattern: Option<Regex>,
    record: Record,
    /// The record is a row that `next_row` has not returned yet.
    is_pending: bool,
    /// The header's fields, or `column_1` and so on. It is empty if the file has no records.
    pub names: Vec<String>,
    /// The fields with no name in the header. Spreadsheets save empty columns that way, and titles.
    unnamed: Vec<usize>,
    /// Another delimiter that the first record has outside quotes, if the user gave none.
    other_delimiter: Option<char>,
}

impl CsvFile {
    /// Reads up to the first row.
    pub async fn open(mut input: Input, dialect: &CsvDialect) -> Result<Self> {
        skip_lines(&mut input, dialect).await?;
        let has_header = dialect.has_header != Some(false);
        let mut record = Record::default();
        let mut has_record = record.read(&mut input, dialect).await?;
        while has_record && has_header && record.is_blank() {
            has_record = record.read(&mut input, dialect).await?;
        }
        let mut file = Self {
            input,
            dialect: dialect.clone(),
            null_pattern: dialect.null_pattern()?,
            record,
            is_pending: has_record && !has_header,
            names: Vec::new(),
            unnamed: Vec::new(),
            other_delimiter: None,
        };
        if has_record {
            file.read_names(has_header)?;
        }
        Ok(file)
    }

    fn read_names(&mut self, has_header: bool) -> Result<()> {
        let record = &self.record;
        let width = record.width();
        let mut has_name = false;
        for position in 0..width {
            let name = if has_header { self.text(position)?.trim() } else { "" };
            if !name.is_empty() {
                has_name = true;
                self.names.push(name.to_owned());
                continue;
            }
            self.names.push(format!("column_{}", position + 1));
            // pandas leaves the columns of its index, which come first, without names.
            if has_name {
                self.unnamed.push(position);
            }
        }
        if self.dialect.delimiter.is_none() && (has_header || width == 1) {
            let unquoted = (0..width).filter(|&position| !record.is_quoted(position));
            let mut bytes = unquoted.flat_map(|position| record.field(position));
            self.other_delimiter = bytes.find(|byte| b";\t|".contains(byte)).map(|&byte| byte.into());
        }
        // The header `id, name` shows that the space after a delimiter is not part of a value.
        self.dialect.trims_start |=
            has_header && width > 1 && (1..width).all(|position| record.field(position).starts_with(b" "));
        Ok(())
    }

    pub fn check_delimiter(&self) -> Result<()> {
        let Some(other) = self.other_delimiter else { return Ok(()) };
        refuse!(
            "its first line has {other:?}: if that separates the columns, add OPTIONS ('format.delimiter' {other:?}), \
             and otherwise ('format.delimiter' ',')"
        )
    }

    /// The positions of the fields that are columns.
    pub fn named(&self) -> impl Iterator<Item = usize> {
        (0..self.names.len()).filter(|position| self.unnamed.binary_search(position).is_err())
    }

    /// Where each column is in the header, if the header has all of the table's names or only such names.
    pub fn match_names(&self, table: &Schema) -> Option<Vec<Option<usize>>> {
        let names = self.names.iter().map(String::as_str);
        let find = |column: &FieldRef| {
            let position = find_name(names.clone(), column.name())?;
            let name = &self.names[position];
            // The table may have both `a` and `A`, and a name that the header repeats identifies nothing.
            let is_taken = name != column.name() && table.index_of(name).is_ok();
            (!is_taken && !self.names[position + 1..].contains(name)).then_some(position)
        };
        let positions: Vec<_> = table.fields().iter().map(find).collect();
        let found = positions.iter().flatten().count();
        (found == positions.len() || found == self.named().count()).then_some(positions)
    }

    /// Fails unless the header is the table's columns under other names.
    pub fn check_other_names(&self, table: &Schema, values: &ValueFormat) -> Result<()> {
        self.check_delimiter()?;
        let columns: Vec<_> = table.fields().iter().map(|field| field.name().as_str()).collect();
        let found = self.names.iter().map(|name| find_name(columns.iter().copied(), name));
        let is_moved =
            found.clone().enumerate().any(|(position, found)| found.is_some_and(|at| at != position));
        if values.is_inferred || is_moved || self.named().count() != columns.len() {
            refuse!("its header is {:?}, and the table's columns are {columns:?}. {TITLE_HINT}", self.names);
        }
        // Without a name in common, only text where the table has another type tells a header from a row.
        let mut typed =
            table.fields().iter().zip(&self.names).filter(|(field, _)| !field.data_type().is_string());
        let is_header = self.dialect.has_header.is_some()
            || found.flatten().next().is_some()
            || (self
                .names
                .iter()
                .enumerate()
                .all(|(position, _)| matches!(self.value(position), Ok(Some(_))))
                && typed.clone().next().is_some()
                && !typed.any(|(field, name)| is_valid(name, field.data_type(), values)));
        if !is_header {
            refuse!("its first line, {:?}, could be a header or a row: {HEADER_HINT}", self.names);
        }
        Ok(())
    }

    /// Where each column of the table is in this file's rows.
    fn positions(&mut self, table: &Schema, values: &ValueFormat) -> Result<Vec<Option<usize>>> {
        let in_order = (0..table.fields().len()).map(Some).collect();
        if self.dialect.has_header == Some(false) {
            self.names = table.fields().iter().map(|field| field.name().clone()).collect();
            return Ok(in_order);
        } else if let Some(positions) = self.match_names(table) {
            return Ok(positions);
        }
        self.check_other_names(table, values)?;
        let expected = self.dialect.other_names.as_deref().unwrap_or_default();
        if !expected
            .iter()
            .map(|name| name.to_lowercase())
            .eq(self.names.iter().map(|name| name.to_lowercase()))
        {
            refuse!(
                "its header, {:?}, is neither the table's columns nor the header of earlier files: list the columns \
                 under the names in the headers, or run REFRESH EXTERNAL TABLE if the files were replaced",
                self.names
            );
        }
        Ok(in_order)
    }

    fn place(&self) -> String {
        self.input.describe_line(self.record.line)
    }

    /// Moves to the next row. Returns false at the end of the file.
    pub async fn next_row(&mut self) -> Result<bool> {
        let expected = self.names.len();
        while std::mem::take(&mut self.is_pending) || self.record.read(&mut self.input, &self.dialect).await?
        {
            let width = self.record.width();
            if expected > 1 && self.record.is_blank() {
                match self.dialect.keep_empty_rows {
                    _ if width == 1 => continue,
                    Some(false) => continue,
                    Some(true) => {}
                    // It follows a title, which the next line will show.
                    None if self.named().count() == 1 => continue,
                    None => refuse!(
                        "{} has only delimiters: add OPTIONS ('format.keep_empty_rows' 'false') to skip such \
                         lines, or 'true' to read them as rows of nulls",
                        self.place()
                    ),
                }
            }
            if width > expected || (width < expected && !self.dialect.allows_short_rows) {
                self.check_delimiter()?;
                refuse!("{} has {width} fields, where {expected} are expected. {TITLE_HINT}", self.place());
            }
            if let Some(position) =
                self.unnamed.iter().find(|&&position| !self.record.field(position).is_empty())
            {
                refuse!("{}: field {} has no name in the header. {TITLE_HINT}", self.place(), position + 1);
            }
            return Ok(true);
        }
        Ok(false)
    }

    fn text(&self, position: usize) -> Result<&str> {
        match str::from_utf8(self.record.field(position)) {
            Ok(text) => Ok(text),
            Err(_) => refuse!("{}, field {}: the text is not UTF-8", self.place(), position + 1),
        }
    }

    /// A field of the current row, or `None` for null.
    pub fn value(&self, position: usize) -> Result<Option<&str>> {
        let mut text = self.text(position)?;
        if self.dialect.trims_start && !self.record.is_quoted(position) {
            text = text.trim_ascii_start();
        }
        if self.dialect.trims_end && !self.record.is_quoted(position) {
            text = text.trim_ascii_end();
        }
        let is_null = text.is_empty()
            || self.dialect.null_value.as_deref() == Some(text)
            || self.null_pattern.as_ref().is_some_and(|pattern| pattern.is_match(text));
        Ok((!is_null).then_some(text))
    }
}

struct Batches {
    file: CsvFile,
    format: Arc<TextFormat>,
    schema: SchemaRef,
    /// The field of each column of `schema`.
    positions: Vec<Option<usize>>,
    batch_rows: usize,
}

impl Batches {
    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        let mut texts: Vec<_> = self.positions.iter().map(|_| StringBuilder::new()).collect();
        let mut lines = Vec::new();
        let end = self.file.input.offset + MAX_RECORD_BYTES as u64;
        while lines.len() < self.batch_rows && self.file.input.offset < end && self.file.next_row().await? {
            lines.push(self.file.record.line);
            for (texts, position) in texts.iter_mut().zip(&self.positions) {
                match position {
                    Some(position) => texts.append_option(self.file.value(*position)?),
                    None => texts.append_null(),
                }
            }
        }
        if lines.is_empty() {
            return Ok(None);
        }
        let batch = parse_batch(texts, lines.len(), &self.schema, &self.format.values, |column, bad| {
            let line = self.file.input.describe_line(lines[bad.row]);
            format!(
                "{line}, column {column}: {}. A text that stands for null goes in 'format.null_value'",
                bad.cause
            )
        })?;
        Ok(Some((batch, self)))
    }
}

pub(super) async fn read(
    object: Object,
    range: Range<u64>,
    format: Arc<TextFormat>,
    table: &Schema,
    schema: SchemaRef,
    batch_rows: usize,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let dialect = format.csv.as_ref().expect("the format is CSV");
    let whole = 0..object.size();
    let is_split = range != whole && format.can_split(object.key());
    let input = match is_split {
        true => Input::head(&object, &format).await?,
        false if range.start == 0 => Input::lines(&object, &format, whole, 0).await?,
        false => return Ok(futures::stream::empty().boxed()),
    };
    let mut file = CsvFile::open(input, dialect).await?;
    let positions = file.positions(table, &format.values)?;
    if is_split {
        let first_row =
            if std::mem::take(&mut file.is_pending) { file.record.offset } else { file.input.offset };
        file.input = Input::lines(&object, &format, range, first_row).await?;
    }
    let position = |field: &FieldRef| Ok(positions[table.index_of(field.name())?]);
    let positions = schema.fields().iter().map(position).collect::<Result<_>>()?;
    Ok(futures::stream::try_unfold(Batches { file, format, schema, positions, batch_rows }, Batches::next)
        .boxed())
}
