//! A file's metadata: in outline for those who only need to know where things lie, and parsed for readers.

#[cfg(test)]
mod fuzz;
mod outline;
mod parsed;
mod thrift;
mod uncached;

pub(crate) use outline::{Flaw, Outline, TAIL_BYTES, footer_range};
pub(crate) use parsed::{Footer, PageIndex, without_panic};
pub(crate) use uncached::parse_uncached;
