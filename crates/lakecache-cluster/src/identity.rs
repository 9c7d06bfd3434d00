//! A node's id. Stripes are placed by it, so it belongs with the cached data and not with the address.
//!
//! It is the name of an empty file, `node-<id>`, in a cache directory: that takes nothing from the quota,
//! and cannot be half written.

use std::fs::{self, OpenOptions};
use std::net::SocketAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use lakecache::Cache;
use lakecache::internal::peers::NodeId;

const PREFIX: &str = "node-";

/// Ids are below this, so they are short enough to type in SQL and exact as JSON numbers.
const IDS: u64 = 1_000_000_000_000;

pub(crate) fn node_id(cache: &Cache, address: SocketAddr) -> NodeId {
    let directories: Vec<_> = cache.disks().into_iter().map(|disk| disk.path).collect();
    let stored = directories.iter().find_map(|directory| stored_id(directory));
    let id = stored.unwrap_or_else(|| rand::random_range(1..IDS));
    // In each directory, so that the id outlives any one disk.
    let record = |directory: &Path| {
        let path = directory.join(format!("{PREFIX}{id}"));
        stored_id(directory).is_some()
            || OpenOptions::new().write(true).create_new(true).mode(0o600).open(path).is_ok()
    };
    if directories.iter().filter(|directory| record(directory)).count() > 0 {
        return id;
    }
    let hash = blake3::hash(address.to_string().as_bytes());
    1 + u64::from_le_bytes(*hash.as_bytes().first_chunk().expect("a hash has 32 bytes")) % (IDS - 1)
}

fn stored_id(directory: &Path) -> Option<NodeId> {
    let id = |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix(PREFIX)?.parse().ok();
    fs::read_dir(directory).ok()?.flatten().filter_map(id).min()
}
