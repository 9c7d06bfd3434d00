//! Calls on a mounted bucket, other than reads of its objects.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};
use lakecache::Store;

use super::error::{Code, S3Result, XML_DECLARATION, xml_reply};
use super::listing::{self, ListingReply};
use super::request::{CUSTOMER_KEY, S3Request};
use crate::mount::{Mounted, list_objects};
use crate::s3::Payload;

pub(super) async fn answer(
    mount: &Mounted,
    store: &Store,
    request: &S3Request,
) -> S3Result<Response<Payload>> {
    let bucket = &request.bucket;
    let of_bucket = request.key.is_empty();
    if request.is_listing() {
        let mount = mount.clone();
        let send = move |request: S3Request| {
            let mount = mount.clone();
            async move {
                let headers =
                    HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/xml"))]);
                Ok(ListingReply {
                    status: StatusCode::OK,
                    headers,
                    document: list_objects(&mount, &request.query).await?.into(),
                })
            }
        };
        return listing::list_objects(store, request, send).await;
    }
    if of_bucket && request.method == Method::HEAD {
        // Clients find a bucket's region here. It is the one that an empty LocationConstraint stands for.
        let mut response = Response::new(Payload::EMPTY);
        response.headers_mut().insert("x-amz-bucket-region", HeaderValue::from_static("us-east-1"));
        return Ok(response);
    }
    if of_bucket && request.method == Method::GET && request.has_only(&["location"]) {
        return Ok(xml_reply(
            HeaderMap::new(),
            format!("{XML_DECLARATION}<LocationConstraint></LocationConstraint>"),
        ));
    }
    // Clients retry a 501 as they do any 5xx, and a write would fail only after minutes of that.
    let (code, what) = if request.is_write() {
        (Code::MethodNotAllowed, "writes".to_owned())
    } else if request.headers.contains_key(CUSTOMER_KEY) {
        (Code::NotImplemented, "customers' encryption keys".to_owned())
    } else {
        let names: Vec<_> = request.query.iter().map(|(name, _)| name).collect();
        (Code::NotImplemented, format!("{} ?{}", request.method, names.join("&")))
    };
    Err(code
        .because(format!("the bucket {bucket:?} is a mount, which serves reads and listings but not {what}")))
}
