//! URLs of storage, and object_store's client for each kind.

use std::path::PathBuf;
use std::sync::Arc;

use hdfs_native_object_store::HdfsObjectStoreBuilder;
use lakecache::{Error, Result};
use object_store::azure::{AzureConfigKey, MicrosoftAzure, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorage, GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::http::HttpBuilder;
use object_store::local::LocalFileSystem;
use object_store::{ClientOptions, ObjectStore, RetryConfig};
use percent_encoding::percent_decode_str;
use url::{Position, Url};

use super::{invalid, keys, s3_bridge};
use crate::s3::S3Service;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    S3,
    Gcs,
    Azure,
    Hdfs,
    Http,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Place {
    Directory(PathBuf),
    Remote {
        kind: Kind,
        /// `scheme://authority`.
        root: String,
        /// Decoded. Empty, or ends with a slash.
        prefix: String,
    },
}

impl Place {
    /// No error repeats the text, which may hold a secret.
    pub fn parse(text: &str) -> Result<Self> {
        if !text.contains("://") {
            return Ok(Self::Directory(text.into()));
        }
        let url = Url::parse(text).map_err(|error| invalid(format!("the location is not a URL: {error}")))?;
        let kind = match url.scheme() {
            "file" => {
                let path = url.to_file_path().map_err(|()| invalid("a file URL starts with file:///"))?;
                return Ok(Self::Directory(path));
            }
            "s3" | "s3a" => Kind::S3,
            "gs" => Kind::Gcs,
            "az" | "azure" | "abfs" | "abfss" => Kind::Azure,
            "hdfs" | "viewfs" => Kind::Hdfs,
            "http" | "https" => Kind::Http,
            scheme => {
                return Err(invalid(format!(
                    "{scheme}:// is not a kind of storage: use s3://, gs://, az://, hdfs://, http://, https:// \
                     or a directory"
                )));
            }
        };
        let has_user = !url.username().is_empty() && kind != Kind::Azure;
        if has_user || url.password().is_some() || url.query().is_some() || url.fragment().is_some() {
            return Err(invalid(
                "a location takes no user, password or query: credentials come from the environment",
            ));
        }
        if url.host_str().is_none_or(str::is_empty) {
            return Err(invalid(format!("{}:// must be followed by a bucket or a host", url.scheme())));
        }
        let path = percent_decode_str(url.path().trim_matches('/')).decode_utf8().ok();
        let prefix = match path.as_deref() {
            Some("") => String::new(),
            Some(path) if keys::is_plain(path) => format!("{path}/"),
            _ => return Err(invalid("the location's path has an empty or a dot segment, or is not UTF-8")),
        };
        Ok(Self::Remote { kind, root: url[..Position::BeforePath].into(), prefix })
    }

    pub fn prefix(&self) -> String {
        match self {
            Self::Directory(_) => String::new(),
            Self::Remote { prefix, .. } => prefix.clone(),
        }
    }
}

/// A store, and the name under which to cache it.
#[derive(Debug, Clone)]
pub struct Location {
    /// Equal only for stores that hold the same objects.
    pub name: String,
    /// The store, without the cache.
    pub store: Arc<dyn ObjectStore>,
}

/// The bucket, container, file system or host that `url` lies in, without a request. `s3://` means `s3`.
pub fn open_location(url: &str, s3: &S3Service) -> Result<Location> {
    open(&Place::parse(url)?, s3)
}

pub(super) fn open(place: &Place, s3: &S3Service) -> Result<Location> {
    fn location((name, store): (String, impl ObjectStore)) -> Location {
        Location { name, store: Arc::new(store) }
    }
    let retry = RetryConfig::default();
    match place {
        Place::Directory(path) => {
            let store = LocalFileSystem::new_with_prefix(path).map_err(unusable)?;
            Ok(location((store.to_string(), store)))
        }
        Place::Remote { kind: Kind::S3, root, .. } => {
            let store = s3_bridge::object_store(s3, bucket_of(root)).map_err(unusable)?;
            Ok(location((s3.name(bucket_of(root)), store)))
        }
        Place::Remote { kind: Kind::Gcs, root, .. } => gcs(root, retry).map(location),
        Place::Remote { kind: Kind::Azure, root, .. } => azure(root, retry).map(location),
        Place::Remote { kind: Kind::Hdfs, root, .. } => hdfs(root),
        Place::Remote { kind: Kind::Http, root, .. } => http(root, retry),
    }
}

pub(super) fn bucket_of(root: &str) -> &str {
    root.split_once("://").map_or(root, |(_, bucket)| bucket)
}

pub(super) fn unusable(error: object_store::Error) -> Error {
    invalid(error.to_string())
}

/// A name must tell apart equal URLs at different services or accounts.
fn name_of<const N: usize>(settings: [Option<String>; N], root: &str) -> String {
    settings.into_iter().flatten().chain([root.to_owned()]).collect::<Vec<_>>().join(" ")
}

pub(super) fn gcs(root: &str, retry: RetryConfig) -> Result<(String, GoogleCloudStorage)> {
    let builder = GoogleCloudStorageBuilder::from_env().with_url(root).with_retry(retry);
    let name = name_of([builder.get_config_value(&GoogleConfigKey::BaseUrl)], root);
    Ok((name, builder.build().map_err(unusable)?))
}

pub(super) fn azure(root: &str, retry: RetryConfig) -> Result<(String, MicrosoftAzure)> {
    let builder = MicrosoftAzureBuilder::from_env().with_url(root).with_retry(retry);
    let keys = [AzureConfigKey::Endpoint, AzureConfigKey::AccountName];
    let name = name_of(keys.map(|key| builder.get_config_value(&key)), root);
    let hint = "AZURE_STORAGE_ACCOUNT_NAME and the other AZURE_ variables configure Azure";
    Ok((name, builder.build().map_err(|error| invalid(format!("{error} ({hint})")))?))
}

pub(super) fn hdfs(root: &str) -> Result<Location> {
    let store = HdfsObjectStoreBuilder::new().with_url(root).build().map_err(unusable)?;
    Ok(Location { name: root.into(), store: Arc::new(store) })
}

pub(super) fn http(root: &str, retry: RetryConfig) -> Result<Location> {
    let options = ClientOptions::new().with_allow_http(root.starts_with("http:"));
    let store = HttpBuilder::new().with_url(root).with_client_options(options).with_retry(retry).build();
    Ok(Location { name: root.into(), store: Arc::new(store.map_err(unusable)?) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_splits_into_a_root_and_a_decoded_prefix() {
        for (url, kind, root, prefix) in [
            ("gs://b", Kind::Gcs, "gs://b", ""),
            ("s3://b/a%20b/c/", Kind::S3, "s3://b", "a b/c/"),
            ("abfss://c@a.dfs.core.windows.net/t", Kind::Azure, "abfss://c@a.dfs.core.windows.net", "t/"),
            ("hdfs://name:8020/é", Kind::Hdfs, "hdfs://name:8020", "é/"),
            ("https://host/", Kind::Http, "https://host", ""),
        ] {
            assert_eq!(
                Place::parse(url).unwrap(),
                Place::Remote { kind, root: root.into(), prefix: prefix.into() }
            );
        }
        assert_eq!(Place::parse("file:///a%20b").unwrap(), Place::Directory("/a b".into()));
        assert_eq!(Place::parse("data/a=b").unwrap(), Place::Directory("data/a=b".into()));
    }

    #[test]
    fn a_bad_url_is_refused_without_being_repeated() {
        for (url, cause) in [
            ("ftp://host/secret", "ftp:// is not"),
            ("https://me:secret@host", "no user"),
            ("az://c?sig=secret", "no user"),
            ("gs:///secret", "a bucket or a host"),
            ("gs://b/a//secret", "empty or a dot"),
        ] {
            let message = Place::parse(url).unwrap_err().to_string();
            assert!(message.contains(cause) && !message.contains("secret"), "{message}");
        }
    }
}
