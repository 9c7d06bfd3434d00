//! What users call. The `object_store` adapter, the endpoint and SQL all read through a [`Store`] of a [`Cache`].

mod cache;
mod drain;
mod node_control;
mod object_store_0_13;
#[cfg(feature = "object_store_0_14")]
pub mod object_store_0_14;
mod peer_server;
mod read_ahead;
mod store;
mod warm;
mod warm_options;
mod write_fill;
mod write_guard;

pub use cache::{Cache, CacheBuilder};
pub use drain::Drained;
pub use node_control::NodeControl;
pub use object_store_0_13::{CachedStore, ObjectStoreOrigin, ObjectStoreSource};
pub use peer_server::PeerServer;
pub use read_ahead::{RangeSource, ReadAheadCache, ReadAheadMetrics, ReadAheadOptions};
pub use store::Store;
pub use warm::warm_ranges;
pub use warm_options::{WarmOptions, WarmSelector};
pub use write_fill::WriteBuffer;
pub use write_guard::WriteGuard;
