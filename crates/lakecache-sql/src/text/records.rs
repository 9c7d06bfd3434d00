//! Cuts CSV into records and fields. Unlike the csv crate, it refuses a stray quote, which would swallow rows.

use std::ops::Range;

use datafusion::error::Result;

use super::format::CsvDialect;
use super::input::Input;
use crate::error::refuse;

const UNCLOSED_QUOTE: &str = "its quote is never closed";
const TEXT_AFTER_QUOTE: &str = "text follows its closing quote. Close the quote, or double the quotes inside it, \
    or set 'format.escape' or 'format.quote'";

#[derive(Default)]
pub(super) struct Record {
    /// The fields without their quotes and escapes.
    text: Vec<u8>,
    fields: Vec<Field>,
    pub line: u64,
    /// Where it begins in the file.
    pub offset: u64,
}

struct Field {
    range: Range<usize>,
    is_quoted: bool,
}

impl Record {
    pub fn width(&self) -> usize {
        self.fields.len()
    }

    /// A field that the record lacks is empty.
    pub fn field(&self, position: usize) -> &[u8] {
        self.fields.get(position).map_or(&[], |field| &self.text[field.range.clone()])
    }

    pub fn is_quoted(&self, position: usize) -> bool {
        self.fields.get(position).is_some_and(|field| field.is_quoted)
    }

    /// Whether it has only delimiters and white space.
    pub fn is_blank(&self) -> bool {
        self.text.trim_ascii_start().is_empty() && !self.fields.iter().any(|field| field.is_quoted)
    }

    /// Parses the record that `bytes` begin with, and returns its length, or `None` if it needs more bytes.
    fn parse(
        &mut self,
        bytes: &[u8],
        is_at_end: bool,
        csv: &CsvDialect,
    ) -> Result<Option<usize>, &'static str> {
        self.text.clear();
        self.fields.clear();
        let delimiter = csv.delimiter.unwrap_or(b',');
        let terminators = csv.terminator.map_or(*b"\r\n", |terminator| [terminator; 2]);
        let ends_record = |byte: u8| byte == terminators[0] || byte == terminators[1];
        let skip_spaces = |from: usize| {
            from + bytes[from..].iter().take_while(|&&byte| byte == b' ' && byte != delimiter).count()
        };
        if csv.comment.is_some() && bytes.first() == csv.comment.as_ref() {
            let end = bytes.iter().position(|&byte| ends_record(byte));
            return Ok(end.map(|end| end + 1).or(is_at_end.then_some(bytes.len())));
        }
        let mut position = 0;
        loop {
            let start = self.text.len();
            let first = skip_spaces(position);
            let is_quoted = bytes.get(first) == Some(&csv.quote);
            if is_quoted {
                match self.unquote(&bytes[first + 1..], csv) {
                    Some(length) => position = skip_spaces(first + 1 + length),
                    None if is_at_end => return Err(UNCLOSED_QUOTE),
                    None => return Ok(None),
                }
            } else {
                let rest = &bytes[position..];
                let length = rest.iter().position(|&byte| byte == delimiter || ends_record(byte));
                let field = &rest[..length.unwrap_or(rest.len())];
                self.text.extend_from_slice(field);
                position += field.len();
            }
            let next = bytes.get(position).copied();
            if next.is_some_and(|byte| byte != delimiter && !ends_record(byte)) {
                return Err(TEXT_AFTER_QUOTE);
            }
            self.fields.push(Field { range: start..self.text.len(), is_quoted });
            match next {
                None => return Ok(is_at_end.then_some(position)),
                Some(byte) if byte == delimiter => position += 1,
                Some(_) => return Ok(Some(position + 1)),
            }
        }
    }

    /// Copies a field up to its closing quote, and returns the length with that quote.
    fn unquote(&mut self, bytes: &[u8], csv: &CsvDialect) -> Option<usize> {
        let mut position = 0;
        loop {
            let rest = &bytes[position..];
            let special = rest.iter().position(|&byte| byte == csv.quote || Some(byte) == csv.escape)?;
            self.text.extend_from_slice(&rest[..special]);
            if rest[special] == csv.quote && rest.get(special + 1) != Some(&csv.quote) {
                return Some(position + special + 1);
            }
            self.text.push(*rest.get(special + 1)?);
            position += special + 2;
        }
    }

    /// Reads the next record that is not an empty line or a comment. Returns false at the end of the input.
    pub async fn read(&mut self, input: &mut Input, csv: &CsvDialect) -> Result<bool> {
        while !(input.is_at_end && input.unread().is_empty()) {
            self.line = input.line;
            self.offset = input.offset;
            match self.parse(input.unread(), input.is_at_end, csv) {
                Ok(None) => input.fill().await?,
                Ok(Some(length)) => {
                    input.consume(length);
                    if self.width() > 1 || !self.text.is_empty() || self.is_quoted(0) {
                        return Ok(true);
                    }
                }
                Err(cause) => {
                    refuse!("{}, field {}: {cause}", input.describe_line(self.line), self.width() + 1)
                }
            }
        }
        Ok(false)
    }
}

/// Skips lines without parsing them, since a title need not be CSV.
pub(super) async fn skip_lines(input: &mut Input, csv: &CsvDialect) -> Result<()> {
    let terminator = csv.terminator.unwrap_or(b'\n');
    let mut remaining = csv.skip_rows;
    while remaining > 0 {
        match input.unread().iter().position(|&byte| byte == terminator) {
            Some(end) => {
                input.consume(end + 1);
                remaining -= 1;
            }
            None if input.is_at_end => {
                input.consume(input.unread().len());
                break;
            }
            None => input.fill().await?,
        }
    }
    Ok(())
}
