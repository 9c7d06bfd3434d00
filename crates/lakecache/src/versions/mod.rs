//! Which version of an object a read gets, and when that must be checked with the origin.
//!
//! This layer only keeps records. The `read` layer sends the checks, and reports what they found.

mod entry;
mod freshness;
mod table;
mod writes;

pub(crate) use entry::{Check, CheckRequest};
pub(crate) use freshness::{Freshness, Moment, Validity};
pub(crate) use table::{Found, VersionTable};
