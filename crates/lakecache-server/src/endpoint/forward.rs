//! Reading calls that the cache cannot answer go to the origin, and its reply streams back unchanged.

use futures::stream::{StreamExt, TryStreamExt};
use http::{Response, StatusCode};
use lakecache::{Counter, ErrorKind, ObjectInfo, Settings, Store};

use super::error::{Code, S3Result};
use super::headers::{for_origin, strip_connection_headers};
use super::listing;
use super::request::S3Request;
use crate::s3::{self, Call, Payload, S3Service};

/// `bypass` is why the cache was passed by, if the call reads an object.
pub(super) async fn read(
    service: &S3Service,
    store: &Store,
    request: &S3Request,
    bypass: Option<Counter>,
    settings: &Settings,
) -> S3Result<Response<Payload>> {
    let response = send(service, request, settings).await?;
    let succeeded = response.status().is_success();
    let Some(reason) = bypass else {
        let lists = request.is_listing() || (request.key.is_empty() && request.query.has("versions"));
        let observed = |body| listing::observe_stream(store.clone(), request, body);
        return Ok(if lists && succeeded { response.map(observed) } else { response });
    };
    store.count(reason, 1);
    store.count(Counter::OriginRequests, 1);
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

/// Sends a request that has no body and changes nothing. The client retries what the origin refuses; we
/// retry only a lost connection, once, since the one from our pool may have been stale.
pub(super) async fn send(
    service: &S3Service,
    request: &S3Request,
    settings: &Settings,
) -> S3Result<Response<Payload>> {
    let (method, headers) = (request.method.clone(), for_origin(&request.headers));
    let call = Call { method, bucket: &request.bucket, key: &request.key, query: &request.query, headers };
    let attempts = async {
        match service.send(&call, Payload::EMPTY).await {
            Err(error) if error.kind() == ErrorKind::Unavailable => service.send(&call, Payload::EMPTY).await,
            outcome => outcome,
        }
    };
    let response = tokio::time::timeout(settings.origin_timeout_seconds(), attempts).await;
    let late =
        |_| Code::ServiceUnavailable.because("the origin did not answer within origin_timeout_seconds");
    let mut response = response.map_err(late)??;
    strip_connection_headers(response.headers_mut());
    Ok(response)
}
