//! A request as the handlers and the log see it.

use http::{HeaderMap, Method};
use percent_encoding::percent_decode_str;

/// One request to the origin.
#[derive(Debug, Clone)]
pub struct LoggedRequest {
    /// Compares with text: `request.method == "GET"`.
    pub method: Method,
    /// `bucket/key`, decoded once.
    pub path: String,
    /// The path and query as they were sent.
    pub target: String,
    /// The headers as they were sent.
    pub headers: HeaderMap,
    /// Counts the origin's connections from 0, in the order in which they were accepted.
    pub connection: u64,
}

impl LoggedRequest {
    pub(crate) fn new(parts: http::request::Parts, connection: u64) -> Self {
        let path = parts.uri.path();
        Self {
            method: parts.method,
            path: decode(path.strip_prefix('/').unwrap_or(path)),
            target: parts.uri.path_and_query().map(ToString::to_string).unwrap_or_default(),
            headers: parts.headers,
            connection,
        }
    }

    /// A header's value.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// A query parameter's decoded value.
    pub fn parameter(&self, name: &str) -> Option<String> {
        let mut pairs = self.target.split_once('?')?.1.split('&');
        pairs.find_map(|pair| {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            (key == name).then(|| decode(&value.replace('+', " ")))
        })
    }

    pub(crate) fn bucket_and_key(&self) -> (&str, &str) {
        self.path.split_once('/').unwrap_or((&self.path, ""))
    }
}

pub(crate) fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}
