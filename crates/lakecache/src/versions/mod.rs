//! Which version of an object a read gets, and for how long that answer is trusted.
//!
//! `freshness` has the rules, `table` and `entry` what is known, `lookup` and `running` ask the origin, and
//! `write` keeps all that true across writes through the cache.

mod entry;
mod freshness;
mod lookup;
mod running;
mod table;
mod write;

pub(crate) use lookup::{Resolved, resolve};
pub(crate) use table::VersionTable;
pub use write::WriteGuard;
