//! Metadata that must not be cached, because it is decrypted with the caller's keys or parsed with its options.
//!
//! The parquet crate reads it, through a cursor. So keys work whichever crate has turned on its `encryption` feature.

use std::io::{self, SeekFrom};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::errors::Result;
use parquet::file::metadata::ParquetMetaData;
use tokio::io::{AsyncRead, AsyncSeek, ReadBuf};

use crate::source::Source;

pub(crate) async fn parse_uncached(
    source: &Source,
    options: Option<&ArrowReaderOptions>,
) -> Result<Arc<ParquetMetaData>> {
    let mut cursor = Cursor { source, position: 0, reading: None };
    cursor.get_metadata(options).await.map_err(|error| source.error(error))
}

struct Cursor<'a> {
    source: &'a Source,
    position: u64,
    reading: Option<BoxFuture<'a, Result<Bytes>>>,
}

impl AsyncRead for Cursor<'_> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { source, position, reading } = self.get_mut();
        let range = *position..source.size().min(*position + buffer.remaining() as u64);
        let source = *source;
        let read = ready!(reading.get_or_insert_with(|| source.read_metadata(range).boxed()).poll_unpin(cx));
        *reading = None;
        let bytes = read.map_err(io::Error::other)?;
        let length = bytes.len().min(buffer.remaining());
        buffer.put_slice(&bytes[..length]);
        *position += length as u64;
        Poll::Ready(Ok(()))
    }
}

impl AsyncSeek for Cursor<'_> {
    fn start_seek(mut self: Pin<&mut Self>, to: SeekFrom) -> io::Result<()> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(offset) => self.source.size().checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        let position = position.filter(|&position| position <= self.source.size());
        self.position = position.ok_or_else(|| io::Error::other("the footer points outside the file"))?;
        self.reading = None;
        Ok(())
    }

    fn poll_complete(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<u64>> {
        Poll::Ready(Ok(self.position))
    }
}
