//! Sizes: bytes, a number with K, M, G or T in powers of 1024, or a percentage.

use std::fmt;

use super::{Value, decimal};
use crate::settings::{Settings, machine};

const UNITS: [char; 4] = ['K', 'M', 'G', 'T'];

/// Far above any device, and low enough that sums and percentages of sizes do not overflow.
const MAX_BYTES: u64 = 1 << 56;

/// A number of bytes, or a share of something whose size is known later.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Size {
    /// This many bytes.
    Bytes(u64),
    /// A share from 0 to 100.
    Percent(f64),
}

impl Size {
    /// In bytes, where 100% is `whole`.
    pub fn of(self, whole: u64) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Percent(percent) => (whole as f64 * percent / 100.0) as u64,
        }
    }

    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let size = match text.strip_suffix('%') {
            Some(number) => decimal(number.trim_end()).filter(|&percent| percent <= 100.0).map(Self::Percent),
            None => bytes(text).map(Self::Bytes),
        };
        size.ok_or_else(|| "expected a size such as 512M or 1.5G, or a percentage up to 100%".to_owned())
    }
}

fn bytes(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let number = number.trim_end();
    let unit = unit.to_ascii_uppercase();
    let bytes = if matches!(unit.as_str(), "" | "B") {
        // A fraction here is a forgotten unit.
        number.parse().ok()?
    } else {
        let power = UNITS
            .iter()
            .position(|&letter| matches!(unit.strip_prefix(letter), Some("" | "B" | "I" | "IB")))?;
        (decimal(number)? * (1u64 << (10 * (power + 1))) as f64) as u64
    };
    (bytes <= MAX_BYTES).then_some(bytes)
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Percent(percent) => write!(f, "{percent}%"),
            Self::Bytes(bytes) => match (bytes.trailing_zeros() as usize / 10).min(UNITS.len()) {
                power if power > 0 && bytes > 0 => write!(f, "{}{}", bytes >> (10 * power), UNITS[power - 1]),
                _ => write!(f, "{bytes}"),
            },
        }
    }
}

/// A size whose percentage is of the machine's memory, or of the cgroup's limit.
#[derive(Clone)]
pub struct MemorySize {
    size: Size,
    bytes: u64,
}

impl Value for MemorySize {
    const TYPE_NAME: &'static str = "size";
    type Typed<'a> = u64;

    fn parse(text: &str) -> Result<Self, String> {
        let size = Size::parse(text)?;
        let bytes = match size {
            Size::Bytes(bytes) => bytes,
            Size::Percent(_) => size.of(machine::memory_bytes()),
        };
        Ok(Self { size, bytes })
    }

    fn typed(&self, _: &Settings) -> u64 {
        self.bytes
    }

    fn show(&self, _: &Settings) -> String {
        self.size.to_string()
    }
}

/// A size whose percentage is of a file system, and which may be unset.
#[derive(Clone)]
pub struct DiskSize(Option<Size>);

impl Value for DiskSize {
    const TYPE_NAME: &'static str = "size";
    type Typed<'a> = Option<Size>;

    fn parse(text: &str) -> Result<Self, String> {
        let unset = text.is_empty() || text.eq_ignore_ascii_case("unset");
        Ok(Self(if unset { None } else { Some(Size::parse(text)?) }))
    }

    fn typed(&self, _: &Settings) -> Option<Size> {
        self.0
    }

    fn show(&self, _: &Settings) -> String {
        self.0.map(|size| size.to_string()).unwrap_or_default()
    }
}

/// A size of at least `MIN` bytes, which cannot be a percentage.
#[derive(Clone)]
pub struct ByteCount<const MIN: u64>(u64);

impl<const MIN: u64> Value for ByteCount<MIN> {
    const TYPE_NAME: &'static str = "bytes";
    type Typed<'a> = u64;

    fn parse(text: &str) -> Result<Self, String> {
        match bytes(text) {
            Some(bytes) if bytes >= MIN => Ok(Self(bytes)),
            Some(_) => Err(format!("expected a size of at least {}", Size::Bytes(MIN))),
            None => Err("expected a size such as 512K or 1.5G".to_owned()),
        }
    }

    fn typed(&self, _: &Settings) -> u64 {
        self.0
    }

    fn show(&self, _: &Settings) -> String {
        Size::Bytes(self.0).to_string()
    }
}

/// A power of two from 4K to 16M.
#[derive(Clone)]
pub struct BlockSize(u64);

impl Value for BlockSize {
    const TYPE_NAME: &'static str = "bytes";
    type Typed<'a> = u64;

    fn parse(text: &str) -> Result<Self, String> {
        let size =
            bytes(text).filter(|bytes| bytes.is_power_of_two() && (4 << 10..=16 << 20).contains(bytes));
        size.map(Self).ok_or_else(|| "expected a power of two from 4K to 16M".to_owned())
    }

    fn typed(&self, _: &Settings) -> u64 {
        self.0
    }

    fn show(&self, _: &Settings) -> String {
        Size::Bytes(self.0).to_string()
    }
}
