//! Forwards the read-only calls that the cache cannot answer. The origin's reply streams back unchanged.

use futures::stream::{StreamExt, TryStreamExt};
use http::{Method, Response, StatusCode};
use lakecache::{Counter, ObjectInfo, Settings, Store};

use super::error::{Code, S3Error, S3Result};
use super::headers::{call_for_origin, strip_connection_headers};
use super::listing;
use super::request::S3Request;
use crate::s3::{self, Payload, S3Service};

/// `bypass` is why the cache is bypassed, if the call reads an object.
pub(super) async fn read(
    service: &S3Service,
    store: &Store,
    request: &S3Request,
    bypass: Option<Counter>,
    settings: &Settings,
) -> S3Result<Response<Payload>> {
    let lists_versions =
        request.method == Method::GET && request.key.is_empty() && request.query.has("versions");
    if request.is_listing() || lists_versions {
        call_for_origin(request)?;
        let service = service.clone();
        let send = move |request| listing::list_at_origin(service.clone(), request);
        return listing::list_objects(store, request, send).await;
    }
    store.count(Counter::OriginRequests, 1);
    let response = send(service, request, settings).await?;
    let succeeded = response.status().is_success();
    let Some(reason) = bypass else { return Ok(response) };
    store.count(reason, 1);
    if !request.query.has("versionId") {
        match response.status() {
            StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => {
                store.observe(&request.key, &ObjectInfo::default())
            }
            _ => s3::describe_reply(&response).iter().for_each(|info| store.observe(&request.key, info)),
        }
    }
    let store = store.clone();
    let count = move |piece: &bytes::Bytes| {
        store.count(Counter::OriginBytes, piece.len() as u64);
        store.count(Counter::RemoteReadBytes, piece.len() as u64);
    };
    Ok(response.map(|body| match body {
        Payload::Stream(pieces) if succeeded => Payload::Stream(pieces.inspect_ok(count).boxed()),
        other => other,
    }))
}

/// Asks the origin directly if the cache's `error` differs from what the origin would have told the client.
pub(super) async fn after_cache_error(
    service: &S3Service,
    store: &Store,
    request: &S3Request,
    error: S3Error,
    settings: &Settings,
) -> S3Result<Response<Payload>> {
    if error.cause::<s3::UnknownLength>().is_some() {
        return read(service, store, request, Some(Counter::BypassUnversioned), settings).await;
    }
    // The reply to a HEAD has no body to say whether the key, the version or the bucket is missing.
    let is_vague =
        |refusal: &s3::OriginRefusal| refusal.status == StatusCode::NOT_FOUND && refusal.body.is_empty();
    if request.method == Method::GET && error.cause().is_some_and(is_vague) {
        return read(service, store, request, None, settings).await;
    }
    Err(error)
}

/// Sends a request that has no body and changes nothing.
pub(super) async fn send(
    service: &S3Service,
    request: &S3Request,
    settings: &Settings,
) -> S3Result<Response<Payload>> {
    let call = call_for_origin(request)?;
    let attempts = service.read(&call);
    let response = tokio::time::timeout(settings.origin_timeout_seconds(), attempts).await;
    let late =
        |_| Code::ServiceUnavailable.because("the origin did not answer within origin_timeout_seconds");
    let mut response = response.map_err(late)??;
    strip_connection_headers(response.headers_mut());
    Ok(response)
}
