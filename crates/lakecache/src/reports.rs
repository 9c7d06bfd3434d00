//! What a warm-up and an eviction report. Both also travel between nodes.

/// What a warm-up did, in whole blocks.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Warmed {
    /// Objects found.
    pub objects: u64,
    /// Bytes selected.
    pub total_bytes: u64,
    /// Bytes that were cached already.
    pub cached_bytes: u64,
    /// Bytes fetched from the origin.
    pub fetched_bytes: u64,
    /// Bytes pinned.
    pub pinned_bytes: u64,
    /// Bytes that are not in the cache at the end, because they do not fit or are never cached.
    pub unstored_bytes: u64,
}

/// What an eviction removed. In a cluster, each node's copies count.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Evicted {
    /// Object versions that had blocks in a tier.
    pub objects: u64,
    /// Their bytes, counted once however many tiers had them.
    pub bytes: u64,
    /// Nodes of the cluster that did not confirm, and may still have them.
    pub unreached_nodes: u64,
}
