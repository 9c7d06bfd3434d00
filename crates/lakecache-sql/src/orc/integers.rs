//! Decodes ORC's two run-length encodings of unsigned integers, which orc-rust keeps private.
//!
//! They hold the fractions of timestamps and the lengths of lists.

use std::io::{BufRead, BufReader, Error, Read, Result};

use orc_rust::compression::Decompressor;
use orc_rust::proto::column_encoding::Kind;

/// The widths in bits that version 2 names by five bits, after the widths 1 to 24.
const WIDE: [u32; 8] = [26, 28, 30, 32, 40, 48, 56, 64];

fn width_of(code: u8) -> u32 {
    match usize::from(code & 31) {
        narrow @ ..24 => narrow as u32 + 1,
        wide => WIDE[wide - 24],
    }
}

pub(super) struct Integers {
    input: BufReader<Decompressor>,
    is_version_2: bool,
    /// What is left of the current run, which has at most 512 values.
    run: std::vec::IntoIter<u64>,
}

impl Iterator for Integers {
    type Item = Result<u64>;

    fn next(&mut self) -> Option<Result<u64>> {
        if self.run.len() == 0 {
            match self.next_run() {
                Ok(run) => self.run = run.into_iter(),
                Err(error) => return Some(Err(error)),
            }
        }
        self.run.next().map(Ok)
    }
}

impl Integers {
    pub fn new(stream: Decompressor, encoding: Kind) -> Self {
        let is_version_2 = matches!(encoding, Kind::DirectV2 | Kind::DictionaryV2);
        Self { input: BufReader::new(stream), is_version_2, run: Vec::new().into_iter() }
    }

    /// Empty at the end of the stream.
    fn next_run(&mut self) -> Result<Vec<u64>> {
        if self.input.fill_buf()?.is_empty() {
            return Ok(Vec::new());
        }
        let header = self.byte()?;
        if !self.is_version_2 {
            return self.version_1(header);
        } else if header >> 6 == 0 {
            let value = self.big_endian((header >> 3) + 1)?;
            return Ok(vec![value; usize::from(header & 7) + 3]);
        }
        let count = usize::from(u16::from_be_bytes([header & 1, self.byte()?])) + 1;
        let width_code = header >> 1 & 31;
        match header >> 6 {
            1 => self.packed(count, width_of(width_code)),
            2 => self.patched(count, width_of(width_code)),
            _ => self.deltas(count, width_code),
        }
    }

    fn version_1(&mut self, header: u8) -> Result<Vec<u64>> {
        if header >= 128 {
            return (0..header.wrapping_neg()).map(|_| self.varint()).collect();
        }
        let step = i64::from(self.byte()?.cast_signed());
        let first = self.varint()?;
        Ok((0..i64::from(header) + 3).map(|index| first.wrapping_add_signed(index * step)).collect())
    }

    /// Narrow distances from a base, and then the high bits of the few that are wider.
    fn patched(&mut self, count: usize, width: u32) -> Result<Vec<u64>> {
        let base_and_patch = self.byte()?;
        let gap_and_count = self.byte()?;
        let base_bytes = (base_and_patch >> 5) + 1;
        let patch_width = width_of(base_and_patch);
        let entry_bits = patch_width + u32::from(gap_and_count >> 5) + 1;
        let bad_patch = || Error::other("a run of integers has a wrong patch");
        let entry_width = (0..32).map(width_of).find(|&width| width >= entry_bits).ok_or_else(bad_patch)?;

        let sign = 1 << (8 * base_bytes - 1);
        let base = match self.big_endian(base_bytes)? {
            base if base & sign == 0 => base,
            negative => (negative ^ sign).wrapping_neg(),
        };
        let mut values = self.packed(count, width)?;
        let mut position = 0_usize;
        for entry in self.packed(usize::from(gap_and_count & 31), entry_width)? {
            position = position.saturating_add((entry >> patch_width) as usize);
            let high_bits = (entry & ((1 << patch_width) - 1)).checked_shl(width).ok_or_else(bad_patch)?;
            *values.get_mut(position).ok_or_else(bad_patch)? |= high_bits;
        }
        Ok(values.into_iter().map(|value| value.wrapping_add(base)).collect())
    }

    /// A first value and a first step. Further steps go the same way, and without a width they are all the same.
    fn deltas(&mut self, count: usize, width_code: u8) -> Result<Vec<u64>> {
        let mut value = self.varint()?;
        let zigzag = self.varint()?;
        let is_falling = zigzag & 1 == 1;
        let mut steps = vec![zigzag.div_ceil(2); count - 1];
        if width_code > 0 && count > 2 {
            steps[1..].copy_from_slice(&self.packed(count - 2, width_of(width_code))?);
        }
        let mut values = vec![value];
        for step in steps {
            value = if is_falling { value.wrapping_sub(step) } else { value.wrapping_add(step) };
            values.push(value);
        }
        Ok(values)
    }

    /// Values of `width` bits each, with the highest bit first, padded to a whole byte.
    fn packed(&mut self, count: usize, width: u32) -> Result<Vec<u64>> {
        let mut bytes = vec![0; (count * width as usize).div_ceil(8)];
        self.input.read_exact(&mut bytes)?;
        let mut values = Vec::with_capacity(count);
        let mut window = 0_u128;
        let mut bits = 0;
        for byte in bytes {
            window = window << 8 | u128::from(byte);
            bits += 8;
            while bits >= width && values.len() < count {
                bits -= width;
                values.push((window >> bits) as u64 & (u64::MAX >> (64 - width)));
            }
        }
        Ok(values)
    }

    fn big_endian(&mut self, bytes: u8) -> Result<u64> {
        (0..bytes).try_fold(0, |value, _| Ok(value << 8 | u64::from(self.byte()?)))
    }

    fn varint(&mut self) -> Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 127) << shift;
            if byte < 128 {
                return Ok(value);
            }
        }
        Err(Error::other("an integer has more than 64 bits"))
    }

    fn byte(&mut self) -> Result<u8> {
        let mut byte = [0];
        self.input.read_exact(&mut byte)?;
        Ok(byte[0])
    }
}
