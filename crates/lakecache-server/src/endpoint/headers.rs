//! Which headers cross the node, in each direction.

use http::HeaderMap;
use http::header::HeaderName;

/// The client's headers that go on to the origin under the node's signature. This is a list of what is
/// known, since other vendors' headers can name a bucket that is not allowed, or a write that we would miss.
pub(super) fn for_origin(headers: &HeaderMap) -> HeaderMap {
    let passes = |name: &HeaderName| match name.as_str().strip_prefix("x-amz-") {
        Some(rest) => !matches!(
            rest,
            "date"
                | "security-token"
                | "content-sha256"
                | "decoded-content-length"
                | "trailer"
                | "te"
                | "region-set"
        ),
        None => matches!(
            name.as_str(),
            "access-control-request-headers"
                | "access-control-request-method"
                | "cache-control"
                | "content-disposition"
                | "content-encoding"
                | "content-language"
                | "content-md5"
                | "content-type"
                | "expires"
                | "if-match"
                | "if-modified-since"
                | "if-none-match"
                | "if-range"
                | "if-unmodified-since"
                | "origin"
                | "range"
                | "user-agent"
        ),
    };
    headers
        .iter()
        .filter(|(name, _)| passes(name))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

/// Removes from the origin's reply what concerns only its connection or its host.
pub(super) fn strip_connection_headers(headers: &mut HeaderMap) {
    for name in [
        "connection",
        "keep-alive",
        "transfer-encoding",
        "trailer",
        "upgrade",
        "alt-svc",
        "strict-transport-security",
    ] {
        headers.remove(name);
    }
}

/// A header's value, if it is there and is plain text.
pub(super) fn text(headers: &HeaderMap, name: impl http::header::AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}
