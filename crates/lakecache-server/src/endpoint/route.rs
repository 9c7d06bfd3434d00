//! Authenticates each request, and dispatches it to the cache, the origin or a mount.

use std::sync::Arc;
use std::time::SystemTime;

use http::header::{CONNECTION, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response};
use http_body::Body;
use hyper::body::Incoming;
use lakecache::{Counter, Settings};
use tokio::sync::Semaphore;

use super::auth::{Authenticator, ClientKeys};
use super::buckets::{Buckets, Source, check_allowed};
use super::error::{Code, S3Result};
use super::headers::{self, text};
use super::request::{CUSTOMER_KEY, S3Request, parse_source};
use super::socket::ConnectionState;
use super::upload::{Form, Upload};
use super::write::Write;
use super::{forward, listing, mounted, read};
use crate::browser_guard;
use crate::s3::Payload;
use crate::settings::ServerSettings;

/// The bodies of batch deletes that may be in memory at one time.
const DOCUMENT_BUDGET_BYTES: usize = 64 << 20;

pub(super) struct Router {
    pub buckets: Buckets,
    authenticator: Option<Authenticator>,
    document_budget: Arc<Semaphore>,
}

impl Router {
    pub fn new(buckets: Buckets, keys: Option<ClientKeys>) -> Self {
        let document_budget = Arc::new(Semaphore::new(DOCUMENT_BUDGET_BYTES));
        Self { buckets, authenticator: keys.map(Authenticator::new), document_budget }
    }

    pub fn has_keys(&self) -> bool {
        self.authenticator.is_some()
    }

    pub async fn answer(
        &self,
        request: Request<Incoming>,
        connection: &Arc<ConnectionState>,
    ) -> Response<Payload> {
        let has_body = !request.body().is_end_stream();
        let from_browser =
            self.authenticator.is_none() && request.headers().contains_key(browser_guard::SEC_FETCH_SITE);
        // The query stays out of the log, since it may hold a signature.
        let label = tracing::enabled!(tracing::Level::DEBUG)
            .then(|| format!("{} {:?}", request.method(), request.uri().path()));
        let mut response = self.route(request, connection).await.unwrap_or_else(|error| {
            if error.status().is_server_error() && error.code != Code::NotImplemented {
                tracing::warn!("{}", error.message);
            }
            error.into_response()
        });
        if has_body && !response.status().is_success() {
            // The rest of the body may never be read.
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        if from_browser {
            // A page stored in a bucket would otherwise count as the node's own, and pass the guard.
            response.headers_mut().insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox"));
        }
        if let Some(label) = label {
            tracing::debug!("{label}: {}", response.status());
        }
        response
    }

    async fn route(
        &self,
        request: Request<Incoming>,
        connection: &Arc<ConnectionState>,
    ) -> S3Result<Response<Payload>> {
        let settings = self.buckets.cache().settings();
        let (head, body) = request.into_parts();
        let mut request = S3Request::parse(head, settings.endpoint_domains())?;
        let signer = match &self.authenticator {
            Some(_) if request.is_form() => None,
            Some(authenticator) => authenticator.verify(&mut request, SystemTime::now())?,
            None => {
                if let Some(reason) = &connection.other_user {
                    return Err(Code::AccessDenied.because(format!(
                        "a node without client keys serves only its own user and root, but {reason}. To let \
                         others in, set LAKECACHE_ACCESS_KEY_ID and LAKECACHE_SECRET_ACCESS_KEY on the node"
                    )));
                }
                browser_guard::check_local(&request.headers, settings.endpoint_domains())
                    .map_err(|why| Code::AccessDenied.because(why))?;
                None
            }
        };
        if request.is_form() {
            return Box::pin(self.upload_form(request, body, connection, &settings)).await;
        }
        request.normalize_query()?;
        if request.is_form() {
            return Err(Code::MethodNotAllowed.because("a form is signed in its fields, not in its URL"));
        }
        if request.bucket.is_empty() {
            return Box::pin(listing::list_buckets(&self.buckets, &request, &settings)).await;
        }
        let bucket = self.buckets.find(&request.bucket, &request.key, &settings)?;
        let is_object_read = request.is_object_read();
        let bypass = is_object_read.then(|| bypass_reason(&request, &bucket.source)).flatten();
        if is_object_read && bypass.is_none() {
            return match (read::read(&bucket.store, &request).await, &bucket.source) {
                (Err(error), Source::Origin(service)) => {
                    Box::pin(forward::after_cache_error(service, &bucket.store, &request, error, &settings))
                        .await
                }
                (outcome, _) => outcome,
            };
        }
        // The rest is boxed, to keep its state out of the future that is moved on every hit.
        Box::pin(async {
            let service = match &bucket.source {
                Source::Mount(mount) => return mounted::answer(mount, &bucket.store, &request).await,
                Source::Origin(service) => service,
            };
            if request.is_get_or_head() || request.method == Method::OPTIONS {
                return forward::read(service, &bucket.store, &request, bypass, &settings).await;
            }
            self.check_write(&request, &settings)?;
            let upload = Upload::new(&mut request, body, signer, settings.client_timeout_seconds())?;
            let service = service.clone();
            let store = bucket.store.clone();
            let connection = connection.clone();
            Write { service, store, request, form_key: None, connection }
                .run(upload, &self.document_budget)
                .await
        })
        .await
    }

    /// The one call that is authenticated by its body.
    async fn upload_form(
        &self,
        mut request: S3Request,
        body: Incoming,
        connection: &Arc<ConnectionState>,
        settings: &Settings,
    ) -> S3Result<Response<Payload>> {
        headers::restrict_to_form(&mut request);
        let content_type = text(&request.headers, CONTENT_TYPE).unwrap_or_default().to_owned();
        let mut upload = Upload::new(&mut request, body, None, settings.client_timeout_seconds())?;
        let mut form = Form::read(&mut upload, &content_type).await?;
        if let Some(authenticator) = &self.authenticator {
            authenticator.verify_form(&form)?;
        }
        let key = form.key()?.to_owned();
        let bucket = self.buckets.find(&request.bucket, &key, settings)?;
        let service = match &bucket.source {
            Source::Mount(mount) => return mounted::answer(mount, &bucket.store, &request).await,
            Source::Origin(service) => service.clone(),
        };
        self.check_write(&request, settings)?;
        let Some(credentials) = service.credentials(&request.bucket).await? else {
            return Err(
                Code::AccessDenied.because("the node has no keys for this bucket to sign the form with")
            );
        };
        form.sign(&credentials, &service.find_region(&request.bucket).await?, SystemTime::now())?;
        upload.prepend(form.to_text().as_bytes());
        let store = bucket.store.clone();
        let connection = connection.clone();
        Write { service, store, request, form_key: Some(key), connection }
            .run(upload, &self.document_budget)
            .await
    }

    fn check_write(&self, request: &S3Request, settings: &Settings) -> S3Result<()> {
        if ![Method::PUT, Method::POST, Method::DELETE].contains(&request.method) {
            return Err(Code::MethodNotAllowed.because(format!("S3 has no {} method", request.method)));
        }
        if settings.read_only() && request.is_write() {
            return Err(Code::AccessDenied.because("this node refuses writes, because read_only is set"));
        }
        for source in request.headers_ending_in("-copy-source") {
            let (bucket, key) = parse_source(source)?;
            if self.buckets.mounted().any(|mounted| mounted == bucket) {
                let why = format!(
                    "the origin cannot copy from the mount {bucket:?}: download the object and upload it"
                );
                return Err(Code::NotImplemented.because(why));
            }
            check_allowed(&bucket, &key, settings)?;
            // Stores differ on whether a "?" that is not before "versionId" ends the key.
            let whole = source.to_str().ok().and_then(crate::s3::uri::decode_path).unwrap_or_default();
            check_allowed(
                &bucket,
                whole.trim_start_matches('/').split_once('/').unwrap_or_default().1,
                settings,
            )?;
        }
        Ok(())
    }
}

/// Why only the origin can answer this GetObject or HeadObject, if that is so.
fn bypass_reason(request: &S3Request, source: &Source) -> Option<Counter> {
    let mut reason = request.query.has("partNumber").then_some(Counter::BypassRequested);
    for name in request.headers.keys() {
        let origin_decides = match name.as_str() {
            // SDKs ask for checksums on every GET and do without. On a HEAD they are the point.
            "x-amz-checksum-mode" => request.method == Method::HEAD,
            _ if name == CUSTOMER_KEY => return Some(Counter::BypassEncrypted),
            _ => headers::may_change_a_read(name),
        };
        if origin_decides && matches!(source, Source::Origin(_)) {
            reason = Some(Counter::BypassRequested);
        }
    }
    reason
}
