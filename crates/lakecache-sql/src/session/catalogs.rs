//! Finds tables and databases by name, in DataFusion's catalogs and in external ones.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::{SchemaProvider, TableProvider};
use datafusion::common::ResolvedTableReference;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use futures::StreamExt;

use super::{Output, Session, system};
use crate::error::refuse;
use crate::statement::Name;
use crate::table::{AsOf, ExternalCatalog, LakeTable};

pub(super) const INFORMATION_SCHEMA: &str = "information_schema";

/// How the properties end that must not be written to the warehouse.
const SECRETS: [&str; 5] = ["token", "credential", "secret", "password", "key"];
/// How those begin that would configure a store.
const STORES: [&str; 6] = ["aws.", "s3.", "azure.", "adls.", "gcp.", "gcs."];

/// The iceberg crate's name for a property.
fn short_name(property: &str) -> &str {
    let short = property.trim_start_matches("iceberg.catalog.").trim_start_matches("oauth2.");
    if short == "server-uri" { "oauth2-server-uri" } else { short }
}

fn variable(value: &str) -> Option<&str> {
    value.strip_prefix("${")?.strip_suffix('}')
}

impl Session {
    pub(super) fn external_catalog(&self, name: &str) -> Option<Arc<dyn ExternalCatalog>> {
        self.shared.catalogs.read().get(name).cloned()
    }

    pub(super) fn database(&self, catalog: &str, database: &str) -> Option<Arc<dyn SchemaProvider>> {
        self.context.catalog(catalog)?.schema(database)
    }

    /// As it is registered. A table of ours may be unopened, or have had other columns since.
    pub(super) async fn registered(
        &self,
        name: &ResolvedTableReference,
    ) -> Result<Option<Arc<dyn TableProvider>>> {
        if let Some(catalog) = self.external_catalog(&name.catalog) {
            let format = catalog.table(&name.schema, &name.table).await?;
            return Ok(
                format.map(|format| Arc::new(LakeTable::unopened(name.to_string(), format, None)) as _)
            );
        }
        let Some(database) = self.database(&name.catalog, &name.schema) else { return Ok(None) };
        if let Some(table) = database.table(&name.table).await? {
            return Ok(Some(table));
        }
        // This also finds a table that was being replaced just now.
        let names = (self.shared.registering.lock(), database.table_names()).1;
        match names.into_iter().find(|own| own.to_lowercase() == *name.table) {
            Some(spelled) => database.table(&spelled).await,
            None => Ok(None),
        }
    }

    /// The table as one statement will see it.
    pub(super) async fn find_table(
        &self,
        state: &SessionState,
        name: &ResolvedTableReference,
    ) -> Result<Option<Arc<dyn TableProvider>>> {
        if *name.schema == *INFORMATION_SCHEMA {
            return system::system_table(self, state, &name.table).await;
        }
        let Some(found) = self.registered(name).await? else {
            return system::node_table(self, &name.table).await;
        };
        let Some(table) = found.downcast_ref::<LakeTable>() else { return Ok(Some(found)) };
        Ok(Some(Arc::new(self.pin(state, name, table).await?)))
    }

    pub(super) async fn table_as_of(
        &self,
        state: &SessionState,
        name: &ResolvedTableReference,
        as_of: &AsOf,
    ) -> Result<Arc<dyn TableProvider>> {
        let Some(found) = self.registered(name).await? else { refuse!("table '{name}' not found") };
        let Some(table) = found.downcast_ref::<LakeTable>() else {
            refuse!("{name} has no earlier versions")
        };
        Ok(Arc::new(table.pinned_as_of(state, as_of).await?))
    }

    async fn pin(
        &self,
        state: &SessionState,
        name: &ResolvedTableReference,
        table: &LakeTable,
    ) -> Result<LakeTable> {
        let pinned = table.pinned(state).await?;
        if pinned.schema() != table.schema()
            && let Some(database) = self.database(&name.catalog, &name.schema)
        {
            let _defining = self.shared.defining.lock().await;
            let current = database.table(&name.table).await?;
            let current = current.as_ref().and_then(|current| current.downcast_ref::<LakeTable>());
            if current.is_some_and(|current| Arc::ptr_eq(&current.source, &table.source)) {
                self.register(&*database, &name.table, Some(Arc::new(pinned.unpinned())))?;
            }
        }
        Ok(pinned)
    }

    /// Adds, replaces or removes a table. DataFusion replaces in two steps, which lookups must not see.
    pub(super) fn register(
        &self,
        database: &dyn SchemaProvider,
        name: &str,
        table: Option<Arc<dyn TableProvider>>,
    ) -> Result<()> {
        let _registering = self.shared.registering.lock();
        database.deregister_table(name)?;
        table.map(|table| database.register_table(name.to_owned(), table)).transpose().map(drop)
    }

    pub(super) async fn lake_table(&self, state: &SessionState, name: &Name) -> Result<LakeTable> {
        let name = self.table_name(name)?;
        match self.find_table(state, &name).await? {
            None => refuse!("table '{name}' not found"),
            Some(table) => match table.downcast_ref::<LakeTable>() {
                Some(table) => Ok(table.clone()),
                None => refuse!("{name} is not an external or a native table"),
            },
        }
    }

    /// Learns the columns of the tables that no statement has used yet. One that fails stays without.
    pub(super) async fn open_tables(&self, state: &SessionState) {
        let Some(catalog) = self.context.catalog(&self.shared.home) else { return };
        let mut names = Vec::new();
        for database in catalog.schema_names() {
            let tables = catalog.schema(&database).map(|database| database.table_names()).unwrap_or_default();
            let catalog = self.shared.home.as_str();
            let schema = database.as_str();
            let name = |table: String| ResolvedTableReference {
                catalog: catalog.into(),
                schema: schema.into(),
                table: table.into(),
            };
            names.extend(tables.into_iter().map(name));
        }
        let open = |name: ResolvedTableReference| async move {
            if let Ok(Some(table)) = self.registered(&name).await
                && let Some(table) = table.downcast_ref::<LakeTable>()
                && table.schema().fields().is_empty()
                && let Err(error) = self.pin(state, &name, table).await
            {
                tracing::warn!(error = crate::error::describe(&error), "cannot open a table");
            }
        };
        futures::stream::iter(names).for_each_concurrent(8, open).await;
    }

    pub(super) async fn refresh(&self, name: &Name) -> Result<Output> {
        if let Some(table) = self.registered(&self.table_name(name)?).await?
            && let Some(table) = table.downcast_ref::<LakeTable>()
        {
            table.source.format.refresh();
            if let Some(definition) = &table.source.definition {
                let location = &definition.location;
                self.shared.storage.listings.forget(location);
                if !location.is_folder() {
                    // A single file's version is the cache's, which must now doubt it as after a write.
                    self.scans.reads().root(location).await?.cached.begin_write(&location.key).finish().await;
                }
            }
        }
        self.lake_table(&self.statement_state(false), name).await.map(|_| Output::DONE)
    }

    pub(super) async fn table_names(&self, catalog: &str, database: &str) -> Result<Vec<String>> {
        let names = match self.external_catalog(catalog) {
            _ if database == INFORMATION_SCHEMA => Some(system::system_table_names(self)),
            Some(catalog) => catalog.tables(database).await?,
            None => self.database(catalog, database).map(|database| database.table_names()),
        };
        let Some(names) = names else { refuse!("database '{catalog}.{database}' not found") };
        Ok(names)
    }

    pub(crate) async fn use_database(&self, name: &Name) -> Result<Output> {
        let (catalog, database) = self.database_name(name)?;
        self.table_names(&catalog, &database).await?;
        let state = self.context.state_ref();
        let mut state = state.write();
        let options = &mut state.config_mut().options_mut().catalog;
        (options.default_catalog, options.default_schema) = (catalog, database);
        Ok(Output::DONE)
    }

    pub(super) fn use_catalog(&self, name: &str) -> Result<Output> {
        if self.context.catalog(name).is_none() && self.external_catalog(name).is_none() {
            refuse!("catalog '{name}' not found");
        }
        name.clone_into(
            &mut self.context.state_ref().write().config_mut().options_mut().catalog.default_catalog,
        );
        Ok(Output::DONE)
    }

    /// Refuses properties that would be ignored, or would put a secret in the warehouse. Those that are already
    /// stored are not asked about again.
    pub(super) fn check_properties(&self, given: &[(String, String)]) -> Result<()> {
        for (property, value) in given {
            let name = short_name(property).to_lowercase();
            let is_secret = name.starts_with("header.") || SECRETS.iter().any(|end| name.ends_with(end));
            if STORES.iter().any(|start| name.starts_with(start)) {
                refuse!(
                    "{property:?} is not supported: files are read with this node's own origin and credentials"
                );
            } else if url::Url::parse(value).is_ok_and(|url| url.password().is_some()) {
                refuse!("{property:?} cannot carry a password: use \"iceberg.catalog.oauth2.credential\"");
            } else if is_secret && variable(value).is_none() && self.shared.warehouse.is_some() {
                refuse!(
                    "{property:?} would be stored in the warehouse: write \"${{NAME}}\" to take it from a variable"
                );
            }
        }
        Ok(())
    }

    /// Takes StarRocks' properties. It does no I/O.
    pub(super) async fn open_catalog(
        &self,
        name: &str,
        given: &[(String, String)],
    ) -> Result<Arc<dyn ExternalCatalog>> {
        let mut properties = HashMap::new();
        let mut kinds = ("", "rest");
        for (property, value) in given {
            let short = short_name(property);
            match (property.as_str(), variable(value)) {
                ("type", _) => kinds.0 = value,
                ("iceberg.catalog.type", _) => kinds.1 = value,
                (_, Some(variable)) => {
                    let Ok(value) = std::env::var(variable) else {
                        refuse!("the variable {variable}, which {property:?} names, is not set")
                    };
                    properties.insert(short.to_owned(), value);
                }
                _ => drop(properties.insert(short.to_owned(), value.clone())),
            }
        }
        if !kinds.0.eq_ignore_ascii_case("iceberg") || !kinds.1.eq_ignore_ascii_case("rest") {
            refuse!(
                "the catalog {name} must have \"type\" = \"iceberg\" and \"iceberg.catalog.type\" = \"rest\". \
                 Engines that use Hive Metastore or Glue can read through the S3 endpoint"
            );
        }
        #[cfg(feature = "iceberg")]
        return Ok(Arc::new(crate::table::RestCatalog::new(name, properties).await?));
        #[cfg(not(feature = "iceberg"))]
        refuse!("this build lacks the cargo feature \"iceberg\"")
    }
}
