//! The stores that tables live on, and a statement's reads of them.

mod access;
mod listing;
mod local;
mod location;
mod reads;
mod root;
mod statement;
mod stores;
mod view;

pub(crate) use access::AccessSample;
pub(crate) use listing::Listing;
pub(crate) use local::lock_folder;
pub(crate) use location::{LOCAL, Location};
pub(crate) use reads::{Reads, cannot_read};
pub(crate) use root::{Direct, File, Resolver, Root};
pub(crate) use statement::StatementScan;
pub(crate) use stores::{Access, DEFINITIONS, Storage};
pub(crate) use view::StoreView;
