//! The node's client for an S3-compatible origin. Keys stay raw from end to end, which is why this is
//! hyper and not a client that parses them as paths.

mod address;
mod credentials;
mod origin;
pub(crate) mod sigv4;
mod transport;
pub(crate) mod uri;
pub(crate) mod xml;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use aws_config::environment::EnvironmentVariableRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::ProfileFileRegionProvider;
use aws_credential_types::Credentials;
use aws_credential_types::provider::SharedCredentialsProvider;
use aws_smithy_http_client::tls;
use aws_types::service_config::ServiceConfigKey;
use bytes::Bytes;
use http::header::{HOST, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use lakecache::{Error, ErrorKind, Origin, Result, Settings};
use parking_lot::RwLock;

use address::Address;
use credentials::CredentialCache;
pub(crate) use origin::{OriginRefusal, UnknownLength, describe_reply};
pub(crate) use transport::{ORIGIN_IDLE_TIMEOUT, Payload};
use uri::Query;

use crate::settings::ServerSettings;

const DEFAULT_REGION: &str = "us-east-1";
/// How many buckets' regions are remembered.
const MAX_REGIONS: usize = 10_000;
/// How a request in the wrong region, or with expired credentials, is answered.
const MAYBE_MISDIRECTED: [StatusCode; 4] = [
    StatusCode::MOVED_PERMANENTLY,
    StatusCode::FOUND,
    StatusCode::TEMPORARY_REDIRECT,
    StatusCode::BAD_REQUEST,
];
const MAX_ERROR_BYTES: usize = 256 << 10;
/// The most XML that the node reads into memory as one document.
pub(crate) const MAX_XML_BYTES: usize = 8 << 20;

/// An S3-compatible service, and the node's credentials for it. Clones share their connections.
#[derive(Debug, Clone)]
pub struct S3Service {
    state: Arc<ServiceState>,
    anonymous_buckets: Arc<[String]>,
    virtual_host: bool,
    /// Empty, or starts with a slash and does not end with one.
    base_path: Arc<str>,
}

#[derive(Debug)]
struct ServiceState {
    address: Address,
    default_region: Arc<str>,
    /// The region of each bucket that has answered.
    regions: RwLock<HashMap<String, Arc<str>>>,
    credentials: Option<Arc<CredentialCache>>,
    client: transport::Client,
}

/// A request to the origin, before it is addressed and signed. The bucket and the key may be empty.
pub(crate) struct Call<'a> {
    pub method: Method,
    pub bucket: &'a str,
    pub key: &'a str,
    pub query: &'a Query,
    /// With `x-amz-content-sha256`, unless the body is empty.
    pub headers: HeaderMap,
    /// Sent too, but left out of the signature.
    pub unsigned_headers: HeaderMap,
}

impl<'a> Call<'a> {
    /// A call with no headers.
    pub fn new(method: Method, bucket: &'a str, key: &'a str, query: &'a Query) -> Self {
        Self { method, bucket, key, query, headers: HeaderMap::new(), unsigned_headers: HeaderMap::new() }
    }
}

impl S3Service {
    /// The service at `endpoint`, or else the one that the AWS configuration names, with credentials from
    /// the usual AWS chain. `AWS_SKIP_SIGNATURE=true` makes every request anonymous.
    pub async fn from_env(endpoint: Option<&str>) -> Result<Self> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let https = tls::Provider::Rustls(tls::rustls_provider::CryptoMode::Ring);
        let https = aws_smithy_http_client::Builder::new().tls_provider(https).build_https();
        let mut loader = aws_config::from_env().http_client(https);
        if endpoint.is_some() || variable("AWS_ENDPOINT_URL").or(variable("AWS_ENDPOINT_URL_S3")).is_some() {
            // The default chain ends at EC2's metadata service, whose region says nothing of another store.
            let region = RegionProviderChain::first_try(EnvironmentVariableRegionProvider::new());
            loader = loader.region(region.or_else(ProfileFileRegionProvider::new()).or_else(DEFAULT_REGION));
        }
        let config = loader.load().await;
        let key =
            ServiceConfigKey::builder().service_id("S3").env("AWS_ENDPOINT_URL").profile("endpoint_url");
        let for_s3 = key.build().ok().and_then(|key| config.service_config()?.load_config(key));
        let endpoint = endpoint.or(for_s3.as_deref()).or(config.endpoint_url());
        let region = config.region().map_or(DEFAULT_REGION, |region| region.as_ref());
        let anonymous = variable("AWS_SKIP_SIGNATURE").is_some_and(|value| {
            ["1", "true", "on", "yes"].iter().any(|yes| value.eq_ignore_ascii_case(yes))
        });
        let provider = config.credentials_provider().filter(|_| !anonymous);
        Self::new(endpoint, region, provider, variable("AWS_CA_BUNDLE").map(PathBuf::from).as_deref())
    }

    /// The service at `endpoint`, with fixed keys. It reads no AWS configuration.
    pub fn with_keys(
        endpoint: &str,
        region: &str,
        access_key_id: &str,
        secret_access_key: &str,
    ) -> Result<Self> {
        let credentials = Credentials::new(access_key_id, secret_access_key, None, None, "lakecache");
        Self::new(Some(endpoint), region, Some(SharedCredentialsProvider::new(credentials)), None)
    }

    fn new(
        endpoint: Option<&str>,
        region: &str,
        provider: Option<SharedCredentialsProvider>,
        ca_bundle: Option<&Path>,
    ) -> Result<Self> {
        let (address, region) = Address::new(endpoint, region)?;
        let state = ServiceState {
            client: transport::client(address.uses_tls(), ca_bundle)?,
            address,
            default_region: region.into(),
            regions: RwLock::default(),
            credentials: provider.map(CredentialCache::new),
        };
        Ok(Self {
            state: Arc::new(state),
            anonymous_buckets: Arc::default(),
            virtual_host: false,
            base_path: Arc::default(),
        })
    }

    /// Applies `anonymous_buckets`, `origin_base_path` and `origin_virtual_host_style`.
    #[must_use]
    pub fn with_settings(self, settings: &Settings) -> Self {
        let anonymous_buckets = settings.anonymous_buckets().into();
        let segments = settings.origin_base_path().unwrap_or_default().split('/').filter(|s| !s.is_empty());
        let base_path =
            segments.map(|segment| format!("/{}", uri::encode_path(segment))).collect::<String>().into();
        Self { anonymous_buckets, virtual_host: settings.origin_virtual_host_style(), base_path, ..self }
    }

    /// The name under which a bucket's objects are cached: the service's address, then the bucket.
    pub fn name(&self, bucket: &str) -> String {
        format!("{}{}/{bucket}", self.state.address.name(), self.base_path)
    }

    /// One bucket, as an origin for the cache.
    pub fn origin(&self, bucket: &str) -> Arc<dyn Origin> {
        Arc::new(origin::BucketOrigin { service: self.clone(), bucket: bucket.to_owned() })
    }

    /// How a library that opens its own `object_store` client reaches the same bucket. The keys in it are
    /// the current ones, and may expire.
    pub async fn object_store_options(&self, bucket: &str) -> Result<Vec<(String, String)>> {
        let region = self.find_region(bucket).await?;
        let mut options = vec![("aws_region", region.to_string())];
        if let Address::Fixed { tls, .. } = self.state.address {
            let [service, own] = ["", bucket]
                .map(|name| self.state.address.url(&region, &self.base_path, name, "", self.virtual_host));
            let in_host = !own.starts_with(&service);
            options
                .push(("aws_endpoint", if in_host { own } else { service }.trim_end_matches('/').to_owned()));
            options.push(("aws_virtual_hosted_style_request", in_host.to_string()));
            options.push(("aws_allow_http", (!tls).to_string()));
        }
        match self.credentials(bucket).await? {
            None => options.push(("aws_skip_signature", true.to_string())),
            Some(keys) => {
                options.push(("aws_access_key_id", keys.access_key_id().to_owned()));
                options.push(("aws_secret_access_key", keys.secret_access_key().to_owned()));
                options.extend(keys.session_token().map(|token| ("aws_session_token", token.to_owned())));
            }
        }
        Ok(options.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
    }

    /// Whether the service's address is this port of this machine.
    pub(crate) fn is_at_local_port(&self, port: u16) -> bool {
        matches!(&self.state.address, Address::Fixed { authority, .. }
            if authority.ends_with(&format!(":{port}")) && crate::browser_guard::is_local(crate::browser_guard::host_name(authority), &[]))
    }

    /// Makes a call that changes nothing. If the connection may be at fault, it tries once more on a new one.
    /// An origin that asks us to slow down is not asked again: that is left to a caller that backs off.
    pub(crate) async fn read(&self, call: &Call<'_>) -> Result<Response<Payload>> {
        match self.send(call, Payload::EMPTY).await {
            Err(error) if error.kind() == ErrorKind::Unavailable => {}
            Ok(reply)
                if transport::is_fault(reply.status()) && !matches!(reply.status().as_u16(), 501 | 503) => {}
            outcome => return outcome,
        }
        self.send(call, Payload::EMPTY).await
    }

    /// Makes a call and returns whatever the origin answers. It is retried only if the origin rejected it
    /// for being in the wrong region or for expired credentials.
    pub(crate) async fn send(&self, call: &Call<'_>, body: Payload) -> Result<Response<Payload>> {
        let Payload::Whole(body) = body else {
            // A stream cannot be sent twice, so find the bucket first.
            let response = self.send_once(call, body, &self.find_region(call.bucket).await?).await?;
            if MAYBE_MISDIRECTED.contains(&response.status()) {
                // The bucket may have been re-created in another region. The client's retry will look for it.
                self.state.regions.write().remove(call.bucket);
            }
            return Ok(response);
        };
        self.send_whole(call, body).await
    }

    async fn send_whole(&self, call: &Call<'_>, body: Bytes) -> Result<Response<Payload>> {
        let mut region = self.region(call.bucket);
        let mut retries = 0;
        loop {
            let response = self.send_once(call, Payload::Whole(body.clone()), &region).await?;

            if !MAYBE_MISDIRECTED.contains(&response.status()) || retries == 2 {
                self.remember_region(call.bucket, region);
                return Ok(response);
            }
            let (head, error) = response.into_parts();
            let error = error.into_bytes(MAX_ERROR_BYTES).await.unwrap_or_default();
            let code = xml::text_at(&error, "Error/Code").unwrap_or_default();
            let mut named = region_in(&head.headers).or_else(|| xml::text_at(&error, "Error/Region"));
            // The answer to a HEAD has no body to say why.
            let is_head = call.method == Method::HEAD;
            let may_be_elsewhere =
                matches!(&*code, "PermanentRedirect" | "IllegalLocationConstraintException")
                    || (is_head && !self.state.regions.read().contains_key(call.bucket));
            if named.is_none() && may_be_elsewhere && !(is_head && call.key.is_empty()) {
                let query = Query::default();
                let ask = Call::new(Method::HEAD, call.bucket, "", &query);
                named = region_in(self.send_once(&ask, Payload::EMPTY, &region).await?.headers());
            }
            if let Some(named) = named.filter(|named| address::is_region(named) && **named != *region) {
                region = named.into();
            } else if let Some(credentials) = &self.state.credentials
                && retries == 0
                && (is_head || matches!(&*code, "ExpiredToken" | "TokenRefreshRequired"))
            {
                credentials.renew().await;
            } else {
                return Ok(Response::from_parts(head, Payload::Whole(error)));
            }
            retries += 1;
        }
    }

    /// The bucket's region. It asks the origin, unless the bucket has answered before.
    pub(crate) async fn find_region(&self, bucket: &str) -> Result<Arc<str>> {
        if !self.state.regions.read().contains_key(bucket) {
            self.send_whole(&Call::new(Method::HEAD, bucket, "", &Query::default()), Bytes::new()).await?;
        }
        Ok(self.region(bucket))
    }

    /// `None` if the bucket's requests go unsigned.
    pub(crate) async fn credentials(&self, bucket: &str) -> Result<Option<Credentials>> {
        match &self.state.credentials {
            Some(credentials) if !self.anonymous_buckets.iter().any(|name| name == bucket) => {
                credentials.get().await
            }
            _ => Ok(None),
        }
    }

    fn region(&self, bucket: &str) -> Arc<str> {
        self.state.regions.read().get(bucket).unwrap_or(&self.state.default_region).clone()
    }

    fn remember_region(&self, bucket: &str, region: Arc<str>) {
        if self.state.regions.read().get(bucket) != Some(&region) {
            let mut regions = self.state.regions.write();
            if regions.len() >= MAX_REGIONS {
                regions.clear();
            }
            regions.insert(bucket.to_owned(), region);
        }
    }

    async fn send_once(&self, call: &Call<'_>, body: Payload, region: &str) -> Result<Response<Payload>> {
        let failed = |kind, cause: &dyn std::error::Error| {
            let method = &call.method;
            let key = call.key.escape_debug();
            Error::new(kind, format!("{method} {}/{key} failed: {}", self.name(call.bucket), causes(cause)))
        };
        let permit = transport::request_permit().await;
        let mut url =
            self.state.address.url(region, &self.base_path, call.bucket, call.key, self.virtual_host);
        if !call.query.0.is_empty() {
            url = format!("{url}?{}", call.query.canonical());
        }
        let request = Request::builder().method(&call.method).uri(url).body(body);
        let mut request = request.map_err(|error| failed(ErrorKind::Origin, &error))?;
        let mut headers = call.headers.clone();
        if let Some(host) = request.uri().authority().and_then(|host| host.as_str().parse().ok()) {
            headers.insert(HOST, host);
        }
        const AGENT: HeaderValue = HeaderValue::from_static(concat!("lakecache/", env!("CARGO_PKG_VERSION")));
        headers.entry(sigv4::CONTENT_SHA256).or_insert(HeaderValue::from_static(sigv4::EMPTY_SHA256));
        *request.headers_mut() = headers;
        if is_form(&call.method, call.key, call.query) {
            request.headers_mut().remove(sigv4::CONTENT_SHA256);
        } else if let Some(credentials) = self.credentials(call.bucket).await? {
            sigv4::sign(&mut request, &credentials, region, SystemTime::now()).map_err(|_| {
                Error::new(
                    ErrorKind::Origin,
                    "the origin's access key or session token has a control character",
                )
            })?;
        }
        request.headers_mut().extend(call.unsigned_headers.clone());
        request.headers_mut().entry(USER_AGENT).or_insert(AGENT);
        let response = self.state.client.send(request).await;
        let response = response.map_err(|error| failed(ErrorKind::Unavailable, &error))?;
        if transport::is_unknown(response.status()) {
            let cause = std::io::Error::other(format!("the origin answered {}", response.status().as_u16()));
            return Err(failed(ErrorKind::Unavailable, &cause));
        }
        Ok(response.map(|body| Payload::from_origin(body, permit)))
    }
}

fn region_in(headers: &HeaderMap) -> Option<String> {
    Some(headers.get("x-amz-bucket-region")?.to_str().ok()?.to_owned())
}

/// Whether a call is POST Object, whose key and signature are in its body.
pub(crate) fn is_form(method: &Method, key: &str, query: &Query) -> bool {
    method == Method::POST && key.is_empty() && query.0.is_empty()
}

/// An error and its causes, on one line: hyper's and the SDK's errors name the real fault only at the end.
fn causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source().map(|source| source as _));
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
