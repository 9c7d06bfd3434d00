//! A memory and disk cache for data-lake analytics on object storage.

mod advice;
mod counters;
mod error;
mod info;
mod memory;
mod origin;
mod policy;
mod range;
mod settings;
mod usage;
mod version;

pub use advice::{Advice, CurvePoint, PrefixTraffic};
pub use counters::{Counter, Histogram, Stats, Tier};
pub use error::{Error, ErrorKind, Result};
pub use info::ObjectInfo;
pub use object_store;
pub use origin::{Origin, OriginReply, OriginRequest};
pub use range::ByteRange;
pub use settings::{EvictionPolicy, Globs, PopulateMode, SettingInfo, Settings, Size};
pub use version::VersionKey;
