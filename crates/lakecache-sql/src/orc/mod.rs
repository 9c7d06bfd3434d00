//! Reads ORC files: the `tail` with its `schema` and `statistics`, and then each `stripe` through a `decoder`.
//!
//! The orc-rust crate decompresses streams and decodes most values. It trusts a file's metadata, so it is only shown
//! metadata that was checked here. It also misreads some timestamps, which `time` therefore puts together.

mod compression;
mod decoder;
mod expansion;
mod integers;
mod schema;
mod statistics;
mod stripe;
mod tail;
mod time;

pub(crate) use decoder::StripeDecoder;
pub(crate) use schema::are_named_alike;
pub(crate) use statistics::ColumnBounds;
pub(crate) use stripe::Stripe;
pub(crate) use tail::Tail;
