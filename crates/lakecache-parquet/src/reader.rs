//! The file as the parquet crate sees it: its own bytes, followed by the decompressed chunks.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::errors::Result;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData};

use crate::footer::{Footer, FooterError, PageIndex, parse_uncached};
use crate::open_file::OpenFile;

/// An [`AsyncFileReader`] with read-ahead and the footer and page cache.
/// [`ParquetFile::reader`](crate::ParquetFile::reader) makes one.
///
/// Its `get_metadata` always includes the page index, and describes the chunks that are cached decompressed
/// as uncompressed ones past the file's end. So only readers of the same `ParquetFile` can use that
/// metadata. `ParquetFile::metadata` returns the real offsets, which work with any reader. The first column
/// stays where it is, since engines assign row groups to splits by its offset.
#[derive(Debug, Clone)]
pub struct ParquetReader {
    file: OpenFile,
}

impl ParquetReader {
    pub(crate) fn new(file: OpenFile) -> Self {
        Self { file }
    }

    pub(crate) async fn read(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let source = &*self.file.source;
        let layout = self.file.layout_if_set();
        let decompressed = layout.map(|layout| layout.read_decompressed(source.object(), ranges));
        let mut found = decompressed.unwrap_or_else(|| vec![None; ranges.len()]);

        let mut data = Vec::new();
        for (range, found) in ranges.iter().zip(&mut found).filter(|(_, found)| found.is_none()) {
            if range.start > range.end || range.end > source.size() {
                return Err(source.error(format!(
                    "it has {} bytes, and the range {range:?} was asked for",
                    source.size()
                )));
            }
            match layout.map(|layout| &layout.footer.outline) {
                Some(outline) if outline.is_bloom(range) => {
                    *found = Some(source.read_bloom(range.clone()).await?)
                }
                _ => data.push(range.clone()),
            }
        }
        let mut bytes = source.read_data(&data).await?.into_iter();
        if let Some(layout) = layout {
            layout.record_compressed_reads(source.object(), &data);
        }
        Ok(found.into_iter().filter_map(|found| found.or_else(|| bytes.next())).collect())
    }

    async fn metadata(&self, options: Option<&ArrowReaderOptions>) -> Result<Arc<ParquetMetaData>> {
        let source = &*self.file.source;
        let layout = match self.file.layout(None).await {
            Ok(layout) => layout,
            Err(error) => {
                let unparsed = matches!(error, parquet::errors::ParquetError::General(_));
                if unparsed && Footer::locate(source).await? == Err(FooterError::Encrypted) {
                    return parse_uncached(source, options).await;
                }
                return Err(error);
            }
        };
        if options.is_none_or(|options| is_enough_for(&layout.footer, options)) {
            return Ok(layout.metadata.clone());
        }
        parse_uncached(source, options).await
    }
}

/// Whether the shared footer holds all that parsing with `options` would give.
fn is_enough_for(footer: &Footer, options: &ArrowReaderOptions) -> bool {
    let policies = [options.column_index_policy(), options.offset_index_policy()];
    let has_index = match footer.index {
        PageIndex::Loaded => {
            footer.metadata.offset_index().is_some() || policies[1] != PageIndexPolicy::Required
        }
        _ => policies == [PageIndexPolicy::Skip; 2],
    };
    let parsing = options.metadata_options();
    has_index && !footer.outline.encrypted && parsing.encoding_stats_as_mask() && parsing.schema().is_none()
}

impl AsyncFileReader for ParquetReader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes>> {
        async move { Ok(self.read(&[range]).await?.swap_remove(0)) }.boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>>> {
        async move { self.read(&ranges).await }.boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>>> {
        self.metadata(options).boxed()
    }
}
