//! Listings. A listing of objects tells the cache their versions before the client sees them, so that a
//! client never reads something older than it was shown. The list of buckets is those that the node serves.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::{self, StreamExt, TryStreamExt};
use http::{HeaderMap, Method, Response, StatusCode};
use lakecache::{Error, ErrorKind, ListingItem, ObjectInfo, Settings, Store};

use super::authorize::may_see_bucket;
use super::buckets::{Buckets, check_allowed};
use super::clients::Client;
use super::error::{Code, S3Result, XML_DECLARATION, xml_reply};
use super::forward;
use super::headers::{call_for_origin, may_change_a_read, strip_connection_headers};
use super::request::S3Request;
use crate::s3::{MAX_XML_BYTES, OriginRefusal, Payload, S3Service, xml};
use crate::settings::ServerSettings;

/// A listing of objects, whole.
#[derive(Clone)]
pub(super) struct ListingReply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub document: Bytes,
}

impl ListingItem for ListingReply {
    fn objects(&self) -> Vec<(Arc<str>, ObjectInfo)> {
        let objects = xml::objects_in_listing(&self.document).unwrap_or_default();
        objects.into_iter().map(|(key, info)| (key.into(), info)).collect()
    }

    fn size(&self) -> usize {
        self.document.len() + 100 * self.headers.len()
    }
}

/// Answers a listing of objects or versions with what `send` gets. The cache retries it, and learns from it.
pub(super) async fn list_objects<F>(
    store: &Store,
    request: &S3Request,
    send: impl Fn(S3Request) -> F + Send + 'static,
) -> S3Result<Response<Payload>>
where
    F: Future<Output = lakecache::Result<ListingReply>> + Send + 'static,
{
    let options: Vec<_> = request.headers.iter().filter(|(name, _)| may_change_a_read(name)).collect();
    let identity = format!("{} {options:?}", request.query.canonical());
    let owned = request.clone();
    let send = move || stream::once(send(owned.clone())).boxed();
    let replies = store.list_with(request.query.get("prefix").unwrap_or_default(), identity, send);
    let ListingReply { status, headers, document } = replies.try_collect::<Vec<_>>().await?.remove(0);
    let mut response = Response::new(Payload::Whole(document));
    *response.status_mut() = status;
    *response.headers_mut() = headers;
    Ok(response)
}

/// Sends a client's listing to the origin once.
pub(super) async fn list_at_origin(
    service: S3Service,
    request: S3Request,
) -> lakecache::Result<ListingReply> {
    let failure = |kind, cause: &dyn std::fmt::Display| {
        Error::new(kind, format!("cannot list {}: {cause}", service.name(&request.bucket)))
    };
    let call =
        call_for_origin(&request).map_err(|error| failure(ErrorKind::InvalidSetting, &error.message))?;
    let (mut head, body) = service.send(&call, Payload::EMPTY).await?.into_parts();
    let document =
        body.into_bytes(MAX_XML_BYTES).await.map_err(|error| failure(ErrorKind::Unavailable, &error))?;
    if !head.status.is_success() {
        let refusal = OriginRefusal { status: head.status, headers: head.headers, body: document };
        return Err(failure(refusal.kind(), &refusal)
            .with_throttling(refusal.is_throttling())
            .with_source(refusal));
    }
    strip_connection_headers(&mut head.headers);
    Ok(ListingReply { status: head.status, headers: head.headers, document })
}

/// ListBuckets: the origin's that are allowed, and the mounts.
pub(super) async fn list_buckets(
    buckets: &Buckets,
    client: Option<&Client>,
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
        let own = client.map(|client| client.own_service(service)).transpose()?.flatten();
        let response = forward::send(own.unwrap_or(service), request, settings).await?;
        buckets.count_service_request();
        let sees_all = settings.allowed_buckets().is_empty()
            && client.is_none_or(|client| client.config.read.cover_everything());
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
    created.retain(|name, _| client.is_none_or(|client| may_see_bucket(&client.config, name)));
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
