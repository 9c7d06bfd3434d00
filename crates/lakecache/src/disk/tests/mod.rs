//! The tier on real directories, driven as the cache drives it, and its plain logic on its own.

mod adaptor;
mod basics;
mod cache;
mod contents;
mod damage;
mod format;
mod fuzz;
mod health;
mod order;
mod rig;
mod scaling;
mod space;
