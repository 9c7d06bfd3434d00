//! Each rule, checked by results against an uncached read and by the requests that reach the origin.

mod files;
mod lake;
mod pages;
mod prefetch;
mod reader;
mod scan;
mod warm;
