//! An Iceberg REST catalog. It is asked for a table's metadata by each statement that uses the table.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::error::Result;
use futures::FutureExt;
use futures::future::BoxFuture;
use iceberg::spec::TableMetadataRef;
use iceberg::{Catalog, CatalogBuilder, ErrorKind, NamespaceIdent, TableIdent};
use iceberg_catalog_rest::{RestCatalog as Client, RestCatalogBuilder};
use parking_lot::Mutex;

use super::snapshot::IcebergSnapshot;
use super::storage::{CachedStorage, failure};
use crate::error::refuse;
use crate::storage::Reads;
use crate::table::format::{AsOf, ExternalCatalog, Format, SnapshotFuture};

const TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct RestCatalog {
    client: Mutex<Arc<Client>>,
    properties: HashMap<String, String>,
    uri: String,
}

/// It does no I/O.
async fn client(properties: &HashMap<String, String>) -> iceberg::Result<Arc<Client>> {
    let builder = RestCatalogBuilder::default().with_storage_factory(Arc::new(CachedStorage::default()));
    builder.load("lakecache", properties.clone()).await.map(Arc::new)
}

impl RestCatalog {
    /// Takes the iceberg crate's names for properties. It does no I/O.
    pub async fn new(name: &str, mut properties: HashMap<String, String>) -> Result<Self> {
        let Some(uri) = properties.get("uri").cloned() else { refuse!("the catalog {name} needs a \"uri\"") };
        if properties.contains_key("token") || properties.contains_key("credential") {
            properties.entry("rest.auth.type".to_owned()).or_insert_with(|| "oauth2".to_owned());
        }
        Ok(Self { client: Mutex::new(client(&properties).await.map_err(failure)?), properties, uri })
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
            let fresh = client(&self.properties).await?;
            *self.client.lock() = Arc::clone(&fresh);
            request(fresh).await
        };
        match tokio::time::timeout(TIMEOUT, ask).await {
            Ok(answer) => {
                answer.map_err(|error| failure(error).context(format!("the catalog at {}", self.uri)))
            }
            Err(_) => refuse!("the catalog at {} did not answer in {TIMEOUT:?}", self.uri),
        }
    }

    async fn load(&self, namespace: NamespaceIdent, table: &str) -> Result<Option<TableMetadataRef>> {
        let name = &TableIdent::new(namespace, table.to_owned());
        let load = |client: Arc<Client>| async move {
            match client.load_table(name).await {
                Err(error)
                    if matches!(error.kind(), ErrorKind::TableNotFound | ErrorKind::NamespaceNotFound) =>
                {
                    Ok(None)
                }
                other => other.map(|table| Some(table.metadata_ref())),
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
        let mut metadata = self.load(namespace(database)?, table).await?;
        if metadata.is_none()
            && let Some(namespace) = self.spelled(database).await?
        {
            let tables = self.names_in(&namespace).await?;
            if let Some(found) = tables.iter().find(|found| found.to_lowercase() == table) {
                metadata = self.load(namespace, found).await?;
            }
        }
        Ok(metadata.map(|metadata| Arc::new(Loaded(metadata)) as _))
    }
}

struct Loaded(TableMetadataRef);

impl Format for Loaded {
    fn snapshot<'a>(&'a self, _: &'a dyn Session, _: &'a Arc<Reads>) -> SnapshotFuture<'a> {
        Box::pin(async move { IcebergSnapshot::of(Arc::clone(&self.0), None) })
    }

    fn snapshot_as_of<'a>(&'a self, _: &'a Arc<Reads>, as_of: &'a AsOf) -> SnapshotFuture<'a> {
        Box::pin(async move { IcebergSnapshot::of(Arc::clone(&self.0), Some(as_of)) })
    }
}
