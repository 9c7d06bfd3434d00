//! AWS Signature Version 4, for checking clients' requests and for signing ours.

use std::time::SystemTime;

use chrono::{DateTime, NaiveDate, Utc};
use http::header::{AUTHORIZATION, HeaderName, InvalidHeaderValue};
use http::{HeaderMap, HeaderValue, Method, Request};
use ring::digest::{SHA256, digest};
use ring::hmac;

pub(crate) const ALGORITHM: &str = "AWS4-HMAC-SHA256";
pub(crate) const UNSIGNED_PAYLOAD: &str = "UNSIGNED-PAYLOAD";
pub(crate) const EMPTY_SHA256: &str = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
pub(crate) const CONTENT_SHA256: HeaderName = HeaderName::from_static("x-amz-content-sha256");
pub(crate) const DATE: HeaderName = HeaderName::from_static("x-amz-date");
pub(crate) const SECURITY_TOKEN: HeaderName = HeaderName::from_static("x-amz-security-token");

/// 256 bits in lower-case hexadecimal.
#[derive(Clone, Copy)]
pub(crate) struct Hex([u8; 64]);

impl Hex {
    pub fn new(bits: &[u8]) -> Self {
        let mut text = [b'0'; 64];
        for (digits, byte) in text.chunks_exact_mut(2).zip(bits) {
            digits[0] = b"0123456789abcdef"[usize::from(byte >> 4)];
            digits[1] = b"0123456789abcdef"[usize::from(byte & 15)];
        }
        Self(text)
    }

    pub fn sha256(data: &[u8]) -> Self {
        Self::new(digest(&SHA256, data).as_ref())
    }

    pub fn as_str(&self) -> &str {
        std::str::from_utf8(&self.0).expect("hexadecimal digits are ASCII")
    }

    /// Compares in constant time.
    pub fn matches(&self, claimed: &str) -> bool {
        let Ok(claimed) = <&[u8; 64]>::try_from(claimed.as_bytes()) else { return false };
        let difference = self.0.iter().zip(claimed).fold(0, |bits, (ours, theirs)| bits | (ours ^ theirs));
        subtle::ConstantTimeEq::ct_eq(&difference, &0).into()
    }
}

/// The key derived from a secret for one scope, such as `20130524/us-east-1/s3/aws4_request`.
pub(crate) struct SigningKey {
    pub scope: String,
    key: hmac::Key,
}

impl SigningKey {
    pub fn derive(secret: &str, scope: &str) -> Self {
        let key = |bytes: &[u8]| hmac::Key::new(hmac::HMAC_SHA256, bytes);
        let root = key(format!("AWS4{secret}").as_bytes());
        let key =
            scope.split('/').fold(root, |parent, part| key(hmac::sign(&parent, part.as_bytes()).as_ref()));
        Self { scope: scope.to_owned(), key }
    }

    /// Signs the lines `algorithm`, `timestamp`, the scope and then each of `hashes`.
    pub fn sign(&self, algorithm: &str, timestamp: &str, hashes: &[&str]) -> Hex {
        let mut text = String::with_capacity(320);
        text.push_str(algorithm);
        for line in [timestamp, &self.scope].iter().chain(hashes) {
            text.push('\n');
            text.push_str(line);
        }
        self.sign_text(&text)
    }

    pub fn sign_text(&self, text: &str) -> Hex {
        Hex::new(hmac::sign(&self.key, text.as_bytes()).as_ref())
    }
}

pub(crate) fn scope(timestamp: &str, region: &str) -> String {
    format!("{}/{region}/s3/aws4_request", &timestamp[..8])
}

/// What a signature covers.
#[derive(Clone, Copy)]
pub(crate) struct CanonicalRequest<'a> {
    pub method: &'a Method,
    pub path: &'a str,
    pub query: &'a str,
    pub headers: &'a HeaderMap,
    /// Lower-case names, separated by `;`.
    pub signed_headers: &'a str,
    pub payload: &'a str,
}

impl CanonicalRequest<'_> {
    pub fn signature(&self, key: &SigningKey, timestamp: &str) -> Hex {
        let mut text = Vec::with_capacity(512);
        for line in [self.method.as_str(), self.path, self.query] {
            text.extend_from_slice(line.as_bytes());
            text.push(b'\n');
        }
        for name in self.signed_headers.split(';') {
            text.extend_from_slice(name.as_bytes());
            text.push(b':');
            for (index, value) in self.headers.get_all(name).iter().enumerate() {
                if index > 0 {
                    text.push(b',');
                }
                push_trimmed(&mut text, value.as_bytes());
            }
            text.push(b'\n');
        }
        for line in [self.signed_headers, self.payload] {
            text.push(b'\n');
            text.extend_from_slice(line.as_bytes());
        }
        key.sign(ALGORITHM, timestamp, &[Hex::sha256(&text).as_str()])
    }
}

/// Appends the words of `value`, one space apart.
fn push_trimmed(text: &mut Vec<u8>, value: &[u8]) {
    if !value.contains(&b' ') {
        return text.extend_from_slice(value);
    }
    for (index, word) in value.split(|&byte| byte == b' ').filter(|word| !word.is_empty()).enumerate() {
        if index > 0 {
            text.push(b' ');
        }
        text.extend_from_slice(word);
    }
}

/// Signs all headers of a request that has `Host` and `x-amz-content-sha256`, and whose query is canonical.
pub(crate) fn sign<B>(
    request: &mut Request<B>,
    credentials: &aws_credential_types::Credentials,
    region: &str,
    now: SystemTime,
) -> Result<(), InvalidHeaderValue> {
    let timestamp = format_timestamp(now);
    request.headers_mut().insert(DATE, HeaderValue::from_str(&timestamp)?);
    if let Some(token) = credentials.session_token() {
        request.headers_mut().insert(SECURITY_TOKEN, sensitive(token)?);
    }
    let headers = request.headers();
    let mut names: Vec<_> = headers.keys().map(HeaderName::as_str).collect();
    names.sort_unstable();
    let signed_headers = names.join(";");
    let scope = scope(&timestamp, region);
    let canonical = CanonicalRequest {
        method: request.method(),
        path: request.uri().path(),
        query: request.uri().query().unwrap_or_default(),
        headers,
        signed_headers: &signed_headers,
        payload: headers.get(CONTENT_SHA256).and_then(|hash| hash.to_str().ok()).unwrap_or(EMPTY_SHA256),
    };
    let signature =
        canonical.signature(&SigningKey::derive(credentials.secret_access_key(), &scope), &timestamp);
    let id = credentials.access_key_id();
    let signature = signature.as_str();
    let value =
        format!("{ALGORITHM} Credential={id}/{scope}, SignedHeaders={signed_headers}, Signature={signature}");
    request.headers_mut().insert(AUTHORIZATION, sensitive(&value)?);
    Ok(())
}

fn sensitive(text: &str) -> Result<HeaderValue, InvalidHeaderValue> {
    let mut value = HeaderValue::from_str(text)?;
    value.set_sensitive(true);
    Ok(value)
}

pub(crate) fn format_timestamp(time: SystemTime) -> String {
    DateTime::<Utc>::from(time).format("%Y%m%dT%H%M%SZ").to_string()
}

/// Reads `20130524T000000Z`. Signed hits pass through here, and a format string would cost as much as the HMAC.
pub(crate) fn parse_timestamp(text: &str) -> Option<SystemTime> {
    let (date, time) = text.strip_suffix('Z')?.split_once('T')?;
    let number = |digits: &str, length| {
        let valid = digits.len() == length && digits.bytes().all(|digit| digit.is_ascii_digit());
        digits.parse::<u32>().ok().filter(|_| valid)
    };
    let date = number(date, 8)?;
    let time = number(time, 6)?;
    let date = NaiveDate::from_ymd_opt((date / 10_000) as i32, date / 100 % 100, date % 100)?;
    Some(date.and_hms_opt(time / 10_000, time / 100 % 100, time % 100)?.and_utc().into())
}

#[cfg(test)]
mod tests {
    use aws_credential_types::Credentials;
    use aws_sigv4::http_request::{
        PercentEncodingMode, SignableBody, SignableRequest, SigningSettings, UriPathNormalizationMode,
    };
    use rand::prelude::*;

    use super::*;
    use crate::s3::uri::{Query, encode_path};

    #[test]
    fn timestamps_are_read_strictly() {
        let time = parse_timestamp("20130524T010203Z").unwrap();
        assert_eq!(format_timestamp(time), "20130524T010203Z");
        for text in ["", "20130524T010203", "20131324T010203Z", "2013052T0102033Z", "+0130524T010203Z"] {
            assert_eq!(parse_timestamp(text), None, "{text}");
        }
    }

    #[test]
    fn random_requests_get_the_signature_that_the_aws_sdk_gives() {
        let mut random = StdRng::seed_from_u64(4);
        let mut text = |alphabet: &str| -> String {
            let letters: Vec<char> = alphabet.chars().collect();
            (0..random.random_range(1..12)).map(|_| *letters.choose(&mut random).unwrap()).collect()
        };
        let credentials = Credentials::new("id", "secret", Some("token".into()), None, "test");
        let now = parse_timestamp("20240229T235959Z").unwrap();
        for _ in 0..500 {
            let odd = "aZ09-._~ +%/&=?#*é✓";
            let query = Query((0..3).map(|_| (text("ab-Z"), text(odd))).collect());
            let uri = format!("http://origin.test/{}?{}", encode_path(&text(odd)), query.canonical());
            let first = text("ab ,;");
            let second = text("ab ,;");
            let headers = [
                ("host", "origin.test"),
                ("x-amz-meta-a", &first),
                ("x-amz-meta-a", &second),
                ("x-amz-content-sha256", UNSIGNED_PAYLOAD),
            ];
            let ours = headers
                .iter()
                .fold(Request::put(&uri), |request, &(name, value)| request.header(name, value));
            let mut ours = ours.body(()).unwrap();
            sign(&mut ours, &credentials, "eu-west-1", now).unwrap();

            let mut settings = SigningSettings::default();
            settings.percent_encoding_mode = PercentEncodingMode::Single;
            settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
            let identity = credentials.clone().into();
            let parameters = aws_sigv4::sign::v4::SigningParams::builder().identity(&identity);
            let parameters = parameters.region("eu-west-1").name("s3").time(now).settings(settings);
            let request =
                SignableRequest::new("PUT", &uri, headers.into_iter(), SignableBody::UnsignedPayload);
            let theirs = aws_sigv4::http_request::sign(request.unwrap(), &parameters.build().unwrap().into());
            let authorization = ours.headers()[AUTHORIZATION].to_str().unwrap();
            assert!(authorization.ends_with(theirs.unwrap().signature()), "{uri} {headers:?}");
        }
    }
}
