//! Checks that a request was signed by one of the node's clients. Hits pass through here as misses do.
//!
//! The node signs what it forwards. So it must refuse anything unsigned that the origin would act on.

mod v2;
mod v4;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::header::{AUTHORIZATION, DATE};

use super::clients::{Client, Clients};
use super::error::{Code, S3Error, S3Result};
use super::headers::{find_unsigned, text};
use super::request::S3Request;
use super::upload::Form;
use crate::s3::sigv4;
pub(super) use v4::ChunkSigner;

/// How far a client's clock may be from ours, which is also how long a captured request can be replayed.
const MAX_SKEW: Duration = Duration::from_secs(15 * 60);

/// A request whose signature is valid.
pub(super) struct Verified {
    pub client: Arc<Client>,
    /// Checks the body's chunks, if they are signed.
    pub signer: Option<ChunkSigner>,
}

/// A form is signed through its policy.
pub(super) fn verify_form(clients: &Clients, form: &Form) -> S3Result<Arc<Client>> {
    let field =
        |name| form.field(name).ok_or_else(|| Code::AccessDenied.because(format!("the form has no {name}")));
    let policy = field("policy")?;
    match form.field("awsaccesskeyid") {
        Some(id) => v2::verify_policy(clients, id, policy, field("signature")?),
        None => v4::verify_policy(clients, field("x-amz-credential")?, policy, field("x-amz-signature")?),
    }
}

pub(super) fn verify(clients: &Clients, request: &mut S3Request, now: SystemTime) -> S3Result<Verified> {
    let header = request.headers.get(AUTHORIZATION).map(|value| value.to_str().unwrap_or_default());
    let presigned = (request.query.has("X-Amz-Algorithm"), request.query.has("AWSAccessKeyId"));
    let without_chunks = |client| Verified { client, signer: None };
    let verified = match (header.map(|header| header.split_once(' ').unwrap_or_default()), presigned) {
        (Some((sigv4::ALGORITHM, fields)), (false, false)) => {
            let verified = v4::verify_header(clients, request, fields, now)?;
            if request.is_write() {
                // Without this header, the signature was checked as that of an empty body.
                let empty = http::HeaderValue::from_static(sigv4::EMPTY_SHA256);
                request.headers.entry(sigv4::CONTENT_SHA256).or_insert(empty);
            }
            verified
        }
        (Some(("AWS", fields)), (false, false)) => {
            without_chunks(v2::verify_header(clients, request, fields, now)?)
        }
        (None, (true, false)) => without_chunks(v4::verify_query(clients, request, now)?),
        (None, (false, true)) => without_chunks(v2::verify_query(clients, request, now)?),
        (Some(_), (false, false)) => {
            return Err(Code::InvalidRequest.because("sign requests with AWS4-HMAC-SHA256"));
        }
        (None, (false, false)) => {
            return Err(Code::AccessDenied.because("this node accepts only signed requests"));
        }
        _ => return Err(Code::InvalidArgument.because("the request is signed in more than one way")),
    };
    request.unsigned_headers = find_unsigned(request, v4::signed_headers(request))?;
    Ok(verified)
}

/// When a request says that it was signed, if that is near enough to `now`.
fn signing_time(request: &S3Request, now: SystemTime) -> S3Result<SystemTime> {
    let date = text(&request.headers, sigv4::DATE).or_else(|| text(&request.headers, DATE));
    let rfc_2822 = |date| chrono::DateTime::parse_from_rfc2822(date).ok().map(SystemTime::from);
    let time = date.and_then(|date| sigv4::parse_timestamp(date).or_else(|| rfc_2822(date)));
    let time =
        time.ok_or_else(|| Code::AccessDenied.because("a signed request needs a valid x-amz-date or Date"))?;
    let skew = now.duration_since(time).unwrap_or_else(|ahead| ahead.duration());
    if skew > MAX_SKEW {
        let skew = skew.as_secs();
        let limit = MAX_SKEW.as_secs();
        return Err(Code::RequestTimeTooSkewed.because(format!(
            "the request's time is {skew} seconds from the node's, and at most {limit} are allowed"
        )));
    }
    Ok(time)
}

fn mismatch() -> S3Error {
    Code::SignatureDoesNotMatch
        .because("the signature does not match: check the secret key, and that nothing changed the request")
}

fn expired() -> S3Error {
    Code::AccessDenied.because("Request has expired")
}

#[cfg(test)]
mod tests;
