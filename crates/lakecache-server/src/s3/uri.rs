//! Percent-encoding as S3 does it: exactly once, with no normalisation of paths.

use std::borrow::Cow;
use std::fmt::{Display, Write};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const COMPONENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const PATH: &AsciiSet = &COMPONENT.remove(b'/');

pub(crate) fn encode_path(path: &str) -> impl Display + '_ {
    utf8_percent_encode(path, PATH)
}

/// `None` unless the result is UTF-8.
pub(crate) fn decode_path(path: &str) -> Option<Cow<'_, str>> {
    percent_decode_str(path).decode_utf8().ok()
}

/// Like [`decode_path`], but `+` is a space.
pub(crate) fn decode_component(text: &str) -> Option<String> {
    decode_path(&text.replace('+', " ")).map(Cow::into_owned)
}

/// Decoded query parameters. One without a value, such as `?acl`, has an empty one.
#[derive(Debug, Clone, Default)]
pub(crate) struct Query(pub Vec<(String, String)>);

impl Query {
    pub fn parse(query: &str) -> Option<Self> {
        let pair = |pair: &str| {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            Some((decode_component(name)?, decode_component(value)?))
        };
        query.split('&').filter(|pair| !pair.is_empty()).map(pair).collect::<Option<_>>().map(Self)
    }

    /// The parameters that have a value.
    pub fn of<const N: usize>(pairs: [(&str, Option<&str>); N]) -> Self {
        Self(pairs.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into()))).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter().find(|&(candidate, _)| candidate == name).map(|(_, value)| value)
    }

    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// The sorted and encoded form that is both signed and sent. It leaves out the signature itself.
    pub fn canonical(&self) -> String {
        let encode = |text| utf8_percent_encode(text, COMPONENT).to_string();
        let signed = self.iter().filter(|&(name, _)| name != "X-Amz-Signature");
        let mut pairs: Vec<_> = signed.map(|(name, value)| (encode(name), encode(value))).collect();
        pairs.sort_unstable();
        let mut text = String::new();
        for (name, value) in pairs {
            let _ = write!(text, "{name}={value}&");
        }
        text.pop();
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_encoded_once_and_never_normalised() {
        let key = "a//../b c+d%2Fé?#~/";
        let encoded = encode_path(key).to_string();
        assert_eq!(encoded, "a//../b%20c%2Bd%252F%C3%A9%3F%23~/");
        assert_eq!(decode_path(&encoded).unwrap(), key);
        assert_eq!(decode_path("a+b").unwrap(), "a+b");
        assert_eq!(decode_path("%ff"), None);
    }

    #[test]
    fn queries_sort_by_name_and_then_value() {
        let query = Query::parse("prefix=a+b%2B/&acl&a-b=1&&a=2&a=1&X-Amz-Signature=0").unwrap();
        assert_eq!(query.get("prefix"), Some("a b+/"));
        assert_eq!(query.canonical(), "a=1&a=2&a-b=1&acl=&prefix=a%20b%2B%2F");
    }
}
