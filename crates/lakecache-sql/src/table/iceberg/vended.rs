//! The S3 credentials that a REST catalog hands out with a table.
//!
//! They serve only the statement that loaded the table, and only for files under the table's folders. What they read
//! is cached under a name of its own, so nobody gets those bytes without the catalog's consent.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::error::Result;
use iceberg::spec::TableMetadata;
use object_store::aws::{AmazonS3Builder, AwsCredential};
use object_store::{CredentialProvider, RetryConfig};
use parking_lot::Mutex;

use crate::error::external;
use crate::storage::{Location, Reads, Root};

const MAX_OPEN_STORES: usize = 256;
/// The table properties that put files outside of the table's location.
const OTHER_FOLDERS: [&str; 2] = ["write.data.path", "write.metadata.path"];

/// The keys that the catalog gave last. Replacing them keeps a store's connections.
struct LatestKeys(Mutex<Arc<AwsCredential>>);

#[async_trait]
impl CredentialProvider for LatestKeys {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        Ok(Arc::clone(&self.0.lock()))
    }
}

impl std::fmt::Debug for LatestKeys {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("LatestKeys")
    }
}

#[derive(Clone)]
struct OpenStore {
    keys: Arc<LatestKeys>,
    root: Arc<Root>,
}

pub(super) struct VendedStores {
    catalog_uri: String,
    /// By their names in the cache.
    open: Mutex<HashMap<String, OpenStore>>,
}

/// Where the keys are valid.
struct Service {
    endpoint: Option<String>,
    region: String,
    is_path_style: bool,
}

impl Service {
    /// What the catalog says counts first, then its definition, and then the environment.
    fn of(config: &HashMap<String, String>) -> Self {
        let first = |properties: &[&str], variables: &[&str]| {
            let given = properties.iter().filter_map(|&name| config.get(name).cloned());
            given
                .chain(variables.iter().filter_map(|name| std::env::var(name).ok()))
                .find(|value| !value.is_empty())
        };
        let endpoint =
            first(&["s3.endpoint", "aws.s3.endpoint"], &["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]);
        let regions = ["client.region", "s3.region", "aws.s3.region", "rest.signing-region"];
        let path_style = first(&["s3.path-style-access", "aws.s3.enable_path_style_access"], &[]);
        Self {
            is_path_style: path_style.is_none_or(|value| value.eq_ignore_ascii_case("true")),
            endpoint: endpoint.map(|url| if url.contains("://") { url } else { format!("https://{url}") }),
            region: first(&regions, &["AWS_REGION", "AWS_DEFAULT_REGION"])
                .unwrap_or_else(|| "us-east-1".into()),
        }
    }

    fn builder(&self, bucket: &str) -> AmazonS3Builder {
        let builder = AmazonS3Builder::new()
            .with_bucket_name(bucket)
            .with_region(&self.region)
            .with_virtual_hosted_style_request(!self.is_path_style)
            // The cache retries.
            .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() });
        let Some(endpoint) = &self.endpoint else { return builder };
        let endpoint = match self.is_path_style {
            true => endpoint.clone(),
            false => endpoint.replacen("://", &format!("://{bucket}."), 1),
        };
        builder.with_allow_http(endpoint.starts_with("http://")).with_endpoint(endpoint.trim_end_matches('/'))
    }
}

impl VendedStores {
    pub fn new(catalog_uri: String) -> Self {
        Self { catalog_uri, open: Mutex::default() }
    }

    /// Makes the statement read the table's files with the keys in `config`, if there are any.
    pub fn grant(
        &self,
        reads: &Reads,
        table: &TableMetadata,
        config: &HashMap<String, String>,
    ) -> Result<()> {
        let (Some(key_id), Some(secret_key)) =
            (config.get("s3.access-key-id"), config.get("s3.secret-access-key"))
        else {
            return Ok(());
        };
        let token = config.get("s3.session-token").cloned();
        let keys = Arc::new(AwsCredential { key_id: key_id.clone(), secret_key: secret_key.clone(), token });
        let service = Service::of(config);
        let others = OTHER_FOLDERS.iter().filter_map(|&name| table.properties().get(name));
        for folder in others.map(String::as_str).chain([table.location()]) {
            let folder = Location::parse(folder)?.as_folder();
            let Some(bucket) = folder.root.strip_prefix("s3://") else { continue };
            let address = service.endpoint.as_ref().unwrap_or(&service.region);
            let name = format!("{} vended for {} at {address}/{bucket}", self.catalog_uri, table.uuid());
            let known = self.open.lock().get(&name).cloned();
            let store = match known {
                Some(store) => store,
                None => {
                    let keys = Arc::new(LatestKeys(Mutex::new(Arc::clone(&keys))));
                    let client = service.builder(bucket).with_credentials(Arc::clone(&keys) as _).build();
                    let client = Arc::new(client.map_err(external)?);
                    let root = Arc::new(Root::private(&reads.storage.cache, &name, &folder.root, client));
                    self.keep(name, OpenStore { keys, root })
                }
            };
            *store.keys.0.lock() = Arc::clone(&keys);
            reads.grant(folder, store.root);
        }
        Ok(())
    }

    fn keep(&self, name: String, store: OpenStore) -> OpenStore {
        let mut open = self.open.lock();
        if open.len() >= MAX_OPEN_STORES {
            open.clear();
        }
        open.entry(name).or_insert(store).clone()
    }
}
