//! What a request names, and what kind of call it is.

use http::header::{HOST, HeaderName};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Uri};

use super::error::{Code, S3Result};
use super::headers::text;
use crate::browser_guard::{host_name, subdomain};
pub(super) use crate::s3::LISTING_PARAMETERS;
use crate::s3::uri::{Query, decode_path};

pub(super) const CUSTOMER_KEY: HeaderName =
    HeaderName::from_static("x-amz-server-side-encryption-customer-key");

/// The parameters that set a header of the reply, which is the rest of their name.
pub(super) const OVERRIDES: [&str; 6] = [
    "response-cache-control",
    "response-content-disposition",
    "response-content-encoding",
    "response-content-language",
    "response-content-type",
    "response-expires",
];

/// A request's head. The bucket and the key are decoded, and empty when it names none.
#[derive(Clone)]
pub(super) struct S3Request {
    pub method: Method,
    pub uri: Uri,
    pub headers: HeaderMap,
    pub bucket: String,
    pub key: String,
    pub query: Query,
    /// Whether the bucket came from the host name.
    pub virtual_host: bool,
    /// Headers that we do not know and that the client's signature leaves out. Ours leaves them out too.
    pub unsigned_headers: Vec<HeaderName>,
}

impl S3Request {
    /// `domains` are the node's own names: a host name below one names a bucket.
    pub fn parse(head: Parts, domains: &[String]) -> S3Result<Self> {
        let invalid = || Code::InvalidURI.because("the URL does not decode to UTF-8, or has no path");
        let path = head.uri.path().strip_prefix('/').ok_or_else(invalid)?;
        let host = text(&head.headers, HOST).map(host_name).unwrap_or_default();
        let named = match domains.iter().any(|domain| host.eq_ignore_ascii_case(domain)) {
            true => None,
            false => {
                domains.iter().filter_map(|domain| subdomain(host, domain)).min_by_key(|labels| labels.len())
            }
        };
        let (bucket, key) = match named {
            Some(bucket) => (bucket.to_ascii_lowercase(), path),
            None => {
                let (bucket, key) = path.split_once('/').unwrap_or((path, ""));
                (decode_path(bucket).ok_or_else(invalid)?.into_owned(), key)
            }
        };
        let key = decode_path(key).ok_or_else(invalid)?.into_owned();
        if bucket.is_empty() && !key.is_empty() {
            return Err(Code::InvalidBucketName.because("the bucket's name is empty"));
        }
        let query = Query::parse(head.uri.query().unwrap_or_default()).ok_or_else(invalid)?;
        let virtual_host = named.is_some();
        Ok(Self {
            method: head.method,
            uri: head.uri,
            headers: head.headers,
            bucket,
            key,
            query,
            virtual_host,
            unsigned_headers: Vec::new(),
        })
    }

    /// Drops the client's signature from the query, and makes headers of the parameters that stand for
    /// them in a presigned URL, so that later steps have one place to look.
    pub fn normalize_query(&mut self) -> S3Result<()> {
        let legacy = self.query.has("AWSAccessKeyId");
        for (name, value) in std::mem::take(&mut self.query.0) {
            let lower = name.to_ascii_lowercase();
            let is_header = match lower.strip_prefix("x-amz-") {
                Some("algorithm" | "credential" | "date" | "expires" | "signedheaders" | "signature") => {
                    continue;
                }
                Some("security-token") => continue,
                // Presigners compute checksums over an empty body, and stores disagree on what to do with those.
                Some(rest) => rest == "checksum-mode" || !rest.contains("checksum"),
                None if legacy && matches!(name.as_str(), "AWSAccessKeyId" | "Expires" | "Signature") => {
                    continue;
                }
                None => legacy && matches!(lower.as_str(), "content-type" | "content-md5"),
            };
            if !is_header {
                self.query.0.push((name, value));
            } else if let (Ok(name), Ok(value)) = (HeaderName::try_from(lower), HeaderValue::try_from(value))
            {
                self.headers.insert(name, value);
            } else {
                return Err(
                    Code::InvalidArgument.because(format!("the parameter {name:?} is not a valid header"))
                );
            }
        }
        Ok(())
    }

    /// The values of a header in every vendor's spelling, such as `x-goog-copy-source` for `-copy-source`.
    pub fn headers_ending_in(&self, suffix: &str) -> impl Iterator<Item = &HeaderValue> {
        self.headers.iter().filter(move |(name, _)| name.as_str().ends_with(suffix)).map(|(_, value)| value)
    }

    /// The values of the headers that name an object which this call renames.
    pub fn rename_sources(&self) -> impl Iterator<Item = &HeaderValue> {
        self.headers_ending_in("-rename-source").chain(self.headers_ending_in("-move-source"))
    }

    /// S3's name for the call.
    pub fn call_name(&self) -> &'static str {
        crate::s3::call_name(&self.method, &self.bucket, &self.key, &self.query, &self.headers)
    }

    pub fn is_get_or_head(&self) -> bool {
        self.method == Method::GET || self.method == Method::HEAD
    }

    /// Whether it may change anything at the origin.
    pub fn is_write(&self) -> bool {
        let select = self.method == Method::POST
            && self.query.has("select")
            && self.has_only(&["select", "select-type"]);
        !(self.is_get_or_head() || self.method == Method::OPTIONS || select)
    }

    /// GetObject or HeadObject, as opposed to a read of the object's tags, parts and so on.
    pub fn is_object_read(&self) -> bool {
        let known = |name| matches!(name, "versionId" | "partNumber" | "x-id") || OVERRIDES.contains(&name);
        self.is_get_or_head() && !self.key.is_empty() && self.query.iter().all(|(name, _)| known(name))
    }

    /// ListObjects, in either version.
    pub fn is_listing(&self) -> bool {
        self.method == Method::GET && self.key.is_empty() && self.has_only(&LISTING_PARAMETERS)
    }

    /// Whether the query has no parameters but these, and the `x-id` by which SDKs label a call.
    pub fn has_only(&self, names: &[&str]) -> bool {
        self.query.iter().all(|(name, _)| name == "x-id" || names.contains(&name))
    }

    /// POST Object.
    pub fn is_form(&self) -> bool {
        !self.bucket.is_empty() && crate::s3::is_form(&self.method, &self.key, &self.query)
    }

    /// PutObject or UploadPart, whose body is data of any size.
    pub fn is_upload(&self) -> bool {
        let document = ["acl", "tagging", "retention", "legal-hold"].iter().any(|name| self.query.has(name));
        self.method == Method::PUT && !self.key.is_empty() && !document
    }
}

/// Every bucket and key that a copy may read. Stores differ on whether a `?` that is not before `versionId`
/// ends the key, so such a source has two.
pub(super) fn copy_sources(request: &S3Request) -> S3Result<Vec<(String, String)>> {
    let mut sources = Vec::new();
    for value in request.headers_ending_in("-copy-source") {
        let (bucket, key) = parse_source(value)?;
        let text = String::from_utf8_lossy(value.as_bytes());
        let path = text
            .rsplit_once("?versionId=")
            .filter(|(_, id)| !id.contains('/'))
            .map_or(&*text, |(path, _)| path);
        let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
        let whole_key = path.trim_start_matches('/').split_once('/').unwrap_or_default().1.to_owned();
        sources.extend([(bucket.clone(), key), (bucket, whole_key)]);
    }
    Ok(sources)
}

/// The bucket and the key in a header such as `x-amz-copy-source`.
pub(super) fn parse_source(value: &HeaderValue) -> S3Result<(String, String)> {
    let path =
        std::str::from_utf8(value.as_bytes()).ok().and_then(|text| decode_path(text.split('?').next()?));
    let parts = path.as_deref().and_then(|path| path.strip_prefix('/').unwrap_or(path).split_once('/'));
    let (bucket, key) =
        parts.ok_or_else(|| Code::InvalidArgument.because("the source must have the form BUCKET/KEY"))?;
    Ok((bucket.to_owned(), key.to_owned()))
}

#[cfg(test)]
impl S3Request {
    pub fn example(method: &str, url: &str, headers: &[(&str, &str)]) -> Self {
        let url: Uri = url.parse().unwrap();
        let request = http::Request::builder().method(method).uri(url.path_and_query().unwrap().as_str());
        let request = request.header(HOST, url.authority().unwrap().as_str());
        let request = headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        let domains = ["s3.amazonaws.com", "localhost", "s3.localhost"].map(String::from);
        Self::parse(request.body(()).unwrap().into_parts().0, &domains).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_styles_name_the_same_object() {
        for url in [
            "http://127.0.0.1:9/a.b/x%2525//y+z",
            "http://s3.localhost/a.b/x%2525//y+z",
            "http://A.b.localhost:9/x%2525//y+z",
            "http://a.b.s3.localhost/x%2525%2F/y%2Bz",
        ] {
            let request = S3Request::example("GET", url, &[]);
            assert_eq!((&*request.bucket, &*request.key), ("a.b", "x%25//y+z"), "{url}");
        }
    }

    #[test]
    fn a_presigned_query_loses_its_signature_and_gives_up_its_headers() {
        let url = "http://localhost/b/k?X-Amz-Signature=1&X-Amz-Date=2&X-Amz-Copy-Source=a%2Fb&partNumber=3";
        let mut request = S3Request::example("PUT", url, &[]);
        request.normalize_query().unwrap();
        assert_eq!(request.query.canonical(), "partNumber=3");
        assert_eq!(parse_source(&request.headers["x-amz-copy-source"]).unwrap(), ("a".into(), "b".into()));
    }
}
