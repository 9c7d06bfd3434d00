//! Delimited text as Hive's `LazySimpleSerDe` and `OpenCSVSerde` read it.
//!
//! Unlike in CSV, every line is a row, an empty field is an empty string, and a row may have too few or too many fields.

use std::ops::Range;

use datafusion::arrow::array::{RecordBatch, StringBuilder};
use datafusion::arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::error::Result;
use futures::StreamExt;
use futures::stream::BoxStream;
use lakecache::Object;

use super::format::{HiveDialect, TextFormat, ValueFormat};
use super::input::{Input, MAX_RECORD_BYTES};
use super::values::parse_batch;
use crate::error::refuse;

const STRAY_QUOTE: &str = "it has a quote that does not enclose a whole field";
const ESCAPE_WITH_QUOTES: &str = "it has OpenCSVSerde's escape character, which is not supported";

/// The fields of one line.
#[derive(Default)]
struct Row {
    text: Vec<u8>,
    /// Ranges of `text`, or `None` for null.
    fields: Vec<Option<Range<usize>>>,
}

impl Row {
    fn parse(&mut self, line: &[u8], dialect: &HiveDialect) -> Result<(), &'static str> {
        self.text.clear();
        self.fields.clear();
        if dialect.quote.is_some() && dialect.escape.is_some_and(|escape| line.contains(&escape)) {
            return Err(ESCAPE_WITH_QUOTES);
        }
        // To OpenCSVSerde, an empty line has no fields.
        let mut rest = Some(line).filter(|line| !line.is_empty() || dialect.quote.is_none());
        while let Some(bytes) = rest
            && self.fields.len() < dialect.columns
        {
            let start = self.text.len();
            let length = match dialect.quote {
                Some(quote) => self.copy_quoted(bytes, dialect.delimiter, quote)?,
                None => self.copy_escaped(bytes, dialect.delimiter, dialect.escape),
            };
            let is_null = dialect.null_text.as_ref().is_some_and(|null| null.as_bytes() == &bytes[..length]);
            self.fields.push((!is_null).then_some(start..self.text.len()));
            rest = bytes.get(length + 1..);
        }
        Ok(())
    }

    /// Copies the field that `bytes` begin with, and returns its length there.
    fn copy_escaped(&mut self, bytes: &[u8], delimiter: u8, escape: Option<u8>) -> usize {
        let mut position = 0;
        loop {
            let rest = &bytes[position..];
            let plain = rest.iter().position(|&byte| byte == delimiter || Some(byte) == escape);
            let (text, special) = rest.split_at(plain.unwrap_or(rest.len()));
            self.text.extend_from_slice(text);
            position += text.len();
            match *special {
                [] => return position,
                [first, ..] if first == delimiter => return position,
                [last] => {
                    self.text.push(last);
                    return position + 1;
                }
                [_, b'n', ..] => self.text.push(b'\n'),
                [_, b'r', ..] => self.text.push(b'\r'),
                [_, escaped, ..] => self.text.push(escaped),
            }
            position += 2;
        }
    }

    /// Like [`copy_escaped`](Self::copy_escaped), for a field that may be in quotes.
    fn copy_quoted(&mut self, bytes: &[u8], delimiter: u8, quote: u8) -> Result<usize, &'static str> {
        if bytes.first() != Some(&quote) {
            let length = self.copy_escaped(bytes, delimiter, None);
            return if bytes[..length].contains(&quote) { Err(STRAY_QUOTE) } else { Ok(length) };
        }
        let mut position = 1;
        loop {
            let length = bytes[position..].iter().position(|&byte| byte == quote).ok_or(STRAY_QUOTE)?;
            self.text.extend_from_slice(&bytes[position..position + length]);
            position += length + 1;
            match bytes.get(position) {
                Some(&next) if next == quote => self.text.push(quote),
                Some(&next) if next != delimiter => return Err(STRAY_QUOTE),
                _ => return Ok(position),
            }
            position += 1;
        }
    }

    fn field(&self, position: usize) -> Option<&[u8]> {
        Some(&self.text[self.fields.get(position)?.clone()?])
    }
}

/// The length of the next line without its end and with it, or `None` after the last line. A line ends with a line
/// feed, a carriage return or both.
async fn next_line(input: &mut Input) -> Result<Option<(usize, usize)>> {
    loop {
        let unread = input.unread();
        match unread.iter().position(|byte| matches!(byte, b'\n' | b'\r')) {
            Some(end) if unread[end..].starts_with(b"\r\n") => return Ok(Some((end, end + 2))),
            Some(end) if end + 1 < unread.len() || input.is_at_end => return Ok(Some((end, end + 1))),
            None if input.is_at_end => {
                return Ok((!unread.is_empty()).then_some((unread.len(), unread.len())));
            }
            _ => input.fill().await?,
        }
    }
}

struct Batches {
    input: Input,
    dialect: HiveDialect,
    schema: SchemaRef,
    /// The field of each column of `schema`.
    positions: Vec<usize>,
    batch_rows: usize,
}

impl Batches {
    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        let mut texts: Vec<_> = self.positions.iter().map(|_| StringBuilder::new()).collect();
        let mut lines = Vec::new();
        let mut row = Row::default();
        let end = self.input.offset + MAX_RECORD_BYTES as u64;
        while lines.len() < self.batch_rows
            && self.input.offset < end
            && let Some((length, length_with_end)) = next_line(&mut self.input).await?
        {
            let line = self.input.line;
            if let Err(cause) = row.parse(&self.input.unread()[..length], &self.dialect) {
                refuse!("{}: {cause}", self.input.describe_line(line));
            }
            for (texts, &position) in texts.iter_mut().zip(&self.positions) {
                let Ok(text) = row.field(position).map(str::from_utf8).transpose() else {
                    refuse!(
                        "{}, field {}: the text is not UTF-8",
                        self.input.describe_line(line),
                        position + 1
                    )
                };
                texts.append_option(text);
            }
            lines.push(line);
            self.input.consume(length_with_end);
        }
        if lines.is_empty() {
            return Ok(None);
        }
        let batch = parse_batch(texts, lines.len(), &self.schema, &ValueFormat::default(), |column, bad| {
            format!("{}, column {column}: {}", self.input.describe_line(lines[bad.row]), bad.cause)
        })?;
        Ok(Some((batch, self)))
    }
}

pub(super) async fn read(
    object: Object,
    range: Range<u64>,
    format: &TextFormat,
    table: &Schema,
    schema: SchemaRef,
    batch_rows: usize,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let dialect = format.hive.clone().expect("the format is Hive's");
    let range = match format.can_split(object.key()) {
        true => range,
        false if range.start == 0 => 0..object.size(),
        false => return Ok(futures::stream::empty().boxed()),
    };
    let mut input = Input::lines(&object, format, range, 0).await?;
    for _ in 0..dialect.header_lines {
        let Some((_, length_with_end)) = next_line(&mut input).await? else { break };
        input.consume(length_with_end);
    }
    let position = |field: &FieldRef| table.index_of(field.name());
    let positions = schema.fields().iter().map(position).collect::<Result<_, _>>()?;
    Ok(futures::stream::try_unfold(Batches { input, dialect, schema, positions, batch_rows }, Batches::next)
        .boxed())
}
