//! An Iceberg REST catalog. It is asked for a table's metadata by each statement that uses the table.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::error::Result;
use futures::future::BoxFuture;
use iceberg::spec::TableMetadataRef;
use iceberg::{Catalog, CatalogBuilder, ErrorKind, NamespaceIdent, TableIdent};
use iceberg_catalog_rest::RestCatalogBuilder;

use super::storage::CachedStorage;
use super::{IcebergSnapshot, failure};
use crate::error::refuse;
use crate::storage::Reads;
use crate::table::{ExternalCatalog, Format, Snapshot};

const TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct RestCatalog {
    catalog: iceberg_catalog_rest::RestCatalog,
    uri: String,
}

impl RestCatalog {
    /// Takes the iceberg crate's names for properties. It does no I/O.
    pub async fn new(name: &str, properties: HashMap<String, String>) -> Result<Self> {
        let Some(uri) = properties.get("uri").cloned() else { refuse!("the catalog {name} needs a \"uri\"") };
        let builder = RestCatalogBuilder::default().with_storage_factory(Arc::new(CachedStorage::default()));
        Ok(Self { catalog: builder.load(name, properties).await.map_err(failure)?, uri })
    }

    async fn ask<T>(&self, request: impl Future<Output = iceberg::Result<T>>) -> Result<T> {
        match tokio::time::timeout(TIMEOUT, request).await {
            Ok(answer) => {
                answer.map_err(|error| failure(error).context(format!("the catalog at {}", self.uri)))
            }
            Err(_) => refuse!("the catalog at {} did not answer in {TIMEOUT:?}", self.uri),
        }
    }

    async fn load(&self, namespace: NamespaceIdent, table: &str) -> Result<Option<TableMetadataRef>> {
        let load = async {
            match self.catalog.load_table(&TableIdent::new(namespace, table.to_owned())).await {
                Err(error)
                    if matches!(error.kind(), ErrorKind::TableNotFound | ErrorKind::NamespaceNotFound) =>
                {
                    Ok(None)
                }
                other => other.map(|table| Some(table.metadata_ref())),
            }
        };
        self.ask(load).await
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
        Ok(self
            .ask(self.catalog.list_namespaces(None))
            .await?
            .iter()
            .map(|levels| levels.join("."))
            .collect())
    }

    async fn tables(&self, database: &str) -> Result<Option<Vec<String>>> {
        let Some(namespace) = self.spelled(database).await? else { return Ok(None) };
        Ok(Some(
            self.ask(self.catalog.list_tables(&namespace))
                .await?
                .into_iter()
                .map(|table| table.name)
                .collect(),
        ))
    }

    async fn table(&self, database: &str, table: &str) -> Result<Option<Arc<dyn Format>>> {
        let mut metadata = self.load(namespace(database)?, table).await?;
        if metadata.is_none()
            && let Some(namespace) = self.spelled(database).await?
        {
            let tables = self.ask(self.catalog.list_tables(&namespace)).await?;
            if let Some(found) = tables.iter().find(|found| found.name.to_lowercase() == table) {
                metadata = self.load(namespace, &found.name).await?;
            }
        }
        Ok(metadata.map(|metadata| Arc::new(Loaded(metadata)) as _))
    }
}

struct Loaded(TableMetadataRef);

impl Format for Loaded {
    fn snapshot<'a>(
        &'a self,
        _: &'a dyn Session,
        _: &'a Arc<Reads>,
    ) -> BoxFuture<'a, Result<Arc<dyn Snapshot>>> {
        Box::pin(async move { IcebergSnapshot::of(Arc::clone(&self.0)) })
    }
}
