//! The cache of decompressed pages.
//!
//! Once a column chunk has been read, an uncompressed *image* of it is built in the background and kept in
//! the memory tier. A file opened later gets a *layout* in which such chunks lie past the file's end, so the
//! parquet crate decodes them as it would any uncompressed chunk.

mod builder;
mod image;
mod layout;

pub use builder::pages_built;
pub(crate) use layout::Layout;
