//! POST Object: an upload from an HTML form, whose key and signature are fields before the file.
//!
//! The node checks the client's signature of the policy, and signs the same policy with its own keys. The
//! origin then enforces the policy's conditions, as it would for a direct upload.

use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::Upload;
use crate::endpoint::error::{Code, S3Error, S3Result};
use crate::s3::sigv4::{self, SigningKey};

/// For all that precedes the file's data. S3 allows 20 KiB.
const MAX_FIELD_BYTES: usize = 64 << 10;
const MAX_KEY_BYTES: usize = 1024;
const SIGNATURE_FIELDS: [&str; 7] = [
    "awsaccesskeyid",
    "signature",
    "x-amz-algorithm",
    "x-amz-credential",
    "x-amz-date",
    "x-amz-security-token",
    "x-amz-signature",
];

/// The start of a form.
#[derive(Debug)]
pub(in crate::endpoint) struct Form {
    boundary: String,
    /// With lower-case names, each once, and the file's name put in for `${filename}`.
    fields: Vec<(String, String)>,
    file_headers: String,
}

fn malformed(why: &str) -> S3Error {
    Code::MalformedPOSTRequest.because(format!("the form {why}"))
}

fn split<'a>(bytes: &'a [u8], at: &str) -> Option<(&'a [u8], &'a [u8])> {
    let start = bytes.windows(at.len()).position(|window| window == at.as_bytes())?;
    Some((&bytes[..start], &bytes[start + at.len()..]))
}

/// A parameter of a header, such as the `name` in `form-data; name="key"`.
fn parameter<'a>(header: &'a str, name: &str) -> Option<&'a str> {
    let mut starts = header.match_indices(';').map(|(at, _)| header[at + 1..].trim_start());
    let value =
        starts.find_map(|rest| rest.split_once('=').filter(|pair| pair.0.eq_ignore_ascii_case(name)))?.1;
    value.strip_prefix('"').map_or_else(|| value.split([';', '\r']).next(), |quoted| quoted.split('"').next())
}

/// The file's headers as the origin gets them. They are written anew, so that it too takes this part for the file.
fn file_headers(headers: &str) -> String {
    let is_type = |line: &&str| line.get(..13).is_some_and(|name| name.eq_ignore_ascii_case("content-type:"));
    let content_type =
        headers.split(['\r', '\n']).find(is_type).map(|line| format!("\r\n{line}")).unwrap_or_default();
    format!("\r\nContent-Disposition: form-data; name=\"file\"; filename=\"file\"{content_type}")
}

impl Form {
    /// The `Content-Type` for the origin, which must find the boundary that the node found.
    pub fn content_type(&self) -> String {
        format!("multipart/form-data; boundary=\"{}\"", self.boundary)
    }

    /// Reads `upload` up to the file's data. Nobody is authenticated yet, so it must all come within one time-out.
    pub async fn read(upload: &mut Upload, content_type: &str) -> S3Result<Self> {
        let boundary = parameter(content_type, "boundary").filter(|boundary| {
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"'()+_,-./:=?".contains(&byte);
            (1..=70).contains(&boundary.len()) && boundary.bytes().all(is_plain)
        });
        let boundary = boundary
            .filter(|_| upload.decoder.is_none())
            .ok_or_else(|| malformed("has no valid boundary"))?;
        let timeout = upload.timeout;
        let mut start = Vec::new();
        let read = async {
            let mut parsed = 0;
            loop {
                let data = upload.next().await?;
                start.extend_from_slice(data.as_deref().unwrap_or_default());
                // Parsing each time the text has doubled keeps the work linear, however slowly it arrives.
                if data.is_some() && start.len() < MAX_FIELD_BYTES.min(2 * parsed) {
                    continue;
                }
                parsed = start.len().min(MAX_FIELD_BYTES);
                if let Some((form, rest)) = Self::parse(&start[..parsed], boundary)? {
                    return Ok((form, parsed - rest.len()));
                }
                if data.is_none() || parsed == MAX_FIELD_BYTES {
                    return Err(malformed(&format!("has no file within its first {MAX_FIELD_BYTES} bytes")));
                }
            }
        };
        let late =
            |_| Code::RequestTimeout.because("the form's fields took too long (client_timeout_seconds)");
        let (form, taken) = tokio::time::timeout(timeout, read).await.map_err(late)??;
        upload.restart_at(taken as u64, start.split_off(taken).into());
        Ok(form)
    }

    /// The form and what follows the file's headers, or `None` if `bytes` ends before that.
    fn parse<'a>(bytes: &'a [u8], boundary: &str) -> S3Result<Option<(Self, &'a [u8])>> {
        let text = |bytes| std::str::from_utf8(bytes).map_err(|_| malformed("has a field that is not UTF-8"));
        let Some((_, mut rest)) = split(bytes, &format!("--{boundary}")) else { return Ok(None) };
        let mut fields = Vec::<(String, String)>::new();
        while let Some((headers, content)) = split(rest, "\r\n\r\n") {
            let headers = text(headers)?;
            let name = parameter(headers, "name").filter(|name| !name.contains(['"', '\\', '\r', '\n']));
            let name = name.ok_or_else(|| malformed("has a field with no valid name"))?.to_ascii_lowercase();
            if name == "file" {
                let file = parameter(headers, "filename").and_then(|path| path.rsplit(['/', '\\']).next());
                if let Some((_, key)) = fields.iter_mut().find(|field| field.0 == "key") {
                    let file = file.unwrap_or_default();
                    let places = key.matches("${filename}").count();
                    if key.len() - places * "${filename}".len() + places * file.len() > MAX_KEY_BYTES {
                        return Err(malformed(&format!("has a key of over {MAX_KEY_BYTES} bytes")));
                    }
                    *key = key.replace("${filename}", file);
                }
                // The origin must not find a part where we found none, or miss the file's.
                let delimiter = format!("--{boundary}");
                if fields.iter().any(|field| field.1.contains(&delimiter))
                    || headers.contains(&delimiter)
                    || !headers.trim_start_matches([' ', '\t']).starts_with("\r\n")
                {
                    return Err(malformed("has its boundary inside a field"));
                }
                return Ok(Some((
                    Self { boundary: boundary.into(), fields, file_headers: file_headers(headers) },
                    content,
                )));
            }
            let Some((value, next)) = split(content, &format!("\r\n--{boundary}")) else { break };
            if fields.iter().any(|field| field.0 == name) {
                return Err(malformed(&format!("has the field {name:?} twice")));
            }
            fields.push((name, text(value)?.to_owned()));
            rest = next;
        }
        Ok(None)
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        self.fields.iter().find(|field| field.0 == name).map(|field| field.1.as_str())
    }

    pub fn field_names(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|(name, _)| name.as_str())
    }

    pub fn key(&self) -> S3Result<&str> {
        let key = self.field("key").filter(|key| !key.is_empty() && !key.contains("${filename}"));
        key.ok_or_else(|| malformed("has no valid key before its file"))
    }

    /// Puts the node's signature in place of the client's. A form with no policy stays anonymous.
    pub fn sign(
        &mut self,
        credentials: &aws_credential_types::Credentials,
        region: &str,
        now: SystemTime,
    ) -> S3Result<()> {
        let Some(policy) = self.field("policy") else { return Ok(()) };
        let invalid = || {
            Code::InvalidPolicyDocument
                .because("the policy is not Base64 of JSON with an expiration and conditions")
        };
        let policy = BASE64_STANDARD.decode(policy.replace(['\r', '\n'], "")).map_err(|_| invalid())?;
        let mut policy: Value = serde_json::from_slice(&policy).map_err(|_| invalid())?;
        let expiration =
            policy["expiration"].as_str().and_then(|time| chrono::DateTime::parse_from_rfc3339(time).ok());
        if SystemTime::from(expiration.ok_or_else(invalid)?) < now {
            return Err(Code::AccessDenied.because("the form's policy has expired"));
        }
        let timestamp = sigv4::format_timestamp(now);
        let key = SigningKey::derive(credentials.secret_access_key(), &sigv4::scope(&timestamp, region));
        let mut ours = vec![
            ("x-amz-algorithm", sigv4::ALGORITHM.to_owned()),
            ("x-amz-credential", format!("{}/{}", credentials.access_key_id(), key.scope)),
            ("x-amz-date", timestamp),
        ];
        ours.extend(credentials.session_token().map(|token| ("x-amz-security-token", token.to_owned())));

        let is_signature = |name: &str| {
            SIGNATURE_FIELDS.contains(&name.trim_start_matches('$').to_ascii_lowercase().as_str())
        };
        let conditions = policy["conditions"].as_array_mut().ok_or_else(invalid)?;
        conditions.retain_mut(|condition| match condition {
            Value::Object(pairs) => {
                pairs.retain(|name, _| !is_signature(name));
                !pairs.is_empty()
            }
            other => !other[1].as_str().is_some_and(is_signature),
        });
        conditions.push(json!({ "key": self.key()? }));
        conditions.extend(ours.iter().map(|(name, value)| json!({ *name: value })));
        let policy = BASE64_STANDARD.encode(policy.to_string());
        ours.extend([("x-amz-signature", key.sign_text(&policy).as_str().to_owned()), ("policy", policy)]);
        self.fields.retain(|(name, _)| !is_signature(name) && name != "policy");
        self.fields.extend(ours.into_iter().map(|(name, value)| (name.to_owned(), value)));
        Ok(())
    }

    pub fn to_text(&self) -> String {
        let Self { boundary, fields, file_headers } = self;
        let field = |(name, value): &(String, String)| {
            format!("--{boundary}\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n")
        };
        format!("{}--{boundary}{file_headers}\r\n\r\n", fields.iter().map(field).collect::<String>())
    }
}

#[cfg(test)]
mod fuzz;
