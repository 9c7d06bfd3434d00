//! An Iceberg REST catalog. It is asked for a table's metadata by each statement that uses the table.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::error::Result;
use futures::FutureExt;
use futures::future::BoxFuture;
use iceberg::table::Table;
use iceberg::{Catalog, CatalogBuilder, ErrorKind, NamespaceIdent, TableIdent};
use iceberg_catalog_rest::{RestCatalog as Client, RestCatalogBuilder};
use parking_lot::Mutex;

use super::sigv4::Signer;
use super::snapshot::IcebergSnapshot;
use super::storage::{CachedStorage, failure};
use super::vended::VendedStores;
use crate::aws::{AwsIdentity, fixed_keys};
use crate::error::refuse;
use crate::scan::Snapshot;
use crate::storage::Reads;
use crate::table::format::{AsOf, ExternalCatalog, Format, SnapshotFuture};

const TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct RestCatalog {
    client: Mutex<Arc<Client>>,
    properties: HashMap<String, String>,
    uri: String,
    /// `None` unless the catalog's credentials are used for files.
    vended: Option<Arc<VendedStores>>,
}

/// It does no I/O.
async fn client(
    properties: &HashMap<String, String>,
    signer: Option<Signer>,
) -> iceberg::Result<Arc<Client>> {
    let mut builder = RestCatalogBuilder::default().with_storage_factory(Arc::new(CachedStorage::default()));
    if let Some(signer) = signer {
        builder = builder.with_auth_manager(signer);
    }
    builder.load("lakecache", properties.clone()).await.map(Arc::new)
}

fn is_enabled(properties: &HashMap<String, String>, name: &str) -> Result<bool> {
    match properties.get(name).map(|value| value.to_lowercase().parse()) {
        Some(Err(_)) => refuse!("\"iceberg.catalog.{name}\" must be true or false"),
        other => Ok(other == Some(Ok(true))),
    }
}

/// Removes SigV4's secrets from `properties`, if it is chosen.
fn take_signer(properties: &mut HashMap<String, String>) -> Result<Option<Signer>> {
    let is_named = properties.get("rest.auth.type").is_some_and(|name| name.eq_ignore_ascii_case("sigv4"));
    if !is_named && !is_enabled(properties, "rest.sigv4-enabled")? {
        return Ok(None);
    }
    properties.remove("rest.auth.type");
    let keys = fixed_keys(
        properties.remove("rest.access-key-id"),
        properties.remove("rest.secret-access-key"),
        properties.remove("rest.session-token"),
    )?;
    let region = properties.get("rest.signing-region").or(properties.get("aws.s3.region")).cloned();
    let service = properties.get("rest.signing-name").map_or("execute-api", String::as_str).to_owned();
    Ok(Some(Signer::new(AwsIdentity { region, keys, ..AwsIdentity::default() }, service)))
}

impl RestCatalog {
    /// Takes the iceberg crate's names for properties. It does no I/O.
    pub async fn new(mut properties: HashMap<String, String>) -> Result<Self> {
        let Some(uri) = properties.get("uri").cloned() else {
            refuse!("it needs an \"iceberg.catalog.uri\"")
        };
        let signer = take_signer(&mut properties)?;
        if properties.contains_key("token") || properties.contains_key("credential") {
            if signer.is_some() {
                refuse!("it cannot use both SigV4 and OAuth2");
            }
            properties.entry("rest.auth.type".to_owned()).or_insert_with(|| "oauth2".to_owned());
        }
        let mut vended = None;
        if is_enabled(&properties, "vended-credentials-enabled")? {
            properties
                .insert("header.X-Iceberg-Access-Delegation".to_owned(), "vended-credentials".to_owned());
            vended = Some(Arc::new(VendedStores::new(uri.clone())));
        }
        let client = Mutex::new(client(&properties, signer).await.map_err(failure)?);
        Ok(Self { client, properties, uri, vended })
    }

    async fn ask<'a, T>(
        &self,
        request: impl Fn(Arc<Client>) -> BoxFuture<'a, iceberg::Result<T>>,
    ) -> Result<T> {
        let ask = async {
            let known = Arc::clone(&self.client.lock());
            if !self.properties.contains_key("credential") {
                return request(known).await;
            } else if let Ok(answer) = request(known).await {
                return Ok(answer);
            }
            // A client keeps its first token, also once that has expired.
            let fresh = client(&self.properties, None).await?;
            *self.client.lock() = Arc::clone(&fresh);
            request(fresh).await
        };
        match tokio::time::timeout(TIMEOUT, ask).await {
            Ok(answer) => answer.map_err(|error| {
                failure(without_reply(error)).context(format!("the catalog at {}", self.uri))
            }),
            Err(_) => refuse!("the catalog at {} did not answer in {TIMEOUT:?}", self.uri),
        }
    }

    async fn load(&self, namespace: NamespaceIdent, table: &str) -> Result<Option<Table>> {
        let name = &TableIdent::new(namespace, table.to_owned());
        let load = |client: Arc<Client>| async move {
            match client.load_table(name).await {
                Err(error)
                    if matches!(error.kind(), ErrorKind::TableNotFound | ErrorKind::NamespaceNotFound) =>
                {
                    Ok(None)
                }
                other => other.map(Some),
            }
        };
        self.ask(|client| load(client).boxed()).await
    }

    async fn names_in(&self, namespace: &NamespaceIdent) -> Result<Vec<String>> {
        let tables = self.ask(|client| async move { client.list_tables(namespace).await }.boxed()).await?;
        Ok(tables.into_iter().map(|table| table.name).collect())
    }

    /// Our names ignore case, and the catalog's need not.
    async fn spelled(&self, database: &str) -> Result<Option<NamespaceIdent>> {
        let (top, rest) = database.split_once('.').map_or((database, None), |(top, rest)| (top, Some(rest)));
        let found = self.databases().await?.into_iter().find(|name| name.to_lowercase() == top);
        let levels = |top: String| {
            std::iter::once(top).chain(rest.into_iter().flat_map(|rest| rest.split('.')).map(String::from))
        };
        found.map(|top| NamespaceIdent::from_vec(levels(top).collect()).map_err(failure)).transpose()
    }
}

/// The crate quotes a reply that it cannot parse, and that may hold credentials.
fn without_reply(error: iceberg::Error) -> iceberg::Error {
    match std::error::Error::source(&error).and_then(|cause| cause.downcast_ref::<serde_json::Error>()) {
        Some(cause) => iceberg::Error::new(error.kind(), format!("cannot parse its reply: {cause}")),
        None => error,
    }
}

/// Dots separate the levels of a namespace.
fn namespace(database: &str) -> Result<NamespaceIdent> {
    NamespaceIdent::from_strs(database.split('.')).map_err(failure)
}

#[async_trait]
impl ExternalCatalog for RestCatalog {
    async fn databases(&self) -> Result<Vec<String>> {
        let namespaces = self.ask(|client| async move { client.list_namespaces(None).await }.boxed()).await?;
        Ok(namespaces.iter().map(|levels| levels.join(".")).collect())
    }

    async fn tables(&self, database: &str) -> Result<Option<Vec<String>>> {
        let Some(namespace) = self.spelled(database).await? else { return Ok(None) };
        self.names_in(&namespace).await.map(Some)
    }

    async fn table(&self, database: &str, table: &str) -> Result<Option<Arc<dyn Format>>> {
        let mut loaded = self.load(namespace(database)?, table).await?;
        if loaded.is_none()
            && let Some(namespace) = self.spelled(database).await?
        {
            let tables = self.names_in(&namespace).await?;
            if let Some(found) = tables.iter().find(|found| found.to_lowercase() == table) {
                loaded = self.load(namespace, found).await?;
            }
        }
        Ok(loaded.map(|table| Arc::new(Loaded { table, vended: self.vended.clone() }) as _))
    }
}

struct Loaded {
    table: Table,
    vended: Option<Arc<VendedStores>>,
}

impl Loaded {
    fn open(&self, reads: &Reads, as_of: Option<&AsOf>) -> Result<Arc<dyn Snapshot>> {
        if let Some(vended) = &self.vended {
            vended.grant(reads, self.table.metadata(), self.table.file_io().config().props())?;
        }
        IcebergSnapshot::of(self.table.metadata_ref(), as_of)
    }
}

impl Format for Loaded {
    fn snapshot<'a>(&'a self, _: &'a dyn Session, reads: &'a Arc<Reads>) -> SnapshotFuture<'a> {
        Box::pin(async move { self.open(reads, None) })
    }

    fn snapshot_as_of<'a>(&'a self, reads: &'a Arc<Reads>, as_of: &'a AsOf) -> SnapshotFuture<'a> {
        Box::pin(async move { self.open(reads, Some(as_of)) })
    }
}
