//! The decompressed bytes of a text file, buffered so that a parser sees whole records.

use std::ops::Range;

use bytes::Bytes;
use datafusion::error::Result;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use lakecache::Object;

use super::format::TextFormat;
use crate::error::{external, refuse};

/// The limit on one record. A batch also ends once it has this many bytes.
pub(super) const MAX_RECORD_BYTES: usize = 64 << 20;
const FIRST_READ_BYTES: u64 = 16 << 10;
const MAX_READ_BYTES: u64 = 1 << 20;

type Chunks = BoxStream<'static, Result<Bytes>>;

pub(super) struct Input {
    chunks: Chunks,
    buffer: Vec<u8>,
    consumed: usize,
    /// Nothing follows the buffer.
    pub is_at_end: bool,
    /// Where in the file this input begins.
    start: u64,
    /// Where in the file the unread bytes begin.
    pub offset: u64,
    /// The line of the first unread byte, counted from `start`.
    pub line: u64,
}

/// Reads on demand, in growing pieces, for a caller that will stop early.
fn read_lazily(file: &Object, start: u64) -> Chunks {
    let read = |(file, start, length): (Object, u64, u64)| async move {
        let end = file.size().min(start + length);
        if start >= end {
            return Ok(None);
        }
        let bytes = file.read(start..end).await.map_err(external)?;
        Ok(Some((bytes, (file, end, MAX_READ_BYTES.min(length * 4)))))
    };
    futures::stream::try_unfold((file.clone(), start, FIRST_READ_BYTES), read).boxed()
}

/// The start of the first line that begins at or after `offset`.
async fn line_start(file: &Object, offset: u64, terminator: u8) -> Result<u64> {
    if offset == 0 || offset >= file.size() {
        return Ok(offset.min(file.size()));
    }
    let mut position = offset - 1;
    let mut chunks = read_lazily(file, position);
    while let Some(chunk) = chunks.try_next().await? {
        match chunk.iter().position(|&byte| byte == terminator) {
            Some(found) => return Ok(position + found as u64 + 1),
            None => position += chunk.len() as u64,
        }
    }
    Ok(position)
}

impl Input {
    /// The file from its start, for a caller that wants only the first rows.
    pub async fn head(file: &Object, format: &TextFormat) -> Result<Self> {
        Self::new(format.compression(file.key())?.convert_stream(read_lazily(file, 0))?, 0).await
    }

    /// The lines that begin in `range` and not before the byte `first`.
    pub async fn lines(file: &Object, format: &TextFormat, range: Range<u64>, first: u64) -> Result<Self> {
        let terminator = format.csv.as_ref().and_then(|csv| csv.terminator).unwrap_or(b'\n');
        let start = line_start(file, range.start, terminator).await?.max(first);
        let end = line_start(file, range.end, terminator).await?;
        if start >= end {
            return Self::new(futures::stream::empty().boxed(), start).await;
        }
        let chunks = file.stream(start..end).map_err(external).boxed();
        Self::new(format.compression(file.key())?.convert_stream(chunks)?, start).await
    }

    async fn new(chunks: Chunks, start: u64) -> Result<Self> {
        let mut input =
            Self { chunks, buffer: Vec::new(), consumed: 0, is_at_end: false, start, offset: start, line: 1 };
        input.fill().await?;
        match input.unread() {
            _ if start > 0 => {}
            [0xef, 0xbb, 0xbf, ..] => input.consume(3),
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => refuse!("it is UTF-16: save it as UTF-8"),
            _ => {}
        }
        Ok(input)
    }

    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.consumed..]
    }

    pub fn consume(&mut self, length: usize) {
        self.line += self.unread()[..length].iter().filter(|&&byte| byte == b'\n').count() as u64;
        self.consumed += length;
        self.offset += length as u64;
    }

    /// At least doubles the unread bytes, so that parsing a long record again and again takes linear time.
    pub async fn fill(&mut self) -> Result<()> {
        self.buffer.drain(..std::mem::take(&mut self.consumed));
        if self.buffer.len() > MAX_RECORD_BYTES {
            refuse!(
                "{}: the record is longer than {MAX_RECORD_BYTES} bytes, or has a quote that is never closed",
                self.describe_line(self.line)
            );
        }
        let wanted = 2 * self.buffer.len() + 3;
        while self.buffer.len() < wanted && !self.is_at_end {
            match self.chunks.try_next().await? {
                Some(chunk) => self.buffer.extend_from_slice(&chunk),
                None => self.is_at_end = true,
            }
        }
        Ok(())
    }

    pub fn describe_line(&self, line: u64) -> String {
        match self.start {
            0 => format!("line {line}"),
            start => format!("line {line} after byte {start}"),
        }
    }
}
