//! Replies of the admin API. An error is one line of plain text.

use std::convert::Infallible;

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use lakecache::ErrorKind;
use serde::Serialize;

pub(super) type Reply = Response<UnsyncBoxBody<Bytes, Infallible>>;

#[derive(Debug)]
pub(super) struct ApiError(pub StatusCode, pub String);

impl From<lakecache::Error> for ApiError {
    fn from(error: lakecache::Error) -> Self {
        let status = match error.kind() {
            ErrorKind::InvalidSetting | ErrorKind::InvalidRange | ErrorKind::Unsupported => {
                StatusCode::BAD_REQUEST
            }
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::PermissionDenied => StatusCode::FORBIDDEN,
            ErrorKind::VersionChanged => StatusCode::CONFLICT,
            ErrorKind::Unavailable | ErrorKind::Origin => StatusCode::BAD_GATEWAY,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, error.to_string())
    }
}

impl From<ApiError> for Reply {
    fn from(ApiError(status, message): ApiError) -> Self {
        let shown = |letter: char| {
            if letter.is_control() { letter.escape_default().to_string() } else { letter.into() }
        };
        let mut reply = text(&message.chars().map(shown).collect::<String>());
        *reply.status_mut() = status;
        reply
    }
}

pub(super) fn streamed(content_type: &'static str, body: UnsyncBoxBody<Bytes, Infallible>) -> Reply {
    let mut reply = Response::new(body);
    let headers =
        [(CONTENT_TYPE, content_type), (CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    reply.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    reply
}

pub(super) fn whole(content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    streamed(content_type, Full::new(body.into()).boxed_unsync())
}

pub(super) fn text(line: &str) -> Reply {
    whole("text/plain; charset=utf-8", format!("{line}\n"))
}

pub(super) fn json(value: &impl Serialize) -> Reply {
    whole("application/json", json_line(value))
}

pub(super) fn json_line(value: &impl Serialize) -> Bytes {
    let mut line = serde_json::to_vec(value).expect("our messages have only text keys");
    line.push(b'\n');
    line.into()
}
