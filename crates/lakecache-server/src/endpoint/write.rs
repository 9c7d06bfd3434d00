//! Forwards writes to the origin, and invalidates what they change.
//!
//! Each key that a call can change gets a `WriteGuard` before the call is sent. The guards finish before the
//! client can learn the outcome. If the outcome is unknown they are dropped, and the keys are checked on every read.

use std::io;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use futures::channel::mpsc;
use futures::{SinkExt, StreamExt};
use http::header::CONTENT_LENGTH;
use http::{HeaderMap, Method, Response, StatusCode};
use lakecache::{Counter, Store, WriteGuard};
use tokio::sync::{Semaphore, oneshot};

use super::authorize::check_write;
use super::clients::Client;
use super::error::{Code, S3Result};
use super::headers::{call_for_origin, strip_connection_headers};
use super::multiparts::Multiparts;
use super::request::{S3Request, parse_source};
use super::socket::ConnectionState;
use super::upload::{Progress, Upload, into_document, into_payload};
use super::write_fill::WriteFill;
use crate::s3::{Call, MAX_XML_BYTES, ORIGIN_IDLE_TIMEOUT, Payload, S3Service, xml};

/// Ten times what S3 allows in one batch delete.
const MAX_BATCH_KEYS: usize = 10_000;

/// A PUT, POST or DELETE.
pub(super) struct Write {
    pub service: S3Service,
    pub store: Store,
    pub request: S3Request,
    /// `None` on a node without keys.
    pub client: Option<Arc<Client>>,
    /// The key that a form names in its body.
    pub form_key: Option<String>,
    /// Keeps the connection counted against `max_connections` while the write outlives it.
    pub connection: Arc<ConnectionState>,
}

impl Write {
    pub async fn run(
        self,
        mut upload: Upload,
        document_budget: &Arc<Semaphore>,
        multiparts: &Arc<Multiparts>,
    ) -> S3Result<Response<Payload>> {
        let Call { mut headers, unsigned_headers, .. } = call_for_origin(&self.request)?;
        let progress = Progress::new();
        let fill = WriteFill::begin(multiparts, &self.store, &self.request, &mut upload);
        let (body, keys, permit) = if self.request.method == Method::POST && self.request.query.has("delete")
        {
            let (document, permit) = into_document(upload, &mut headers, document_budget).await?;
            let keys = keys_to_delete(&document)?;
            if let Some(client) = &self.client {
                keys.iter().try_for_each(|key| check_write(&client.config, &self.request.bucket, key))?;
            }
            (Payload::Whole(document), keys, Some(permit))
        } else {
            let keys = self.changed_keys()?;
            (into_payload(upload, &mut headers, progress.clone()).await?, keys, None)
        };
        let fill = fill.and_then(|fill| fill.with_payload(&body));
        let (reply, replied) = oneshot::channel();
        // A task of its own learns the outcome even if the client leaves.
        tokio::spawn(async move {
            let Self { service, store, request, connection: _connection, .. } = self;
            let _permit = permit;
            let method = request.method.clone();
            store.count(Counter::OriginRequests, 1);
            let guards = keys.iter().map(|key| store.begin_write(key)).collect();
            let call = Call::new(method, &request.bucket, &request.key, &request.query);
            let call = Call { headers, unsigned_headers, ..call };
            match send(&service, &call, body, &progress).await {
                Ok(response) => relay_reply(response, guards, fill, reply).await,
                Err(error) => {
                    drop(fill);
                    let client_error = progress.failure.lock().take();
                    finish_guards(guards, client_error.is_some()).await;
                    let _ = reply.send(Err(client_error.unwrap_or(error)));
                }
            }
        });
        replied.await.unwrap_or_else(|_| Err(Code::InternalError.because("the write was interrupted")))
    }

    /// The objects whose bytes or headers the call can change.
    fn changed_keys(&self) -> S3Result<Vec<String>> {
        let request = &self.request;
        let starts_upload =
            request.method == Method::POST && request.query.has("uploads") && request.has_only(&["uploads"]);
        let has = |name| request.query.get(name).is_some_and(|value| !value.is_empty());
        let within_upload = has("uploadId")
            && request.has_only(&["uploadId", "partNumber"])
            && (request.method == Method::DELETE || (request.method == Method::PUT && has("partNumber")));
        if request.key.is_empty() || !request.is_write() || starts_upload || within_upload {
            return Ok(self.form_key.iter().cloned().collect());
        }
        let mut keys = vec![request.key.clone()];
        for source in request.rename_sources() {
            // Clients name the source both with and without its bucket.
            keys.extend(parse_source(source).ok().map(|(_, key)| key));
            let whole = source.to_str().ok().and_then(crate::s3::uri::decode_path);
            keys.extend(whole.map(|key| key.trim_start_matches('/').to_owned()));
        }
        Ok(keys)
    }
}

fn keys_to_delete(document: &[u8]) -> S3Result<Vec<String>> {
    let mut keys = Vec::new();
    // Parsers differ on the text of a key that has elements inside it.
    let mut has_nested_key = false;
    let parsed = xml::walk(document, |path, text| {
        let path = path.to_ascii_lowercase();
        has_nested_key |= path.contains("/key/");
        if path.ends_with("/key") && keys.len() <= MAX_BATCH_KEYS {
            keys.push(text.to_owned());
        }
    });
    match parsed.filter(|()| !has_nested_key) {
        None => Err(Code::MalformedXML.because("the list of objects to delete is not well-formed XML")),
        Some(()) if keys.len() > MAX_BATCH_KEYS => {
            Err(Code::MalformedXML.because(format!("one call can delete at most {MAX_BATCH_KEYS} objects")))
        }
        Some(()) => Ok(keys),
    }
}

/// Waits for the reply. It times out only once the origin has taken no data for `ORIGIN_IDLE_TIMEOUT`.
async fn send(
    service: &S3Service,
    call: &Call<'_>,
    body: Payload,
    progress: &Progress,
) -> S3Result<Response<Payload>> {
    let mut response = std::pin::pin!(service.send(call, body));
    loop {
        let last_sent_at = *progress.last_sent_at.lock();
        match tokio::time::timeout_at(last_sent_at + ORIGIN_IDLE_TIMEOUT, &mut response).await {
            Ok(response) => return Ok(response?),
            Err(_) if *progress.last_sent_at.lock() > last_sent_at => {}
            Err(_) => {
                return Err(Code::ServiceUnavailable
                    .because("the origin did not answer, and may have made the write"));
            }
        }
    }
}

/// Passes the origin's reply on, and finishes the guards before the part of it that tells the outcome.
async fn relay_reply(
    mut response: Response<Payload>,
    guards: Vec<WriteGuard>,
    fill: Option<WriteFill>,
    reply: oneshot::Sender<S3Result<Response<Payload>>>,
) {
    strip_connection_headers(response.headers_mut());
    if (guards.is_empty() && fill.is_none()) || response.status() != StatusCode::OK {
        drop(fill);
        // After a 5xx, from a gateway above all, the write may yet happen.
        finish_guards(guards, !response.status().is_server_error()).await;
        let _ = reply.send(Ok(response));
        return;
    }
    // A copy or the end of a multipart upload answers 200 at once. Its outcome is in the body.
    let (head, mut body) = response.into_parts();
    if head.headers.contains_key(CONTENT_LENGTH) {
        let document = body.into_bytes(2 * MAX_XML_BYTES).await;
        let success = document.as_ref().ok().filter(|document| !is_error(document));
        finish(guards, fill, &head.headers, success).await;
        let lost = |error| {
            Code::ServiceUnavailable.because(format!("the origin's answer to a write was lost: {error}"))
        };
        let _ = reply.send(
            document.map(|document| Response::from_parts(head, Payload::Whole(document))).map_err(lost),
        );
        return;
    }
    // That can take minutes, in which the origin sends spaces. They are passed on, so that the client does not time out.
    let headers = head.headers.clone();
    let (mut client, pieces) = mpsc::channel(1);
    let _ = reply.send(Ok(Response::from_parts(head, Payload::Stream(pieces.boxed()))));
    let mut held = BytesMut::new();
    let document = loop {
        match body.next().await {
            Some(Ok(piece)) if held.len() + piece.len() <= 2 * MAX_XML_BYTES => {
                held.extend_from_slice(&piece)
            }
            Some(Ok(_)) => break Err(io::Error::other("the origin's answer is too long")),
            Some(Err(error)) => break Err(error),
            None => break Ok(held.freeze()),
        }
        if is_preamble(&held) && client.try_send(Ok(Bytes::copy_from_slice(&held))).is_ok() {
            held.clear();
        }
    };
    let success = document.as_ref().ok().filter(|document| !is_preamble(document) && !is_error(document));
    finish(guards, fill, &headers, success).await;
    let _ = client.send(document).await;
}

/// `success` is the body of a 200 reply, unless that was lost or is an error.
async fn finish(
    guards: Vec<WriteGuard>,
    fill: Option<WriteFill>,
    headers: &HeaderMap,
    success: Option<&Bytes>,
) {
    finish_guards(guards, success.is_some()).await;
    if let Some((fill, document)) = fill.zip(success) {
        fill.acknowledged(headers, document).await;
    }
}

async fn finish_guards(guards: Vec<WriteGuard>, outcome_is_known: bool) {
    if outcome_is_known {
        futures::future::join_all(guards.into_iter().map(WriteGuard::finish)).await;
    }
}

/// Whether this is nothing but spaces, and perhaps the XML declaration.
fn is_preamble(bytes: &[u8]) -> bool {
    match bytes.trim_ascii() {
        [] => true,
        [b'<', b'?', inside @ .., b'?', b'>'] => !inside.contains(&b'<'),
        _ => false,
    }
}

fn is_error(document: &[u8]) -> bool {
    xml::text_at(document, "Error").is_some()
}
