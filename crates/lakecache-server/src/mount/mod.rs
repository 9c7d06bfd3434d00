//! Other kinds of storage, served as buckets. There are none yet.

use std::sync::Arc;

use lakecache::{Origin, Result, Settings};

use crate::s3::S3Service;
use crate::s3::uri::Query;

/// A bucket name and the storage behind it.
#[derive(Debug, Clone)]
pub enum Mount {}

pub(crate) enum Mounted {}

impl Mount {
    pub(crate) fn bucket(&self) -> &str {
        match *self {}
    }

    pub(crate) fn open(&self, _: Option<&S3Service>, _: &Settings) -> Result<Mounted> {
        match *self {}
    }
}

impl Mounted {
    pub fn name(&self) -> &str {
        match *self {}
    }

    pub fn origin(&self) -> Arc<dyn Origin> {
        match *self {}
    }

    pub async fn listing(&self, _: &Query) -> Result<String> {
        match *self {}
    }
}

impl std::str::FromStr for Mount {
    type Err = lakecache::Error;

    fn from_str(_: &str) -> Result<Self> {
        Err(lakecache::Error::new(lakecache::ErrorKind::Unsupported, "--mount BUCKET=URL is not supported"))
    }
}
