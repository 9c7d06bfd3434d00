//! Signature Version 4: in a header, in a presigned URL, and along a body's chunks.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::header::AUTHORIZATION;

use super::{MAX_SKEW, Verified, expired, mismatch, signing_time};
use crate::endpoint::clients::{Client, Clients};
use crate::endpoint::error::{Code, S3Result};
use crate::endpoint::headers::text;
use crate::endpoint::request::S3Request;
use crate::s3::sigv4::{self, CanonicalRequest, Hex, SigningKey};
use crate::s3::uri::{decode_path, encode_path};

const MAX_EXPIRES_SECONDS: u64 = 7 * 24 * 3600;
/// A week of presigned URLs in a few regions.
const MAX_SIGNING_KEYS: usize = 32;

/// What a client says about its signature.
struct Claim<'a> {
    credential: &'a str,
    signed_headers: &'a str,
    signature: &'a str,
    timestamp: &'a str,
    payload: &'a str,
    /// The error code for a malformed claim.
    malformed: Code,
}

/// The names of the headers that a verified request's signature covers. Empty for Version 2.
pub(super) fn signed_headers(request: &S3Request) -> &str {
    let list = match text(&request.headers, AUTHORIZATION) {
        Some(header) => {
            header.strip_prefix(sigv4::ALGORITHM).and_then(|fields| field(fields, "SignedHeaders"))
        }
        None => request.query.get("X-Amz-SignedHeaders").filter(|_| request.query.has("X-Amz-Algorithm")),
    };
    list.unwrap_or_default()
}

/// One `NAME=VALUE` of an `Authorization` header.
fn field<'a>(fields: &'a str, name: &str) -> Option<&'a str> {
    fields.rsplit(',').find_map(|field| field.trim_ascii().strip_prefix(name)?.strip_prefix('='))
}

pub(super) fn verify_header(
    clients: &Clients,
    request: &S3Request,
    fields: &str,
    now: SystemTime,
) -> S3Result<Verified> {
    let malformed = Code::AuthorizationHeaderMalformed;
    let [Some(credential), Some(signed_headers), Some(signature)] =
        ["Credential", "SignedHeaders", "Signature"].map(|name| field(fields, name))
    else {
        return Err(malformed.because("Authorization needs Credential, SignedHeaders and Signature"));
    };
    let time = signing_time(request, now)?;
    let timestamp = match text(&request.headers, sigv4::DATE) {
        Some(timestamp) if timestamp.ends_with('Z') => Cow::Borrowed(timestamp),
        _ => sigv4::format_timestamp(time).into(),
    };
    let mut hashes = request.headers.get_all(sigv4::CONTENT_SHA256).iter();
    let payload = match (hashes.next().map(|hash| hash.to_str()), hashes.next()) {
        (None, _) => sigv4::EMPTY_SHA256,
        (Some(Ok(hash)), None) => hash,
        _ => return Err(Code::InvalidArgument.because("x-amz-content-sha256 must be given once, as text")),
    };
    let claim = Claim { credential, signed_headers, signature, timestamp: &timestamp, payload, malformed };
    let (client, seed) = claim.verify(clients, request)?;
    let signer = payload.starts_with("STREAMING-AWS4-HMAC-SHA256-").then(|| ChunkSigner {
        key: SigningKey::derive(&client.config.secret, split_credential(credential).1),
        timestamp: timestamp.to_string(),
        previous: seed,
    });
    Ok(Verified { client, signer })
}

pub(super) fn verify_query(clients: &Clients, request: &S3Request, now: SystemTime) -> S3Result<Arc<Client>> {
    let malformed = Code::AuthorizationQueryParametersError;
    let parameter =
        |name| request.query.get(name).ok_or_else(|| malformed.because(format!("{name} is missing")));
    if parameter("X-Amz-Algorithm")? != sigv4::ALGORITHM {
        return Err(malformed.because("X-Amz-Algorithm must be AWS4-HMAC-SHA256"));
    }
    let timestamp = parameter("X-Amz-Date")?;
    let time = sigv4::parse_timestamp(timestamp);
    let time = time.ok_or_else(|| malformed.because("X-Amz-Date must have the form 20240131T235959Z"))?;
    let seconds = parameter("X-Amz-Expires")?.parse().ok().filter(|seconds| *seconds <= MAX_EXPIRES_SECONDS);
    let seconds =
        seconds.ok_or_else(|| malformed.because("X-Amz-Expires must be from 0 to 604800 seconds"))?;
    if time > now + MAX_SKEW {
        return Err(Code::AccessDenied.because("Request is not valid yet"));
    }
    if now > time + Duration::from_secs(seconds) {
        return Err(expired());
    }
    let signed_headers = parameter("X-Amz-SignedHeaders")?;
    let signed_hash = text(&request.headers, sigv4::CONTENT_SHA256)
        .filter(|_| signed_headers.split(';').any(|name| name == sigv4::CONTENT_SHA256));
    let claim = Claim {
        credential: parameter("X-Amz-Credential")?,
        signature: parameter("X-Amz-Signature")?,
        payload: request.query.get("X-Amz-Content-Sha256").or(signed_hash).unwrap_or(sigv4::UNSIGNED_PAYLOAD),
        signed_headers,
        timestamp,
        malformed,
    };
    claim.verify(clients, request).map(|(client, _)| client)
}

pub(super) fn verify_policy(
    clients: &Clients,
    credential: &str,
    policy: &str,
    signature: &str,
) -> S3Result<Arc<Client>> {
    let (id, scope) = split_credential(credential);
    let client = clients.find(id)?;
    SigningKey::derive(&client.config.secret, scope)
        .sign_text(policy)
        .matches(signature)
        .then_some(client)
        .ok_or_else(mismatch)
}

/// The access key, which may have slashes of its own, and the scope.
fn split_credential(credential: &str) -> (&str, &str) {
    let slash = credential.rmatch_indices('/').nth(3);
    slash.map_or(("", ""), |(at, _)| (&credential[..at], &credential[at + 1..]))
}

impl Claim<'_> {
    /// Any region will do: a client need not know where the origin keeps the bucket.
    fn verify(&self, clients: &Clients, request: &S3Request) -> S3Result<(Arc<Client>, Hex)> {
        let (id, scope) = split_credential(self.credential);
        if !scope.ends_with("/s3/aws4_request") || scope.split('/').next() != self.timestamp.get(..8) {
            return Err(self
                .malformed
                .because("the credential must be KEY/DATE/REGION/s3/aws4_request, with the request's date"));
        }
        let client = clients.find(id)?;
        self.check_coverage(request)?;

        let known = client.signing_keys.load();
        let cached = known.iter().find(|key| key.scope == scope);
        let derived = cached.is_none().then(|| Arc::new(SigningKey::derive(&client.config.secret, scope)));
        let key = cached.or(derived.as_ref()).expect("one of the two is there");
        let query = request.query.canonical();
        let path = request.uri.path();
        let check = |path: &str| {
            let method = &request.method;
            let headers = &request.headers;
            let signed_headers = self.signed_headers;
            let canonical = CanonicalRequest {
                method,
                path,
                query: &query,
                headers,
                signed_headers,
                payload: self.payload,
            };
            Some(canonical.signature(key, self.timestamp))
                .filter(|signature| signature.matches(self.signature))
        };
        // Some clients sign the path as they send it, and others its strict encoding. Both name one key.
        let signature = check(path)
            .or_else(|| check(&encode_path(&decode_path(path)?).to_string()))
            .ok_or_else(mismatch)?;
        if let Some(key) = derived {
            let newest_first = [key].into_iter().chain(known.iter().cloned());
            client.signing_keys.store(Arc::new(newest_first.take(MAX_SIGNING_KEYS).collect()));
        }
        Ok((client, signature))
    }

    /// An unsigned `x-amz-copy-source` would turn a presigned upload into a read of any object.
    fn check_coverage(&self, request: &S3Request) -> S3Result<()> {
        // Each mention copies the header into the signed text. Most clients sort the list, which rules out repeats.
        let signed = || self.signed_headers.split(';');
        if !signed().is_sorted_by(|a, b| a < b) && signed().collect::<HashSet<_>>().len() < signed().count() {
            return Err(self.malformed.because("SignedHeaders names a header twice"));
        }
        let names = request.headers.keys().map(|name| name.as_str());
        // The payload's hash has a line of its own in the signed text.
        let needed = names.filter(|name| name.starts_with("x-amz-") && *name != "x-amz-content-sha256");
        match needed.chain(["host"]).find(|name| !signed().any(|signed| signed == *name)) {
            Some(name) => Err(Code::AccessDenied.because(format!("the header {name} is not signed"))),
            None => Ok(()),
        }
    }
}

/// Each chunk's signature covers the one before it, back to the request's own.
pub(in crate::endpoint) struct ChunkSigner {
    key: SigningKey,
    timestamp: String,
    previous: Hex,
}

impl ChunkSigner {
    pub fn verify_chunk(&mut self, hash: Hex, claimed: &str) -> S3Result<()> {
        let hashes = [self.previous.as_str(), sigv4::EMPTY_SHA256, hash.as_str()];
        self.previous = self.key.sign("AWS4-HMAC-SHA256-PAYLOAD", &self.timestamp, &hashes);
        self.previous.matches(claimed).then_some(()).ok_or_else(mismatch)
    }

    pub fn verify_trailer(&self, name: &str, value: &str, claimed: &str) -> S3Result<()> {
        let hash = Hex::sha256(format!("{name}:{value}\n").as_bytes());
        let signature = self.key.sign(
            "AWS4-HMAC-SHA256-TRAILER",
            &self.timestamp,
            &[self.previous.as_str(), hash.as_str()],
        );
        signature.matches(claimed).then_some(()).ok_or_else(mismatch)
    }
}
