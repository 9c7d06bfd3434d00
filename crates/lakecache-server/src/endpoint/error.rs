//! Failures as S3 clients expect them: a status, a code that they act on, and a message for a person.

use std::borrow::Cow;
use std::error::Error as _;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use lakecache::ErrorKind;

use super::headers::strip_connection_headers;
use crate::s3::xml::escape;
use crate::s3::{OriginRefusal, Payload};

pub(super) type S3Result<T> = Result<T, S3Error>;

macro_rules! codes {
    ($($code:ident = $status:literal,)+) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub(super) enum Code {
            $($code,)+
        }

        impl Code {
            fn status(self) -> StatusCode {
                let status = match self {
                    $(Self::$code => $status,)+
                };
                StatusCode::from_u16(status).expect("the table holds valid statuses")
            }
        }
    };
}

codes! {
    AuthorizationHeaderMalformed = 400,
    AuthorizationQueryParametersError = 400,
    BadDigest = 400,
    IncompleteBody = 400,
    InvalidArgument = 400,
    InvalidBucketName = 400,
    InvalidPolicyDocument = 400,
    InvalidRequest = 400,
    InvalidURI = 400,
    MalformedPOSTRequest = 400,
    MalformedTrailerError = 400,
    MalformedXML = 400,
    MaxMessageLengthExceeded = 400,
    RequestTimeout = 400,
    XAmzContentSHA256Mismatch = 400,
    AccessDenied = 403,
    InvalidAccessKeyId = 403,
    RequestTimeTooSkewed = 403,
    SignatureDoesNotMatch = 403,
    NoSuchBucket = 404,
    NoSuchKey = 404,
    MethodNotAllowed = 405,
    MissingContentLength = 411,
    PreconditionFailed = 412,
    InvalidRange = 416,
    InternalError = 500,
    NotImplemented = 501,
    ServiceUnavailable = 503,
    SlowDown = 503,
}

impl Code {
    pub fn because(self, message: impl Into<Cow<'static, str>>) -> S3Error {
        S3Error { code: self, message: message.into(), cause: None }
    }
}

#[derive(Debug, Clone)]
pub(super) struct S3Error {
    pub code: Code,
    pub message: Cow<'static, str>,
    /// It may carry the origin's own reply, which then goes out in place of ours.
    cause: Option<lakecache::Error>,
}

impl From<lakecache::Error> for S3Error {
    fn from(error: lakecache::Error) -> Self {
        let code = match error.kind() {
            ErrorKind::NotFound => Code::NoSuchKey,
            ErrorKind::PermissionDenied => Code::AccessDenied,
            ErrorKind::InvalidRange => Code::InvalidRange,
            ErrorKind::InvalidSetting => Code::InvalidArgument,
            ErrorKind::Unsupported => Code::NotImplemented,
            // The 412 answers our own `If-Match` and not the client's, so tell the client to retry.
            ErrorKind::VersionChanged => return Code::ServiceUnavailable.because(error.to_string()),
            ErrorKind::Unavailable => Code::ServiceUnavailable,
            _ => Code::InternalError,
        };
        Self { code, message: error.to_string().into(), cause: Some(error) }
    }
}

impl S3Error {
    pub fn document(&self) -> String {
        let code = self.code;
        let message = escape(&self.message);
        format!("{XML_DECLARATION}<Error><Code>{code:?}</Code><Message>{message}</Message></Error>")
    }

    pub fn status(&self) -> StatusCode {
        self.origin_refusal().map_or(self.code.status(), |refusal| refusal.status)
    }

    /// The cause of this type, if there is one.
    pub fn cause<T: std::error::Error + 'static>(&self) -> Option<&T> {
        let mut causes = std::iter::successors(self.cause.as_ref()?.source(), |&cause| cause.source());
        causes.find_map(|cause| cause.downcast_ref())
    }

    fn origin_refusal(&self) -> Option<&OriginRefusal> {
        self.cause::<OriginRefusal>().filter(|refusal| refusal.status.as_u16() >= 300)
    }

    pub fn into_response(self) -> Response<Payload> {
        let refusal = self.origin_refusal();
        let mut headers = refusal.map(|refusal| refusal.headers.clone()).unwrap_or_default();
        strip_connection_headers(&mut headers);
        // A refusal has no body when it answered a revalidation.
        let mut response = match refusal.filter(|refusal| !refusal.body.is_empty()) {
            Some(refusal) => whole_reply(headers, refusal.body.clone()),
            None => xml_reply(headers, self.document()),
        };
        *response.status_mut() = self.status();
        response
    }
}

pub(super) const XML_DECLARATION: &str = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n";

pub(super) fn xml_reply(mut headers: HeaderMap, document: String) -> Response<Payload> {
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/xml"));
    whole_reply(headers, document.into())
}

fn whole_reply(mut headers: HeaderMap, body: Bytes) -> Response<Payload> {
    headers.insert(CONTENT_LENGTH, body.len().into());
    let mut response = Response::new(Payload::Whole(body));
    *response.headers_mut() = headers;
    response
}
