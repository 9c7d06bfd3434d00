//! Listings. A listing of objects tells the cache their versions before the client sees them, so that a
//! client never reads something older than it was shown. The list of buckets is those that the node serves.

use std::collections::BTreeMap;
use std::fmt::Write;

use futures::stream::{StreamExt, TryStreamExt};
use http::{HeaderMap, Method, Response};
use lakecache::{Settings, Store};

use super::authorize::may_see_bucket;
use super::buckets::{Buckets, check_allowed};
use super::clients::ClientConfig;
use super::error::{Code, S3Result, XML_DECLARATION, xml_reply};
use super::forward;
use super::request::S3Request;
use crate::s3::uri::decode_component;
use crate::s3::{MAX_XML_BYTES, Payload, xml};
use crate::settings::ServerSettings;

const ENTRIES: [&[u8]; 3] = [b"Contents>", b"Version>", b"DeleteMarker>"];
/// An entry has a key of up to 1 KiB. Anything much longer is not one.
const MAX_ENTRY_BYTES: usize = 64 << 10;

/// Parses a listing as it streams past, in pieces that may end anywhere.
pub(super) struct Observer {
    store: Store,
    url_encoded: bool,
    /// What follows the last whole entry.
    rest: Vec<u8>,
}

impl Observer {
    pub fn new(store: Store, request: &S3Request) -> Self {
        Self { store, url_encoded: request.query.get("encoding-type") == Some("url"), rest: Vec::new() }
    }

    pub fn feed(&mut self, piece: &[u8]) {
        self.rest.extend_from_slice(piece);
        let is_tag = |at: usize, opening: &[u8]| {
            self.rest[at..]
                .strip_prefix(opening)
                .and_then(|name| ENTRIES.iter().find(|entry| name.starts_with(entry)))
        };
        let end = (0..self.rest.len()).rev().find_map(|at| Some(at + 2 + is_tag(at, b"</")?.len()));
        if let Some(end) = end {
            let start = (0..end).find(|&at| is_tag(at, b"<").is_some()).unwrap_or(end);
            xml::listed_objects(&self.rest[start..end], |key, info| {
                // Whether the origin heeded `encoding-type` may show only at the end. A wrong guess is harmless.
                if let Some(decoded) = self
                    .url_encoded
                    .then(|| decode_component(&key))
                    .flatten()
                    .filter(|decoded| *decoded != key)
                {
                    self.store.observe(&decoded, &info);
                }
                self.store.observe(&key, &info);
            });
        }
        self.rest.drain(..end.unwrap_or(0).max(self.rest.len().saturating_sub(MAX_ENTRY_BYTES)));
    }
}

pub(super) fn observe_stream(store: Store, request: &S3Request, body: Payload) -> Payload {
    let mut observer = Observer::new(store, request);
    Payload::Stream(body.inspect_ok(move |piece| observer.feed(piece)).boxed())
}

/// ListBuckets: the origin's that are allowed, and the mounts.
pub(super) async fn list_buckets(
    buckets: &Buckets,
    client: Option<&ClientConfig>,
    request: &S3Request,
    settings: &Settings,
) -> S3Result<Response<Payload>> {
    // Some stores hand out credentials at this path, and they would be the node's.
    let parameters = ["bucket-region", "continuation-token", "max-buckets", "prefix"];
    if !request.is_get_or_head() || !request.has_only(&parameters) {
        return Err(Code::MethodNotAllowed.because("the request names no bucket, and is not ListBuckets"));
    }
    let has_mounts = buckets.mounted().next().is_some();
    let mut created = BTreeMap::new();
    let mut more = String::new();
    if let Some(service) = buckets.service() {
        let response = forward::send(service, request, settings).await?;
        buckets.count_service_request();
        let sees_all = settings.allowed_buckets().is_empty()
            && client.is_none_or(|client| client.read.cover_everything());
        let unchanged = !has_mounts && (sees_all || !response.status().is_success());
        if unchanged || request.method == Method::HEAD || response.status().is_server_error() {
            return Ok(response);
        }
        let document = response.into_body().into_bytes(MAX_XML_BYTES).await;
        let document = document
            .map_err(|error| Code::ServiceUnavailable.because(format!("cannot list buckets: {error}")))?;
        let mut name = String::new();
        let mut date = None;
        xml::walk(&document, |path, text| match path.strip_prefix("ListAllMyBucketsResult/") {
            Some("Buckets/Bucket/Name") => name = text.to_owned(),
            Some("Buckets/Bucket/CreationDate") => date = Some(xml::escape(text)),
            Some("Buckets/Bucket") => drop(created.insert(std::mem::take(&mut name), date.take())),
            Some("ContinuationToken") => {
                more = format!("<ContinuationToken>{}</ContinuationToken>", xml::escape(text))
            }
            _ => {}
        });
        created.retain(|name, _| {
            check_allowed(name, "", settings).is_ok() && buckets.mounted().all(|mount| mount != name)
        });
    }
    if !request.query.has("continuation-token") {
        let prefix = request.query.get("prefix").unwrap_or_default();
        created.extend(
            buckets.mounted().filter(|name| name.starts_with(prefix)).map(|name| (name.to_owned(), None)),
        );
    }
    created.retain(|name, _| client.is_none_or(|client| may_see_bucket(client, name)));
    let mut document = format!(
        "{XML_DECLARATION}<ListAllMyBucketsResult xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">\
         <Owner><ID>lakecache</ID><DisplayName>lakecache</DisplayName></Owner><Buckets>"
    );
    for (name, date) in created {
        let name = xml::escape(&name);
        let date = date.as_deref().unwrap_or("1970-01-01T00:00:00.000Z");
        let _ = write!(document, "<Bucket><Name>{name}</Name><CreationDate>{date}</CreationDate></Bucket>");
    }
    Ok(xml_reply(HeaderMap::new(), format!("{document}</Buckets>{more}</ListAllMyBucketsResult>")))
}
