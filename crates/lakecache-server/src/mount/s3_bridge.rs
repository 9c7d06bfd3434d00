//! object_store's S3 client on top of the node's, so that it too has the whole credential chain and finds
//! a bucket's region. It writes unsigned requests, and [`S3Service`] addresses, signs and sends them.

use async_trait::async_trait;
use futures::stream::{self, StreamExt};
use http::header::{CONTENT_LENGTH, HOST};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use lakecache::{Error, ErrorKind};
use object_store::ClientOptions;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpResponseBody,
    HttpService,
};
use parking_lot::Mutex;

use crate::s3::uri::{Query, decode_path};
use crate::s3::{Call, Payload, S3Service, sigv4};

pub(super) fn object_store(service: &S3Service, bucket: &str) -> object_store::Result<AmazonS3> {
    // The endpoint appears in error messages, and nothing connects to it.
    let builder = AmazonS3Builder::new().with_endpoint("https://s3.invalid").with_bucket_name(bucket);
    builder.with_skip_signature(true).with_http_connector(Bridge(service.clone())).build()
}

#[derive(Debug, Clone)]
struct Bridge(S3Service);

impl HttpConnector for Bridge {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait]
impl HttpService for Bridge {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (head, body) = request.into_parts();
        let path = decode_path(head.uri.path().trim_start_matches('/'));
        let (Some(path), Some(query)) = (path, Query::parse(head.uri.query().unwrap_or_default())) else {
            return Err(http_error(Error::new(ErrorKind::Origin, format!("{} is not UTF-8", head.uri))));
        };
        let (bucket, key) = path.split_once('/').unwrap_or((&path, ""));
        let body = BodyExt::collect(body).await?.to_bytes();
        let mut headers = head.headers;
        headers.remove(HOST);
        if !head.method.is_safe() {
            headers.insert(CONTENT_LENGTH, body.len().into());
            let digest = ring::digest::digest(&ring::digest::SHA256, &body);
            let hex: String = digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
            headers.insert(sigv4::CONTENT_SHA256, hex.parse().expect("hex digits are a header value"));
        }
        let call = Call { headers, ..Call::new(head.method, bucket, key, &query) };
        let response = self.0.send(&call, Payload::Whole(body)).await.map_err(http_error)?;
        Ok(response.map(response_body))
    }
}

/// object_store repeats an interrupted request only if that is safe.
fn http_error(error: Error) -> HttpError {
    match error.kind() {
        ErrorKind::Unavailable => HttpError::new(HttpErrorKind::Interrupted, error),
        _ => HttpError::new(HttpErrorKind::Unknown, error),
    }
}

fn response_body(body: Payload) -> HttpResponseBody {
    // The mutex is never locked. It makes the body `Sync`, as object_store demands.
    let mut body = Mutex::new(body);
    let pieces = stream::poll_fn(move |context| body.get_mut().poll_next_unpin(context));
    let frames = pieces.map(|piece| piece.map(Frame::data));
    HttpResponseBody::new(
        StreamBody::new(frames).map_err(|error| HttpError::new(HttpErrorKind::Interrupted, error)),
    )
}
