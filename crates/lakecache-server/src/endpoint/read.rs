//! GetObject and HeadObject, from the cache.

use std::io;
use std::ops::Range;
use std::time::{Duration, UNIX_EPOCH};

use futures::stream::{self, StreamExt, TryStreamExt};
use http::header::{ACCEPT_RANGES, CONTENT_LENGTH, CONTENT_RANGE, ETAG, HeaderName, LAST_MODIFIED};
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};
use lakecache::{ByteRange, ErrorKind, Get, ObjectInfo, Store};

use super::backlog::CachedBody;
use super::conditions::{Conditions, Verdict};
use super::error::{Code, S3Result};
use super::request::{OVERRIDES, S3Request};
use crate::s3::Payload;

/// How often a read starts again because the object turned out not to be the one described.
const ATTEMPTS: usize = 4;

pub(super) async fn read(store: &Store, request: &S3Request) -> S3Result<Response<Payload>> {
    let conditions = Conditions::parse(&request.headers);
    let version_id = request.query.get("versionId");
    if version_id == Some("") {
        return Err(Code::InvalidArgument.because("versionId cannot be empty"));
    }
    let get = |range| Get { range, version_id, etag: conditions.named_etag() };
    let mut describe_first = request.method == Method::HEAD || conditions.needs_head_first();
    let mut range = conditions.range.clone();
    for _ in 0..ATTEMPTS {
        if describe_first {
            let object = store.head(&request.key, get(None)).await?;
            let info = object.info();
            range = match conditions.evaluate(info) {
                Verdict::Send(range) => range,
                verdict => return condition_failed(&verdict, info),
            };
            let Some(selected) = range.as_ref().map_or(Some(0..info.size), |range| range.resolve(info.size))
            else {
                return Ok(unsatisfiable(info.size));
            };
            if request.method == Method::HEAD {
                return reply(request, info, range.as_ref(), selected, Payload::EMPTY);
            }
        }
        // From here on, a mismatch means that the object has changed.
        describe_first = true;
        let mut found = match store.get(&request.key, get(range.clone())).await {
            Ok(found) => found,
            Err(error) if error.kind() == ErrorKind::InvalidRange => continue,
            Err(error) => return Err(error.into()),
        };
        match conditions.evaluate(found.object.info()) {
            Verdict::Send(wanted) if wanted == range => {}
            Verdict::Send(_) => continue,
            verdict => return condition_failed(&verdict, found.object.info()),
        }
        let first = found.body.try_next().await?.unwrap_or_default();
        let body = if first.len() as u64 == found.range.end - found.range.start {
            Payload::Whole(first)
        } else {
            let rest = found.body.map_err(|error| {
                tracing::warn!("a reply was cut short: {error}");
                io::Error::other(error)
            });
            Payload::Stream(stream::iter([Ok(first)]).chain(rest).boxed())
        };
        let mut response = reply(request, found.object.info(), range.as_ref(), found.range.clone(), body)?;
        if let Some(body) = CachedBody::new(&found.object, &found.range) {
            response.extensions_mut().insert(body);
        }
        return Ok(response);
    }
    Err(Code::ServiceUnavailable.because("the object kept changing while it was read"))
}

fn reply(
    request: &S3Request,
    info: &ObjectInfo,
    asked: Option<&ByteRange>,
    selected: Range<u64>,
    body: Payload,
) -> S3Result<Response<Payload>> {
    let mut response = Response::new(body);
    let mut headers = object_headers(info, |_| true);
    headers.insert(ACCEPT_RANGES, HeaderValue::from_static("bytes"));
    headers.insert(CONTENT_LENGTH, (selected.end - selected.start).into());
    if asked.is_some() {
        *response.status_mut() = StatusCode::PARTIAL_CONTENT;
        set(
            &mut headers,
            CONTENT_RANGE,
            &format!("bytes {}-{}/{}", selected.start, selected.end - 1, info.size),
        );
    }
    for (parameter, value) in request.query.iter() {
        if let Some(name) = OVERRIDES.iter().find(|name| **name == parameter) {
            let invalid = |_| Code::InvalidArgument.because(format!("{name} is not a valid header value"));
            let value = HeaderValue::from_bytes(value.as_bytes()).map_err(invalid)?;
            headers.insert(HeaderName::from_static(&name["response-".len()..]), value);
        }
    }
    *response.headers_mut() = headers;
    Ok(response)
}

fn condition_failed(verdict: &Verdict, info: &ObjectInfo) -> S3Result<Response<Payload>> {
    if *verdict == Verdict::Failed {
        return Err(Code::PreconditionFailed.because("If-Match or If-Unmodified-Since does not hold"));
    }
    let mut response = Response::new(Payload::EMPTY);
    *response.status_mut() = StatusCode::NOT_MODIFIED;
    *response.headers_mut() = object_headers(info, |name| !name.starts_with("content-"));
    Ok(response)
}

fn unsatisfiable(size: u64) -> Response<Payload> {
    let error = Code::InvalidRange.because(format!("the range selects none of the object's {size} bytes"));
    let mut response = error.into_response();
    set(response.headers_mut(), CONTENT_RANGE, &format!("bytes */{size}"));
    response
}

fn object_headers(info: &ObjectInfo, wanted: impl Fn(&str) -> bool) -> HeaderMap {
    /// The end of the year 9999, past which HTTP has no dates.
    const LAST_DATE: Duration = Duration::from_secs(253_402_300_799);
    let mut headers = HeaderMap::with_capacity(info.headers.len() + 6);
    for (name, value) in info.headers.iter().filter(|(name, _)| wanted(name)) {
        if let (Ok(name), Ok(value)) =
            (HeaderName::from_bytes(name.as_bytes()), HeaderValue::from_bytes(value))
        {
            headers.append(name, value);
        }
    }
    if let Some(etag) = &info.etag {
        set(&mut headers, ETAG, etag);
    }
    if let Some(id) = &info.version_id {
        set(&mut headers, const { HeaderName::from_static("x-amz-version-id") }, id);
    }
    if let Some(time) = info.last_modified {
        set(
            &mut headers,
            LAST_MODIFIED,
            &httpdate::fmt_http_date(time.clamp(UNIX_EPOCH, UNIX_EPOCH + LAST_DATE)),
        );
    }
    headers
}

/// Leaves out a value that no header can hold, which only a mount's store could have given.
fn set(headers: &mut HeaderMap, name: HeaderName, value: &str) {
    if let Ok(value) = HeaderValue::from_str(value) {
        headers.insert(name, value);
    }
}
