//! The `lakecache` program, run as real processes on loopback.

mod admin_api;
mod check;
mod cluster;
mod commands;
mod damage;
mod demo;
mod failures;
mod kills;
mod lake;
mod load;
mod node;
mod origin_access;
mod other_users;
mod serve;
mod signals;
mod soak;
