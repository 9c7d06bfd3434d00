//! Ranges and preconditions, as S3 reads them. No I/O.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::HeaderMap;
use http::header::{IF_MATCH, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, IF_UNMODIFIED_SINCE, RANGE};
use lakecache::{ByteRange, ObjectInfo};

/// A read's range and conditions. What S3 would ignore, such as a malformed date, is left out.
#[derive(Default)]
pub(super) struct Conditions<'a> {
    pub range: Option<ByteRange>,
    if_match: Option<&'a str>,
    if_none_match: Option<&'a str>,
    if_range: Option<&'a str>,
    if_modified_since: Option<SystemTime>,
    if_unmodified_since: Option<SystemTime>,
}

/// How to answer, given the object.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Send(Option<ByteRange>),
    NotModified,
    Failed,
}

impl<'a> Conditions<'a> {
    pub fn parse(headers: &'a HeaderMap) -> Self {
        let mut conditions = Self::default();
        // A request has few headers, and one pass over them is quicker than six look-ups.
        for (name, value) in headers {
            let text = || value.to_str().unwrap_or_default();
            match *name {
                RANGE => conditions.range = ByteRange::from_header(text()),
                IF_MATCH => conditions.if_match = Some(text()),
                IF_NONE_MATCH => conditions.if_none_match = Some(text()),
                IF_RANGE => conditions.if_range = Some(text()),
                IF_MODIFIED_SINCE => conditions.if_modified_since = parse_date(text()),
                IF_UNMODIFIED_SINCE => conditions.if_unmodified_since = parse_date(text()),
                _ => {}
            }
        }
        conditions
    }

    /// The one ETag that the client believes the object to have.
    pub fn named_etag(&self) -> Option<&'a str> {
        let etag =
            self.if_match.or(self.if_none_match).or(self.if_range.filter(|text| parse_date(text).is_none()));
        etag.and_then(|list| list.split(',').next()).map(str::trim).filter(|etag| *etag != "*")
    }

    /// Whether the conditions often leave the range unsent, so that they are best evaluated before a fetch.
    pub fn needs_head_first(&self) -> bool {
        self.if_none_match.is_some() || self.if_modified_since.is_some() || self.if_range.is_some()
    }

    /// RFC 9110, section 13.2.2.
    pub fn evaluate(&self, info: &ObjectInfo) -> Verdict {
        let modified = || {
            let since_epoch = info.last_modified?.duration_since(UNIX_EPOCH).ok()?;
            Some(UNIX_EPOCH + Duration::from_secs(since_epoch.as_secs()))
        };
        let unchanged_since = |time: Option<SystemTime>| time.and_then(|time| Some(modified()? <= time));
        let listed = |list: &str| list.split(',').any(|tag| tag.trim() == "*" || is_etag_of(tag, info));
        if self.if_match.map(listed).or_else(|| unchanged_since(self.if_unmodified_since)) == Some(false) {
            return Verdict::Failed;
        }
        if self.if_none_match.map(listed).or_else(|| unchanged_since(self.if_modified_since)) == Some(true) {
            return Verdict::NotModified;
        }
        let range_applies = self.if_range.is_none_or(|validator| match parse_date(validator) {
            Some(time) => modified() == Some(time),
            None => info.strong_etag() == Some(validator.trim_matches('"')),
        });
        Verdict::Send(self.range.clone().filter(|_| range_applies))
    }
}

/// S3 takes an ETag with or without its quotes.
fn is_etag_of(tag: &str, info: &ObjectInfo) -> bool {
    fn bare(tag: &str) -> &str {
        tag.trim().trim_start_matches("W/").trim_matches('"')
    }
    info.etag.as_deref().is_some_and(|etag| bare(etag) == bare(tag))
}

fn parse_date(text: &str) -> Option<SystemTime> {
    httpdate::parse_http_date(text).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn etags_outrank_dates() {
        let before = "Sat, 30 Dec 2023 00:00:00 GMT";
        let at = "Sun, 31 Dec 2023 00:00:00 GMT";
        let mut info = ObjectInfo::new(10);
        info.etag = Some("\"e\"".into());
        info.last_modified = Some(parse_date(at).unwrap() + Duration::from_millis(417));
        let part = || Verdict::Send(Some(ByteRange::From(1)));
        let whole = || Verdict::Send(None);
        for (headers, verdict) in [
            (&[("if-match", "e")][..], part()),
            (&[("if-match", "\"x\", \"e\""), ("if-unmodified-since", before)], part()),
            (&[("if-match", "*")], part()),
            (&[("if-match", "\"x\""), ("if-none-match", "\"e\"")], Verdict::Failed),
            (&[("if-unmodified-since", before)], Verdict::Failed),
            (&[("if-unmodified-since", at)], part()),
            (&[("if-unmodified-since", "yesterday")], part()),
            (&[("if-none-match", "W/\"e\""), ("if-modified-since", before)], Verdict::NotModified),
            (&[("if-none-match", "\"x\""), ("if-modified-since", at)], part()),
            (&[("if-modified-since", at)], Verdict::NotModified),
            (&[("if-modified-since", before)], part()),
            (&[("if-range", "\"e\"")], part()),
            (&[("if-range", at)], part()),
            (&[("if-range", "W/\"e\"")], whole()),
            (&[("if-range", before)], whole()),
        ] {
            let all = headers.iter().chain(&[("range", "bytes=1-")]);
            let all: HeaderMap =
                all.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
            assert_eq!(Conditions::parse(&all).evaluate(&info), verdict, "{headers:?}");
        }
    }
}
