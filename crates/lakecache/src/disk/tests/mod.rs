//! The tier on real directories, driven as the cache drives it.

mod basics;
mod rig;
