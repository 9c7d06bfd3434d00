//! Requests to a node's admin API.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{HeaderValue, Method, Request, StatusCode, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http1::SendRequest;
use hyper_util::rt::TokioIo;
use lakecache_server::admin::TOKEN_VARIABLE;
use lakecache_server::node::secret;
use lakecache_server::{client_tls, is_plain_server};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

const CA_BUNDLE_VARIABLE: &str = "LAKECACHE_ADMIN_CA_BUNDLE";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// For what a node answers from memory. Evictions and drains have no time-out.
const QUERY_TIMEOUT: Duration = Duration::from_secs(60);
pub const MAX_REPLY_BYTES: usize = 4 << 20;

#[derive(clap::Args)]
pub struct Client {
    /// The node's admin API. Its token, if it has one, comes from LAKECACHE_ADMIN_TOKEN
    #[arg(long, value_name = "URL", env = "LAKECACHE_ADMIN_URL", default_value = "http://127.0.0.1:9401")]
    #[arg(value_parser = parse_url, hide_env_values = true)]
    admin: Address,
}

#[derive(Debug, Clone, PartialEq)]
struct Address {
    tls: bool,
    /// `host:port`.
    authority: String,
    /// What precedes every route, behind a proxy.
    base: String,
}

fn parse_url(text: &str) -> Result<Address, &'static str> {
    let url = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    let url: Uri = url.parse().map_err(|_| "expected http://HOST:PORT")?;
    match (url.scheme_str(), url.authority()) {
        (Some(scheme @ ("http" | "https")), Some(authority)) if !authority.as_str().contains('@') => {
            let tls = scheme == "https";
            let default_port = if tls { ":443" } else { ":80" };
            let port = if authority.as_str() == authority.host() { default_port } else { "" };
            Ok(Address {
                tls,
                authority: format!("{authority}{port}"),
                base: url.path().trim_end_matches('/').to_owned(),
            })
        }
        _ => Err("expected http://HOST:PORT or https://HOST:PORT"),
    }
}

async fn start_http(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Result<SendRequest<Full<Bytes>>> {
    let (sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender)
}

impl Client {
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        timeout(QUERY_TIMEOUT, self.call(Method::GET, path, Bytes::new())).await.map_err(|_| {
            anyhow!("the node at {} did not answer in {QUERY_TIMEOUT:?}", self.admin.authority)
        })?
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: impl Into<Bytes>,
    ) -> Result<T> {
        let reply = self.collect(self.send(method, path, body).await?).await?;
        serde_json::from_slice(&reply).map_err(|_| self.not_an_admin_api())
    }

    /// The body of a successful reply. Any other becomes an error with the node's message.
    pub async fn send(&self, method: Method, path: &str, body: impl Into<Bytes>) -> Result<Incoming> {
        let Address { authority, base, .. } = &self.admin;
        let mut request =
            Request::builder().method(method).uri(format!("{base}{path}")).header(HOST, authority);
        let token = secret(TOKEN_VARIABLE)?;
        if let Some(token) = &token {
            request = request.header(AUTHORIZATION, HeaderValue::try_from(format!("Bearer {token}"))?);
        }
        let connected = timeout(CONNECT_TIMEOUT, TcpStream::connect(authority)).await;
        let stream = connected.unwrap_or_else(|elapsed| Err(elapsed.into())).map_err(|error| {
            anyhow!("cannot reach a node at {authority}: {error}. Start one with `lakecache serve`, or give --admin URL")
        })?;
        let mut sender = match self.admin.tls {
            true => start_http(self.start_tls(stream).await?).await?,
            false => start_http(stream).await?,
        };
        let reply = sender.send_request(request.body(Full::new(body.into()))?).await.map_err(|error| {
            match error.is_parse() && !self.admin.tls {
                true => {
                    anyhow!("{authority} does not speak plain HTTP: if the node has admin_tls, use https://")
                }
                false => anyhow::Error::new(error).context(self.lost()),
            }
        })?;
        let is_text =
            reply.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/plain"));
        match reply.status() {
            StatusCode::OK => Ok(reply.into_body()),
            StatusCode::UNAUTHORIZED if token.is_some() => {
                bail!("{TOKEN_VARIABLE} is not the token of {authority}")
            }
            StatusCode::UNAUTHORIZED => {
                bail!("the node at {authority} needs its token: set {TOKEN_VARIABLE}")
            }
            _ if is_text => {
                bail!("{}", String::from_utf8_lossy(&self.collect(reply.into_body()).await?).trim_end())
            }
            _ => Err(self.not_an_admin_api()),
        }
    }

    async fn start_tls(&self, stream: TcpStream) -> Result<TlsStream<TcpStream>> {
        let authority = &self.admin.authority;
        let host = authority.rsplit_once(':').map_or("", |(host, _)| host).trim_matches(['[', ']']);
        let connector = TlsConnector::from(Arc::new(client_tls(CA_BUNDLE_VARIABLE)?));
        match timeout(CONNECT_TIMEOUT, connector.connect(host.to_owned().try_into()?, stream)).await {
            Ok(Ok(stream)) => Ok(stream),
            Ok(Err(error)) if is_plain_server(&error) => {
                bail!("{authority} does not speak TLS: use http://{authority}")
            }
            Ok(Err(error)) => bail!(
                "TLS with {authority} failed: {error}. {CA_BUNDLE_VARIABLE} can name a PEM file to trust"
            ),
            Err(_) => bail!("TLS with {authority} timed out"),
        }
    }

    async fn collect(&self, body: Incoming) -> Result<Bytes> {
        let collected = Limited::new(body, MAX_REPLY_BYTES).collect().await;
        Ok(collected.map_err(anyhow::Error::from_boxed).with_context(|| self.lost())?.to_bytes())
    }

    pub fn lost(&self) -> String {
        format!("lost the connection to the node at {}", self.admin.authority)
    }

    pub fn not_an_admin_api(&self) -> anyhow::Error {
        anyhow!(
            "{} is not a lakecache admin API: --admin takes the node's --admin-listen address",
            self.admin.authority
        )
    }
}

#[test]
fn an_address_needs_no_scheme_and_may_have_a_path() {
    let address = |authority: &str, base: &str| {
        Ok(Address { tls: false, authority: authority.into(), base: base.into() })
    };
    assert_eq!(parse_url("localhost:9401"), address("localhost:9401", ""));
    assert_eq!(parse_url("http://[::1]/cache/"), address("[::1]:80", "/cache"));
    assert!(
        ["ftp://localhost", "http://user@localhost", "", "a b"].iter().all(|url| parse_url(url).is_err())
    );
}
