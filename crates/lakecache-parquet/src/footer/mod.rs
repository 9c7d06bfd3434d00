//! A file's metadata. An outline has only the byte ranges, for prefetch and warming. Readers get it fully parsed.

#[cfg(test)]
mod fuzz;
mod outline;
mod parsed;
mod thrift;
mod uncached;

pub(crate) use outline::{FooterError, Outline, TAIL_BYTES, footer_range};
pub(crate) use parsed::{Footer, PageIndex, without_panic};
pub(crate) use uncached::parse_uncached;
