//! What [lakecache] can do once it knows that an object is Parquet.
//!
//! | To | Use |
//! |---|---|
//! | Speed up the first query of a client that only sends range reads | [`ParquetPrefetcher`] |
//! | Read a file in parallel, with read-ahead and cached footers and pages | [`ParquetFile::scan`] |
//! | Give the same to an engine that takes an `AsyncFileReader` | [`ParquetFile::reader`] |
//! | Warm some columns of a table | [`ColumnSelector`] |

mod file;
mod footer;
mod open_file;
mod pages;
mod prefetch;
mod reader;
mod scan;
mod settings;
mod source;
mod warm;

pub use file::ParquetFile;
pub use pages::pages_built;
pub use prefetch::ParquetPrefetcher;
pub use reader::ParquetReader;
pub use scan::{BatchStream, ParquetScan};
pub use warm::ColumnSelector;
pub use {arrow_array, arrow_schema, parquet};
