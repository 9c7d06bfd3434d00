//! The `lakecache` program, run as real processes on loopback.

mod admin_api;
mod cluster;
mod commands;
mod demo;
mod node;
mod origin_access;
mod serve;
