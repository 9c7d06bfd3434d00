//! The lakecache program.

fn main() {}
