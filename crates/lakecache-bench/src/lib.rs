//! Benchmarks of lakecache beside its peers.
