//! Keeps web pages away from a listener that has no secret.
//!
//! Binding to loopback is not enough, since the user's browser runs there too. A page can send requests
//! to 127.0.0.1, which browsers mark as cross-site, or point its own name at 127.0.0.1, which shows in `Host`.

use std::net::IpAddr;

use http::HeaderMap;
use http::header::{HOST, HeaderName, ORIGIN, REFERER};

pub(crate) const SEC_FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");

/// Refuses, with the reason, a request that names a foreign host or that another site made a browser send.
/// `domains` are further names of this node, with their subdomains.
pub(crate) fn check_local(headers: &HeaderMap, domains: &[String]) -> Result<(), &'static str> {
    let host = headers.get(HOST).map(|host| host.to_str().unwrap_or_default());
    if host.is_some_and(|host| !is_local(host_name(host), domains)) {
        return Err("the Host header is not a name of this machine, and the listener has no secret set");
    }
    let foreign_site =
        headers.get(SEC_FETCH_SITE).is_some_and(|site| site != "none" && site != "same-origin");
    let foreign_page = [ORIGIN, REFERER].iter().filter_map(|name| headers.get(name)).any(|url| {
        let authority = url.to_str().ok().and_then(|url| url.split_once("://")?.1.split('/').next());
        !authority.zip(host).is_some_and(|(authority, host)| authority.eq_ignore_ascii_case(host))
    });
    if foreign_site || foreign_page {
        return Err("the request comes from another site's page, and the listener has no secret set");
    }
    Ok(())
}

/// A `Host` header without its port, or an IPv6 address's brackets.
pub(crate) fn host_name(host: &str) -> &str {
    match host.strip_prefix('[') {
        Some(address) => address.split_once(']').map_or(host, |(address, _)| address),
        None => host.split_once(':').map_or(host, |(name, _)| name),
    }
}

/// The labels of `name` that precede `domain`.
pub(crate) fn subdomain<'a>(name: &'a str, domain: &str) -> Option<&'a str> {
    let (labels, rest) = name.split_at_checked(name.len().checked_sub(domain.len())?)?;
    labels.strip_suffix('.').filter(|_| rest.eq_ignore_ascii_case(domain))
}

pub(crate) fn is_local(name: &str, domains: &[String]) -> bool {
    if let Ok(address) = name.parse::<IpAddr>() {
        return address.to_canonical().is_loopback();
    }
    (domains.iter().map(String::as_str).chain(["localhost"]))
        .any(|domain| name.eq_ignore_ascii_case(domain) || subdomain(name, domain).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(headers: &[(&'static str, &str)]) -> bool {
        let headers =
            headers.iter().map(|(name, value)| (HeaderName::from_static(name), value.parse().unwrap()));
        check_local(&headers.collect(), &["cache.test".into()]).is_ok()
    }

    #[test]
    fn only_this_machines_names_pass() {
        for host in
            ["127.0.0.1:9400", "127.1.2.3", "[::1]:1", "LocalHost:1", "lake.localhost", "a.cache.test:1"]
        {
            assert!(allows(&[("host", host)]), "{host}");
        }
        for host in
            ["", "example.test", "localhost.example.test", "127.0.0.1.test", "mylocalhost", "0.0.0.0:1"]
        {
            assert!(!allows(&[("host", host)]), "{host}");
        }
    }

    #[test]
    fn only_the_listeners_own_pages_pass() {
        let allows = |name, value| allows(&[("host", "localhost:1"), (name, value)]);
        assert!(allows("sec-fetch-site", "none") && allows("sec-fetch-site", "same-origin"));
        assert!(allows("origin", "http://localhost:1") && allows("referer", "http://localhost:1/page"));
        assert!(!allows("sec-fetch-site", "cross-site") && !allows("sec-fetch-site", "same-site"));
        assert!(!allows("origin", "http://localhost:2") && !allows("origin", "null"));
        assert!(!allows("referer", "https://example.test/localhost:1"));
    }
}
