//! Caches the objects that are uploaded through the endpoint, with PUT or in parts.
//!
//! Only what a GET would return is cached: the decoded body of an upload whose headers are all known to leave it as
//! it is. That rules out customers' keys, appends, copies and forms. A multipart upload is cached if all of its
//! calls came through this node, and its last call names the parts by the ETags that the origin gave them here.

use std::sync::Arc;

use http::header::{CONTENT_ENCODING, ETAG, RANGE};
use http::{HeaderMap, Method};
use lakecache::{Store, WriteBuffer};
use parking_lot::Mutex;

use super::headers::{may_change_a_read, text};
use super::multiparts::{Multipart, Multiparts, UploadKey};
use super::request::S3Request;
use super::upload::Upload;
use crate::s3::{Payload, xml};

/// The starts of the `x-amz-` headers that change neither an object's bytes nor whether a GET returns them.
const HARMLESS_HEADERS: [&str; 13] = [
    "acl",
    "checksum-",
    "expected-bucket-owner",
    "grant-",
    "mp-object-size",
    "object-lock-",
    "request-payer",
    "sdk-checksum-algorithm",
    "server-side-encryption-aws-kms-key-id",
    "server-side-encryption-bucket-key-enabled",
    "server-side-encryption-context",
    "tagging",
    "website-redirect-location",
];

/// The upload's stream appends to the buffer, and the task that gets the origin's reply takes it.
type BodyCopy = Arc<Mutex<Option<WriteBuffer>>>;

/// What one call adds to the cache if the origin accepts it.
pub(super) enum WriteFill {
    Put(BodyCopy),
    /// The key's id is not known yet.
    Create(Arc<Multiparts>, UploadKey, Box<WriteBuffer>),
    Part(Arc<Multiparts>, UploadKey, u32, BodyCopy),
    /// The last call of a multipart upload, whose document has not been read yet.
    Complete(Box<Multipart>),
    Completed(Box<WriteBuffer>),
}

impl WriteFill {
    /// Call this before the body is read. `None` if the call adds nothing.
    pub fn begin(
        uploads: &Arc<Multiparts>,
        store: &Store,
        request: &S3Request,
        body: &mut Upload,
    ) -> Option<Self> {
        if request.key.is_empty() {
            return None;
        }
        let is_plain = has_only_harmless_headers(&request.headers);
        let new_buffer = |length| is_plain.then(|| WriteBuffer::new(store, &request.key, length))?;
        let id = request.query.get("uploadId");
        let key = UploadKey {
            bucket: request.bucket.clone(),
            key: request.key.clone(),
            id: id.unwrap_or_default().to_owned(),
        };
        match (&request.method, id) {
            (&Method::PUT, None) if request.has_only(&[]) => {
                Some(Self::Put(copy_body(new_buffer(body.declared_length())?, body)))
            }
            (&Method::POST, None) if request.query.has("uploads") && request.has_only(&["uploads"]) => {
                Some(Self::Create(uploads.clone(), key, Box::new(new_buffer(0)?)))
            }
            (&Method::PUT, Some(_)) => {
                let number = request.query.get("partNumber")?.parse().ok()?;
                let keeps_bytes = uploads.begin_part(&key, number)?;
                let mut buffer = new_buffer(body.declared_length())
                    .filter(|_| request.has_only(&["uploadId", "partNumber"]))?;
                if !keeps_bytes {
                    buffer.discard();
                }
                Some(Self::Part(uploads.clone(), key, number, copy_body(buffer, body)))
            }
            (&Method::POST | &Method::DELETE, Some(_)) => {
                let upload = uploads.remove(&key)?;
                let completes = request.method == Method::POST && is_plain && request.has_only(&["uploadId"]);
                completes.then(|| Self::Complete(Box::new(upload)))
            }
            _ => None,
        }
    }

    /// Call this with the body that goes to the origin.
    pub fn with_payload(self, payload: &Payload) -> Option<Self> {
        match (self, payload) {
            (Self::Complete(upload), Payload::Whole(document)) => {
                Some(Self::Completed(Box::new(upload.join(document)?)))
            }
            (Self::Complete(_), _) => None,
            (other, _) => Some(other),
        }
    }

    /// Call this with the origin's reply, if that says that the call succeeded.
    pub async fn acknowledged(self, headers: &HeaderMap, document: &[u8]) {
        let header = |name: &str| text(headers, name).map(str::to_owned);
        let version_id = header("x-amz-version-id");
        match self {
            Self::Put(copy) => {
                let Some(buffer) = copy.lock().take() else { return };
                buffer.commit(header(ETAG.as_str()), version_id).await;
            }
            Self::Create(uploads, key, object) => {
                if let Some(id) = xml::text_at(document, "InitiateMultipartUploadResult/UploadId") {
                    uploads.create(UploadKey { id, ..key }, *object);
                }
            }
            Self::Part(uploads, key, number, copy) => {
                if let Some((buffer, etag)) = copy.lock().take().zip(text(headers, ETAG)) {
                    uploads.add_part(&key, number, etag, buffer);
                }
            }
            Self::Complete(_) => {}
            Self::Completed(buffer) => {
                buffer.commit(xml::text_at(document, "CompleteMultipartUploadResult/ETag"), version_id).await;
            }
        }
    }
}

fn copy_body(buffer: WriteBuffer, body: &mut Upload) -> BodyCopy {
    let copy = Arc::new(Mutex::new(Some(buffer)));
    // The connection to the origin may keep the body's stream after a refusal, but must not keep the copy.
    let weak = Arc::downgrade(&copy);
    body.inspect(move |data| {
        if let Some(copy) = weak.upgrade()
            && let Some(buffer) = &mut *copy.lock()
        {
            buffer.append(data);
        }
    });
    copy
}

fn has_only_harmless_headers(headers: &HeaderMap) -> bool {
    headers.iter().all(|(name, value)| match name.as_str().strip_prefix("x-amz-") {
        Some("storage-class") => value.to_str().is_ok_and(|class| !WriteBuffer::is_archive_class(class)),
        Some("server-side-encryption") => true,
        Some(rest) if HARMLESS_HEADERS.iter().any(|start| rest.starts_with(start)) => true,
        // Some stores decompress an encoded object for a GET, and some write at the offset of a range.
        _ if name == CONTENT_ENCODING || name == RANGE => false,
        _ => !may_change_a_read(name) || name.as_str().contains("-meta-"),
    })
}
