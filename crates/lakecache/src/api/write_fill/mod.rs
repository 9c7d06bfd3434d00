//! Fill on write: an object that is written through the cache is cached once the origin has acknowledged it.
//!
//! The version is known only at the end, so a `buffer` keeps the bytes until then, within the limits of `staging`.
//! `fill` then cuts them into blocks. The version enters the table as a hint, so the next read still checks it.

mod buffer;
mod fill;
mod staging;

pub use buffer::WriteBuffer;
pub(super) use staging::Staging;
