//! Signature Version 2, in which boto3 still presigns URLs unless it is told otherwise.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::DATE;
use ring::hmac;

use super::{expired, mismatch, signing_time};
use crate::endpoint::clients::{Client, Clients};
use crate::endpoint::error::{Code, S3Result};
use crate::endpoint::headers::text;
use crate::endpoint::request::{LISTING_PARAMETERS, OVERRIDES, S3Request};
use crate::s3::sigv4;

/// With [`OVERRIDES`], the only parameters that this version signs.
const SUBRESOURCES: &str = "accelerate acl analytics cors delete inventory lifecycle location logging metrics \
    notification object-lock partNumber policy replication requestPayment restore select select-type tagging \
    torrent uploadId uploads versionId versioning versions website";

pub(super) fn verify_header(
    clients: &Clients,
    request: &S3Request,
    fields: &str,
    now: SystemTime,
) -> S3Result<Arc<Client>> {
    let fields = fields.rsplit_once(':');
    let (id, signature) =
        fields.ok_or_else(|| Code::InvalidArgument.because("Authorization must be AWS KEY:SIGNATURE"))?;
    let client = clients.find(id)?;
    signing_time(request, now)?;
    let date = text(&request.headers, DATE).filter(|_| !request.headers.contains_key(sigv4::DATE));
    verify(&client, request, date.unwrap_or_default(), signature).map(|()| client)
}

pub(super) fn verify_query(clients: &Clients, request: &S3Request, now: SystemTime) -> S3Result<Arc<Client>> {
    let parameter = |name| {
        request.query.get(name).ok_or_else(|| Code::AccessDenied.because(format!("{name} is missing")))
    };
    let client = clients.find(parameter("AWSAccessKeyId")?)?;
    let expires = parameter("Expires")?;
    let seconds: u64 =
        expires.parse().map_err(|_| Code::AccessDenied.because("Expires must be seconds since 1970"))?;
    if now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() > seconds {
        return Err(expired());
    }
    verify(&client, request, expires, parameter("Signature")?).map(|()| client)
}

pub(super) fn verify_policy(
    clients: &Clients,
    id: &str,
    policy: &str,
    signature: &str,
) -> S3Result<Arc<Client>> {
    let client = clients.find(id)?;
    signs(&client, policy.as_bytes(), signature).then_some(client).ok_or_else(mismatch)
}

fn signs(client: &Client, text: &[u8], signature: &str) -> bool {
    let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, client.config.secret.as_bytes());
    // A `+` that the client did not escape has been decoded to a space.
    BASE64_STANDARD
        .decode(signature.replace(' ', "+"))
        .is_ok_and(|signature| hmac::verify(&key, text, &signature).is_ok())
}

fn verify(client: &Client, request: &S3Request, date: &str, signature: &str) -> S3Result<()> {
    let is_header =
        |name: &str| name.starts_with("x-amz-") || name == "content-md5" || name == "content-type";
    let mut headers = BTreeMap::<String, Vec<&[u8]>>::new();
    for (name, value) in request.headers.iter().filter(|(name, _)| is_header(name.as_str())) {
        headers.entry(name.as_str().to_owned()).or_default().push(value.as_bytes());
    }
    let mut subresources = Vec::new();
    for (name, value) in request.query.iter() {
        let lower = name.to_ascii_lowercase();
        if is_header(&lower) {
            // The parameter wins over a header of its name, here as when the request is served.
            headers.insert(lower, vec![value.as_bytes()]);
        } else if OVERRIDES.contains(&name) || SUBRESOURCES.split(' ').any(|known| known == name) {
            subresources.push((name, value));
        } else if !may_go_unsigned(request, name) {
            let why =
                format!("Signature Version 2 does not cover the parameter {name:?}: sign with Version 4");
            return Err(Code::AccessDenied.because(why));
        }
    }
    subresources.sort_by_key(|&(name, _)| name);

    let mut head = Vec::new();
    let mut take = |name| headers.remove(name).unwrap_or_default().join(&b',');
    for line in
        [request.method.as_str().as_bytes(), &take("content-md5"), &take("content-type"), date.as_bytes()]
    {
        head.extend([line, b"\n"].concat());
    }
    for (name, values) in headers {
        head.extend([name.as_bytes(), b":", &values.join(&b','), b"\n"].concat());
    }
    let pair = |&(name, value): &(&str, &str)| {
        if value.is_empty() { name.to_owned() } else { format!("{name}={value}") }
    };
    let query = subresources.iter().map(pair).collect::<Vec<_>>().join("&");
    let mark = if query.is_empty() { "" } else { "?" };
    let path = request.uri.path();
    let path = if request.virtual_host { format!("/{}{path}", request.bucket) } else { path.to_owned() };

    let fits =
        |slash| signs(client, &[&head, format!("{path}{slash}{mark}{query}").as_bytes()].concat(), signature);
    // Clients disagree on whether a bucket's path ends in a slash.
    (fits("") || (request.key.is_empty() && !path.ends_with('/') && fits("/")))
        .then_some(())
        .ok_or_else(mismatch)
}

/// Anyone who holds a URL can add a parameter that is not signed, so it must not change which call this is.
fn may_go_unsigned(request: &S3Request, name: &str) -> bool {
    let pages = [
        "key-marker",
        "max-parts",
        "max-uploads",
        "part-number-marker",
        "upload-id-marker",
        "version-id-marker",
    ];
    matches!(name, "AWSAccessKeyId" | "Expires" | "Signature" | "x-id")
        || (request.is_get_or_head() && (LISTING_PARAMETERS.contains(&name) || pages.contains(&name)))
}
