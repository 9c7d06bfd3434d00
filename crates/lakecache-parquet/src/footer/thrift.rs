//! A cursor over Thrift's compact protocol for untrusted input.
//!
//! The parquet crate allocates whatever a list's header claims, so one damaged byte can abort the process.
//! This cursor allocates nothing and has a depth limit. It reads footers for the prefetcher, and walks
//! footers and indexes before the parquet crate gets them. `None` always means damage.

const TRUE: u8 = 1;
const FALSE: u8 = 2;
const BYTE: u8 = 3;
const I16: u8 = 4;
pub(super) const I32: u8 = 5;
pub(super) const I64: u8 = 6;
const DOUBLE: u8 = 7;
const BINARY: u8 = 8;
pub(super) const LIST: u8 = 9;
const SET: u8 = 10;
const MAP: u8 = 11;
pub(super) const STRUCT: u8 = 12;
const UUID: u8 = 13;

const MAX_DEPTH: u32 = 32;

pub(super) struct Thrift<'a> {
    rest: &'a [u8],
    depth: u32,
}

impl<'a> Thrift<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, depth: 0 }
    }

    pub fn remaining(&self) -> usize {
        self.rest.len()
    }

    fn take(&mut self, length: u64) -> Option<&'a [u8]> {
        self.rest.split_off(..usize::try_from(length).ok()?)
    }

    fn byte(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    fn varint(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    pub fn int(&mut self) -> Option<i64> {
        self.varint().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    pub fn binary(&mut self) -> Option<&'a [u8]> {
        let length = self.varint()?;
        self.take(length)
    }

    /// Calls `field` with the id and type of each field of a struct. It must read or [`skip`](Self::skip) it.
    pub fn fields(&mut self, mut field: impl FnMut(&mut Self, i64, u8) -> Option<()>) -> Option<()> {
        let mut id = 0_i64;
        loop {
            let header = self.byte()?;
            if header & 0x0f == 0 {
                return Some(());
            }
            id = if header >> 4 == 0 { self.int()? } else { id.checked_add(i64::from(header >> 4))? };
            field(self, id, header & 0x0f)?;
        }
    }

    /// A list's length, which the bytes that are left could hold, and the type of its elements.
    pub fn list(&mut self) -> Option<(u64, u8)> {
        let header = self.byte()?;
        let length = if header >> 4 == 15 { self.varint()? } else { u64::from(header >> 4) };
        (length <= self.rest.len() as u64).then_some((length, header & 0x0f))
    }

    /// Skips the value of a field.
    pub fn skip(&mut self, kind: u8) -> Option<()> {
        // A boolean field is all in its header.
        if matches!(kind, TRUE | FALSE) { Some(()) } else { self.skip_element(kind) }
    }

    fn skip_element(&mut self, kind: u8) -> Option<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return None;
        }
        match kind {
            TRUE | FALSE | BYTE => _ = self.byte()?,
            I16 | I32 | I64 => _ = self.varint()?,
            DOUBLE => _ = self.take(8)?,
            UUID => _ = self.take(16)?,
            BINARY => _ = self.binary()?,
            LIST | SET => {
                let (length, kind) = self.list()?;
                (0..length).try_for_each(|_| self.skip_element(kind))?;
            }
            MAP => {
                let length = self.varint()?;
                let kinds = if length == 0 { 0 } else { self.byte()? };
                (0..length)
                    .try_for_each(|_| self.skip_element(kinds >> 4).and(self.skip_element(kinds & 0x0f)))?;
            }
            STRUCT => self.fields(|thrift, _, kind| thrift.skip(kind))?,
            _ => return None,
        }
        self.depth -= 1;
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_longer_than_its_bytes_is_damage() {
        assert!(Thrift::new(&[0x19, 0x25, 2, 4, 0]).skip(STRUCT).is_some());
        assert!(Thrift::new(&[0x19, 0xfc, 0xff, 0xff, 0xff, 0xff, 0x07, 0]).skip(STRUCT).is_none());
    }

    #[test]
    fn endless_nesting_is_damage() {
        assert!(Thrift::new(&vec![0x1c; 1 << 20]).skip(STRUCT).is_none());
    }
}
