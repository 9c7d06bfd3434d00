//! A request to the origin, and the names of S3's calls.

use http::{HeaderMap, Method};

use super::uri::Query;

/// The parameters of ListObjects, in either version.
pub(crate) const LISTING_PARAMETERS: [&str; 9] = [
    "continuation-token",
    "delimiter",
    "encoding-type",
    "fetch-owner",
    "list-type",
    "marker",
    "max-keys",
    "prefix",
    "start-after",
];

/// A request to the origin, before it is addressed and signed. The bucket and the key may be empty.
pub(crate) struct Call<'a> {
    pub method: Method,
    pub bucket: &'a str,
    pub key: &'a str,
    pub query: &'a Query,
    /// With `x-amz-content-sha256`, unless the body is empty.
    pub headers: HeaderMap,
    /// Sent too, but left out of the signature.
    pub unsigned_headers: HeaderMap,
}

impl<'a> Call<'a> {
    /// A call with no headers.
    pub fn new(method: Method, bucket: &'a str, key: &'a str, query: &'a Query) -> Self {
        Self { method, bucket, key, query, headers: HeaderMap::new(), unsigned_headers: HeaderMap::new() }
    }

    /// S3's name for the call, or `Other` for those that analytics rarely makes.
    pub fn name(&self) -> &'static str {
        call_name(&self.method, self.bucket, self.key, self.query, &self.headers)
    }
}

pub(crate) fn call_name(
    method: &Method,
    bucket: &str,
    key: &str,
    query: &Query,
    headers: &HeaderMap,
) -> &'static str {
    const OTHER_PARTS: [&str; 7] =
        ["acl", "attributes", "legal-hold", "restore", "retention", "tagging", "torrent"];
    let has = |name: &str| query.has(name);
    let is_copy = || headers.contains_key("x-amz-copy-source");
    if key.is_empty() {
        let is_plain = query.iter().all(|(name, _)| name == "x-id");
        return match method.as_str() {
            "GET" if bucket.is_empty() => "ListBuckets",
            "GET" if has("versions") => "ListObjectVersions",
            "GET" if has("uploads") => "ListMultipartUploads",
            "GET" if has("location") => "GetBucketLocation",
            "GET" if is_plain || LISTING_PARAMETERS.into_iter().any(has) => "ListObjects",
            "HEAD" => "HeadBucket",
            "POST" if has("delete") => "DeleteObjects",
            "POST" if is_plain => "PostObject",
            "PUT" if is_plain => "CreateBucket",
            "DELETE" if is_plain => "DeleteBucket",
            _ => "Other",
        };
    }
    match (method.as_str(), has("uploadId")) {
        _ if OTHER_PARTS.into_iter().any(has) => "Other",
        ("GET", false) => "GetObject",
        ("HEAD", _) => "HeadObject",
        ("PUT", false) if is_copy() => "CopyObject",
        ("PUT", false) => "PutObject",
        ("DELETE", false) => "DeleteObject",
        ("POST", false) if has("uploads") => "CreateMultipartUpload",
        ("PUT", true) if is_copy() => "UploadPartCopy",
        ("PUT", true) => "UploadPart",
        ("POST", true) => "CompleteMultipartUpload",
        ("DELETE", true) => "AbortMultipartUpload",
        ("GET", true) => "ListParts",
        _ => "Other",
    }
}

/// Whether a call is POST Object, whose key and signature are in its body.
pub(crate) fn is_form(method: &Method, key: &str, query: &Query) -> bool {
    method == Method::POST && key.is_empty() && query.0.is_empty()
}
