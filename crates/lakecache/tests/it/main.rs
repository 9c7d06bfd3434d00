//! The cache, through its public interface.

mod cached_store;
