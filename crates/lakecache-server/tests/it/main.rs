//! The server crate through its sockets.

mod endpoint;
mod library;
