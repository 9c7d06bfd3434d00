//! GetObject and HeadObject: conditions and ranges.

use std::ops::Range;

use crate::objects::{Object, Objects};
use crate::reply::{Payload, Reply};
use crate::{Fault, LoggedRequest};

pub(crate) fn read(objects: &Objects, request: &LoggedRequest, faults: &[Fault]) -> Reply {
    let Some(object) = objects.get(&request.path, request.parameter("versionId")) else {
        return Reply::usual_error(404);
    };
    let mut reply = Reply { headers: object.headers.clone(), ..Reply::empty(200) }
        .with_version_of(&object)
        .with("last-modified", httpdate::fmt_http_date(object.modified))
        .with("accept-ranges", "bytes");
    if !faults.iter().any(|fault| matches!(fault, Fault::IgnoreConditions)) {
        match failed_condition(request, &object) {
            Some(304) => return Reply { status: http::StatusCode::NOT_MODIFIED, ..reply },
            Some(status) => return Reply::usual_error(status),
            None => {}
        }
    }
    let ignore_range = faults.iter().any(|fault| matches!(fault, Fault::IgnoreRange));
    let asked = request.header("range").filter(|_| !ignore_range).and_then(|text| range(text, object.size));
    if let Some(range) = &asked {
        if range.is_empty() {
            return Reply::usual_error(416).with("content-range", format!("bytes */{}", object.size));
        }
        reply.status = http::StatusCode::PARTIAL_CONTENT;
        reply =
            reply.with("content-range", format!("bytes {}-{}/{}", range.start, range.end - 1, object.size));
    }
    let range = asked.unwrap_or(0..object.size);
    Reply { payload: Payload::Object(object, range), ..reply }
}

pub(crate) fn names(condition: &str, object: &Object) -> bool {
    let mut tags = condition.split(',').map(str::trim);
    tags.any(|tag| tag == "*" || tag.trim_matches('"') == object.etag.trim_matches('"'))
}

fn failed_condition(request: &LoggedRequest, object: &Object) -> Option<u16> {
    let tag = |name| request.header(name).map(|condition| names(condition, object));
    let unchanged_since =
        |name| Some(object.modified <= httpdate::parse_http_date(request.header(name)?).ok()?);
    if tag("if-match").or_else(|| unchanged_since("if-unmodified-since")) == Some(false) {
        return Some(412);
    }
    (tag("if-none-match").or_else(|| unchanged_since("if-modified-since")) == Some(true)).then_some(304)
}

/// `None` for a header that S3 ignores, and an empty range for one that selects nothing.
fn range(header: &str, size: u64) -> Option<Range<u64>> {
    match header.strip_prefix("bytes=")?.split_once('-')? {
        ("", length) => Some(size.saturating_sub(length.parse().ok()?)..size),
        (first, "") => Some(first.parse().ok()?..size),
        (first, last) => {
            let (first, last): (u64, u64) = (first.parse().ok()?, last.parse().ok()?);
            (first <= last).then(|| first..last.saturating_add(1).min(size))
        }
    }
}
