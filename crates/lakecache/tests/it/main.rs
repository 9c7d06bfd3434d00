//! The cache, through its public interface.

mod cache;
mod cached_store;
mod formats;
