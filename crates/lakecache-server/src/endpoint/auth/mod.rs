//! Checks that a request was signed with the node's client keys. Hits pass through here as misses do.
//!
//! The node signs what it forwards, so whatever a client's signature leaves out and the origin would act
//! on must be refused here.

mod v2;
mod v4;

use std::fmt;
use std::time::{Duration, SystemTime};

use http::header::{AUTHORIZATION, DATE};

use super::error::{Code, S3Error, S3Result};
use super::headers::{find_unsigned, text};
use super::request::S3Request;
use super::upload::Form;
use crate::s3::sigv4;
pub(super) use v4::ChunkSigner;

/// How far a client's clock may be from ours, which is also how long a captured request can be replayed.
const MAX_SKEW: Duration = Duration::from_secs(15 * 60);

#[derive(Clone)]
pub(super) struct ClientKeys {
    pub access_key_id: String,
    pub secret: String,
}

impl fmt::Debug for ClientKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ClientKeys(..)")
    }
}

impl ClientKeys {
    fn check_id(&self, claimed: &str) -> S3Result<()> {
        match subtle::ConstantTimeEq::ct_eq(claimed.as_bytes(), self.access_key_id.as_bytes()).into() {
            true => Ok(()),
            false => Err(Code::InvalidAccessKeyId.because("the access key is not this node's client key")),
        }
    }
}

pub(super) struct Authenticator {
    keys: ClientKeys,
    signing_keys: v4::SigningKeys,
}

impl Authenticator {
    pub fn new(keys: ClientKeys) -> Self {
        Self { keys, signing_keys: v4::SigningKeys::default() }
    }

    /// A form is signed through its policy.
    pub fn verify_form(&self, form: &Form) -> S3Result<()> {
        let field = |name| {
            form.field(name).ok_or_else(|| Code::AccessDenied.because(format!("the form has no {name}")))
        };
        let policy = field("policy")?;
        match form.field("awsaccesskeyid") {
            Some(id) => v2::verify_policy(&self.keys, id, policy, field("signature")?),
            None => {
                v4::verify_policy(&self.keys, field("x-amz-credential")?, policy, field("x-amz-signature")?)
            }
        }
    }

    /// Also gives what checks the body's chunks, if they are signed.
    pub fn verify(&self, request: &mut S3Request, now: SystemTime) -> S3Result<Option<ChunkSigner>> {
        let signer = self.verify_signature(request, now)?;
        request.unsigned_headers = find_unsigned(request, v4::signed_headers(request))?;
        Ok(signer)
    }

    fn verify_signature(&self, request: &mut S3Request, now: SystemTime) -> S3Result<Option<ChunkSigner>> {
        let header = request.headers.get(AUTHORIZATION).map(|value| value.to_str().unwrap_or_default());
        let presigned = (request.query.has("X-Amz-Algorithm"), request.query.has("AWSAccessKeyId"));
        match (header.map(|header| header.split_once(' ').unwrap_or_default()), presigned) {
            (Some((sigv4::ALGORITHM, fields)), (false, false)) => {
                let signer = v4::verify_header(self, request, fields, now)?;
                if request.is_write() {
                    // Without this header, the signature was checked as that of an empty body.
                    let empty = http::HeaderValue::from_static(sigv4::EMPTY_SHA256);
                    request.headers.entry(sigv4::CONTENT_SHA256).or_insert(empty);
                }
                Ok(signer)
            }
            (Some(("AWS", fields)), (false, false)) => {
                v2::verify_header(&self.keys, request, fields, now).map(|()| None)
            }
            (Some(_), (false, false)) => {
                Err(Code::InvalidRequest.because("sign requests with AWS4-HMAC-SHA256"))
            }
            (None, (true, false)) => v4::verify_query(self, request, now).map(|()| None),
            (None, (false, true)) => v2::verify_query(&self.keys, request, now).map(|()| None),
            (None, (false, false)) => {
                Err(Code::AccessDenied.because("this node accepts only signed requests"))
            }
            _ => Err(Code::InvalidArgument.because("the request is signed in more than one way")),
        }
    }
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
