//! A request's body on its way to the origin.
//!
//! A small one is checked before any of it is sent. A large one streams, with its last piece held
//! back until every check has passed: the origin then sees a body cut short, and stores nothing.

use std::io;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use futures::stream::{self, StreamExt, TryStreamExt};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use http::{HeaderMap, HeaderValue};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use super::{AWS_CHUNKED, DECODED_LENGTH, TRAILER, UNSIGNED_CHUNKS, Upload};
use crate::endpoint::error::{Code, S3Error, S3Result};
use crate::s3::sigv4::{CONTENT_SHA256, Hex, UNSIGNED_PAYLOAD};
use crate::s3::{MAX_XML_BYTES, Payload};

/// The largest body that is read before it is sent.
const SMALL_BYTES: u64 = 256 << 10;
/// The size of our own chunks. S3 wants at least 8 KiB and MinIO at most 16 MiB.
const CHUNK_BYTES: u64 = 1 << 20;

/// What the task that waits for the origin's answer knows of a streamed body.
pub(in crate::endpoint) struct Progress {
    /// When the origin last took a piece.
    pub last_sent_at: Mutex<Instant>,
    /// Why the body was cut short, if the client caused that. Then nothing was stored.
    pub failure: Mutex<Option<S3Error>>,
}

impl Progress {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { last_sent_at: Mutex::new(Instant::now()), failure: Mutex::new(None) })
    }
}

pub(super) fn document_too_large() -> S3Error {
    Code::MaxMessageLengthExceeded.because(format!("this call's body can have at most {MAX_XML_BYTES} bytes"))
}

fn header(text: &str) -> HeaderValue {
    HeaderValue::from_str(text).expect("digests and header names are ASCII")
}

/// The body to send. Adds the headers that describe it.
pub(in crate::endpoint) async fn into_payload(
    mut upload: Upload,
    headers: &mut HeaderMap,
    progress: Arc<Progress>,
) -> S3Result<Payload> {
    if let Some(length) = upload.length.filter(|length| *length > SMALL_BYTES) {
        return Ok(into_stream(upload, length, headers, progress));
    }
    let mut body = BytesMut::with_capacity(upload.length.unwrap_or_default() as usize);
    while let Some(data) = upload.next().await? {
        if upload.received > SMALL_BYTES {
            return Err(Code::MissingContentLength.because("a body of this size needs a Content-Length"));
        }
        body.extend_from_slice(&data);
    }
    Ok(Payload::Whole(describe_whole(upload, body.freeze(), headers)))
}

/// The whole of a document that the node must read. `budget` has a permit for each byte.
pub(in crate::endpoint) async fn into_document(
    mut upload: Upload,
    headers: &mut HeaderMap,
    budget: &Arc<Semaphore>,
) -> S3Result<(Bytes, OwnedSemaphorePermit)> {
    let reserve = |bytes: usize| {
        let permit = budget.clone().try_acquire_many_owned(bytes as u32);
        permit.map_err(|_| Code::SlowDown.because("too many batch deletes are under way"))
    };
    let mut body = BytesMut::new();
    let mut permit = reserve(0)?;
    while let Some(data) = upload.next().await? {
        if upload.received > MAX_XML_BYTES as u64 {
            return Err(document_too_large());
        }
        permit.merge(reserve(data.len())?);
        body.extend_from_slice(&data);
    }
    Ok((describe_whole(upload, body.freeze(), headers), permit))
}

fn describe_whole(upload: Upload, body: Bytes, headers: &mut HeaderMap) -> Bytes {
    let hash = upload.sha256.map_or_else(|| Hex::sha256(&body).as_str().to_owned(), |(checked, _)| checked);
    headers.insert(CONTENT_SHA256, header(&hash));
    headers.insert(CONTENT_LENGTH, body.len().into());
    if let Some(trailer) = upload.trailer {
        headers.insert(&trailer.name, header(&trailer.value()));
    }
    body
}

/// A checksum in a trailer is forwarded as a trailer, because the origin keeps it and multipart uploads need it.
fn into_stream(upload: Upload, length: u64, headers: &mut HeaderMap, progress: Arc<Progress>) -> Payload {
    if let Some(trailer) = &upload.trailer {
        let framing = |size: u64| if size == 0 { 0 } else { format!("{size:x}\r\n\r\n").len() as u64 };
        let chunks = length / CHUNK_BYTES * framing(CHUNK_BYTES) + framing(length % CHUNK_BYTES);
        headers.insert(CONTENT_LENGTH, (length + chunks + last_chunk(&upload).len() as u64).into());
        headers.insert(DECODED_LENGTH, length.into());
        headers.insert(CONTENT_SHA256, HeaderValue::from_static(UNSIGNED_CHUNKS));
        headers.insert(TRAILER, header(trailer.name.as_str()));
        let own = headers.get(CONTENT_ENCODING).map(HeaderValue::as_bytes);
        let encodings = own.into_iter().chain([AWS_CHUNKED.as_bytes()]).collect::<Vec<_>>().join(&b',');
        headers.insert(CONTENT_ENCODING, HeaderValue::from_bytes(&encodings).expect("it joins valid values"));
    } else {
        headers.insert(CONTENT_LENGTH, length.into());
        headers.insert(
            CONTENT_SHA256,
            header(upload.sha256.as_ref().map_or(UNSIGNED_PAYLOAD, |(hash, _)| hash)),
        );
    }
    let batches =
        stream::try_unfold((Box::new(upload), progress), move |(mut upload, progress)| async move {
            if upload.received == length {
                return Ok(None);
            }
            match next_batch(&mut upload, length).await {
                Ok(batch) => {
                    *progress.last_sent_at.lock() = Instant::now();
                    Ok(Some((stream::iter(batch).map(Ok), (upload, progress))))
                }
                Err(error) => {
                    *progress.failure.lock() = Some(error);
                    Err(io::Error::other("the client's body is broken"))
                }
            }
        });
    Payload::Stream(batches.try_flatten().boxed())
}

/// The next data, with its framing if there is a trailer.
async fn next_batch(upload: &mut Upload, length: u64) -> S3Result<Vec<Bytes>> {
    let mut offset = upload.received;
    let mut data = upload.next().await?.unwrap_or_default();
    if upload.received == length {
        // Reads on to the end, where the checks are. More data would be an error.
        upload.next().await?;
    }
    if upload.trailer.is_none() {
        return Ok(vec![data]);
    }
    let mut batch = Vec::with_capacity(4);
    while !data.is_empty() {
        let end = length.min((offset + 1).next_multiple_of(CHUNK_BYTES));
        if offset.is_multiple_of(CHUNK_BYTES) {
            batch.push(format!("{:x}\r\n", end - offset).into());
        }
        let taken = (end - offset).min(data.len() as u64);
        batch.push(data.split_to(taken as usize));
        offset += taken;
        if offset == end {
            batch.push(Bytes::from_static(b"\r\n"));
        }
    }
    if offset == length {
        batch.push(last_chunk(upload).into());
    }
    Ok(batch)
}

fn last_chunk(upload: &Upload) -> String {
    let line = upload.trailer.as_ref().map(|trailer| format!("{}:{}\r\n", trailer.name, trailer.value()));
    format!("0\r\n{}\r\n", line.unwrap_or_default())
}
