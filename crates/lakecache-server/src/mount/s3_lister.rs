//! Lists an `s3://` mount through the node's own S3 client, which keeps keys raw.

use async_trait::async_trait;
use http::{Method, StatusCode};
use lakecache::{Error, ErrorKind, Result};

use super::walk::{Entry, Lister, Page, PageRequest};
use crate::s3::uri::{Query, decode_component};
use crate::s3::{Call, MAX_XML_BYTES, OriginRefusal, S3Service, xml};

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
        let call = Call::new(Method::GET, &self.bucket, "", query);
        let (head, body) = self.service.read(&call).await?.into_parts();
        let body = body.into_bytes(MAX_XML_BYTES).await;
        let body = body.map_err(|error| failed(ErrorKind::Unavailable, &error.to_string()))?;
        if head.status == StatusCode::OK {
            let page = parse(&body).filter(|page| page.token.is_none() || page.token != request.token);
            return page
                .ok_or_else(|| failed(ErrorKind::Origin, "the reply is not a valid ListObjectsV2 page"));
        }
        let refusal = OriginRefusal { status: head.status, headers: head.headers, body };
        Err(failed(refusal.kind(), &refusal.to_string()).with_throttling(refusal.is_throttling()))
    }
}

fn parse(body: &[u8]) -> Option<Page> {
    let mut page = Page::default();
    let mut is_listing = false;
    let mut encoded = false;
    let mut truncated = false;
    xml::walk(body, |path, text| match path.strip_prefix("ListBucketResult") {
        Some("") => is_listing = true,
        Some("/IsTruncated") => truncated = text == "true",
        Some("/EncodingType") => encoded = text == "url",
        Some("/NextContinuationToken") if !text.is_empty() => page.token = Some(text.into()),
        Some("/CommonPrefixes/Prefix") => page.entries.push(Entry { key: text.into(), info: None }),
        _ => {}
    })?;
    xml::listed_objects(body, |key, info| page.entries.push(Entry { key, info: Some(info) }))?;
    for entry in page.entries.iter_mut().filter(|_| encoded) {
        entry.key = decode_component(&entry.key)?;
    }
    // A server that knows only version 1 gives no token, and its first page must not pass for the whole.
    page.token.take_if(|_| !truncated);
    (is_listing && truncated == page.token.is_some()).then_some(page)
}
