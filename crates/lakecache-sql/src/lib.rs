//! SQL on DataFusion with lakecache inside.
