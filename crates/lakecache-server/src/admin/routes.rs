//! Authenticates each admin request, and dispatches it to its route.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::header::{ALLOW, AUTHORIZATION, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use percent_encoding::percent_decode_str;
use ring::digest::{SHA256, digest};
use serde::de::DeserializeOwned;
use subtle::ConstantTimeEq;

use super::messages::{Setting, counters};
use super::reply::{self, ApiError, Reply};
use super::{Node, REQUEST_TIMEOUT, TOKEN_VARIABLE, contents, health, metrics, page, status};
use crate::browser_guard;

const MAX_BODY_BYTES: usize = 64 << 10;

/// `other_user` is why the client may not use a node without a token, if it may not.
pub(super) async fn answer(node: &Node, request: Request<Incoming>, other_user: Option<&str>) -> Reply {
    let path = request.uri().path();
    match &node.token {
        Some(token) if path != "/readyz" && !has_token(request.headers(), token) => unauthorized(path),
        None if let Some(reason) = other_user.filter(|_| path != "/readyz") => {
            let message = format!(
                "an admin API without a token serves only its own user and root, but {reason}. To let others \
                 in, set {TOKEN_VARIABLE} on the node"
            );
            ApiError(StatusCode::FORBIDDEN, message).into()
        }
        None if let Err(reason) = browser_guard::check_local(request.headers(), &[]) => {
            ApiError(StatusCode::FORBIDDEN, reason.to_owned()).into()
        }
        _ => route(node, request).await.unwrap_or_else(Reply::from),
    }
}

fn has_token(headers: &HeaderMap, token: &str) -> bool {
    let given = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    // Digests are compared, so that the time taken does not tell the token's length either.
    let hash = |text: &str| digest(&SHA256, text.as_bytes());
    given.is_some_and(|(scheme, given)| {
        scheme.eq_ignore_ascii_case("bearer")
            && hash(given.trim()).as_ref().ct_eq(hash(token).as_ref()).into()
    })
}

fn unauthorized(path: &str) -> Reply {
    // The page holds no data. It asks for the token, and sends it with its own requests.
    let mut reply = match path {
        "/" => page::reply(),
        _ => reply::text(&format!(
            "this node needs its {TOKEN_VARIABLE}, sent as `Authorization: Bearer TOKEN`"
        )),
    };
    *reply.status_mut() = StatusCode::UNAUTHORIZED;
    reply.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    reply
}

async fn route(node: &Node, request: Request<Incoming>) -> Result<Reply, ApiError> {
    let (head, body) = request.into_parts();
    let cache = &node.cache;
    let path = head.uri.path();
    let method = if head.method == Method::HEAD { "GET" } else { head.method.as_str() };
    if let Some(name) = path.strip_prefix("/api/config/") {
        let name = percent_decode_str(name).decode_utf8_lossy();
        match method {
            "GET" => {}
            "PUT" => change_setting(node, &name, body).await?,
            _ => return Ok(not_allowed(path, "GET, HEAD, PUT")),
        }
        return Ok(reply::json(&Setting::from(cache.settings().describe(&name)?)));
    }
    Ok(match (method, path) {
        ("GET", "/") => page::reply(),
        ("GET", "/readyz") if node.is_stopping() => {
            ApiError(StatusCode::SERVICE_UNAVAILABLE, "the node is stopping".to_owned()).into()
        }
        ("GET", "/readyz") if cache.is_ready() => reply::text("ready"),
        ("GET", "/readyz") => {
            ApiError(StatusCode::SERVICE_UNAVAILABLE, "the disk index is loading".to_owned()).into()
        }
        ("GET", "/metrics") => reply::whole(metrics::CONTENT_TYPE, metrics::render(node)),
        ("GET", "/api/stats") => reply::json(&counters(&cache.stats())),
        ("GET", "/api/traffic") => reply::json(&node.traffic()),
        ("GET", "/api/health") => reply::json(&health::check(node, &node.traffic())),
        ("GET", "/api/space") => reply::json(&node.space.get(cache).await?),
        ("GET", "/api/advice") => reply::json(&status::advice(cache).await),
        ("GET", "/api/status") => {
            reply::json(&status::gather(node, status::advice(cache).await, head.uri.query()))
        }
        ("GET", "/api/config") => {
            let rows = cache.settings().list().into_iter().map(|row| (row.name, Setting::from(row)));
            reply::json(&rows.collect::<BTreeMap<_, _>>())
        }
        ("POST", "/api/flush") => {
            cache.flush().await;
            reply::text("flushed")
        }
        ("POST", "/api/warm") => contents::warm(node, read_json(path, body).await?).await?,
        ("POST", "/api/evict") => contents::evict(node, read_json(path, body).await?).await?,
        ("POST", "/api/drain") => contents::drain(node).await?,
        (_, "/api/drain" | "/api/flush" | "/api/warm" | "/api/evict") => not_allowed(path, "POST"),
        (
            _,
            "/" | "/readyz" | "/metrics" | "/api/stats" | "/api/traffic" | "/api/advice" | "/api/status"
            | "/api/config" | "/api/health" | "/api/space",
        ) => not_allowed(path, "GET, HEAD"),
        _ => ApiError(StatusCode::NOT_FOUND, format!("the admin API has no route {path}")).into(),
    })
}

fn not_allowed(path: &str, methods: &'static str) -> Reply {
    let mut reply = Reply::from(ApiError(StatusCode::METHOD_NOT_ALLOWED, format!("{path} takes {methods}")));
    reply.headers_mut().insert(ALLOW, HeaderValue::from_static(methods));
    reply
}

async fn change_setting(node: &Node, name: &str, body: Incoming) -> Result<(), ApiError> {
    let before = node.cache.settings().describe(name)?;
    let value = String::from_utf8(read_body(name, body).await?.into())
        .map_err(|_| ApiError(StatusCode::BAD_REQUEST, format!("the value for {name} is not UTF-8 text")))?;
    // Shrinking frees memory on the calling thread.
    let cache = node.cache.clone();
    let spelled = name.to_owned();
    tokio::task::spawn_blocking(move || cache.set(&spelled, &value)).await.map_err(|error| {
        ApiError(StatusCode::INTERNAL_SERVER_ERROR, format!("changing {name} failed: {error}"))
    })??;
    let to = node.cache.settings().get(name)?;
    tracing::info!(
        setting = before.name,
        from = before.value,
        to,
        "changed a setting until the next restart"
    );
    Ok(())
}

async fn read_body(purpose: &str, body: Incoming) -> Result<Bytes, ApiError> {
    match tokio::time::timeout(REQUEST_TIMEOUT, Limited::new(body, MAX_BODY_BYTES).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<http_body_util::LengthLimitError>() => Err(ApiError(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body for {purpose} is over {MAX_BODY_BYTES} bytes"),
        )),
        Ok(Err(error)) => {
            Err(ApiError(StatusCode::BAD_REQUEST, format!("cannot read the body for {purpose}: {error}")))
        }
        Err(_) => {
            Err(ApiError(StatusCode::REQUEST_TIMEOUT, format!("the body for {purpose} did not arrive")))
        }
    }
}

async fn read_json<T: DeserializeOwned>(path: &str, body: Incoming) -> Result<T, ApiError> {
    serde_json::from_slice(&read_body(path, body).await?)
        .map_err(|error| ApiError(StatusCode::BAD_REQUEST, format!("bad JSON for {path}: {error}")))
}
