//! Identity: the names of objects, and the keys of their versions and blocks.
//!
//! A version's key is the first 128 bits of this BLAKE3 hash, which is part of the stored format.
//! Integers are little-endian u64, and each text follows its length:
//!
//! ```text
//! "lakecache version 1" | store | key | kind | validator | size | block size
//! kind: 1 ETag without quotes, 2 version id, 3 modification time in whole seconds, as decimal text
//! ```

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crate::error::{Error, ErrorKind, Result};
use crate::info::{ObjectInfo, Validator};

/// An object's raw key within a named store.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ObjectName {
    pub store: Arc<str>,
    pub key: Arc<str>,
}

/// The part of a store's name that settings and reports call its bucket.
pub(crate) fn bucket_of(store: &str) -> &str {
    store.trim_end_matches('/').rsplit('/').next().unwrap_or_default()
}

impl ObjectName {
    pub fn is_under(&self, store: &str, prefix: &str) -> bool {
        &*self.store == store && self.key.starts_with(prefix)
    }

    pub fn table_folder(&self) -> Self {
        Self { store: self.store.clone(), key: table_folder(&self.key).into() }
    }
}

/// The folder of a key without the partition folders at its end: `t/` for `t/day=1/a` and for `t/2025/01/a`.
/// It only decides which files are listed or prefetched together, and never whether a version is fresh.
pub(crate) fn table_folder(key: &str) -> &str {
    let is_partition =
        |name: &str| name.contains('=') || name.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
    let Some((mut folder, _)) = key.rsplit_once('/') else { return "" };
    while let Some((parent, _)) = folder.rsplit_once('/').filter(|(_, name)| is_partition(name)) {
        folder = parent;
    }
    &key[..=folder.len()]
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.store.escape_debug(), self.key.escape_debug())
    }
}

/// Identifies one version of one object, cut at one block size.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct VersionKey(pub(crate) [u8; 16]);

impl VersionKey {
    pub(crate) fn new(name: &ObjectName, info: &ObjectInfo, block_size: u64) -> Self {
        let mut hash = blake3::Hasher::new();
        let text = |hash: &mut blake3::Hasher, text: &str| {
            hash.update(&(text.len() as u64).to_le_bytes()).update(text.as_bytes());
        };
        hash.update(b"lakecache version 1");
        text(&mut hash, &name.store);
        text(&mut hash, &name.key);
        let (kind, validator) = match info.validator() {
            None => (0u64, String::new()),
            Some(Validator::Etag(etag)) => (1, etag.to_owned()),
            Some(Validator::VersionId(id)) => (2, id.to_owned()),
            Some(Validator::Modified(seconds)) => (3, seconds.to_string()),
        };
        hash.update(&kind.to_le_bytes());
        text(&mut hash, &validator);
        hash.update(&info.size.to_le_bytes()).update(&block_size.to_le_bytes());
        let mut key = [0; 16];
        hash.finalize_xof().fill(&mut key);
        Self(key)
    }

    /// 64 of its bits, which are already uniform.
    pub(crate) fn bits(&self) -> u64 {
        u128::from_le_bytes(self.0) as u64
    }
}

impl Hash for VersionKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.bits());
    }
}

/// The size of a *fragment*: a part of a block that is fetched and cached alone, for a small column chunk.
///
/// The tiers treat a fragment as a block. Its number has the highest bit set, which no block's has.
pub(crate) const FRAGMENT_BYTES: u64 = 16 << 10;
const FIRST_FRAGMENT: u32 = 1 << 31;

pub(crate) fn is_fragment(number: u32) -> bool {
    number >= FIRST_FRAGMENT
}

/// Where a block or a fragment lies in an object of `size` bytes. The last one may be short.
pub(crate) fn block_range(number: u32, block_size: u64, size: u64) -> Range<u64> {
    let length = if is_fragment(number) { FRAGMENT_BYTES } else { block_size };
    let start = u64::from(number & !FIRST_FRAGMENT) * length;
    start..size.min(start + length)
}

/// The fragments that hold `range`. There are none if blocks are no larger, or if their numbers would overflow.
pub(crate) fn fragments(range: &Range<u64>, block_size: u64, size: u64) -> Range<u32> {
    let end = range.end.min(size);
    if range.start >= end || block_size <= FRAGMENT_BYTES || size / FRAGMENT_BYTES >= u64::from(u32::MAX / 4)
    {
        return 0..0;
    }
    FIRST_FRAGMENT + (range.start / FRAGMENT_BYTES) as u32
        ..FIRST_FRAGMENT + end.div_ceil(FRAGMENT_BYTES) as u32
}

/// Identifies one block or fragment of one version.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct BlockKey {
    pub version: VersionKey,
    pub number: u32,
}

impl BlockKey {
    /// A uniform hash, the same in every process.
    pub fn bits(&self) -> u64 {
        mix(self.version.bits(), u64::from(self.number))
    }
}

/// Spreads `index` over all 64 bits of `seed`, with the SplitMix64 finaliser.
pub(crate) fn mix(seed: u64, index: u64) -> u64 {
    let mut bits = seed.wrapping_add(index.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// One version of one object.
#[derive(Debug)]
pub(crate) struct Version {
    pub name: ObjectName,
    pub key: VersionKey,
    pub info: ObjectInfo,
    pub block_size: u64,
    /// The version table's refusal count when this object was last found not to be denied.
    /// While the count is unchanged, a hit skips that lookup.
    pub refusals_checked: AtomicU64,
    current: AtomicBool,
}

impl Version {
    pub fn new(name: ObjectName, info: ObjectInfo, block_size: u64) -> Self {
        let key = VersionKey::new(&name, &info, block_size);
        Self {
            name,
            key,
            info,
            block_size,
            refusals_checked: AtomicU64::new(0),
            current: AtomicBool::new(false),
        }
    }

    /// Fails unless `range` lies within the object.
    pub fn check_range(&self, range: &Range<u64>) -> Result<()> {
        if range.start <= range.end && range.end <= self.info.size {
            return Ok(());
        }
        let message =
            format!("the range {range:?} is not within the {} bytes of {}", self.info.size, self.name);
        Err(Error::new(ErrorKind::InvalidRange, message))
    }

    pub fn block_key(&self, number: u32) -> BlockKey {
        BlockKey { version: self.key, number }
    }

    pub fn block_range(&self, number: u32) -> Range<u64> {
        block_range(number, self.block_size, self.info.size)
    }

    /// The part of `range` that lies in a block.
    pub fn part_in_block(&self, number: u32, range: &Range<u64>) -> Range<u64> {
        let block = self.block_range(number);
        range.start.max(block.start)..range.end.min(block.end)
    }

    pub fn fragments(&self, range: &Range<u64>) -> Range<u32> {
        fragments(range, self.block_size, self.info.size)
    }

    /// The blocks that hold `range`.
    pub fn blocks(&self, range: &Range<u64>) -> Range<u32> {
        let end = range.end.min(self.info.size);
        if range.start >= end {
            return 0..0;
        }
        self.block_at(range.start)..self.block_at(end - 1) + 1
    }

    pub fn block_at(&self, offset: u64) -> u32 {
        // The block size is a power of two, and a division would cost a hit several percent.
        (offset >> self.block_size.trailing_zeros()) as u32
    }

    pub fn block_length(&self, number: u32) -> u32 {
        let range = self.block_range(number);
        (range.end - range.start) as u32
    }

    /// Whether the version has a validator that tells it from the next one, and its block numbers fit a `u32`.
    pub fn is_identifiable(&self, trust_modification_time: bool) -> bool {
        let identified = match self.info.validator() {
            Some(Validator::Modified(_)) => trust_modification_time,
            validator => validator.is_some(),
        };
        identified && self.info.size / self.block_size < u64::from(u32::MAX / 2)
    }

    /// Whether the table of versions holds this one as the object's newest. It turns false before a
    /// write through the cache is acknowledged, so a late fill cannot record an old version as current.
    pub fn is_current(&self) -> bool {
        self.current.load(Ordering::SeqCst)
    }

    pub fn set_current(&self, current: bool) {
        self.current.store(current, Ordering::SeqCst);
    }
}

#[test]
fn a_table_folder_leaves_out_partitions() {
    let keys =
        ["a", "t/a", "w/t/day=1/hour=2/a", "t/2025/01-31/a", "2025/a", "t/_delta_log/1.json", "t/day=1/x/a"];
    assert_eq!(keys.map(table_folder), ["", "t/", "w/t/", "t/", "2025/", "t/_delta_log/", "t/day=1/x/"]);
}
