//! Lists an `s3://` mount through the node's own S3 client, which keeps keys raw.

use async_trait::async_trait;
use http::{HeaderMap, Method};
use lakecache::{Error, ErrorKind, Result};

use super::walk::{Entry, Lister, Page, PageRequest};
use crate::s3::uri::{Query, decode_component};
use crate::s3::{Call, MAX_XML_BYTES, Payload, S3Service, xml};

pub(super) struct S3Lister {
    pub service: S3Service,
    pub bucket: String,
}

#[async_trait]
impl Lister for S3Lister {
    async fn page(&self, request: &PageRequest) -> Result<Page> {
        let failed = |kind, cause: &str| {
            Error::new(kind, format!("cannot list {}: {cause}", self.service.name(&self.bucket)))
        };
        let query = &Query::of([
            ("list-type", Some("2")),
            ("encoding-type", Some("url")),
            ("prefix", Some(&request.prefix)),
            ("delimiter", (!request.recursive).then_some("/")),
            ("start-after", Some(&*request.after).filter(|after| !after.is_empty())),
            ("continuation-token", request.token.as_deref()),
        ]);
        let call =
            Call { method: Method::GET, bucket: &self.bucket, key: "", query, headers: HeaderMap::new() };
        let (head, body) = self.service.send(&call, Payload::EMPTY).await?.into_parts();
        let body = body.into_bytes(MAX_XML_BYTES).await;
        let body = body.map_err(|error| failed(ErrorKind::Unavailable, &error.to_string()))?;
        let kind = match head.status.as_u16() {
            200 => {
                return parse(&body).ok_or_else(|| failed(ErrorKind::Origin, "the reply is not a listing"));
            }
            401 | 403 => ErrorKind::PermissionDenied,
            404 => ErrorKind::NotFound,
            408 | 429 | 500.. => ErrorKind::Unavailable,
            _ => ErrorKind::Origin,
        };
        let code = xml::text_at(&body, "Error/Code").unwrap_or_default();
        Err(failed(kind, &format!("the origin answered {} {}", head.status, code.escape_debug())))
    }
}

fn parse(body: &[u8]) -> Option<Page> {
    let (mut page, mut is_listing, mut encoded) = (Page::default(), false, false);
    xml::walk(body, |path, text| match path.strip_prefix("ListBucketResult") {
        Some("") => is_listing = true,
        Some("/EncodingType") => encoded = text == "url",
        Some("/NextContinuationToken") if !text.is_empty() => page.token = Some(text.into()),
        Some("/CommonPrefixes/Prefix") => page.entries.push(Entry { key: text.into(), info: None }),
        _ => {}
    })?;
    xml::listed_objects(body, |key, info| page.entries.push(Entry { key, info: Some(info) }))?;
    for entry in page.entries.iter_mut().filter(|_| encoded) {
        entry.key = decode_component(&entry.key)?;
    }
    is_listing.then_some(page)
}
