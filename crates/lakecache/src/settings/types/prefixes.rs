//! Rules of the form `bucket/prefix = value`, of which at most one applies to any object.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{MAX_SECONDS, Size, Value, decimal, one_line};
use crate::settings::{Settings, shorten, unquote};

const MAX_RULES: usize = 1000;

/// The value of a [`PrefixRule`].
pub trait RuleValue: Sized + fmt::Display {
    /// Fails with what was expected.
    fn parse(text: &str) -> Result<Self, String>;
}

impl RuleValue for Size {
    fn parse(text: &str) -> Result<Self, String> {
        Size::parse(text)
    }
}

/// For how long data may stay cached: seconds, or a time with units such as `36h`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lifetime(pub Duration);

impl RuleValue for Lifetime {
    fn parse(text: &str) -> Result<Self, String> {
        let time = match decimal(text) {
            Some(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            None => humantime::parse_duration(&text.to_ascii_lowercase()).ok(),
        };
        let time = time.filter(|time| (1.0..=MAX_SECONDS).contains(&time.as_secs_f64()));
        let whole_seconds = time.map(|time| Self(Duration::from_secs(time.as_secs())));
        whole_seconds
            .ok_or_else(|| "expected a time of at least a second, such as 90s, 30min, 12h or 7d".to_owned())
    }
}

impl fmt::Display for Lifetime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.0.as_secs();
        let mut units = [(86_400, "d"), (3600, "h"), (60, "min")].into_iter();
        let (size, unit) = units.find(|&(size, _)| seconds.is_multiple_of(size)).unwrap_or((1, "s"));
        write!(f, "{}{unit}", seconds / size)
    }
}

/// A value for the objects of a bucket whose keys begin with a prefix.
#[derive(Debug, Clone, PartialEq)]
pub struct PrefixRule<T> {
    bucket: String,
    prefix: String,
    /// The quota or the time.
    pub value: T,
}

impl<T> PrefixRule<T> {
    /// `bucket/prefix`.
    pub fn path(&self) -> String {
        format!("{}/{}", self.bucket, self.prefix)
    }

    fn start(&self) -> (&[u8], &[u8]) {
        (self.bucket.as_bytes(), self.prefix.as_bytes())
    }

    fn covers(&self, (bucket, key): (&[u8], &[u8])) -> bool {
        bucket == self.bucket.as_bytes() && key.starts_with(self.prefix.as_bytes())
    }
}

impl<T: RuleValue> PrefixRule<T> {
    fn parse(text: &str) -> Result<Self, String> {
        // The last `=` counts, since a partition's folder has one too.
        let (path, value) = text
            .rsplit_once('=')
            .ok_or_else(|| format!("expected `bucket/prefix = value` in {:?}", shorten(text)))?;
        let path = unquote(path.trim());
        let path =
            path.get(..5).filter(|scheme| scheme.eq_ignore_ascii_case("s3://")).map_or(path, |_| &path[5..]);
        let (bucket, prefix) = path.split_once('/').unwrap_or((path, ""));
        if bucket.is_empty() || bucket.ends_with(':') || path.contains(['*', '\\']) {
            return Err(format!(
                "expected a bucket and the start of its keys, without wildcards, in {:?}",
                shorten(path)
            ));
        }
        let value = T::parse(unquote(value.trim()))
            .map_err(|expected| format!("{expected}, for {:?}", shorten(path)))?;
        Ok(Self { bucket: bucket.to_owned(), prefix: prefix.to_owned(), value })
    }
}

/// Rules that do not overlap, in sorted order. Clones share them.
#[derive(Debug, Clone, PartialEq)]
pub struct PrefixRules<T>(Arc<[PrefixRule<T>]>);

impl<T> PrefixRules<T> {
    /// The position of the rule that applies to an object.
    pub fn position(&self, bucket: &[u8], key: &[u8]) -> Option<usize> {
        let last = self.0.partition_point(|rule| rule.start() <= (bucket, key)).checked_sub(1)?;
        self.0[last].covers((bucket, key)).then_some(last)
    }

    /// The rule that applies to an object.
    pub fn find(&self, bucket: &[u8], key: &[u8]) -> Option<&PrefixRule<T>> {
        self.position(bucket, key).map(|position| &self.0[position])
    }
}

impl<T> Default for PrefixRules<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> std::ops::Deref for PrefixRules<T> {
    type Target = [PrefixRule<T>];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T: RuleValue> Value for PrefixRules<T> {
    const TYPE_NAME: &'static str = "rules";
    type Typed<'a>
        = &'a Self
    where
        T: 'a;

    fn parse(text: &str) -> Result<Self, String> {
        let texts = one_line(text)?
            .split([',', ';'])
            .map(|rule| unquote(rule.trim()))
            .filter(|rule| !rule.is_empty());
        let mut rules = texts.take(MAX_RULES + 1).map(PrefixRule::parse).collect::<Result<Vec<_>, _>>()?;
        if rules.len() > MAX_RULES {
            return Err(format!("expected at most {MAX_RULES} rules"));
        }
        rules.sort_by(|first, second| first.start().cmp(&second.start()));
        if let Some([outer, inner]) = rules.windows(2).find(|pair| pair[0].covers(pair[1].start())) {
            let [outer, inner] = [outer, inner].map(PrefixRule::path);
            return Err(format!(
                "{:?} overlaps {:?}, and an object can have only one rule",
                shorten(&inner),
                shorten(&outer)
            ));
        }
        Ok(Self(rules.into()))
    }

    fn typed(&self, _: &Settings) -> &Self {
        self
    }

    fn show(&self, _: &Settings) -> String {
        self.iter().map(|rule| format!("{} = {}", rule.path(), rule.value)).collect::<Vec<_>>().join("; ")
    }
}
