//! A memory and disk cache for data-lake analytics on object storage.

mod advice;
mod cache;
mod cached_store;
mod chance;
mod contents;
mod counters;
mod disk;
mod error;
mod host;
mod info;
mod memory;
mod object;
mod options;
mod origin;
#[doc(hidden)]
pub mod peers;
mod policy;
mod prefetch;
mod range;
mod read;
mod read_ahead;
mod scatter;
pub mod settings;
#[cfg(test)]
mod simulation;
mod store;
mod tasks;
mod usage;
mod version;
mod versions;

#[doc(hidden)]
pub use advice::{Advice, CurvePoint, PrefixTraffic};
pub use cache::{Cache, CacheBuilder};
pub use cached_store::{CachedStore, ObjectStoreOrigin};
pub use contents::{Evicted, WarmOptions, WarmSelector, Warmed};
pub use counters::{Counter, Histogram, Stats, Tier};
#[doc(hidden)]
pub use disk::{Checked, Damage, Holding, check_directory};
#[doc(hidden)]
pub use disk::{DiskStatus, Fault, Operation};
pub use error::{Error, ErrorKind, Result};
pub use info::ObjectInfo;
pub use memory::Held;
pub use object::Object;
pub use object_store;
pub use options::{ReadOptions, ResolvedOptions};
pub use origin::{Origin, OriginReply, OriginRequest};
pub use peers::Drained;
pub use prefetch::Prefetcher;
pub use range::ByteRange;
pub use read::{Body, Reservation};
pub use read_ahead::{
    ObjectStoreSource, RangeSource, ReadAheadCache, ReadAheadMetrics, ReadAheadOptions, join_ranges,
};
pub use settings::{EvictionPolicy, Globs, PopulateMode, SettingInfo, Settings, Size};
pub use store::{Get, Reply, Store};
pub use version::VersionKey;
pub use versions::WriteGuard;
