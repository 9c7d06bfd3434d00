//! The server crate through its sockets.

mod endpoint;
mod library;
mod settings_page;
