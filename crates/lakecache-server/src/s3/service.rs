//! Addresses, signs and sends calls to one S3 service. It finds each bucket's region, renews credentials that
//! the origin rejects, and keeps track of the origin's health.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_credential_types::provider::SharedCredentialsProvider;
use bytes::Bytes;
use http::header::{CONTENT_LENGTH, HOST, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use lakecache::{Error, ErrorKind, Origin, Result, Settings};
use parking_lot::RwLock;

use super::address::{self, Address};
use super::aws_config::{self, AwsConfig, OriginIdentity};
use super::credentials::CredentialCache;
use super::health::{Health, OriginReport, OriginState};
use super::proxy::Proxy;
use super::uri::{self, Query};
use super::{Call, MAX_ERROR_BYTES, Payload, causes, is_form, origin, sigv4, transport, xml};
use crate::browser_guard::{host_name, is_local};
use crate::settings::ServerSettings;

const AGENT: HeaderValue = HeaderValue::from_static(concat!("lakecache/", env!("CARGO_PKG_VERSION")));
/// How many buckets' regions are remembered.
const MAX_REGIONS: usize = 10_000;
/// The error codes that blame the key, the secret, the token or the clock, and not a policy.
const CREDENTIAL_ERRORS: [&str; 8] = [
    "ExpiredToken",
    "InvalidAccessKeyId",
    "InvalidSecurity",
    "InvalidToken",
    "InvalidTokenId",
    "RequestTimeTooSkewed",
    "SignatureDoesNotMatch",
    "TokenRefreshRequired",
];

/// An S3-compatible service, and credentials for it. Clones share their connections.
#[derive(Debug, Clone)]
pub struct S3Service {
    state: Arc<ServiceState>,
    /// `None` if every request goes unsigned.
    credentials: Option<Arc<CredentialCache>>,
    /// The client whose credentials those are, unless they are the node's.
    client: Option<Arc<str>>,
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
    /// `None` if the service has fixed keys.
    aws_config: Option<AwsConfig>,
    connections: transport::Client,
    health: Health,
}

impl S3Service {
    /// The service at `endpoint`, or else the one that the AWS configuration names, with credentials from
    /// the usual AWS chain. `AWS_SKIP_SIGNATURE=true` makes every request anonymous.
    pub async fn from_env(endpoint: Option<&str>) -> Result<Self> {
        let proxy = Proxy::from_env()?;
        let config = AwsConfig::load(endpoint, proxy.as_ref()).await?;
        let credentials = (!aws_config::is_anonymous()).then(|| {
            CredentialCache::new(config.provider(OriginIdentity::default()), aws_config::profile_files())
        });
        let (address, region) = Address::new(config.endpoint.as_deref(), config.region.as_ref())?;
        Self::new(address, &region, credentials, Some(config), proxy.as_ref())
    }

    /// The service at `endpoint`, with fixed keys. It reads no AWS profile.
    pub fn with_keys(
        endpoint: &str,
        region: &str,
        access_key_id: &str,
        secret_access_key: &str,
    ) -> Result<Self> {
        let keys = Credentials::new(access_key_id, secret_access_key, None, None, "lakecache");
        let credentials = CredentialCache::new(SharedCredentialsProvider::new(keys), Vec::new());
        let (address, region) = Address::new(Some(endpoint), region)?;
        Self::new(address, &region, Some(credentials), None, None)
    }

    fn new(
        address: Address,
        region: &str,
        credentials: Option<Arc<CredentialCache>>,
        aws_config: Option<AwsConfig>,
        proxy: Option<&Proxy>,
    ) -> Result<Self> {
        let state = ServiceState {
            connections: transport::client(address.uses_tls(), proxy)?,
            address,
            default_region: region.into(),
            regions: RwLock::default(),
            aws_config,
            health: Health::default(),
        };
        Ok(Self {
            state: Arc::new(state),
            credentials,
            client: None,
            anonymous_buckets: Arc::default(),
            virtual_host: false,
            base_path: Arc::default(),
        })
    }

    /// The same service, with the credentials of a client's own profile or role.
    pub(crate) fn as_client(&self, name: &str, identity: OriginIdentity) -> Result<Self> {
        let Some(config) = &self.state.aws_config else {
            return Err(Error::new(ErrorKind::InvalidSetting, "this node reads no AWS configuration"));
        };
        let credentials = CredentialCache::new(config.provider(identity), aws_config::profile_files());
        Ok(Self { credentials: Some(credentials), client: Some(name.into()), ..self.clone() })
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
        Arc::new(origin::BucketOrigin {
            service: self.clone(),
            bucket: bucket.to_owned(),
            requester_pays: false,
            decides_on_hits: false,
        })
    }

    /// Likewise, where a HEAD decides whether a client gets cached bytes.
    /// With `requester_pays`, the client has accepted the charges of such a bucket.
    pub(crate) fn origin_deciding_on_hits(&self, bucket: &str, requester_pays: bool) -> Arc<dyn Origin> {
        Arc::new(origin::BucketOrigin {
            service: self.clone(),
            bucket: bucket.to_owned(),
            requester_pays,
            decides_on_hits: true,
        })
    }

    /// Whether the service's address is this port of this machine.
    pub(crate) fn is_at_local_port(&self, port: u16) -> bool {
        matches!(&self.state.address, Address::Fixed { authority, .. }
            if authority.ends_with(&format!(":{port}")) && is_local(host_name(authority), &[]))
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

    /// The origin's health, and the requests sent to it.
    pub(crate) fn report(&self) -> OriginReport {
        let url = self.state.address.url(&self.state.default_region, &self.base_path, "", "", false);
        self.state.health.report(url.trim_end_matches('/').to_owned(), self.credential_source())
    }

    /// Tries the credentials with a ListBuckets, which needs no right to show that they are valid. The
    /// outcome shows in the [`report`](Self::report).
    pub(crate) async fn probe(&self) {
        let query = Query::of([("max-buckets", Some("1"))]);
        if let Ok(reply) = self.read(&Call::new(Method::GET, "", "", &query)).await {
            // Reading the body to its end frees the connection for the first client.
            let _ = reply.into_body().into_bytes(MAX_ERROR_BYTES).await;
        }
    }

    /// Makes a call and returns whatever the origin answers. It is retried only if the origin rejected it
    /// for being in the wrong region, or for credentials that can be renewed.
    pub(crate) async fn send(&self, call: &Call<'_>, body: Payload) -> Result<Response<Payload>> {
        let response = match body {
            Payload::Whole(body) => self.send_whole(call, body).await?,
            stream => self.send_stream(call, stream).await?,
        };
        Ok(self.note_health(call, response))
    }

    async fn send_stream(&self, call: &Call<'_>, body: Payload) -> Result<Response<Payload>> {
        // A stream cannot be sent twice, so find the bucket first.
        let response = self.send_once(call, body, &self.find_region(call.bucket).await?).await?;
        if may_be_misdirected(response.status()) {
            // The bucket may have been re-created in another region. The client's retry will look for it.
            self.state.regions.write().remove(call.bucket);
        }
        if let Some(credentials) = &self.credentials
            && credential_error(&response).is_some()
        {
            credentials.renew().await;
        }
        Ok(response)
    }

    async fn send_whole(&self, call: &Call<'_>, body: Bytes) -> Result<Response<Payload>> {
        let mut region = self.region(call.bucket);
        let mut retries = 0;
        loop {
            let response = self.send_once(call, Payload::Whole(body.clone()), &region).await?;
            let is_misdirected = may_be_misdirected(response.status());
            if is_misdirected
                && retries < 2
                && let Some(named) = self.region_from_error(call, RegionHint::of(&response), &region).await?
            {
                region = named.into();
            } else if let Some(credentials) = &self.credentials
                && retries == 0
                // The reply to a HEAD has no body to say that a token has expired.
                && (credential_error(&response).is_some() || (is_misdirected && call.method == Method::HEAD))
            {
                credentials.renew().await;
            } else {
                if !is_misdirected {
                    self.remember_region(call.bucket, region);
                }
                return Ok(response);
            }
            retries += 1;
        }
    }

    /// The bucket's region, if an error shows that it is not the one that was `tried`.
    async fn region_from_error(
        &self,
        call: &Call<'_>,
        hint: RegionHint,
        tried: &str,
    ) -> Result<Option<String>> {
        let RegionHint { mut named, code } = hint;
        let is_head = call.method == Method::HEAD;
        let may_be_elsewhere = matches!(&*code, "PermanentRedirect" | "IllegalLocationConstraintException")
            || (is_head && !self.state.regions.read().contains_key(call.bucket));
        if named.is_none() && may_be_elsewhere && !(is_head && call.key.is_empty()) {
            let query = Query::default();
            let head_bucket = Call::new(Method::HEAD, call.bucket, "", &query);
            named = region_in(self.send_once(&head_bucket, Payload::EMPTY, tried).await?.headers());
        }
        Ok(named.filter(|named| address::is_region(named) && named != tried))
    }

    /// Records what a reply says of the origin. An error about our credentials is reworded: it would make a
    /// client doubt its own key, and it can quote our session token.
    fn note_health(&self, call: &Call<'_>, mut response: Response<Payload>) -> Response<Payload> {
        let status = response.status();
        let health = &self.state.health;
        if let Some(code) = credential_error(&response) {
            let whose = match &self.client {
                Some(client) => format!("the credentials that the node holds for the client {client:?}"),
                None => "the node's credentials".to_owned(),
            };
            let source = self.credential_source().unwrap_or("nowhere");
            let message = format!("the origin refused {whose}, which came from {source}: {code}");
            let document = format!(
                "<Error><Code>AccessDenied</Code><Message>{}. Your own key is not at fault</Message></Error>",
                xml::escape(&message)
            );
            response.headers_mut().insert(CONTENT_LENGTH, document.len().into());
            *response.body_mut() = Payload::Whole(document.into());
            if self.client.is_none() {
                health.failed(OriginState::CredentialsRefused, message);
            }
        } else if transport::is_fault(status) && status != StatusCode::NOT_IMPLEMENTED {
            health.failed(OriginState::Failing, format!("the origin answered {} with {status}", call.name()));
        } else {
            let is_unexplained = call.method == Method::HEAD && matches!(status.as_u16(), 400 | 401 | 403);
            health.succeeded(self.client.is_none() && !is_unexplained && !self.is_anonymous(call.bucket));
        }
        response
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
        let Some(credentials) = self.credentials.as_ref().filter(|_| !self.is_anonymous(bucket)) else {
            return Ok(None);
        };
        credentials.get().await.inspect_err(|error| {
            if self.client.is_none() {
                self.state.health.failed(OriginState::CredentialsMissing, error.to_string());
            }
        })
    }

    fn is_anonymous(&self, bucket: &str) -> bool {
        self.anonymous_buckets.iter().any(|name| name == bucket)
    }

    fn credential_source(&self) -> Option<&'static str> {
        Some(aws_config::source_of(&self.credentials.as_ref()?.latest()?))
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

    /// One request. The body of a reply that may lead to a retry is read into memory.
    async fn send_once(&self, call: &Call<'_>, body: Payload, region: &str) -> Result<Response<Payload>> {
        let permit = transport::request_permit().await;
        let request = self.signed_request(call, body, region).await?;
        let is_upload = matches!(request.body(), Payload::Stream(_));
        let attempt = self.state.health.begin(call.name());
        let response = self.state.connections.send(request).await.map_err(|error| {
            let hint = match crate::tls::is_plain_server(&error) {
                true => ". The origin does not speak TLS: did you mean http://?",
                false => "",
            };
            let failure = self.error(ErrorKind::Unavailable, call, format!("{}{hint}", causes(&error)));
            if error.is_connect() {
                self.state.health.failed(OriginState::Unreachable, failure.to_string());
            } else if !is_upload {
                // A streamed upload also fails when its client does.
                self.state.health.failed(OriginState::Failing, failure.to_string());
            }
            failure
        })?;
        let status = response.status();
        attempt.answered(status.as_u16());
        if transport::is_unknown(status) {
            let failure =
                self.error(ErrorKind::Unavailable, call, format!("the origin answered {}", status.as_u16()));
            self.state.health.failed(OriginState::Failing, failure.to_string());
            return Err(failure);
        }
        let (mut head, body) = response.into_parts();
        let mut body = Payload::from_origin(body, permit);
        if call.method != Method::HEAD && (may_be_misdirected(status) || matches!(status.as_u16(), 401 | 403))
        {
            let document = body.into_bytes(MAX_ERROR_BYTES).await.unwrap_or_default();
            head.headers.insert(CONTENT_LENGTH, document.len().into());
            body = Payload::Whole(document);
        }
        Ok(Response::from_parts(head, body))
    }

    async fn signed_request(&self, call: &Call<'_>, body: Payload, region: &str) -> Result<Request<Payload>> {
        let mut url =
            self.state.address.url(region, &self.base_path, call.bucket, call.key, self.virtual_host);
        if !call.query.0.is_empty() {
            url = format!("{url}?{}", call.query.canonical());
        }
        let request = Request::builder().method(&call.method).uri(url).body(body);
        let mut request = request.map_err(|error| self.error(ErrorKind::Origin, call, causes(&error)))?;
        let mut headers = call.headers.clone();
        if let Some(host) = request.uri().authority().and_then(|host| host.as_str().parse().ok()) {
            headers.insert(HOST, host);
        }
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
        Ok(request)
    }

    fn error(&self, kind: ErrorKind, call: &Call<'_>, cause: String) -> Error {
        let key = call.key.escape_debug();
        let name = self.name(call.bucket);
        Error::new(kind, format!("{} {}/{key} failed: {cause}", call.method, name.trim_end_matches('/')))
    }
}

/// Whether S3 uses this status for a request in the wrong region, or with an expired token.
fn may_be_misdirected(status: StatusCode) -> bool {
    matches!(status.as_u16(), 301 | 302 | 307 | 400)
}

/// What an error says about the bucket's region.
struct RegionHint {
    named: Option<String>,
    code: String,
}

impl RegionHint {
    fn of(response: &Response<Payload>) -> Self {
        let named = region_in(response.headers()).or_else(|| error_field(response, "Error/Region"));
        Self { named, code: error_field(response, "Error/Code").unwrap_or_default() }
    }
}

fn region_in(headers: &HeaderMap) -> Option<String> {
    Some(headers.get("x-amz-bucket-region")?.to_str().ok()?.to_owned())
}

/// A field of an error that `send_once` has read into memory.
fn error_field(response: &Response<Payload>, path: &str) -> Option<String> {
    let Payload::Whole(document) = response.body() else { return None };
    xml::text_at(document, path)
}

fn credential_error(response: &Response<Payload>) -> Option<String> {
    error_field(response, "Error/Code").filter(|code| CREDENTIAL_ERRORS.contains(&code.as_str()))
}
