//! One bucket as the cache's origin: what to ask, and what the replies mean.

use std::fmt;
use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use http::header::{CONTENT_LENGTH, CONTENT_RANGE, ETAG, HeaderName, IF_MATCH, LAST_MODIFIED, RANGE};
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};
use lakecache::{ByteRange, Error, ErrorKind, ObjectInfo, Origin, OriginReply, OriginRequest, Result};

use super::uri::Query;
use super::{Call, MAX_ERROR_BYTES, MAX_XML_BYTES, Payload, S3Service, xml};

pub(crate) const REQUEST_PAYER: &str = "x-amz-request-payer";

#[derive(Debug, Clone)]
pub(super) struct BucketOrigin {
    pub service: S3Service,
    pub bucket: String,
    /// Each request accepts the charges of a requester-pays bucket.
    pub requester_pays: bool,
    /// A HEAD must then fail wherever a GET would.
    pub decides_on_hits: bool,
}

/// The origin's own error reply. It travels as an [`Error`]'s source, so that a client gets it unchanged.
#[derive(Debug)]
pub(crate) struct OriginRefusal {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl OriginRefusal {
    pub fn is_throttling(&self) -> bool {
        matches!(self.status.as_u16(), 429 | 503)
    }

    pub fn kind(&self) -> ErrorKind {
        match self.status.as_u16() {
            400 if xml::text_at(&self.body, "Error/Code").is_some_and(|code| code == "RequestTimeout") => {
                ErrorKind::Unavailable
            }
            401 | 403 => ErrorKind::PermissionDenied,
            404 => ErrorKind::NotFound,
            412 => ErrorKind::VersionChanged,
            416 => ErrorKind::InvalidRange,
            408 | 429 | 500 | 502.. => ErrorKind::Unavailable,
            _ => ErrorKind::Origin,
        }
    }
}

impl fmt::Display for OriginRefusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the origin answered {}", self.status)?;
        let mut details =
            ["Error/Code", "Error/Message"].into_iter().filter_map(|at| xml::text_at(&self.body, at));
        details.try_for_each(|detail| write!(f, ": {}", detail.escape_debug()))
    }
}

impl std::error::Error for OriginRefusal {}

/// The origin does not give the object's length, so it cannot be cut into blocks. GCS does that for an object
/// that is stored with gzip, and decompresses it as it sends it.
#[derive(Debug)]
pub(crate) struct UnknownLength;

impl fmt::Display for UnknownLength {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the reply has no Content-Length")
    }
}

impl std::error::Error for UnknownLength {}

impl BucketOrigin {
    fn error(&self, kind: ErrorKind, key: &str, what: impl fmt::Display) -> Error {
        Error::new(
            kind,
            format!("cannot read {}/{}: {what}", self.service.name(&self.bucket), key.escape_debug()),
        )
    }

    fn unknown_length(&self, key: &str) -> Error {
        self.error(ErrorKind::Origin, key, UnknownLength).with_source(UnknownLength)
    }

    /// A successful reply, or the error that any other stands for.
    async fn call(
        &self,
        method: Method,
        key: &str,
        query: Query,
        mut headers: HeaderMap,
    ) -> Result<Response<Payload>> {
        if self.requester_pays {
            headers.insert(REQUEST_PAYER, HeaderValue::from_static("requester"));
        }
        let call = Call { headers, ..Call::new(method, &self.bucket, key, &query) };
        let response = self.service.send(&call, Payload::EMPTY).await?;
        if matches!(response.status(), StatusCode::OK | StatusCode::PARTIAL_CONTENT) {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let body = body.into_bytes(MAX_ERROR_BYTES).await.unwrap_or_default();
        let refusal = OriginRefusal { status: head.status, headers: head.headers, body };
        Err(self
            .error(refusal.kind(), key, &refusal)
            .with_throttling(refusal.is_throttling())
            .with_source(refusal))
    }

    /// An empty key would name the bucket, and read its listing as an object.
    fn check_key(&self, key: &str) -> Result<()> {
        if key.is_empty() { Err(self.error(ErrorKind::NotFound, key, "the key is empty")) } else { Ok(()) }
    }

    /// One page of a listing, and the token for the next.
    async fn list_page(
        &self,
        prefix: &str,
        after: Option<&str>,
        token: Option<&str>,
    ) -> Result<(Vec<(String, ObjectInfo)>, Option<String>)> {
        let query = Query::of([
            ("list-type", Some("2")),
            ("encoding-type", Some("url")),
            ("prefix", Some(prefix)),
            ("start-after", after),
            ("continuation-token", token),
        ]);
        let page = self.call(Method::GET, "", query, HeaderMap::new()).await?.into_body();
        let page = page.into_bytes(MAX_XML_BYTES).await;
        let page = page.map_err(|error| self.error(ErrorKind::Unavailable, prefix, error))?;
        let mut is_listing = false;
        let mut truncated = false;
        let mut next = None;
        xml::walk(&page, |path, text| match path {
            "ListBucketResult" => is_listing = true,
            "ListBucketResult/IsTruncated" => truncated = text == "true",
            "ListBucketResult/NextContinuationToken" => next = Some(text.to_owned()),
            _ => {}
        });
        let next = next.filter(|next| truncated && !next.is_empty() && Some(next.as_str()) != token);
        let objects = xml::objects_in_listing(&page).filter(|_| is_listing && truncated == next.is_some());
        let invalid = || self.error(ErrorKind::Origin, prefix, "the reply is not a valid ListObjectsV2 page");
        Ok((objects.ok_or_else(invalid)?, next))
    }

    fn list_from(
        &self,
        prefix: &str,
        after: Option<&str>,
    ) -> BoxStream<'static, Result<(String, ObjectInfo)>> {
        let listing = (self.clone(), prefix.to_owned(), after.map(str::to_owned));
        let pages = stream::try_unfold(Some((listing, None::<String>)), async |state| {
            let Some((listing, token)) = state else { return Ok::<_, Error>(None) };
            let (origin, prefix, after) = &listing;
            let (objects, next) = origin.list_page(prefix, after.as_deref(), token.as_deref()).await?;
            Ok(Some((stream::iter(objects).map(Ok), next.map(|next| (listing, Some(next))))))
        });
        pages.try_flatten().boxed()
    }
}

#[async_trait]
impl Origin for BucketOrigin {
    async fn get(&self, request: OriginRequest<'_>) -> Result<OriginReply> {
        let key = request.key;
        self.check_key(key)?;
        let range = match request.range {
            None => None,
            Some(ByteRange::Bounded(range)) if !range.is_empty() => {
                // Servers read offsets as signed numbers.
                Some(format!(
                    "bytes={}-{}",
                    range.start,
                    (range.end - 1).min(i64::MAX as u64 - 1).max(range.start)
                ))
            }
            Some(ByteRange::From(start)) => Some(format!("bytes={start}-")),
            Some(ByteRange::Suffix(length)) => Some(format!("bytes=-{}", length.min(i64::MAX as u64))),
            Some(_) => return Err(self.error(ErrorKind::InvalidRange, key, "the range is empty")),
        };
        let headers = [(RANGE, range.as_deref()), (IF_MATCH, request.if_match)];
        let headers = headers.into_iter().filter_map(|(name, value)| Some((name, value?.parse().ok()?)));
        let query = Query::of([("versionId", request.version_id)]);
        let (head, body) = self.call(Method::GET, key, query, headers.collect()).await?.into_parts();

        if is_decompressed(&head.headers) {
            return Err(self.unknown_length(key));
        }
        let length = text(&head.headers, CONTENT_LENGTH).and_then(|length| length.parse().ok());
        let (range, size) = match (head.status, length) {
            (StatusCode::OK, length) => (None, length),
            // Some servers answer a suffix range on an empty object with "bytes 0--1/0".
            (_, Some(0)) if text(&head.headers, CONTENT_RANGE).is_none_or(|range| range.ends_with("/0")) => {
                (None, Some(0))
            }
            _ => match text(&head.headers, CONTENT_RANGE).and_then(parse_content_range) {
                Some((range, size)) if length.is_none_or(|length| length == range.end - range.start) => {
                    (Some(range), size)
                }
                _ => return Err(self.error(ErrorKind::Origin, key, "the reply has no valid Content-Range")),
            },
        };
        let mut info = describe(&head.headers, size.unwrap_or_default());
        if size.is_none() {
            let whole = self.head(key, request.version_id).await?;
            if whole.etag != info.etag {
                return Err(self.error(ErrorKind::VersionChanged, key, "it was overwritten during the read"));
            }
            info.size = whole.size;
        }
        let origin = self.clone();
        let key = key.to_owned();
        let body = body.map_err(move |error| origin.error(ErrorKind::Unavailable, &key, error)).boxed();
        Ok(OriginReply { range: range.unwrap_or(0..info.size), info, body })
    }

    async fn head(&self, key: &str, version_id: Option<&str>) -> Result<ObjectInfo> {
        self.check_key(key)?;
        let response =
            self.call(Method::HEAD, key, Query::of([("versionId", version_id)]), HeaderMap::new()).await?;
        let info = describe_reply(&response).filter(|_| !is_decompressed(response.headers()));
        let info = info.ok_or_else(|| self.unknown_length(key))?;
        // This HEAD decides whether a client gets cached bytes, and only a GET needs the right to the KMS key.
        let encryption = response.headers().get("x-amz-server-side-encryption");
        let uses_kms = encryption.is_some_and(|kind| kind.as_bytes().starts_with(b"aws:kms"));
        if uses_kms && info.size > 0 && self.decides_on_hits {
            let first_byte = HeaderMap::from_iter([(RANGE, HeaderValue::from_static("bytes=0-0"))]);
            self.call(Method::GET, key, Query::of([("versionId", version_id)]), first_byte).await?;
        }
        Ok(info)
    }

    fn list(&self, prefix: &str) -> BoxStream<'static, Result<(String, ObjectInfo)>> {
        self.list_from(prefix, None)
    }

    fn list_after(
        &self,
        prefix: &str,
        after: &str,
    ) -> Option<BoxStream<'static, Result<(String, ObjectInfo)>>> {
        Some(self.list_from(prefix, Some(after)))
    }
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// Whether GCS is decompressing the object. A length that comes with that is the compressed one, if any.
fn is_decompressed(headers: &HeaderMap) -> bool {
    headers.get("x-goog-stored-content-encoding").is_some_and(|stored| stored == "gzip")
        && !headers.contains_key(http::header::CONTENT_ENCODING)
}

/// Reads `bytes 0-9/100`, or `bytes 0-9/*`.
fn parse_content_range(text: &str) -> Option<(Range<u64>, Option<u64>)> {
    let (range, size) = text.strip_prefix("bytes ")?.split_once('/')?;
    let (first, last) = range.split_once('-')?;
    let range = first.parse().ok()?..last.parse::<u64>().ok()?.checked_add(1)?;
    let size = if size == "*" { None } else { Some(size.parse().ok()?) };
    (!range.is_empty() && size.is_none_or(|size| range.end <= size)).then_some((range, size))
}

/// The whole object that a successful reply is of, or is a part of.
pub(crate) fn describe_reply<B>(response: &Response<B>) -> Option<ObjectInfo> {
    let size = match response.status() {
        StatusCode::OK => text(response.headers(), CONTENT_LENGTH)?.parse().ok()?,
        StatusCode::PARTIAL_CONTENT => parse_content_range(text(response.headers(), CONTENT_RANGE)?)?.1?,
        _ => return None,
    };
    Some(describe(response.headers(), size))
}

fn describe(headers: &HeaderMap, size: u64) -> ObjectInfo {
    let mut info = ObjectInfo::new(size);
    info.etag = text(headers, ETAG).map(str::to_owned);
    info.version_id = text(headers, HeaderName::from_static("x-amz-version-id")).map(str::to_owned);
    info.last_modified = text(headers, LAST_MODIFIED).and_then(|time| httpdate::parse_http_date(time).ok());
    let own = |(name, value): (&HeaderName, &HeaderValue)| {
        belongs_to_object(name.as_str()).then(|| (name.as_str().to_owned(), value.as_bytes().to_vec()))
    };
    info.headers = headers.iter().filter_map(own).collect();
    info
}

/// Whether a header describes the object, and not one reply. Checksums are left out: they cover the
/// whole object, and a client that finds one on a range rejects the range.
fn belongs_to_object(name: &str) -> bool {
    match name.strip_prefix("x-amz-") {
        Some("request-id" | "id-2" | "version-id" | "bucket-region" | "request-charged" | "date") => false,
        Some(rest) => !rest.starts_with("checksum-"),
        // Other vendors' metadata, and the versions that their conditional writes name.
        None if name.starts_with("x-") && (name.contains("-meta-") || name.ends_with("-version-id")) => true,
        None => matches!(
            name,
            "x-goog-generation"
                | "x-goog-metageneration"
                | "content-type"
                | "content-encoding"
                | "content-language"
                | "content-disposition"
                | "cache-control"
                | "expires"
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_content_range_must_lie_inside_the_object() {
        assert_eq!(parse_content_range("bytes 2-9/10"), Some((2..10, Some(10))));
        assert_eq!(parse_content_range("bytes 2-9/*"), Some((2..10, None)));
        for text in
            ["bytes 2-10/10", "bytes 3-2/10", "bytes 0--1/0", "bytes */10", "bytes 0-18446744073709551615/*"]
        {
            assert_eq!(parse_content_range(text), None, "{text}");
        }
    }
}
