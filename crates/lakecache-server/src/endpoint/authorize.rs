//! Checks a call against its client's rights, before the cache or the origin sees it.
//!
//! The node signs what it forwards, so this errs towards refusing.
//! An unknown call needs the rights to everything that it could affect.

use http::Method;

use super::clients::ClientConfig;
use super::error::{Code, S3Result};
use super::request::{LISTING_PARAMETERS, OVERRIDES, S3Request, copy_sources};
use super::upload::Form;

/// With `LISTING_PARAMETERS`, the parameters with which a listing stays within its `prefix`.
const OTHER_LISTING_PARAMETERS: [&str; 6] =
    ["key-marker", "max-uploads", "upload-id-marker", "uploads", "version-id-marker", "versions"];

/// Parameters with which a call still touches only its own key.
const OBJECT_PARAMETERS: [&str; 15] = [
    "acl",
    "attributes",
    "legal-hold",
    "max-parts",
    "part-number-marker",
    "partNumber",
    "restore",
    "retention",
    "select",
    "select-type",
    "tagging",
    "uploadId",
    "uploads",
    "versionId",
    "x-id",
];

/// MinIO and Ceph serve their admin APIs where buckets of these names would be. `*` does not cover them.
const ADMIN_PATHS: [&str; 2] = ["minio", "admin"];

/// For every call that names a bucket, except a form. A batch delete's keys are checked once they are read.
pub(super) fn check_call(client: &ClientConfig, request: &S3Request) -> S3Result<()> {
    if client.read.cover_everything() && client.write.cover_everything() {
        return Ok(());
    }
    let bucket = &request.bucket;
    if ADMIN_PATHS.contains(&bucket.to_ascii_lowercase().as_str()) {
        let is_named = [&client.read, &client.write]
            .iter()
            .any(|grants| grants.touch_bucket(bucket) && !grants.cover_everything());
        require(is_named, client, "use the origin's admin API at", bucket, "")?;
    }
    if request.is_write() {
        for (source_bucket, source_key) in copy_sources(request)? {
            check_read(client, &source_bucket, &source_key)?;
        }
        let has_wide_header = request.headers.keys().any(|name| reaches_other_keys(name.as_str()));
        if has_wide_header || request.rename_sources().next().is_some() {
            check_whole_bucket(client, bucket)?;
        }
    }
    if request.method == Method::OPTIONS {
        require(may_see_bucket(client, bucket), client, "use", bucket, "")
    } else if request.key.is_empty() {
        check_bucket_call(client, request)
    } else {
        check_object_call(client, request)
    }
}

fn check_object_call(client: &ClientConfig, request: &S3Request) -> S3Result<()> {
    let S3Request { bucket, key, query, .. } = request;
    let is_known = |name: &str| {
        OBJECT_PARAMETERS.contains(&name)
            || OVERRIDES.contains(&name)
            || name.to_ascii_lowercase().contains("checksum")
    };
    if !query.iter().all(|(name, _)| is_known(name)) {
        // Such as GCS's compose, whose body names other keys.
        match request.is_write() {
            true => check_whole_bucket(client, bucket)?,
            false => require(client.read.cover_prefix(bucket, ""), client, "read all of", bucket, "")?,
        }
    }
    // Setting an ACL, or restoring to another place, could make the object readable.
    if !request.is_write() || query.has("acl") || query.has("restore") {
        check_read(client, bucket, key)?;
    }
    if request.is_write() { check_write(client, bucket, key) } else { Ok(()) }
}

fn check_bucket_call(client: &ClientConfig, request: &S3Request) -> S3Result<()> {
    let S3Request { bucket, query, method, .. } = request;
    let is_locating = (method == Method::HEAD && request.has_only(&[]))
        || (method == Method::GET && query.has("location") && request.has_only(&["location"]));
    if is_locating {
        return require(may_see_bucket(client, bucket), client, "use", bucket, "");
    }
    if !request.is_write() {
        let is_listing = request.has_only(&[&LISTING_PARAMETERS[..], &OTHER_LISTING_PARAMETERS].concat());
        let mut prefixes: Vec<_> =
            query.iter().filter(|(name, _)| *name == "prefix").map(|(_, value)| value).collect();
        if prefixes.is_empty() || !is_listing {
            prefixes = vec![""];
        }
        let check =
            |prefix| require(client.read.cover_prefix(bucket, prefix), client, "list", bucket, prefix);
        return prefixes.into_iter().try_for_each(check);
    }
    if method == Method::POST && query.has("delete") && request.has_only(&["delete"]) {
        return require(client.write.touch_bucket(bucket), client, "write", bucket, "");
    }
    if request.has_only(&[]) {
        return require(client.write.cover_prefix(bucket, ""), client, "create or delete", bucket, "");
    }
    // A policy, a replication rule or an inventory can reach any other bucket.
    require(false, client, "configure", bucket, "")
}

pub(super) fn check_form(client: &ClientConfig, request: &S3Request, form: &Form) -> S3Result<()> {
    let mut names = form.field_names().chain(request.headers.keys().map(|name| name.as_str()));
    if names.any(reaches_other_keys) {
        check_whole_bucket(client, &request.bucket)?;
    }
    check_write(client, &request.bucket, form.key()?)
}

/// Whether a header or a form's field makes a write touch keys that it does not name: MinIO can unpack an
/// archive or delete a whole prefix, and OSS can make a link to another object.
fn reaches_other_keys(name: &str) -> bool {
    name.starts_with("x-minio-") || name.contains("snowball") || name.ends_with("-symlink-target")
}

pub(super) fn may_see_bucket(client: &ClientConfig, bucket: &str) -> bool {
    client.read.touch_bucket(bucket) || client.write.touch_bucket(bucket)
}

fn check_read(client: &ClientConfig, bucket: &str, key: &str) -> S3Result<()> {
    require(client.read.cover_key(bucket, key), client, "read", bucket, key)
}

pub(super) fn check_write(client: &ClientConfig, bucket: &str, key: &str) -> S3Result<()> {
    require(client.write.cover_key(bucket, key), client, "write", bucket, key)
}

fn check_whole_bucket(client: &ClientConfig, bucket: &str) -> S3Result<()> {
    let is_allowed = client.read.cover_prefix(bucket, "") && client.write.cover_prefix(bucket, "");
    require(is_allowed, client, "make a call that can read and write all of", bucket, "")
}

fn require(is_allowed: bool, client: &ClientConfig, action: &str, bucket: &str, key: &str) -> S3Result<()> {
    if is_allowed {
        return Ok(());
    }
    let path = format!("{bucket}/{key}");
    Err(Code::AccessDenied
        .because(format!("the node does not let the client {:?} {action} {path:?}", client.name)))
}
