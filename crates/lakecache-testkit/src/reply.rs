//! A reply before it is sent, and S3's XML.

use std::ops::Range;
use std::sync::Arc;

use http::{HeaderMap, StatusCode};

use crate::objects::Object;

pub(crate) enum Payload {
    Text(String),
    Object(Arc<Object>, Range<u64>),
}

pub(crate) struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub payload: Payload,
}

impl Reply {
    pub fn empty(status: u16) -> Self {
        let status = StatusCode::from_u16(status).expect("a status code");
        Self { status, headers: HeaderMap::new(), payload: Payload::Text(String::new()) }
    }

    pub fn xml(status: u16, root: &str, content: &str) -> Self {
        let text = format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<{root}>{content}</{root}>");
        Self { payload: Payload::Text(text), ..Self::empty(status) }.with("content-type", "application/xml")
    }

    pub fn error(status: u16, code: &str) -> Self {
        Self::xml(status, "Error", &(element("Code", code) + &element("Message", code)))
    }

    /// The error that S3 most often sends with `status`.
    pub fn usual_error(status: u16) -> Self {
        let code = match status {
            400 => "InvalidRequest",
            403 => "AccessDenied",
            404 => "NoSuchKey",
            412 => "PreconditionFailed",
            416 => "InvalidRange",
            501 => "NotImplemented",
            503 => "SlowDown",
            _ => "InternalError",
        };
        Self::error(status, code)
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.insert(name, value.to_string().parse().expect("a header value"));
        self
    }

    pub fn with_version_of(self, object: &Object) -> Self {
        match &object.version_id {
            Some(id) => self.with("x-amz-version-id", id),
            None => self,
        }
        .with("etag", &object.etag)
    }
}

const ENTITIES: [(&str, &str); 5] =
    [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\"", "&quot;"), ("'", "&apos;")];

pub(crate) fn element(name: &str, text: impl ToString) -> String {
    let text = ENTITIES.iter().fold(text.to_string(), |text, (plain, entity)| text.replace(plain, entity));
    format!("<{name}>{text}</{name}>")
}

/// The text of each element called `name`.
pub(crate) fn texts(xml: &[u8], name: &str) -> Vec<String> {
    let unescape = |text: &str| {
        ENTITIES.iter().rev().fold(text.to_owned(), |text, (plain, entity)| text.replace(entity, plain))
    };
    let xml = String::from_utf8_lossy(xml);
    let elements = xml.split(&format!("<{name}>")).skip(1).map(str::to_owned).collect::<Vec<_>>();
    elements.iter().filter_map(|rest| rest.split('<').next()).map(unescape).collect()
}
