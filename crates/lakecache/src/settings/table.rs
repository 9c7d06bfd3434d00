//! The core's own settings. [`declare_settings!`](crate::declare_settings) says how to add one.

use super::types::{
    AutoAdjust, BlockSize, ByteCount, Count, Directories, DiskSize, EvictionPolicy, Globs, Interval, Level,
    Lifetime, MemorySize, PopulateMode, PrefixRules, Seconds, Size, Ttl,
};

crate::declare_settings! {
    @core
    "Tiers" {
        /// False turns every tier off, and reads pass through.
        datacache_enable: bool = "true", Fixed;
        /// Turns off the memory tier: blocks, footers and pages.
        disable_storage_page_cache: bool = "false", Live;
        /// Whether there is a disk tier.
        block_cache_enable: bool = "true", Fixed;
        /// The memory tier's budget.
        datacache_mem_size: MemorySize = "20%", Live;
        /// The unit of caching: a power of two from 4K to 16M.
        datacache_block_size: BlockSize = "256K", Fixed;
        /// Whether objects that are written through the cache are cached.
        enable_fill_on_write: bool = "true", Live;
    }
    "Disk" {
        /// The cache's directories, the same as `--cache-dir`. Given none, a program takes a folder in the
        /// user's cache directory, and the library uses no disk.
        datacache_disk_path: Directories = "", Fixed;
        /// The quota of each directory, all files counted. Unset means up to the safe level. With
        /// auto-scaling it is the ceiling.
        datacache_disk_size: DiskSize = "", Live;
        /// `lirs`, `slru` or `lru`, for the disk tier. Memory is LRU.
        datacache_eviction_policy: EvictionPolicy = "lirs", Fixed;
        /// Whether the disk tier's contents outlive a restart.
        datacache_persistence_enable: bool = "true", Fixed;
        /// How many entries of up to 512 bytes live in the index, without a slot.
        datacache_inline_item_count_limit: Count<0, { u32::MAX as u64 }> = "130172", Live;
        /// The most that the objects under a prefix may take of all disks together, as in `lake/logs/ = 100G` or
        /// `lake/tmp/ = 5%`.
        prefix_quotas: PrefixRules<Size> = "", Live;
        /// For how long the objects under a prefix may stay in memory and on disk, read or not, as in
        /// `lake/people/ = 7d`.
        prefix_expiry: PrefixRules<Lifetime> = "", Live;
    }
    "Auto-scaling" {
        /// Whether the disk quota follows the file system's free space. `auto` is true unless
        /// `datacache_disk_size` is set.
        datacache_auto_adjust_enable | enable_datacache_disk_auto_adjust: AutoAdjust = "auto", Live;
        /// When the file system is fuller than this, the cache shrinks to the safe level.
        datacache_disk_high_level | disk_high_level: Level = "90", Live;
        /// How full the cache makes the file system. It lies between the low and the high level.
        datacache_disk_safe_level | disk_safe_level: Level = "80", Live;
        /// When the file system has stayed emptier than this, a full cache grows to the safe level.
        datacache_disk_low_level | disk_low_level: Level = "60", Live;
        /// How often the levels are checked.
        datacache_disk_adjust_interval_seconds: Interval = "10", Live;
        /// How long the file system must stay below the low level before the cache grows.
        datacache_disk_idle_seconds_for_expansion: Seconds = "7200", Live;
        /// A smaller automatic quota becomes 0, with a warning.
        datacache_min_disk_quota_for_adjustment: ByteCount<0> = "1G", Live;
    }
    "Freshness" {
        /// `auto` checks versions once for each scan, so that no scan is stale. A number is how long a version
        /// is trusted without a check. 0 checks every read.
        metadata_ttl_seconds: Ttl = "auto", Live;
        /// Objects whose version is never checked again.
        immutable_paths: Globs = "", Live;
        /// Objects that are never cached.
        exclude_paths: Globs = "", Live;
        /// Cache objects that have no ETag, by modification time and size.
        trust_modification_time: bool = "false", Fixed;
        /// While the origin is unreachable, serve versions and listings for this much longer. Never after a 403 or 404.
        serve_stale_seconds: Seconds = "0", Live;
    }
    "Origin" {
        /// The longest wait for a reply's headers, or for its next bytes.
        origin_timeout_seconds: Interval = "30", Live;
        /// How often a failed request is repeated.
        origin_max_retries: Count<0, 100> = "3", Live;
        /// For how long a throttled request is repeated, beyond those retries.
        origin_throttle_seconds: Seconds = "30", Live;
        /// Makes the endpoint and SQL refuse writes.
        read_only: bool = "false", Live;
        /// The memory for all fetches, prefetches and unwritten fills together. At least one block.
        max_inflight_bytes: MemorySize = "256M", Live;
    }
    "Read-ahead" {
        /// Prefetch of sequential reads, of columns, and of a scan's next files.
        enable_prefetch: bool = "true", Live;
        /// Ranges at most this far apart are read as one, unless a peer is asked for them.
        read_ahead_hole_size_limit: ByteCount<0> = "512K", Live;
        /// The largest range that merging makes.
        read_ahead_range_size_limit: ByteCount<1> = "32M", Live;
        /// How much one open file buffers ahead of its reader.
        read_ahead_pre_buffer_limit: ByteCount<0> = "256M", Live;
        /// The unit in which an open file keeps the small reads that were not announced.
        read_ahead_block_size: ByteCount<1> = "64K", Live;
        /// How much of those one open file keeps.
        read_ahead_block_cache_limit: ByteCount<0> = "1M", Live;
    }
    "Reads from peers" {
        /// False keeps a block on its owner's disk only, so that capacity adds up.
        cluster_keep_copies: bool = "true", Live;
        /// How long a silent peer is waited for, before it is avoided.
        cluster_timeout_seconds: Interval = "2", Live;
        /// After a change of members, a block's owner asks its earlier owners before the origin.
        enable_trace_historical_node: bool = "true", Live;
    }
    "Options of a read" {
        /// False neither reads nor fills the cache.
        enable_scan_datacache: bool = "true", PerRead;
        /// `auto`, `always` or `never`: whether a miss is stored. Outside SQL, `auto` stores it.
        populate_datacache_mode: PopulateMode = "auto", PerRead;
        /// False makes a read wait until its blocks are stored.
        enable_datacache_async_populate_mode: bool = "true", PerRead;
        /// Send reads to the origin while a disk would answer later than it.
        enable_datacache_io_adaptor: bool = "true", PerRead;
        /// Keep parsed Parquet footers and indexes in memory.
        enable_file_metacache: bool = "true", PerRead;
        /// Keep decompressed Parquet pages in memory.
        enable_file_pagecache: bool = "true", PerRead;
        /// False turns reads from other nodes off, and the node caches whatever it reads.
        enable_datacache_sharing: bool = "true", PerRead;
    }
}
