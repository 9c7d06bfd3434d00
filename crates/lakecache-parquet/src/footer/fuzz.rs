//! Malformed footers, through the outline and the layout.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use lakecache::Layout;
use lakecache_fuzz::{Fuzzer, fuzz};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;

use crate::footer::{Outline, TAIL_BYTES, footer_range};

/// The footer of two columns in four row groups, and the length of what precedes it.
fn sample(bloom_filters: bool) -> (Vec<u8>, u64) {
    let values: ArrayRef = Arc::new(Int64Array::from_iter_values(0..400));
    let batch = RecordBatch::try_from_iter([("a", values.clone()), ("b", values)]).unwrap();
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(100));
    let properties = properties.set_bloom_filter_ndv(100).set_bloom_filter_enabled(bloom_filters);
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(&batch).unwrap();
    let file = writer.into_inner().unwrap();
    let footer = footer_range(file.len() as u64, &file[file.len() - TAIL_BYTES as usize..]).unwrap();
    (file[footer.start as usize..footer.end as usize].to_vec(), footer.start)
}

#[test]
fn any_footer_is_refused_or_has_ranges_inside_the_file() {
    let (plain, _) = sample(false);
    let (with_blooms, data_bytes) = sample(true);
    let fuzzer = Fuzzer::new([plain, with_blooms]).rounds(3000);
    fuzz!(fuzzer, |footer| {
        // In the largest object that is cached, absurd offsets and lengths lie inside the file.
        let usable = [data_bytes + footer.len() as u64 + TAIL_BYTES, 1 << 55].map(|size| {
            let Ok(outline) = Outline::parse(footer, size) else { return false };
            assert!(outline.ranges_for(|_| true).iter().all(|range| range.end <= size));
            Layout::new(size, outline.columns, outline.chunks).is_some()
        });
        usable[0]
    });
}
