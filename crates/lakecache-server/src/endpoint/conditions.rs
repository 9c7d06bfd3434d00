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
                RANGE => conditions.range = parse_range(text()),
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

/// `None` for several ranges or a malformed one, which S3 answers with the whole object.
fn parse_range(text: &str) -> Option<ByteRange> {
    let number = |digits: &str| {
        let valid = !digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_digit());
        valid.then(|| digits.parse().unwrap_or(u64::MAX))
    };
    let (unit, range) = text.split_once('=')?;
    let range = range.trim_ascii().split_once('-').filter(|_| unit.eq_ignore_ascii_case("bytes"))?;
    match range {
        ("", length) => number(length).map(ByteRange::Suffix),
        (first, "") => number(first).map(ByteRange::From),
        (first, last) => {
            let (first, last): (u64, u64) = (number(first)?, number(last)?);
            (first <= last).then(|| ByteRange::Bounded(first..last.saturating_add(1)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_that_s3_ignores_are_ignored() {
        assert_eq!(parse_range("bytes=1-99999999999999999999999"), Some(ByteRange::Bounded(1..u64::MAX)));
        assert_eq!(parse_range("Bytes=-0"), Some(ByteRange::Suffix(0)));
        for text in [
            "",
            "bytes=",
            "bytes=-",
            "bytes=5-2",
            "bytes=0-1,3-4",
            "bytes=+1-2",
            "bytes=a-",
            "lines=1-2",
            "bytes=--1",
        ] {
            assert_eq!(parse_range(text), None, "{text}");
        }
    }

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
