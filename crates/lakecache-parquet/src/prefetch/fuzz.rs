//! Malformed footers, through the outline and the learner.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use lakecache_fuzz::{Fuzzer, fuzz};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;

use super::learner::Learner;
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
fn any_footer_is_refused_or_leads_to_guesses_inside_the_file() {
    let ((plain, _), (with_blooms, data_bytes)) = (sample(false), sample(true));
    let fuzzer = Fuzzer::new([plain, with_blooms]).rounds(3000);
    fuzz!(fuzzer, |footer| {
        // In the largest object that is cached, absurd offsets and lengths lie inside the file.
        let usable = [data_bytes + footer.len() as u64 + TAIL_BYTES, 1 << 55].map(|size| {
            let Ok(outline) = Outline::parse(footer, size) else { return false };
            assert!(outline.ranges_for(|_| true).iter().all(|range| range.end <= size));
            if !outline.is_disjoint() {
                return false;
            }
            let (chunks, width, mut now) = (outline.chunks.clone(), outline.columns.len(), Instant::now());
            let mut learner = Learner::new(outline, 512, 1 << 30, now);
            let scan = chunks.iter().step_by(2).take(32).cloned();
            for range in scan.clone().chain([0..size, size - 1..size]).chain(scan.rev()) {
                now += Duration::from_secs(2);
                learner.is_whole_chunks(&range);
                let guesses = learner.read(range, now, |_| (0..width).collect());
                let Some(guesses) = guesses else { continue };
                assert!(guesses.iter().all(|&chunk| !chunks[chunk].is_empty() && chunks[chunk].end <= size));
                assert!(learner.lesson().iter().flatten().all(|&column| column < width));
                learner.withdraw(&guesses[guesses.len() / 2..]);
            }
            true
        });
        usable[0]
    });
}
