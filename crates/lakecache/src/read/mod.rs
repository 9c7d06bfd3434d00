//! One read: get a version, walk its blocks, and start again if the version changed.
//!
//! A [`Context`] is one caller's view of one store. `lookup` finds the version, if need be with a `check`
//! of its own or a `folder_check` that it shares.
//! The result is an [`Object`]. Its [`Body`] drives a `reader`, which takes each block from a tier or a fetch.

mod body;
mod check;
mod context;
mod folder_check;
mod get;
mod hit;
mod listing;
mod lookup;
mod object;
mod path;
mod prefetch_use;
mod ranges;
mod reader;
mod sibling;
mod window;

pub use body::Body;
pub(crate) use context::Context;
pub use get::Reply;
pub(crate) use get::{get, head, open_listed};
pub use listing::ListingItem;
pub(crate) use listing::{list, list_objects};
pub use lookup::Get;
pub(crate) use lookup::{Resolved, resolve};
pub use object::Object;
pub(crate) use path::ReadPath;
pub(crate) use ranges::get_ranges;
