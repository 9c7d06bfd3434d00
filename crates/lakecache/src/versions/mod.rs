//! Which version of an object a read gets, and when that must be checked with the origin.
//!
//! This layer only keeps records. The `read` layer sends the checks, and reports what they found.
//! `freshness` and `scan` have the rules, `table` the known versions, and `listings` and `folders` what
//! lets one request check many files. `docs/freshness.md` states the promise.

mod entry;
mod folders;
mod freshness;
mod listings;
mod scan;
mod table;
mod writes;

pub(crate) use entry::{Check, CheckRequest};
pub(crate) use folders::{FAULT_PERIOD, Folders, Pending, REFUSAL_PERIOD};
pub(crate) use freshness::{Freshness, Moment, Validity};
pub(crate) use listings::{Listings, MAX_LISTING_BYTES, Page, SavedListing};
pub(crate) use scan::{Client, Clients, MAX_LAG};
pub(crate) use table::{Found, Listed, VersionTable};
