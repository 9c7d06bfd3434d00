//! The cache, through its public interface.

mod cache;
mod formats;
mod object_store_0_13;
#[cfg(feature = "test_object_store_0_14")]
mod object_store_0_14;
