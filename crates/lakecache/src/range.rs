//! Byte ranges as callers and origins state them, before the object's size is known.

use std::ops::Range;

/// A part of an object. As in HTTP, an end past the object's own is cut back to it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ByteRange {
    /// From `start` up to, but not including, `end`.
    Bounded(Range<u64>),
    /// From this offset to the end.
    From(u64),
    /// This many bytes at the end.
    Suffix(u64),
}

impl ByteRange {
    /// Reads the value of an HTTP `Range` header.
    /// `None` for several ranges or a malformed one, which S3 answers with the whole object.
    pub fn from_header(text: &str) -> Option<Self> {
        let number = |digits: &str| {
            let valid = !digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_digit());
            valid.then(|| digits.parse().unwrap_or(u64::MAX))
        };
        let (unit, range) = text.split_once('=')?;
        let range = range.trim_ascii().split_once('-').filter(|_| unit.eq_ignore_ascii_case("bytes"))?;
        match range {
            ("", length) => number(length).map(Self::Suffix),
            (first, "") => number(first).map(Self::From),
            (first, last) => {
                let (first, last): (u64, u64) = (number(first)?, number(last)?);
                (first <= last).then(|| Self::Bounded(first..last.saturating_add(1)))
            }
        }
    }

    /// The bytes that this range selects in an object of `size` bytes, or `None` if there are none.
    pub fn resolve(&self, size: u64) -> Option<Range<u64>> {
        let range = match *self {
            Self::Bounded(Range { start, end }) => start..end.min(size),
            Self::From(start) => start..size,
            Self::Suffix(length) => size.saturating_sub(length)..size,
        };
        (!range.is_empty()).then_some(range)
    }
}

impl From<Range<u64>> for ByteRange {
    fn from(range: Range<u64>) -> Self {
        Self::Bounded(range)
    }
}

/// Sorts `ranges`, drops the empty ones, and joins those that overlap or are at most `hole` bytes apart.
pub fn join_ranges(ranges: impl IntoIterator<Item = Range<u64>>, hole: u64) -> Vec<Range<u64>> {
    let mut ranges: Vec<_> = ranges.into_iter().filter(|range| !range.is_empty()).collect();
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let near = next.start <= last.end.saturating_add(hole);
        if near {
            last.end = last.end.max(next.end);
        }
        near
    });
    ranges
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_that_s3_ignores_are_ignored() {
        assert_eq!(
            ByteRange::from_header("bytes=1-99999999999999999999999"),
            Some(ByteRange::Bounded(1..u64::MAX))
        );
        assert_eq!(ByteRange::from_header("Bytes=-0"), Some(ByteRange::Suffix(0)));
        for text in [
            "",
            "bytes=",
            "bytes=-",
            "bytes=5-2",
            "bytes=0-1,3-4",
            "bytes=+1-2",
            "bytes=a-",
            "lines=1-2",
            "bytes=--1",
        ] {
            assert_eq!(ByteRange::from_header(text), None, "{text}");
        }
    }

    #[test]
    fn ranges_are_cut_to_the_object_and_empty_ones_select_nothing() {
        assert_eq!(ByteRange::Bounded(2..u64::MAX).resolve(10), Some(2..10));
        assert_eq!(ByteRange::From(9).resolve(10), Some(9..10));
        assert_eq!(ByteRange::Suffix(99).resolve(10), Some(0..10));
        for range in [ByteRange::Bounded(3..3), ByteRange::From(10), ByteRange::Suffix(0)] {
            assert_eq!(range.resolve(10), None, "{range:?}");
        }
        assert_eq!(ByteRange::Suffix(1).resolve(0), None);
    }
}
