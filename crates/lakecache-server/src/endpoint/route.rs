//! Authenticates each request, and dispatches it to the cache, the origin or a mount.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use http::header::{CONNECTION, CONTENT_SECURITY_POLICY, CONTENT_TYPE, USER_AGENT};
use http::{HeaderValue, Method, Request, Response};
use http_body::Body;
use hyper::body::Incoming;
use lakecache::{Counter, Settings, Store};
use tokio::sync::Semaphore;

use super::access_log::AccessLog;
use super::auth::{self, ChunkSigner};
use super::backlog::UnsentBudget;
use super::buckets::{Bucket, Buckets, Source, check_allowed};
use super::clients::Clients;
use super::error::{Code, S3Error, S3Result};
use super::headers::{self, text};
use super::multiparts::Multiparts;
use super::request::{CUSTOMER_KEY, S3Request, copy_sources};
use super::socket::ConnectionState;
use super::traffic::{Record, Traffic};
use super::upload::{Form, Upload};
use super::write::Write;
use super::{authorize, forward, listing, mounted, read};
use crate::browser_guard;
use crate::s3::{Payload, REQUEST_PAYER};
use crate::settings::ServerSettings;

/// The bodies of batch deletes that may be in memory at one time.
const DOCUMENT_BUDGET_BYTES: usize = 64 << 20;

/// What all connections of an endpoint share.
pub(super) struct Router {
    pub buckets: Buckets,
    /// `None` if the node has no keys, and ignores signatures.
    pub clients: Option<Clients>,
    pub traffic: Arc<Traffic>,
    pub unsent_budget: UnsentBudget,
    document_budget: Arc<Semaphore>,
    multiparts: Arc<Multiparts>,
}

impl Router {
    pub fn new(buckets: Buckets, clients: Option<Clients>, log: Option<AccessLog>) -> Self {
        Self {
            unsent_budget: UnsentBudget::new(buckets.cache().clone()),
            buckets,
            clients,
            traffic: Arc::new(Traffic::new(log)),
            document_budget: Arc::new(Semaphore::new(DOCUMENT_BUDGET_BYTES)),
            multiparts: Multiparts::start(),
        }
    }

    pub async fn answer(
        &self,
        request: Request<Incoming>,
        connection: &Arc<ConnectionState>,
        record: &mut Record,
    ) -> Response<Payload> {
        let has_body = !request.body().is_end_stream();
        let from_browser =
            self.clients.is_none() && request.headers().contains_key(browser_guard::SEC_FETCH_SITE);
        // The query stays out of the log, since it may hold a signature.
        let label = tracing::enabled!(tracing::Level::DEBUG)
            .then(|| format!("{} {:?}", request.method(), request.uri().path()));
        let mut response = self.route(request, connection, record).await.unwrap_or_else(|error| {
            if error.status().is_server_error() && error.code != Code::NotImplemented {
                tracing::warn!("{}", error.message);
            }
            error.into_response()
        });
        record.status = response.status().as_u16();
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
        record: &mut Record,
    ) -> S3Result<Response<Payload>> {
        let settings = self.buckets.cache().settings();
        let (head, body) = request.into_parts();
        let mut request = S3Request::parse(head, settings.endpoint_domains())?;
        record.describe(&request);
        let signer = self
            .authenticate(&mut request, connection, record, &settings)
            .map_err(|error| self.count_unauthenticated(error))?;
        if request.is_form() {
            return Box::pin(self.upload_form(request, body, connection, record, &settings)).await;
        }
        if !request.query.0.is_empty() {
            request.normalize_query()?;
            record.describe(&request);
        }
        if request.is_form() {
            return Err(Code::MethodNotAllowed.because("a form is signed in its fields, not in its URL"));
        }
        let client = record.client.as_deref();
        if request.bucket.is_empty() {
            return Box::pin(listing::list_buckets(&self.buckets, client, &request, &settings)).await;
        }
        if let Some(client) = client {
            authorize::check_call(&client.config, &request)?;
        }
        let bucket = self.find_bucket(&request.bucket, &request.key, record, &settings)?;
        // Requests that agree in these are one client's, and share its scans.
        let identity = client.map(|client| (&client.config.name, &client.config.identity));
        let bucket =
            bucket.for_client((connection.client_address.ip(), identity, request.headers.get(USER_AGENT)));
        if request.is_object_read() {
            return self.read_object(&bucket, &request, record, &settings).await;
        }
        // The rest is boxed, to keep its state out of the future that is moved on every hit.
        Box::pin(async {
            let service = match &bucket.source {
                Source::Mount(mount) => return mounted::answer(mount, &bucket.store, &request).await,
                Source::Origin(service) => service,
            };
            if request.is_get_or_head() || request.method == Method::OPTIONS {
                return forward::read(service, &bucket.store, &request, None, &settings).await;
            }
            self.check_write(&request, &settings)?;
            let upload = Upload::new(&mut request, body, signer, settings.client_timeout_seconds())?;
            let write = Write {
                service: service.clone(),
                store: bucket.store.clone(),
                request,
                client: record.client.clone(),
                form_key: None,
                connection: connection.clone(),
            };
            write.run(upload, &self.document_budget, &self.multiparts).await
        })
        .await
    }

    /// Finds the request's client, and returns what checks the body's chunks if they are signed.
    fn authenticate(
        &self,
        request: &mut S3Request,
        connection: &ConnectionState,
        record: &mut Record,
        settings: &Settings,
    ) -> S3Result<Option<ChunkSigner>> {
        let Some(clients) = &self.clients else {
            if let Some(reason) = &connection.other_user {
                return Err(Code::AccessDenied.because(format!(
                    "a node without client keys serves only its own user and root, but {reason}. To let \
                     others in, set LAKECACHE_ACCESS_KEY_ID and LAKECACHE_SECRET_ACCESS_KEY on the node"
                )));
            }
            browser_guard::check_local(&request.headers, settings.endpoint_domains())
                .map_err(|why| Code::AccessDenied.because(why))?;
            return Ok(None);
        };
        if request.is_form() {
            return Ok(None);
        }
        let verified = auth::verify(clients, request, SystemTime::now())?;
        record.client = Some(verified.client);
        Ok(verified.signer)
    }

    /// The bucket as the request's client reaches it: with its own credentials, if it has any.
    ///
    /// Once any client has its own, the cache may hold what the node's cannot read.
    /// So every client then gets an object only after the origin has let its credentials see that object.
    fn find_bucket(
        &self,
        name: &str,
        key: &str,
        record: &Record,
        settings: &Settings,
    ) -> S3Result<Arc<Bucket>> {
        let bucket = self.buckets.find(name, key, settings)?;
        let (Source::Origin(node), Some(client)) = (&bucket.source, &record.client) else {
            return Ok(bucket);
        };
        if !self.clients.as_ref().is_some_and(Clients::have_had_own_credentials) {
            return Ok(bucket);
        }
        let service = client.own_service(node)?.unwrap_or(node);
        let store = bucket.store.with_origin(service.origin_deciding_on_hits(name, false));
        Ok(Arc::new(Bucket { store, source: Source::Origin(service.clone()) }))
    }

    fn count_unauthenticated(&self, error: S3Error) -> S3Error {
        self.traffic.unauthenticated_requests.fetch_add(1, Relaxed);
        error
    }

    /// GetObject and HeadObject.
    async fn read_object(
        &self,
        bucket: &Bucket,
        request: &S3Request,
        record: &mut Record,
        settings: &Settings,
    ) -> S3Result<Response<Payload>> {
        let paying = paying_store(bucket, request);
        let store = paying.as_ref().unwrap_or(&bucket.store);
        let tracked = record.track_read(store);
        let store = tracked.as_ref().unwrap_or(store);
        match (&bucket.source, bypass_reason(request, &bucket.source)) {
            (Source::Mount(_), None) => read::read(store, request).await,
            (Source::Mount(mount), Some(_)) => Box::pin(mounted::answer(mount, store, request)).await,
            (Source::Origin(service), None) => match read::read(store, request).await {
                Err(error) => {
                    Box::pin(forward::after_cache_error(service, store, request, error, settings)).await
                }
                reply => reply,
            },
            (Source::Origin(service), Some((counter, cause))) => {
                if counter == Counter::BypassRequested {
                    self.traffic.bypass_causes.increment(cause[..cause.len().min(100)].to_owned());
                }
                Box::pin(forward::read(service, store, request, Some(counter), settings)).await
            }
        }
    }

    /// The one call that is authenticated by its body.
    async fn upload_form(
        &self,
        mut request: S3Request,
        body: Incoming,
        connection: &Arc<ConnectionState>,
        record: &mut Record,
        settings: &Settings,
    ) -> S3Result<Response<Payload>> {
        headers::restrict_to_form(&mut request);
        let content_type = text(&request.headers, CONTENT_TYPE).unwrap_or_default().to_owned();
        let mut upload = Upload::new(&mut request, body, None, settings.client_timeout_seconds())?;
        let mut form = Form::read(&mut upload, &content_type).await?;
        record.set_key(form.field("key").unwrap_or_default());
        if let Some(clients) = &self.clients {
            let client =
                auth::verify_form(clients, &form).map_err(|error| self.count_unauthenticated(error))?;
            authorize::check_form(&record.client.insert(client).config, &request, &form)?;
        }
        let key = form.key()?.to_owned();
        let bucket = self.find_bucket(&request.bucket, &key, record, settings)?;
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
        request.headers.insert(CONTENT_TYPE, form.content_type().parse().expect("a boundary is ASCII"));
        upload.prepend(form.to_text().as_bytes());
        let write = Write {
            service,
            store: bucket.store.clone(),
            request,
            client: record.client.clone(),
            form_key: Some(key),
            connection: connection.clone(),
        };
        write.run(upload, &self.document_budget, &self.multiparts).await
    }

    /// The checks that hold for every client.
    fn check_write(&self, request: &S3Request, settings: &Settings) -> S3Result<()> {
        if ![Method::PUT, Method::POST, Method::DELETE].contains(&request.method) {
            return Err(Code::MethodNotAllowed.because(format!("S3 has no {} method", request.method)));
        }
        if settings.read_only() && request.is_write() {
            return Err(Code::AccessDenied.because("this node refuses writes, because read_only is set"));
        }
        for (bucket, key) in copy_sources(request)? {
            if self.buckets.mounted().any(|mounted| mounted == bucket) {
                let why = format!(
                    "the origin cannot copy from the mount {bucket:?}: download the object and upload it"
                );
                return Err(Code::NotImplemented.because(why));
            }
            check_allowed(&bucket, &key, settings)?;
        }
        Ok(())
    }
}

fn accepts_charges(request: &S3Request) -> bool {
    text(&request.headers, REQUEST_PAYER).is_some_and(|payer| payer.eq_ignore_ascii_case("requester"))
}

/// The store for a read that accepts a requester-pays bucket's charges. It shares the bucket's cached bytes, and
/// only its own requests carry that consent.
fn paying_store(bucket: &Bucket, request: &S3Request) -> Option<Store> {
    let Source::Origin(service) = &bucket.source else { return None };
    accepts_charges(request)
        .then(|| bucket.store.with_origin(service.origin_deciding_on_hits(&request.bucket, true)))
}

/// If only the origin can answer this GetObject or HeadObject: the counter, and the header or parameter at fault.
fn bypass_reason<'a>(request: &'a S3Request, source: &Source) -> Option<(Counter, &'a str)> {
    let mut reason = request.query.has("partNumber").then_some((Counter::BypassRequested, "partNumber"));
    for name in request.headers.keys() {
        let origin_decides = match name.as_str() {
            // SDKs ask for checksums on every GET, and accept a reply without them. A HEAD that asks really needs them.
            "x-amz-checksum-mode" => request.method == Method::HEAD,
            REQUEST_PAYER => !accepts_charges(request),
            _ if name == CUSTOMER_KEY => return Some((Counter::BypassEncrypted, name.as_str())),
            _ => headers::may_change_a_read(name),
        };
        if origin_decides && matches!(source, Source::Origin(_)) {
            reason = Some((Counter::BypassRequested, name.as_str()));
        }
    }
    reason
}
