//! Where a bucket's requests go.

use http::Uri;
use lakecache::{Error, ErrorKind, Result};

use super::uri::encode_path;

/// An S3 service's location.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Address {
    /// Amazon's own, where each region has a host.
    Aws { domain: &'static str },
    /// One host for all regions.
    Fixed { tls: bool, authority: String },
}

/// AWS's partitions: how their regions' names start, and their domains. The last matches any region.
const PARTITIONS: [(&str, &str); 7] = [
    ("cn-", "amazonaws.com.cn"),
    ("eusc-", "amazonaws.eu"),
    ("us-iso-", "c2s.ic.gov"),
    ("us-isob-", "sc2s.sgov.gov"),
    ("us-isof-", "csp.hci.ic.gov"),
    ("eu-isoe-", "cloud.adc-e.uk"),
    ("", "amazonaws.com"),
];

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
            let partition = PARTITIONS.into_iter().find(|(start, _)| region.starts_with(start));
            let (_, domain) = partition.expect("the last partition matches any region");
            return Ok((Self::Aws { domain }, region.into()));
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
        // Clients name their buckets, so a bucket here would become the start of every key.
        if !uri.path().trim_matches('/').is_empty() {
            return Err(bad(
                "must have no path: give the service alone, whose buckets the clients name. If the service \
                 itself lives under a path, put that in the setting origin_base_path",
            ));
        }
        if names_a_bucket(&authority) {
            return Err(bad(
                "has a bucket in its host name: give the service alone, whose buckets the clients name",
            ));
        }
        for (_, domain) in PARTITIONS.into_iter().filter(|_| tls) {
            match authority.strip_prefix("s3.").and_then(|rest| rest.strip_suffix(domain)) {
                Some("") => return Ok((Self::Aws { domain }, region.into())),
                Some(named) if named.strip_suffix('.').is_some_and(is_region) => {
                    return Ok((Self::Aws { domain }, named.trim_end_matches('.').into()));
                }
                _ => {}
            }
        }
        Ok((Self::Fixed { tls, authority }, region.into()))
    }

    pub fn uses_tls(&self) -> bool {
        !matches!(self, Self::Fixed { tls: false, .. })
    }

    /// The same for every region and scheme, so that cached blocks outlive a change of either.
    pub fn name(&self) -> String {
        match self {
            Self::Aws { domain } => format!("s3.{domain}"),
            Self::Fixed { authority, .. } => authority.clone(),
        }
    }

    /// The URL of the service (no bucket), of a bucket (no key) or of an object.
    pub fn url(&self, region: &str, base_path: &str, bucket: &str, key: &str, virtual_host: bool) -> String {
        // A certificate's wildcard covers one label, so a name with dots stays in the path.
        let is_label = (3..=63).contains(&bucket.len())
            && bucket.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        let scheme = if self.uses_tls() { "https" } else { "http" };
        let (host, virtual_host) = match self {
            Self::Aws { domain } => (format!("s3.{region}.{domain}"), true),
            Self::Fixed { .. } => (self.name(), virtual_host),
        };
        let name = encode_path(bucket);
        let path = encode_path(key);
        if virtual_host && is_label {
            format!("{scheme}://{name}.{host}{base_path}/{path}")
        } else if key.is_empty() {
            format!("{scheme}://{host}{base_path}/{name}")
        } else {
            format!("{scheme}://{host}{base_path}/{name}/{path}")
        }
    }
}

/// Whether a host is that of one bucket, at a service whose host names we know.
fn names_a_bucket(host: &str) -> bool {
    let at_aws = PARTITIONS.iter().any(|(_, domain)| host.ends_with(&format!(".{domain}")));
    let follows_a_name = host.split('.').skip(1).any(|label| label == "s3" || label.starts_with("s3-"));
    // A VPC endpoint's host is `bucket.vpce-ID.s3.REGION.vpce.amazonaws.com`, with the word "bucket".
    (at_aws && follows_a_name && !host.contains(".vpce.")) || host.ends_with(".storage.googleapis.com")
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
        address.url(&region, "", bucket, "a b//c", virtual_host)
    }

    #[test]
    fn aws_buckets_are_addressed_by_region_and_host() {
        assert_eq!(url(None, "eu-west-1", "lake", false), "https://lake.s3.eu-west-1.amazonaws.com/a%20b//c");
        assert_eq!(
            url(None, "cn-north-1", "a.b", false),
            "https://s3.cn-north-1.amazonaws.com.cn/a.b/a%20b//c"
        );
        assert_eq!(
            url(None, "eusc-de-east-1", "lake", false),
            "https://lake.s3.eusc-de-east-1.amazonaws.eu/a%20b//c"
        );
        let named = Some("https://s3.us-west-2.amazonaws.com/");
        assert_eq!(
            url(named, "eu-west-1", "lake", false),
            "https://lake.s3.us-west-2.amazonaws.com/a%20b//c"
        );
        assert_eq!(Address::new(named, "x").unwrap().0.name(), Address::new(None, "y").unwrap().0.name());
    }

    #[test]
    fn other_services_keep_their_host() {
        assert_eq!(url(Some("http://Store.test:80/"), "x", "lake", false), "http://store.test/lake/a%20b//c");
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
            "http://store.test/lake",
            "https://lake.s3.eu-west-1.amazonaws.com",
            "https://lake.storage.googleapis.com",
        ] {
            let error = Address::new(Some(url), "us-east-1").unwrap_err().to_string();
            assert!(error.contains("origin's URL") && !error.contains("hunter2"), "{url}: {error}");
        }
        assert!(Address::new(None, "a.b/").is_err());
    }
}
