//! The status page: one document with its style and script inside, which asks `/api/status` for data.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderValue;
use http::header::CONTENT_SECURITY_POLICY;
use ring::digest::{SHA256, digest};

use super::reply::{self, Reply};

const STYLE: &str = include_str!("style.css");
const SCRIPT: &str = concat!(
    include_str!("format.js"),
    include_str!("charts.js"),
    include_str!("cards.js"),
    include_str!("status.js")
);

/// The document, and a policy under which nothing else can load or run in it.
static PAGE: LazyLock<(String, HeaderValue)> = LazyLock::new(|| {
    let document = include_str!("index.html")
        .replace("<style></style>", &format!("<style>{STYLE}</style>"))
        .replace("<script></script>", &format!("<script type=\"module\">{SCRIPT}</script>"));
    // A browser hashes the text after it has normalised line ends.
    let [style, script] = [STYLE, SCRIPT]
        .map(|text| BASE64_STANDARD.encode(digest(&SHA256, text.replace("\r\n", "\n").as_bytes())));
    let policy = format!(
        "default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; connect-src 'self'; \
         img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    );
    (document, policy.try_into().expect("the policy is ASCII"))
});

pub(super) fn reply() -> Reply {
    let (document, policy) = &*PAGE;
    let mut reply = reply::whole("text/html; charset=utf-8", document.as_bytes());
    reply.headers_mut().insert(CONTENT_SECURITY_POLICY, policy.clone());
    reply
}
