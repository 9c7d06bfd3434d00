//! Where a bucket's requests go.

use http::Uri;
use lakecache::{Error, ErrorKind, Result};

use super::uri::encode_path;

/// An S3 service's location.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Address {
    /// Amazon's own, where each region has a host.
    Aws { domain: &'static str },
    /// One host for all regions. `prefix` is empty, or a path with no trailing slash.
    Fixed { tls: bool, authority: String, prefix: String },
}

const AWS_DOMAINS: [&str; 2] = ["amazonaws.com", "amazonaws.com.cn"];

impl Address {
    /// The address, and the region to try first.
    pub fn new(endpoint: Option<&str>, region: &str) -> Result<(Self, String)> {
        if !is_region(region) {
            return Err(Error::new(
                ErrorKind::InvalidSetting,
                format!("{region:?} is not the name of a region"),
            ));
        }
        let Some(endpoint) = endpoint else {
            return Ok((
                Self::Aws { domain: AWS_DOMAINS[usize::from(region.starts_with("cn-"))] },
                region.into(),
            ));
        };
        // The URL is not quoted, since it might hold a password.
        let bad = |why| Error::new(ErrorKind::InvalidSetting, format!("the origin's URL {why}"));
        let form = "must have the form https://HOST[:PORT] or http://HOST[:PORT]";
        let uri: Uri = endpoint.trim().parse().map_err(|_| bad(form))?;
        let (tls, default_port) = match uri.scheme_str() {
            Some("https") => (true, ":443"),
            Some("http") => (false, ":80"),
            Some("s3") => {
                return Err(bad("names a bucket, not a service: use --mount BUCKET=s3://... for that"));
            }
            _ => return Err(bad(form)),
        };
        let authority = uri.authority().ok_or_else(|| bad(form))?.as_str().to_ascii_lowercase();
        if authority.contains('@') || uri.query().is_some() {
            return Err(bad("must have no user, password or query: keys come from the AWS configuration"));
        }
        if uri
            .host()
            .is_some_and(|host| host.is_empty() || (host.len() < authority.len() && uri.port().is_none()))
        {
            return Err(bad(form));
        }
        let authority = authority.strip_suffix(default_port).unwrap_or(&authority).to_owned();
        let prefix = uri.path().trim_end_matches('/').to_owned();
        for domain in AWS_DOMAINS.into_iter().filter(|_| tls && prefix.is_empty()) {
            match authority.strip_prefix("s3.").and_then(|rest| rest.strip_suffix(domain)) {
                Some("") => return Ok((Self::Aws { domain }, region.into())),
                Some(named) if named.strip_suffix('.').is_some_and(is_region) => {
                    return Ok((Self::Aws { domain }, named.trim_end_matches('.').into()));
                }
                _ => {}
            }
        }
        Ok((Self::Fixed { tls, authority, prefix }, region.into()))
    }

    pub fn uses_tls(&self) -> bool {
        !matches!(self, Self::Fixed { tls: false, .. })
    }

    /// The same for every region and scheme, so that cached blocks outlive a change of either.
    pub fn name(&self) -> String {
        match self {
            Self::Aws { domain } => format!("s3.{domain}"),
            Self::Fixed { authority, prefix, .. } => format!("{authority}{prefix}"),
        }
    }

    /// The URL of the service (no bucket), of a bucket (no key) or of an object.
    pub fn url(&self, region: &str, bucket: &str, key: &str, virtual_host: bool) -> String {
        // A certificate's wildcard covers one label, so a name with dots stays in the path.
        let is_label = (3..=63).contains(&bucket.len())
            && bucket.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        let scheme = if self.uses_tls() { "https" } else { "http" };
        let (host, virtual_host) = match self {
            Self::Aws { domain } => (format!("s3.{region}.{domain}"), true),
            Self::Fixed { .. } => (self.name(), virtual_host),
        };
        let (name, path) = (encode_path(bucket), encode_path(key));
        if virtual_host && is_label {
            format!("{scheme}://{name}.{host}/{path}")
        } else if key.is_empty() {
            format!("{scheme}://{host}/{name}")
        } else {
            format!("{scheme}://{host}/{name}/{path}")
        }
    }
}

/// Whether `text` is safe in a host name and in a signature's scope.
pub(super) fn is_region(text: &str) -> bool {
    (1..=64).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(endpoint: Option<&str>, region: &str, bucket: &str, virtual_host: bool) -> String {
        let (address, region) = Address::new(endpoint, region).unwrap();
        address.url(&region, bucket, "a b//c", virtual_host)
    }

    #[test]
    fn aws_buckets_are_addressed_by_region_and_host() {
        assert_eq!(url(None, "eu-west-1", "lake", false), "https://lake.s3.eu-west-1.amazonaws.com/a%20b//c");
        assert_eq!(
            url(None, "cn-north-1", "a.b", false),
            "https://s3.cn-north-1.amazonaws.com.cn/a.b/a%20b//c"
        );
        let named = Some("https://s3.us-west-2.amazonaws.com/");
        assert_eq!(
            url(named, "eu-west-1", "lake", false),
            "https://lake.s3.us-west-2.amazonaws.com/a%20b//c"
        );
        assert_eq!(Address::new(named, "x").unwrap().0.name(), Address::new(None, "y").unwrap().0.name());
    }

    #[test]
    fn other_services_keep_their_host_and_prefix() {
        assert_eq!(
            url(Some("http://Store.test:80/s3/"), "x", "lake", false),
            "http://store.test/s3/lake/a%20b//c"
        );
        assert_eq!(
            url(Some("https://store.test:9"), "x", "lake", true),
            "https://lake.store.test:9/a%20b//c"
        );
    }

    #[test]
    fn a_bad_url_is_refused_without_being_repeated() {
        for url in [
            "",
            "store.test:9000",
            "s3://lake",
            "http://me:hunter2@store.test",
            "http://a?b",
            "http://a:99999",
        ] {
            let error = Address::new(Some(url), "us-east-1").unwrap_err().to_string();
            assert!(error.contains("origin's URL") && !error.contains("hunter2"), "{url}: {error}");
        }
        assert!(Address::new(None, "a.b/").is_err());
    }
}
