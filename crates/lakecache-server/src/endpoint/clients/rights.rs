//! Which buckets and prefixes a client may read or write.

use std::str::FromStr;

/// One entry of a client's `read` or `write` list.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(in crate::endpoint) enum Grant {
    /// `*`.
    Everything,
    /// The keys that start with `prefix`, and the key `exact`.
    Keys { bucket: String, prefix: String, exact: Option<String> },
}

impl FromStr for Grant {
    type Err = String;

    /// `lake/sales` is that key and that folder, so that it does not reach `sales_old/` by accident.
    fn from_str(text: &str) -> Result<Self, String> {
        let path = match text.split_once("://") {
            Some((scheme, path)) if ["s3", "s3a"].iter().any(|s3| s3.eq_ignore_ascii_case(scheme)) => path,
            _ => text.trim_start_matches('/'),
        };
        if path == "*" {
            return Ok(Self::Everything);
        }
        let (bucket, rest) = path.split_once('/').unwrap_or((path, ""));
        if bucket.is_empty()
            || !bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
        {
            return Err(format!(
                "{text:?} does not start with the name of a bucket: expected BUCKET/PREFIX or *"
            ));
        }
        let prefix = rest.trim_end_matches('*');
        if prefix.contains('*') {
            return Err(format!("{text:?} has a * that is not at its end"));
        }
        if prefix.contains("/ ") || prefix.contains("://") {
            return Err(format!("{text:?} looks like several prefixes: separate them with commas"));
        }
        let bucket = bucket.to_owned();
        Ok(match prefix.is_empty() || prefix.ends_with('/') || rest.ends_with('*') {
            true => Self::Keys { bucket, prefix: prefix.to_owned(), exact: None },
            false => Self::Keys { bucket, prefix: format!("{prefix}/"), exact: Some(prefix.to_owned()) },
        })
    }
}

/// A client's `read` or `write` list.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(in crate::endpoint) struct Grants(pub Vec<Grant>);

impl Grants {
    pub fn everything() -> Self {
        Self(vec![Grant::Everything])
    }

    pub fn cover_everything(&self) -> bool {
        self.0.contains(&Grant::Everything)
    }

    pub fn cover_key(&self, bucket: &str, key: &str) -> bool {
        self.cover_prefix(bucket, key) || self.in_bucket(bucket).any(|(_, exact)| exact == Some(key))
    }

    /// Whether they cover every key that starts with `start`.
    pub fn cover_prefix(&self, bucket: &str, start: &str) -> bool {
        // S3 takes `..` literally, but other stores and proxies may resolve it.
        let climbs =
            || start.contains("..") && start.split(['/', '\\']).any(|segment| segment.trim() == "..");
        self.cover_everything()
            || (self.in_bucket(bucket).any(|(prefix, _)| start.starts_with(prefix)) && !climbs())
    }

    /// Whether they cover any key of the bucket.
    pub fn touch_bucket(&self, bucket: &str) -> bool {
        self.cover_everything() || self.in_bucket(bucket).next().is_some()
    }

    fn in_bucket(&self, name: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.0.iter().filter_map(move |grant| match grant {
            Grant::Keys { bucket, prefix, exact } if bucket == name => {
                Some((prefix.as_str(), exact.as_deref()))
            }
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_covers_its_folder_and_no_neighbour() {
        let keys = ["sales", "sales/a", "sales_old/a", "sales/../hr/a", "sales/..\\hr", "hr/a"];
        for (grant, covered) in [
            ("lake/sales/", &["sales/a"][..]),
            ("s3://lake/sales/*", &["sales/a"]),
            ("lake/sales", &["sales", "sales/a"]),
            ("lake/sales*", &["sales", "sales/a", "sales_old/a"]),
            ("lake", &["sales", "sales/a", "sales_old/a", "hr/a"]),
            ("lak", &[]),
            ("*", &keys),
        ] {
            let grants = Grants(vec![grant.parse().unwrap()]);
            let found: Vec<_> = keys.into_iter().filter(|key| grants.cover_key("lake", key)).collect();
            assert_eq!(found, covered, "{grant}");
        }
        assert!(!Grants(vec!["lake/sales".parse().unwrap()]).cover_prefix("lake", "sales"));
    }
}
