//! Keeps the parts of the multipart uploads that began through this node, until they are completed or abandoned.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use lakecache::WriteBuffer;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::s3::xml;

/// How many multipart uploads are followed at one time. Further ones are not cached.
const MAX_UPLOADS: usize = 1024;

/// S3's own limit.
const MAX_PARTS: usize = 10_000;

/// The longest upload id and ETag that are kept.
const MAX_ID_BYTES: usize = 1024;

/// An upload with no call for this long is taken to be abandoned, and its parts are freed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct UploadKey {
    pub bucket: String,
    pub key: String,
    pub id: String,
}

struct Part {
    etag: String,
    buffer: WriteBuffer,
}

pub(super) struct Multipart {
    /// Empty until the upload completes, and discarded once a part has found no room.
    object: WriteBuffer,
    parts: HashMap<u32, Part>,
    last_call: Instant,
}

impl Multipart {
    /// Joins the parts that a CompleteMultipartUpload document lists. `None` unless they are all here, in order.
    pub fn join(mut self, document: &[u8]) -> Option<WriteBuffer> {
        let mut listed = Vec::new();
        let mut number = None;
        let mut etag = String::new();
        xml::walk(document, |path, text| match path.split_once('/').map(|(_root, rest)| rest) {
            Some("Part/PartNumber") => number = text.trim().parse::<u32>().ok(),
            Some("Part/ETag") => etag = unquoted(text).to_owned(),
            Some("Part") => listed.push((number.take(), std::mem::take(&mut etag))),
            _ => {}
        })?;
        if !listed.is_sorted_by_key(|(number, _)| *number) {
            return None;
        }
        for (number, etag) in listed {
            let part = self.parts.remove(&number?).filter(|part| part.etag == etag)?;
            self.object.append_part(part.buffer);
        }
        Some(self.object)
    }
}

pub(super) struct Multiparts(Mutex<HashMap<UploadKey, Multipart>>);

impl Multiparts {
    pub fn start() -> Arc<Self> {
        let uploads = Arc::new(Self(Mutex::default()));
        tokio::spawn(Self::free_abandoned(Arc::downgrade(&uploads)));
        uploads
    }

    async fn free_abandoned(uploads: Weak<Self>) {
        loop {
            tokio::time::sleep(IDLE_TIMEOUT / 10).await;
            let Some(uploads) = uploads.upgrade() else { return };
            uploads.0.lock().retain(|_, upload| upload.last_call.elapsed() < IDLE_TIMEOUT);
        }
    }

    /// `object` is an empty buffer, to which the parts are joined in the end.
    pub fn create(&self, key: UploadKey, object: WriteBuffer) {
        let mut uploads = self.0.lock();
        if uploads.len() < MAX_UPLOADS && key.id.len() <= MAX_ID_BYTES {
            uploads.insert(key, Multipart { object, parts: HashMap::new(), last_call: Instant::now() });
        }
    }

    /// Forgets the earlier part of that number, which the origin may now replace.
    /// Returns whether the upload still keeps bytes, or `None` if it is not followed.
    pub fn begin_part(&self, key: &UploadKey, number: u32) -> Option<bool> {
        let mut uploads = self.0.lock();
        let upload = uploads.get_mut(key)?;
        upload.last_call = Instant::now();
        upload.parts.remove(&number);
        Some(!upload.object.is_discarded())
    }

    /// Keeps a part that the origin has acknowledged. If one part has found no room, all are freed.
    pub fn add_part(&self, key: &UploadKey, number: u32, etag: &str, buffer: WriteBuffer) {
        let mut uploads = self.0.lock();
        let Some(upload) = uploads.get_mut(key) else { return };
        upload.last_call = Instant::now();
        if buffer.is_discarded() && !upload.object.is_discarded() {
            upload.object.discard();
            upload.parts.values_mut().for_each(|part| part.buffer.discard());
        }
        let mut part = Part { etag: unquoted(etag).to_owned(), buffer };
        if upload.object.is_discarded() {
            part.buffer.discard();
        }
        if upload.parts.len() < MAX_PARTS && etag.len() <= MAX_ID_BYTES {
            upload.parts.insert(number, part);
        }
    }

    pub fn remove(&self, key: &UploadKey) -> Option<Multipart> {
        self.0.lock().remove(key)
    }
}

fn unquoted(etag: &str) -> &str {
    etag.trim().trim_matches('"')
}
