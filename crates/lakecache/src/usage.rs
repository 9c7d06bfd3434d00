//! What counts as an access to a block.
//!
//! A *pass* reads a block in consecutive pieces, and counts as one access. Fetching a block is not an access.

use std::ops::Range;

/// How one read relates to the earlier reads of its block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// The block's first read.
    First,
    /// The first read of a block that a prefetcher asked for.
    FirstAfterPrefetch,
    /// It starts where the last one ended.
    Continued,
    Repeated,
}

/// Where the last read of a block ended, or that there has been none.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Pass(u32);

impl Pass {
    pub const UNREAD: Self = Self(u32::MAX);
    pub const PREFETCHED: Self = Self(u32::MAX - 1);
    /// Read before, in a pass that no read can continue.
    pub const ENDED: Self = Self(u32::MAX - 2);

    /// Records a read of `range`, in offsets within the block.
    pub fn advance(&mut self, range: Range<u32>) -> Access {
        let previous = std::mem::replace(self, Self(range.end));
        previous.first_access().unwrap_or(if previous.0 == range.start {
            Access::Continued
        } else {
            Access::Repeated
        })
    }

    /// What the next read will be, if there has been none.
    pub fn first_access(self) -> Option<Access> {
        match self {
            Self::UNREAD => Some(Access::First),
            Self::PREFETCHED => Some(Access::FirstAfterPrefetch),
            _ => None,
        }
    }

    pub fn is_unread(self) -> bool {
        self == Self::UNREAD || self == Self::PREFETCHED
    }
}

/// A summary of a block's reads in memory or in flight, which the disk tier adds to its eviction order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Usage {
    pub pass: Pass,
    /// Whether one of them was [`Access::Repeated`].
    pub repeated: bool,
}

impl Usage {
    pub const fn new(pass: Pass) -> Self {
        Self { pass, repeated: false }
    }

    pub fn record(&mut self, range: Range<u32>) -> Access {
        let access = self.pass.advance(range);
        self.repeated |= access == Access::Repeated;
        access
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn consecutive_pieces_are_one_access() {
        let mut usage = Usage::new(Pass::PREFETCHED);
        assert_eq!(usage.record(0..10), Access::FirstAfterPrefetch);
        assert_eq!(usage.record(10..20), Access::Continued);
        assert!(!usage.repeated);
        assert_eq!(usage.record(0..10), Access::Repeated);
        assert!(usage.repeated);
    }
}
