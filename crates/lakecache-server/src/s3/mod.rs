//! The node's client for an S3-compatible origin. Keys stay raw from end to end, which is why this is
//! hyper and not a client that parses them as paths.

mod address;
mod aws_config;
mod call;
mod credentials;
mod health;
mod origin;
mod proxy;
mod service;
pub(crate) mod sigv4;
mod transport;
pub(crate) mod uri;
pub(crate) mod xml;

pub(crate) use aws_config::OriginIdentity;
pub(crate) use call::{Call, LISTING_PARAMETERS, call_name, is_form};
pub use health::{OriginReport, OriginState};
pub(crate) use origin::{OriginRefusal, REQUEST_PAYER, UnknownLength, describe_reply};
pub use service::S3Service;
pub(crate) use transport::{ORIGIN_IDLE_TIMEOUT, Payload};

const MAX_ERROR_BYTES: usize = 256 << 10;
/// The most XML that the node reads into memory as one document.
pub(crate) const MAX_XML_BYTES: usize = 8 << 20;

/// An error and its causes, on one line: hyper's and the SDK's errors name the real fault only at the end.
fn causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source().map(|source| source as _));
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
