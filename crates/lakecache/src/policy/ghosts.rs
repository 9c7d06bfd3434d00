//! Ghost entries: the last read time of recently evicted entries, in a set-associative table of 6 bytes each.
//!
//! An entry is known by 16 bits of its hash. A false match, about one lookup in 8,000, promotes an entry early.

const WAYS: usize = 8;
/// How many ghosts are kept for each cached entry.
const GHOSTS_PER_ENTRY: usize = 2;
/// One insertion in this many may replace the last way of a full bucket.
const LAST_WAY_ONE_IN: u32 = 64;

/// A logical time that wraps around.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Timestamp(u32);

impl Timestamp {
    /// Before all others: the entry has not been read, or only before a restart.
    pub const UNKNOWN: Self = Self(0);

    pub fn next(self) -> Self {
        Self(self.0.checked_add(1).unwrap_or(1))
    }

    pub fn is_after(self, other: Self) -> bool {
        self != Self::UNKNOWN && (other == Self::UNKNOWN || self.0.wrapping_sub(other.0).cast_signed() > 0)
    }
}

/// A way is free if its time is unknown.
#[derive(Clone, Copy, Default)]
struct Bucket {
    fingerprints: [u16; WAYS],
    last_reads: [Timestamp; WAYS],
}

#[derive(Default)]
pub(super) struct Ghosts {
    /// Empty until the first eviction.
    buckets: Box<[Bucket]>,
    insertions: u32,
}

impl Ghosts {
    /// Starts a new table if the number of cached entries has grown by half, or shrunk to a quarter.
    pub fn resize_for(&mut self, entries: usize) {
        let wanted = (entries * GHOSTS_PER_ENTRY).div_ceil(WAYS).max(16);
        if wanted > self.buckets.len() * 3 / 2 || wanted < self.buckets.len() / 4 {
            self.buckets = vec![Bucket::default(); wanted].into();
        }
    }

    /// Ghosts that were last read at or before `horizon` can no longer cause a promotion, and are replaced first.
    ///
    /// Otherwise the oldest is replaced, but the last way is mostly spared. That keeps a sample of older ghosts.
    /// Without it, a loop longer than the table would never be recognised, and never replace unused data.
    pub fn insert(&mut self, hash: u64, last_read: Timestamp, horizon: Timestamp) {
        self.insertions = self.insertions.wrapping_add(1);
        let ways = if self.insertions.is_multiple_of(LAST_WAY_ONE_IN) { WAYS } else { WAYS - 1 };
        let Some(bucket) = self.bucket(hash) else { return };
        let times = &bucket.last_reads;
        let useless = times.iter().position(|time| !time.is_after(horizon));
        let oldest =
            (0..ways).reduce(|oldest, way| if times[oldest].is_after(times[way]) { way } else { oldest });
        let way = useless.or(oldest).unwrap_or(0);
        bucket.fingerprints[way] = hash as u16;
        bucket.last_reads[way] = last_read;
    }

    /// Forgets an entry that is cached again, and returns its last read.
    pub fn take(&mut self, hash: u64) -> Timestamp {
        self.find(hash).map_or(Timestamp::UNKNOWN, std::mem::take)
    }

    pub fn refresh(&mut self, hash: u64, now: Timestamp) {
        if let Some(last_read) = self.find(hash) {
            *last_read = now;
        }
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&*self.buckets)
    }

    fn find(&mut self, hash: u64) -> Option<&mut Timestamp> {
        let bucket = self.bucket(hash)?;
        let mut ways = bucket.fingerprints.iter().zip(&mut bucket.last_reads);
        let found =
            ways.find(|(fingerprint, time)| **fingerprint == hash as u16 && **time != Timestamp::UNKNOWN);
        found.map(|(_, time)| time)
    }

    /// Uses the middle of the hash. Placement and sampling select blocks by its top, so that is not uniform here.
    fn bucket(&mut self, hash: u64) -> Option<&mut Bucket> {
        let index = ((hash >> 16) as u32 as usize).checked_rem(self.buckets.len())?;
        self.buckets.get_mut(index)
    }
}

#[test]
fn time_keeps_its_order_when_it_wraps() {
    let last = Timestamp(u32::MAX);
    assert!(last.next().is_after(last) && !last.is_after(last.next()));
    assert!(last.is_after(Timestamp::UNKNOWN) && !Timestamp::UNKNOWN.is_after(last));
}
