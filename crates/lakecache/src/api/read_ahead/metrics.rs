//! What one read-ahead cache has done.

macro_rules! metrics {
    ($($(#[doc = $doc:literal])+ $field:ident = $name:literal,)+) => {
        /// The figures of one [`ReadAheadCache`](super::ReadAheadCache).
        ///
        /// `read_count` = `read_hits` + `block_hits` + `read_misses`, and likewise for bytes.
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct ReadAheadMetrics {
            $($(#[doc = $doc])+ pub $field: u64,)+
        }

        impl ReadAheadMetrics {
            /// Each figure under its name in profiles, such as `read-ahead-cache.read.hit-bytes`.
            pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
                [$((concat!("read-ahead-cache.", $name), self.$field)),+].into_iter()
            }
        }
    };
}

metrics! {
    /// Reads that have been answered or declined.
    read_count = "read.count",
    /// Their bytes.
    read_bytes = "read.bytes",
    /// Reads served from registered ranges.
    read_hits = "read.hits",
    /// Their bytes.
    read_hit_bytes = "read.hit-bytes",
    /// Reads that were declined.
    read_misses = "read.misses",
    /// Their bytes.
    read_miss_bytes = "read.miss-bytes",
    /// Reads served from a block, the one that fetched it included.
    block_hits = "block.hits",
    /// Their bytes.
    block_hit_bytes = "block.hit-bytes",
    /// Blocks asked of the source.
    block_fetches = "block.fetches",
    /// Their bytes.
    block_fetch_bytes = "block.fetch-bytes",
    /// Ranges and blocks asked of the source. The direct read after a miss is not one.
    io_count = "io.count",
    /// Their bytes.
    io_bytes = "io.bytes",
}
