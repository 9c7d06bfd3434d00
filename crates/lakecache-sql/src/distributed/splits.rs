//! Cuts a scan's files by stripe, and gives each node the pieces that it owns.
//!
//! The unit of Parquet is a row group, which goes with the stripe that holds its middle. ORC's own stripes count as
//! row groups. Text is cut at the stripes' edges wherever DataFusion would cut it at all.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::ParquetAccessPlan;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig};
use lakecache_cluster::services::{Provider, Providers, Split};

use crate::scan::ScanFile;

struct Piece<'a> {
    split: &'a PartitionedFile,
    scanned: &'a ScanFile,
    /// Bytes of text, or the number of a row group.
    part: Range<u64>,
    stripe: u64,
    /// At least 1.
    bytes: u64,
}

/// One node's part of a scan.
pub(super) struct Assignment {
    pub bytes: u64,
    /// As many as the whole scan has.
    pub partitions: Vec<FileGroup>,
}

fn cut<'a>(split: &'a PartitionedFile, scanned: &'a ScanFile, stripe_bytes: u64) -> Vec<Piece<'a>> {
    let size = split.object_meta.size;
    let piece = |part: Range<u64>, place: Range<u64>| {
        let bytes = place.end.saturating_sub(place.start).max(1);
        Piece { split, scanned, part, stripe: (place.start + bytes / 2) / stripe_bytes, bytes }
    };
    match (&scanned.row_groups, split.range.is_some()) {
        (Some(groups), _) => {
            let start =
                |index: usize| groups.get(index).map_or(size, |group| size.min(group.offset.max(0) as u64));
            let plan = split.extension::<ParquetAccessPlan>();
            let read = (0..groups.len()).filter(|&index| plan.is_none_or(|plan| plan.should_scan(index)));
            read.map(|index| piece(index as u64..index as u64 + 1, start(index)..start(index + 1))).collect()
        }
        (None, true) => {
            let (start, end) = split.range();
            let within = |stripe: u64| start.max(stripe * stripe_bytes)..end.min((stripe + 1) * stripe_bytes);
            let stripes = start / stripe_bytes..end.div_ceil(stripe_bytes);
            stripes.map(|stripe| piece(within(stripe), within(stripe))).collect()
        }
        (None, false) => vec![piece(0..size, 0..size)],
    }
}

impl Piece<'_> {
    /// Whether one split can hold both. That saves opening the file again, and keeps read-ahead going.
    fn joins(&self, next: &Self) -> bool {
        std::ptr::eq(self.split, next.split)
            && (self.scanned.row_groups.is_some() || self.part.end == next.part.start)
    }
}

/// Their file, narrowed to these pieces of it.
fn join(pieces: &[(usize, Piece<'_>)]) -> PartitionedFile {
    let first = &pieces[0].1;
    let last = &pieces[pieces.len() - 1].1;
    let split = first.split.clone();
    let Some(groups) = &first.scanned.row_groups else {
        return match split.range {
            Some(_) => split.with_range(first.part.start as i64, last.part.end as i64),
            None => split,
        };
    };
    let mut plan = ParquetAccessPlan::new_none(groups.len());
    for index in pieces.iter().map(|(_, piece)| piece.part.start as usize) {
        match split.extension::<ParquetAccessPlan>() {
            Some(whole) => plan.set(index, whole.inner()[index].clone()),
            None => plan.scan(index),
        }
    }
    split.with_extension(plan)
}

fn pack(pieces: Vec<Piece<'_>>, partitions: usize) -> Assignment {
    let bytes = pieces.iter().map(|piece| piece.bytes).sum::<u64>();
    let mut before = 0;
    let mut numbered = Vec::new();
    for piece in pieces {
        let middle = u128::from(before + piece.bytes / 2);
        before += piece.bytes;
        numbered.push(((middle * partitions as u128 / u128::from(bytes)) as usize, piece));
    }
    let mut partitions = vec![FileGroup::default(); partitions];
    for run in numbered.chunk_by(|(own, piece), (other, next)| own == other && piece.joins(next)) {
        partitions[run[0].0].push(join(run));
    }
    Assignment { bytes, partitions }
}

/// Empty if the scan reads nothing. Its Parquet splits must name their row groups, and have no byte ranges.
pub(super) fn assign(
    config: &FileScanConfig,
    workers: &Providers,
    stripe_bytes: u64,
) -> BTreeMap<Provider, Assignment> {
    let splits = config.file_groups.iter().flat_map(FileGroup::iter);
    let pieces: Vec<_> =
        splits.filter_map(|split| Some(cut(split, split.extension()?, stripe_bytes))).flatten().collect();
    let mut stripes = Vec::new();
    let mut numbers = HashMap::new();
    let mut stripe_of = Vec::new();
    for &Piece { scanned: ScanFile { file, .. }, stripe, bytes, .. } in &pieces {
        let number = *numbers.entry((&file.location, stripe)).or_insert_with(|| {
            stripes.push(Split { store: file.root.cached.name(), key: &file.location.key, stripe, bytes: 0 });
            stripes.len() - 1
        });
        stripes[number].bytes += bytes;
        stripe_of.push(number);
    }
    let mut owners = workers.assign(&stripes);
    // The optimizer counts on the rows of a single partition being in one place.
    if config.file_groups.len() == 1
        && let Some(&first) = owners.first()
    {
        owners.fill(first);
    }
    let mut assigned = BTreeMap::<_, Vec<_>>::new();
    for (piece, stripe) in pieces.into_iter().zip(stripe_of).filter(|_| !owners.is_empty()) {
        assigned.entry(owners[stripe]).or_default().push(piece);
    }
    assigned.into_iter().map(|(node, pieces)| (node, pack(pieces, config.file_groups.len()))).collect()
}
