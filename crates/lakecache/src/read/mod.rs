//! One read: get a version, walk its blocks, and start again if the version changed.
//!
//! A [`Context`] is one caller's view of one store. `lookup` finds the version, if need be with a `check`.
//! The result is an [`Object`]. Its [`Body`] drives a `reader`, which takes each block from a tier or a fetch.

mod body;
mod check;
mod context;
mod get;
mod hit;
mod lookup;
mod object;
mod path;
mod ranges;
mod reader;
mod window;

pub use body::Body;
pub(crate) use context::Context;
pub use get::Reply;
pub(crate) use get::{get, head, open_listed};
pub use lookup::Get;
pub(crate) use lookup::{Resolved, resolve};
pub use object::Object;
pub(crate) use path::ReadPath;
pub(crate) use ranges::get_ranges;
