//! The records of the index file. Integers are little-endian, and a text follows its u32 length.
//!
//! ```text
//! object  1 | version key 16 | current 1 | description: text
//! block   2 | version key 16 | number 4 | length 4 | flags 1 | pinned until 8 | slot 4 | the block, if inline
//! remove  3 | version key 16 | number 4
//! forget  4 | version key 16
//! cached  2 | version key 16 | 0xffffffff 4 | 0 4 | 0 1 | cached at 8 | 0 4
//!
//! description: store: text | key: text | size 8 | present 1 | ETag: text | version id: text
//!              | modified: seconds 8, nanoseconds 4 | (header name: text | value: text)...
//! ```
//!
//! A record states a result, so replaying one twice does no harm. Decoding borrows and never allocates
//! by a length that it read.

use std::time::{Duration, UNIX_EPOCH};

use bytes::BufMut;

use super::slot::INLINE_BYTES;
use crate::info::ObjectInfo;
use crate::policy::Standing;
use crate::version::{BlockKey, ObjectName, VersionKey, bucket_of};

/// The slot number of an inline block.
pub(super) const NO_SLOT: u32 = u32::MAX;
/// The length of an object record without its description.
pub(super) const OBJECT_RECORD_BYTES: u64 = 22;
/// The length of a block record without an inline block.
pub(super) const BLOCK_RECORD_BYTES: u64 = 38;
/// An object whose name and headers are longer than this is not stored.
pub(super) const MAX_DESCRIPTION_BYTES: usize = 256 << 10;

const PROTECTED: u8 = 1;
const READ: u8 = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Record<'a> {
    Object {
        key: VersionKey,
        current: bool,
        description: Description<'a>,
    },
    Block(BlockRecord<'a>),
    Remove(BlockKey),
    Forget(VersionKey),
    /// When the first block of an expiring version was cached.
    /// It is encoded as a block of length 0, so that any reader of format 1 can skip it.
    CachedAt {
        key: VersionKey,
        at_ms: u64,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct BlockRecord<'a> {
    pub key: BlockKey,
    pub length: u32,
    pub protected: bool,
    pub read: bool,
    /// Milliseconds since 1970, or 0.
    pub pinned_until_ms: u64,
    pub slot: u32,
    pub inline: &'a [u8],
}

impl BlockRecord<'_> {
    pub fn standing(&self) -> Standing {
        match (self.pinned_until_ms, self.protected) {
            (1.., _) => Standing::Pinned,
            (0, true) => Standing::Protected,
            (0, false) => Standing::Probation,
        }
    }
}

impl<'a> Record<'a> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let mut begin = |tag, key: VersionKey| {
            out.put_u8(tag);
            out.put_slice(&key.0);
        };
        match *self {
            Self::Object { key, current, description } => {
                begin(1, key);
                out.put_u8(current.into());
                put_text(out, description.0);
            }
            Self::Block(block) => {
                begin(2, block.key.version);
                out.put_u32_le(block.key.number);
                out.put_u32_le(block.length);
                out.put_u8(u8::from(block.protected) * PROTECTED + u8::from(block.read) * READ);
                out.put_u64_le(block.pinned_until_ms);
                out.put_u32_le(block.slot);
                out.put_slice(block.inline);
            }
            Self::Remove(key) => {
                begin(3, key.version);
                out.put_u32_le(key.number);
            }
            Self::Forget(key) => begin(4, key),
            Self::CachedAt { key, at_ms } => {
                let key = BlockKey { version: key, number: u32::MAX };
                let block = BlockRecord {
                    key,
                    length: 0,
                    protected: false,
                    read: false,
                    pinned_until_ms: at_ms,
                    slot: 0,
                    inline: &[],
                };
                Self::Block(block).encode(out);
            }
        }
    }

    /// Takes one record off the front of `input`.
    pub fn decode(input: &mut Input<'a>) -> Option<Self> {
        let tag = input.u8()?;
        let version = VersionKey(input.array()?);
        match tag {
            1 => {
                let current = input.u8()? == 1;
                Some(Self::Object { key: version, current, description: Description::parse(input.text()?)? })
            }
            2 => {
                let key = BlockKey { version, number: input.u32()? };
                let length = input.u32()?;
                let flags = input.u8()?;
                let pinned_until_ms = input.u64()?;
                let slot = input.u32()?;
                if length == 0 && key.number == u32::MAX {
                    return Some(Self::CachedAt { key: version, at_ms: pinned_until_ms });
                }
                let inline = match slot {
                    NO_SLOT if length > INLINE_BYTES => return None,
                    NO_SLOT => input.take(length as usize)?,
                    _ => &[],
                };
                let protected = flags & PROTECTED != 0;
                let read = flags & READ != 0;
                Some(Self::Block(BlockRecord { key, length, protected, read, pinned_until_ms, slot, inline }))
            }
            3 => Some(Self::Remove(BlockKey { version, number: input.u32()? })),
            4 => Some(Self::Forget(version)),
            _ => None,
        }
    }
}

/// An object's name and [`ObjectInfo`], encoded. The index keeps this form, which is one allocation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Description<'a>(pub &'a [u8]);

impl<'a> Description<'a> {
    pub fn encode(name: &ObjectName, info: &ObjectInfo) -> Vec<u8> {
        let mut out = Vec::with_capacity(64 + name.store.len() + name.key.len() + info.heap_bytes());
        put_text(&mut out, name.store.as_bytes());
        put_text(&mut out, name.key.as_bytes());
        out.put_u64_le(info.size);
        let modified = info.last_modified.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let present = [info.etag.is_some(), info.version_id.is_some(), modified.is_some()];
        out.put_u8((0..).zip(present).map(|(bit, present)| u8::from(present) << bit).sum());
        for text in [&info.etag, &info.version_id].into_iter().flatten() {
            put_text(&mut out, text.as_bytes());
        }
        if let Some(modified) = modified {
            out.put_u64_le(modified.as_secs());
            out.put_u32_le(modified.subsec_nanos());
        }
        for (name, value) in &info.headers {
            put_text(&mut out, name.as_bytes());
            put_text(&mut out, value);
        }
        out
    }

    fn parse(bytes: &'a [u8]) -> Option<Self> {
        (bytes.len() <= MAX_DESCRIPTION_BYTES && Self(bytes).head().is_some()).then_some(Self(bytes))
    }

    fn head(self) -> Option<(Name<'a>, u64, Input<'a>)> {
        let mut input = Input(self.0);
        Some((Name { store: input.text()?, key: input.text()? }, input.u64()?, input))
    }

    pub fn name(self) -> Name<'a> {
        self.head().map(|(name, ..)| name).unwrap_or_default()
    }

    pub fn size(self) -> u64 {
        self.head().map_or(0, |(_, size, _)| size)
    }

    pub fn info(self) -> Option<ObjectInfo> {
        let (_, size, mut input) = self.head()?;
        let mut info = ObjectInfo::new(size);
        let present = input.u8()?;
        if present & 1 != 0 {
            info.etag = Some(input.string()?);
        }
        if present & 2 != 0 {
            info.version_id = Some(input.string()?);
        }
        if present & 4 != 0 {
            let since =
                Duration::from_secs(input.u64()?).checked_add(Duration::from_nanos(input.u32()?.into()))?;
            info.last_modified = Some(UNIX_EPOCH.checked_add(since)?);
        }
        while !input.0.is_empty() {
            info.headers.push((input.string()?, input.text()?.to_vec()));
        }
        Some(info)
    }
}

/// An [`ObjectName`], borrowed from one or from a description.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Name<'a> {
    pub store: &'a [u8],
    pub key: &'a [u8],
}

impl<'a> From<&'a ObjectName> for Name<'a> {
    fn from(name: &'a ObjectName) -> Self {
        Self { store: name.store.as_bytes(), key: name.key.as_bytes() }
    }
}

impl<'a> Name<'a> {
    pub fn bucket(self) -> &'a str {
        bucket_of(str::from_utf8(self.store).unwrap_or_default())
    }

    pub fn to_object_name(self) -> Option<ObjectName> {
        Some(ObjectName {
            store: str::from_utf8(self.store).ok()?.into(),
            key: str::from_utf8(self.key).ok()?.into(),
        })
    }

    pub fn is_under(self, prefix: Name<'_>) -> bool {
        self.store == prefix.store && self.key.starts_with(prefix.key)
    }
}

fn put_text(out: &mut Vec<u8>, text: &[u8]) {
    out.put_u32_le(text.len() as u32);
    out.put_slice(text);
}

/// What is left to decode.
pub(super) struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_le_bytes)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    fn text(&mut self) -> Option<&'a [u8]> {
        let length = self.u32()?;
        self.take(length as usize)
    }

    fn string(&mut self) -> Option<String> {
        str::from_utf8(self.text()?).ok().map(str::to_owned)
    }
}
