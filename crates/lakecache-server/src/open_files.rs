//! How the process's limit on open files is shared, so that no number of clients can leave the origin's
//! connections or the disk tier without a descriptor.
//!
//! A quarter is left for files, listeners and peers. Under the usual limits no share is ever reached.

use std::sync::LazyLock;

use rustix::process::{Resource, getrlimit};

pub(crate) struct Shares {
    pub limit: usize,
    pub clients: usize,
    /// Connections past the limit, while they are sent their 503.
    pub refusals: usize,
    /// More than `clients`, since a stalled client can hold one indefinitely.
    pub origin_requests: usize,
    pub idle_origin_connections: usize,
    pub admin: usize,
}

/// Computed from the limit at the time of the first use.
pub(crate) static SHARES: LazyLock<Shares> = LazyLock::new(|| {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 24) as usize;
    let sixteenth = (limit / 16).max(1);
    Shares {
        limit,
        clients: 4 * sixteenth,
        refusals: sixteenth,
        origin_requests: 5 * sixteenth,
        idle_origin_connections: sixteenth,
        admin: sixteenth,
    }
});
