//! What users call. The `object_store` adapter, the endpoint and SQL all read through a [`Store`] of a [`Cache`].

mod cache;
mod cached_store;
mod drain;
mod node_control;
mod peer_server;
mod read_ahead;
mod store;
mod warm;
mod warm_options;
mod write_fill;
mod write_guard;

pub use cache::{Cache, CacheBuilder};
pub use cached_store::{CachedStore, ObjectStoreOrigin};
pub use drain::Drained;
pub use node_control::NodeControl;
pub use peer_server::PeerServer;
pub use read_ahead::{ObjectStoreSource, RangeSource, ReadAheadCache, ReadAheadMetrics, ReadAheadOptions};
pub use store::Store;
pub use warm::warm_ranges;
pub use warm_options::{WarmOptions, WarmSelector};
pub use write_fill::WriteBuffer;
pub use write_guard::WriteGuard;
