//! Which headers cross the node, in each direction.
//!
//! A request's headers all go on to the origin, except those that concern only the hop to this node. One that
//! we do not know may be a condition, so a write must keep it and a read with it cannot come from the cache.

use http::HeaderMap;
use http::header::{ACCEPT_ENCODING, HeaderName};

use super::error::{Code, S3Result};
use super::request::S3Request;
use crate::s3::Call;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// Describes the connection to this node, the body's framing or the client's credentials.
    Hop,
    /// An HTTP header whose meaning the node implements.
    Standard,
    /// For logs and traces. Proxies rewrite these, so they are never signed.
    Informational,
    Unknown,
}

fn kind(name: &HeaderName) -> Kind {
    match name.as_str() {
        "accept-encoding"
        | "authorization"
        | "connection"
        | "content-length"
        | "cookie"
        | "date"
        | "expect"
        | "forwarded"
        | "host"
        | "http2-settings"
        | "keep-alive"
        | "proxy-authorization"
        | "proxy-connection"
        | "te"
        | "trailer"
        | "transfer-encoding"
        | "upgrade"
        | "x-real-ip" => Kind::Hop,
        "x-amz-content-sha256"
        | "x-amz-date"
        | "x-amz-decoded-content-length"
        | "x-amz-region-set"
        | "x-amz-security-token"
        | "x-amz-te"
        | "x-amz-trailer" => Kind::Hop,
        "x-cos-security-token"
        | "x-goog-content-sha256"
        | "x-goog-date"
        | "x-oss-content-sha256"
        | "x-oss-date"
        | "x-oss-security-token" => Kind::Hop,
        name if name.starts_with("x-forwarded-") => Kind::Hop,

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
        | "x-amz-api-version"
        | "x-amz-user-agent" => Kind::Standard,
        name if name.starts_with("x-amz-") => Kind::Unknown,

        "accept"
        | "accept-charset"
        | "accept-language"
        | "b3"
        | "baggage"
        | "cdn-loop"
        | "cf-connecting-ip"
        | "cf-ipcountry"
        | "cf-ray"
        | "cf-visitor"
        | "dnt"
        | "pragma"
        | "priority"
        | "referer"
        | "upgrade-insecure-requests"
        | "user-agent"
        | "via"
        | "x-goog-api-client" => Kind::Informational,
        name if ["amz-sdk-", "sec-", "x-b3-", "x-datadog-", "x-envoy-"]
            .iter()
            .any(|p| name.starts_with(p)) =>
        {
            Kind::Informational
        }
        name if ["trace", "request-id", "correlation-id"].iter().any(|part| name.contains(part)) => {
            Kind::Informational
        }
        _ => Kind::Unknown,
    }
}

/// Whether only the origin knows what this header does to a GetObject or HeadObject.
pub(super) fn may_change_a_read(name: &HeaderName) -> bool {
    kind(name) == Kind::Unknown
}

/// Notes the unknown headers that the client did not sign, so that the node does not vouch for them.
/// `signed` is the signature's list of names, separated by `;`.
pub(super) fn find_unsigned(request: &S3Request, signed: &str) -> S3Result<Vec<HeaderName>> {
    let mut unsigned = Vec::new();
    for name in request.headers.keys() {
        // Both versions of the signature cover every `x-amz-*` header.
        let text = name.as_str();
        if text.starts_with("x-amz-") || kind(name) != Kind::Unknown || signed.split(';').any(|s| s == text) {
            continue;
        }
        if names_another_object(text) {
            return Err(Code::AccessDenied.because(format!("the header {name} is not signed")));
        }
        unsigned.push(name.clone());
    }
    Ok(unsigned)
}

fn names_another_object(header: &str) -> bool {
    header.ends_with("-source") || header.ends_with("-symlink-target")
}

/// No signature covers a form's headers, and its body is rewritten. This removes those that would act with the
/// node's rights, or that describe the old body.
pub(super) fn restrict_to_form(request: &mut S3Request) {
    let is_unfit = |name: &&HeaderName| {
        let name = name.as_str();
        name.starts_with("x-amz-")
            || names_another_object(name)
            || (name.starts_with("content-") && name != "content-type")
    };
    let unfit: Vec<_> = request.headers.keys().filter(is_unfit).cloned().collect();
    for name in unfit {
        request.headers.remove(name);
    }
}

/// The same call, for the origin.
pub(super) fn call_for_origin(request: &S3Request) -> S3Result<Call<'_>> {
    let mut call = Call::new(request.method.clone(), &request.bucket, &request.key, &request.query);
    for (name, value) in &request.headers {
        let is_override = matches!(
            name.as_str(),
            "x-http-method"
                | "x-http-method-override"
                | "x-method-override"
                | "x-original-url"
                | "x-rewrite-url"
        );
        if is_override {
            let why =
                format!("the header {name} would make this another call than the one that the node checked");
            return Err(Code::InvalidRequest.because(why));
        }
        let headers = match kind(name) {
            // The node reads the replies to other calls, so it cannot let the origin compress them.
            Kind::Hop if name == ACCEPT_ENCODING && request.is_object_read() => &mut call.unsigned_headers,
            Kind::Hop => continue,
            Kind::Informational => &mut call.unsigned_headers,
            Kind::Unknown if request.unsigned_headers.contains(name) => &mut call.unsigned_headers,
            Kind::Standard | Kind::Unknown => &mut call.headers,
        };
        headers.append(name, value.clone());
    }
    Ok(call)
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
