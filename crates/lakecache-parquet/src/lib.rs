//! Parquet column prefetch, page cache and parallel reader for lakecache.
