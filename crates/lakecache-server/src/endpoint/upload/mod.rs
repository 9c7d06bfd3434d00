//! A request's body on its way from the client: decoded, and checked against all that the client declared.

mod checksum;
pub(super) mod chunks;
mod form;
mod relay;

use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, HeaderName};
use http_body::Body;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use ring::digest::{Context, SHA256};

use super::auth::ChunkSigner;
use super::error::{Code, S3Result};
use super::headers::text;
use super::request::S3Request;
use crate::s3::MAX_XML_BYTES;
use crate::s3::sigv4::{CONTENT_SHA256, Hex, UNSIGNED_PAYLOAD};
use checksum::Checksum;
use chunks::Decoder;
pub(super) use form::Form;
pub(super) use relay::{Progress, into_document, into_payload};

const DECODED_LENGTH: HeaderName = HeaderName::from_static("x-amz-decoded-content-length");
const TRAILER: HeaderName = HeaderName::from_static("x-amz-trailer");
const UNSIGNED_CHUNKS: &str = "STREAMING-UNSIGNED-PAYLOAD-TRAILER";
const AWS_CHUNKED: &str = "aws-chunked";

type Inspector = Box<dyn FnMut(&[u8]) + Send + Sync>;

pub(super) struct Upload {
    body: Incoming,
    /// How long the client may send nothing.
    timeout: Duration,
    /// Read from the client, and not yet decoded.
    input: Bytes,
    decoder: Option<Decoder>,
    /// Of the decoded data, if the client declared it.
    length: Option<u64>,
    received: u64,
    sha256: Option<(String, Context)>,
    /// Checksums in headers, with their values.
    checksums: Vec<(Checksum, Vec<u8>)>,
    trailer: Option<Checksum>,
    inspector: Option<Inspector>,
}

impl Upload {
    /// Reads only the headers, and takes the framing's name out of `Content-Encoding`.
    pub fn new(
        request: &mut S3Request,
        body: Incoming,
        signer: Option<ChunkSigner>,
        timeout: Duration,
    ) -> S3Result<Self> {
        let headers = &request.headers;
        let encodings = headers
            .get_all(CONTENT_ENCODING)
            .iter()
            .flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
        let (framing, encodings): (Vec<_>, Vec<_>) = encodings
            .map(<[u8]>::trim_ascii)
            .partition(|name| name.eq_ignore_ascii_case(AWS_CHUNKED.as_bytes()));
        let (chunked, sha256) = match text(headers, CONTENT_SHA256).unwrap_or(UNSIGNED_PAYLOAD) {
            UNSIGNED_PAYLOAD => (!framing.is_empty() && headers.contains_key(DECODED_LENGTH), None),
            UNSIGNED_CHUNKS
            | "STREAMING-AWS4-HMAC-SHA256-PAYLOAD"
            | "STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER" => (true, None),
            hash if hash.len() == 64 && hash.bytes().all(|digit| digit.is_ascii_hexdigit()) => {
                (false, Some((hash.to_ascii_lowercase(), Context::new(&SHA256))))
            }
            other => {
                return Err(
                    Code::InvalidArgument.because(format!("x-amz-content-sha256 cannot be {other:?}"))
                );
            }
        };
        let length = match text(headers, DECODED_LENGTH).filter(|_| chunked) {
            Some(length) => {
                let length = length.parse().ok().filter(|length| *length <= i64::MAX as u64);
                Some(length.ok_or_else(|| {
                    Code::InvalidArgument.because("x-amz-decoded-content-length is not a length")
                })?)
            }
            None => body.size_hint().exact().filter(|_| !chunked),
        };
        if !request.is_upload()
            && !request.is_form()
            && length.is_some_and(|length| length > MAX_XML_BYTES as u64)
        {
            return Err(relay::document_too_large());
        }
        let trailer = text(headers, TRAILER).map(|name| {
            let known = name.trim().parse().ok().and_then(|name| Checksum::named(&name)).filter(|_| chunked);
            known.ok_or_else(|| {
                Code::InvalidRequest
                    .because(format!("the trailer {name:?} is not a known checksum of an aws-chunked body"))
            })
        });
        let trailer = trailer.transpose()?;
        // On other calls, such as a copy or the end of a multipart upload, these describe the object.
        let of_body = request.is_upload() && !headers.contains_key("x-amz-copy-source");
        let checksums = headers.iter().filter(|_| of_body);
        let checksums = checksums
            .filter_map(|(name, value)| Some((Checksum::named(name)?, value.as_bytes().to_vec())))
            .collect();
        if chunked {
            let rest =
                http::HeaderValue::from_bytes(&encodings.join(&b',')).ok().filter(|rest| !rest.is_empty());
            request.headers.remove(CONTENT_ENCODING);
            request.headers.extend(rest.map(|rest| (CONTENT_ENCODING, rest)));
        }
        let decoder = chunked.then(|| Decoder::new(signer));
        Ok(Self {
            body,
            timeout,
            input: Bytes::new(),
            decoder,
            length,
            received: 0,
            sha256,
            checksums,
            trailer,
            inspector: None,
        })
    }

    /// The length of the decoded data, or 0 if the client did not declare it.
    pub fn declared_length(&self) -> u64 {
        self.length.unwrap_or_default()
    }

    /// Shows the decoded data to `inspector`, as it is read.
    pub fn inspect(&mut self, inspector: impl FnMut(&[u8]) + Send + Sync + 'static) {
        self.inspector = Some(Box::new(inspector));
    }

    /// Drops the first `offset` bytes of the body. `unread` is what was read beyond them.
    fn restart_at(&mut self, offset: u64, unread: Bytes) {
        self.input = unread;
        self.received = 0;
        self.length = self.length.map(|length| length - offset);
        // The client's hash is of the whole body.
        self.sha256 = None;
    }

    /// Puts `start` before the rest of the body.
    pub fn prepend(&mut self, start: &[u8]) {
        self.length = self.length.map(|length| length + start.len() as u64);
        self.input = [start, &self.input].concat().into();
    }

    /// The next data. `None` means that the body is whole and has passed every check.
    async fn next(&mut self) -> S3Result<Option<Bytes>> {
        loop {
            let data = match &mut self.decoder {
                Some(decoder) => decoder.decode(&mut self.input)?,
                None => Some(std::mem::take(&mut self.input)).filter(|data| !data.is_empty()),
            };
            if let Some(data) = data {
                self.update_checks(&data)?;
                if let Some(inspector) = &mut self.inspector {
                    inspector(&data);
                }
                return Ok(Some(data));
            }
            match tokio::time::timeout(self.timeout, self.body.frame()).await {
                Ok(Some(Ok(frame))) => self.input = frame.into_data().unwrap_or_default(),
                Ok(Some(Err(_))) => return Err(Code::IncompleteBody.because("the body was cut short")),
                Ok(None) => return self.verify().map(|()| None),
                Err(_) => {
                    return Err(
                        Code::RequestTimeout.because("the body stopped arriving (client_timeout_seconds)")
                    );
                }
            }
        }
    }

    fn update_checks(&mut self, data: &[u8]) -> S3Result<()> {
        self.received += data.len() as u64;
        if self.length.is_some_and(|length| self.received > length) {
            return Err(Code::IncompleteBody.because("the body is longer than its declared length"));
        }
        if let Some((_, hash)) = &mut self.sha256 {
            hash.update(data);
        }
        let in_headers = self.checksums.iter_mut().map(|(checksum, _)| checksum);
        in_headers.chain(&mut self.trailer).for_each(|checksum| checksum.update(data));
        Ok(())
    }

    fn verify(&self) -> S3Result<()> {
        if self.length.is_some_and(|length| self.received != length) {
            return Err(Code::IncompleteBody.because("the body is shorter than its declared length"));
        }
        if let Some(decoder) = &self.decoder {
            let claimed = decoder.finish(self.trailer.as_ref().map(|trailer| trailer.name.as_str()))?;
            if let Some((trailer, claimed)) = self.trailer.as_ref().zip(claimed) {
                trailer.verify(claimed.as_bytes())?;
            }
        }
        if let Some((claimed, hash)) = &self.sha256
            && !Hex::new(hash.clone().finish().as_ref()).matches(claimed)
        {
            return Err(
                Code::XAmzContentSHA256Mismatch.because("x-amz-content-sha256 does not match the body")
            );
        }
        self.checksums.iter().try_for_each(|(checksum, claimed)| checksum.verify(claimed))
    }
}
