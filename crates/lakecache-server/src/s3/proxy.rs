//! `HTTPS_PROXY` and `NO_PROXY`: connections to an HTTPS origin are tunnelled through the proxy with CONNECT.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use http::Uri;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Matcher;
use lakecache::{Error, ErrorKind, Result};
use tower_service::Service;

type Direct = HttpsConnector<HttpConnector>;
type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The proxy's URL may hold a password, so this is not `Debug`.
#[derive(Clone)]
pub(super) struct Proxy {
    pub url: String,
    /// The value of `NO_PROXY`.
    pub exceptions: String,
}

impl Proxy {
    pub fn from_env() -> Result<Option<Self>> {
        let variable = |name: &str| {
            let value = |name| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
            value(name.to_owned()).or_else(|| value(name.to_ascii_lowercase()))
        };
        let Some(url) = variable("HTTPS_PROXY") else { return Ok(None) };
        let url = if url.contains("://") { url.trim().to_owned() } else { format!("http://{}", url.trim()) };
        if !url.parse::<Uri>().is_ok_and(|url| matches!(url.scheme_str(), Some("http" | "https"))) {
            let message = "HTTPS_PROXY must have the form http://[USER:PASSWORD@]HOST:PORT, or https://";
            return Err(Error::new(ErrorKind::InvalidSetting, message));
        }
        Ok(Some(Self { url, exceptions: variable("NO_PROXY").unwrap_or_default() }))
    }
}

/// Opens the byte stream to the origin, below the origin's TLS.
#[derive(Clone)]
pub(super) struct ProxyConnector {
    /// Speaks TLS only to a proxy whose own URL is `https://`.
    direct: Direct,
    matcher: Arc<Matcher>,
}

impl ProxyConnector {
    pub fn new(direct: Direct, proxy: Option<&Proxy>) -> Self {
        let builder = match proxy {
            Some(proxy) => Matcher::builder().https(&proxy.url).no(&proxy.exceptions),
            None => Matcher::builder(),
        };
        Self { direct, matcher: Arc::new(builder.build()) }
    }
}

impl Service<Uri> for ProxyConnector {
    type Response = <Direct as Service<Uri>>::Response;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.direct.poll_ready(context)
    }

    fn call(&mut self, origin: Uri) -> Self::Future {
        let Some(proxy) = self.matcher.intercept(&origin) else {
            let default_port = if origin.scheme_str() == Some("https") { 443 } else { 80 };
            let host = origin.host().unwrap_or_default();
            return match format!("http://{host}:{}", origin.port_u16().unwrap_or(default_port)).parse() {
                Ok(without_tls) => self.direct.call(without_tls),
                Err(error) => std::future::ready(Err(BoxError::from(error))).boxed(),
            };
        };
        let mut tunnel = Tunnel::new(proxy.uri().clone(), self.direct.clone());
        if let Some(credentials) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(credentials.clone());
        }
        tunnel.call(origin).map_err(|error| format!("HTTPS_PROXY: {}", super::causes(&error)).into()).boxed()
    }
}
