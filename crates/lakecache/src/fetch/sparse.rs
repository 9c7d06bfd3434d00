//! Chooses the blocks and fragments to fetch for a few scattered ranges. It does no I/O.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::join_ranges;
use crate::version::Version;

/// A gap of up to this size is fetched too, since that costs less than another request.
const MAX_GAP_BYTES: u64 = 64 << 10;

/// The numbers of what is missing of `ranges`, in the order of the file.
///
/// A block is fetched whole if over three quarters of it would otherwise be in fragments.
/// Whole blocks are quicker to serve, and take less of the index.
pub(super) fn missing(
    version: &Version,
    ranges: impl IntoIterator<Item = Range<u64>>,
    is_present: impl Fn(u32) -> bool,
) -> Vec<u32> {
    let ranges = join_ranges(ranges, MAX_GAP_BYTES.min(version.block_size / 4));
    let blocks: BTreeSet<_> = ranges.iter().flat_map(|range| version.blocks(range)).collect();
    let mut numbers = Vec::new();
    for number in blocks.into_iter().filter(|&number| !is_present(number)) {
        let block = version.block_range(number);
        let all = version.fragments(&block);
        let wanted: BTreeSet<_> = ranges[ranges.partition_point(|range| range.end <= block.start)..]
            .iter()
            .take_while(|range| range.start < block.end)
            .flat_map(|range| version.fragments(&version.part_in_block(number, range)))
            .collect();
        let present: BTreeSet<_> = all.clone().filter(|&fragment| is_present(fragment)).collect();
        if !all.is_empty() && wanted.is_subset(&present) {
            continue;
        }
        if all.is_empty() || wanted.union(&present).count() * 4 > all.len() * 3 {
            numbers.push(number);
        } else {
            numbers.extend(wanted.difference(&present));
        }
    }
    numbers
}

/// Splits `numbers` into requests: runs of adjacent bytes, each of at most `max_bytes` or one block.
pub(super) fn requests<'a>(
    version: &Version,
    mut numbers: &'a [u32],
    max_bytes: u64,
) -> impl Iterator<Item = &'a [u32]> {
    std::iter::from_fn(move || {
        let start = version.block_range(*numbers.first()?).start;
        let continues = |pair: &&[u32]| {
            let next = version.block_range(pair[1]);
            version.block_range(pair[0]).end == next.start && next.end - start <= max_bytes
        };
        numbers.split_off(..1 + numbers.windows(2).take_while(continues).count())
    })
}

#[cfg(test)]
#[allow(clippy::single_range_in_vec_init)]
mod tests {
    use super::*;
    use crate::ObjectInfo;
    use crate::version::ObjectName;

    /// The requests for `ranges` of a file of 1,100 KiB, of which `present` is cached. All are in KiB.
    fn plan(block_kib: u64, ranges: &[Range<u64>], present: &[Range<u64>]) -> Vec<Range<u64>> {
        let name = ObjectName { store: "s".into(), key: "k".into() };
        let version = Version::new(name, ObjectInfo::new(1100 << 10), block_kib << 10);
        let in_bytes = |range: &Range<u64>| range.start << 10..range.end << 10;
        let present = missing(&version, present.iter().map(in_bytes), |_| false);
        let numbers = missing(&version, ranges.iter().map(in_bytes), |number| present.contains(&number));
        let in_kib = |run: &[u32]| {
            version.block_range(run[0]).start >> 10..version.block_range(run[run.len() - 1]).end >> 10
        };
        requests(&version, &numbers, 600 << 10).map(in_kib).collect()
    }

    #[test]
    fn the_ends_of_a_range_are_fragments_and_its_middle_is_blocks() {
        assert_eq!(plan(256, &[200..600, 900..901], &[]), [192..608, 896..912]);
        assert_eq!(plan(256, &[1090..1100], &[]), [1088..1100]);
        assert_eq!(plan(256, &[0..1100], &[]), [0..512, 512..1100]);
    }

    #[test]
    fn near_ranges_share_a_request_and_cached_ones_need_none() {
        assert_eq!(plan(256, &[0..10, 70..80], &[]), [0..80]);
        assert_eq!(plan(256, &[10..20, 300..400], &[0..96, 256..512]), []);
        assert_eq!(plan(256, &[60..130], &[0..96]), [96..144]);
    }

    #[test]
    fn a_block_that_is_mostly_wanted_or_small_comes_whole() {
        assert_eq!(plan(256, &[10..200], &[]), [0..256]);
        assert_eq!(plan(256, &[150..200], &[0..160]), [0..256]);
        assert_eq!(plan(16, &[1..2], &[]), [0..16]);
    }
}
