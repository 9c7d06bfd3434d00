//! A memory and disk cache for data-lake analytics on object storage.
//!
//! Wrap any [`ObjectStore`](object_store::ObjectStore) in a [`CachedStore`], and use that in its place.
//! A read through it equals a direct read of one version of the object.
//! A fault inside the cache is a counted miss, and never the reader's error.
//!
//! ```
//! use lakecache::object_store::{ObjectStoreExt, memory::InMemory};
//! use lakecache::{Cache, CachedStore, Counter, Settings};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let origin = InMemory::new();
//! origin.put(&"a.txt".into(), "hello".into()).await?;
//!
//! // Without a directory in the settings, the cache uses memory alone.
//! let cache = Cache::new(Settings::default())?;
//! let store = CachedStore::new(&cache, "lake", origin);
//! for _ in 0..3 {
//!     assert_eq!(store.get_range(&"a.txt".into(), 1..4).await?, "ell");
//! }
//! assert_eq!(store.stats()[Counter::OriginBytes], 5);
//! # Ok(())
//! # }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Set sizes, directories and freshness | [`Settings`], [`Cache`] |
//! | Read many ranges of one version | [`CachedStore::open`], [`Object`] |
//! | Load or remove a table | [`CachedStore::warm`], [`CachedStore::evict`] |
//! | Fetch ranges that you know in advance | [`ReadAheadCache`] |
//! | Wrap a store of object_store 0.14, and not 0.13 | The cargo feature and the module `object_store_0_14` |
//! | Cache something that is not an `ObjectStore` | [`Origin`], [`Cache::store`], [`Store`] |

// The layers, from the top. Each imports only from those after it.
mod api;

mod read;

mod prefetch;

mod fetch;
mod versions;

mod blocks;
mod origin;
mod peers;

mod advice;
mod disk;
mod memory;

mod budget;
mod counters;
mod error;
mod expiry;
mod host;
mod info;
mod options;
mod policy;
mod random;
mod range;
mod reports;
pub mod settings;
mod tasks;
mod usage;
mod version;

#[cfg(test)]
mod simulation;

#[cfg(feature = "object_store_0_14")]
pub use api::object_store_0_14;
pub use api::{
    Cache, CacheBuilder, CachedStore, Drained, ObjectStoreOrigin, ObjectStoreSource, RangeSource,
    ReadAheadCache, ReadAheadMetrics, ReadAheadOptions, Store, WarmOptions, WarmSelector, WriteBuffer,
    WriteGuard,
};
pub use counters::{Counter, Histogram, Stats, Tier};
pub use error::{Error, ErrorKind, Result};
pub use info::ObjectInfo;
pub use object_store;
pub use options::{ReadOptions, ResolvedOptions};
pub use origin::{Origin, OriginReply, OriginRequest};
pub use prefetch::{FileBytes, FileLayout, Layout};
pub use range::{ByteRange, join_ranges};
pub use read::{Body, Get, ListingItem, Object, Reply};
pub use reports::{Evicted, Warmed};

pub use advice::{Advice, CurvePoint, PrefixTraffic, Verdict};
pub use blocks::PrefixSpace;
pub use budget::Reservation;
pub use disk::{CheckReport, Damage, DiskStatus, Fault, Operation, StoredTotals, check_directory};
pub use memory::Held;
pub use settings::{EvictionPolicy, Globs, PopulateMode, SettingInfo, Settings, Size};
pub use version::VersionKey;

/// What lakecache's own crates need from this one. It may change in any release.
pub mod internal {
    pub use crate::api::{NodeControl, PeerServer, warm_ranges};

    /// What the nodes of a cluster ask of each other.
    pub mod peers {
        pub use crate::peers::*;
    }
}
