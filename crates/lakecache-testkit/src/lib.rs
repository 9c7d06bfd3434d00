//! A test origin with delays and faults.
