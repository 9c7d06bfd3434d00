//! The cache of decompressed pages.
//!
//! Once a column chunk has been read, it is decompressed in the background and kept in the memory tier.
//! A file that is opened later gets a *layout* in which such chunks lie past the file's end. The parquet crate then
//! decodes them as it would any uncompressed chunk.

mod chunk;
mod decompressor;
mod layout;

pub use decompressor::pages_built;
pub(crate) use layout::Layout;
