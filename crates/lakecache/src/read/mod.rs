//! The read path, once the version is known: memory, then disk, then peers, then the origin.
//!
//! A `Body` drives a `Reader` block by block. A `hit` answers from a tier. A miss joins or starts a
//! `flight`, which a `fetch` feeds from a `download` and then hands to `fill`. The reader's `window`
//! holds the flights ahead of it, and all flights together fit the `budget`.

mod body;
mod budget;
mod connection;
mod download;
mod fetch;
mod fill;
mod flight;
mod hit;
mod reader;
mod relay;
mod retry;
mod window;

pub use body::Body;
pub use budget::Reservation;
pub(crate) use budget::{Budget, Need};
pub(crate) use connection::{OriginLatency, Source};
pub(crate) use download::Download;
pub(crate) use fetch::{Claim, Fetch, Flights, PARTS_IN_FLIGHT, is_at_hand, part_blocks};
pub(crate) use flight::{Flight, Keep};
pub(crate) use hit::from_memory;
pub(crate) use reader::Purpose;
pub(crate) use relay::Relay;

/// The most that one piece holds outside every budget.
const MAX_PIECE: u32 = 256 << 10;
