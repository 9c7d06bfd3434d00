//! Reads the files of a table's [`Snapshot`] through the cache. It knows no table format.
//!
//! `plan` turns the files into a `node` for those that we decode, and a `merge` for those that the table format
//! must read. `warm` loads them without decoding.

mod analysis;
mod calendar;
mod columns;
mod context;
mod footer;
mod in_order;
mod merge;
mod nested;
mod next_files;
mod node;
#[cfg(feature = "orc")]
mod orc;
mod padding;
mod plan;
mod population;
mod profile;
mod pruning;
mod reader;
mod selection;
mod snapshot;
mod stored;
mod text;
mod types;
mod warm;

pub(crate) use analysis::{Analysis, ColumnAnalysis};
pub(crate) use columns::ColumnMap;
pub(crate) use context::{ScanContext, WriteAwarePlanner};
pub(crate) use footer::{CONCURRENT_FOOTERS, ScanFile, read_schema, read_schemas};
pub(crate) use in_order::{WantedColumn, read_in_order};
pub(crate) use nested::{NestedField, respelled};
pub(crate) use node::FileScan;
#[cfg(feature = "orc")]
pub(crate) use orc::{OrcSource, read_orc_schema};
pub(crate) use padding::{filters_before_trimming, trim_padding};
pub(crate) use plan::Scan;
pub(crate) use population::{Decision, Share, TableClass};
pub(crate) use profile::ScanProfile;
pub(crate) use snapshot::{
    Batches, DataFile, Encoding, FileRequest, FileSet, Layout, Merge, Opener, Part, Snapshot, is_decided_by,
};
pub(crate) use stored::{Stored, field_id, have_ids};
pub(crate) use warm::{Loaded, warm};
