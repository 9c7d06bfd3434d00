//! Finds tables and databases by name, in DataFusion's catalogs and in external ones.

use std::sync::Arc;

use datafusion::catalog::{SchemaProvider, TableProvider};
use datafusion::common::ResolvedTableReference;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use futures::StreamExt;

use super::{Output, Session, system};
use crate::catalog::Catalog;
use crate::error::refuse;
use crate::statement::Name;
use crate::table::{AsOf, LakeTable};

pub(super) const INFORMATION_SCHEMA: &str = "information_schema";

pub(super) fn external_catalog(session: &Session, name: &str) -> Option<Arc<Catalog>> {
    session.shared.catalogs.read().get(name).cloned()
}

pub(super) fn find_database(
    session: &Session,
    catalog: &str,
    database: &str,
) -> Option<Arc<dyn SchemaProvider>> {
    session.context.catalog(catalog)?.schema(database)
}

/// As it is registered. A table of ours may be unopened, or have had other columns since.
pub(super) async fn registered(
    session: &Session,
    name: &ResolvedTableReference,
) -> Result<Option<Arc<dyn TableProvider>>> {
    if let Some(catalog) = external_catalog(session, &name.catalog) {
        let format = catalog.source.table(&name.schema, &name.table).await?;
        return Ok(format.map(|format| Arc::new(LakeTable::unopened(name.to_string(), format, None)) as _));
    }
    let Some(database) = find_database(session, &name.catalog, &name.schema) else { return Ok(None) };
    if let Some(table) = database.table(&name.table).await? {
        return Ok(Some(table));
    }
    // This also finds a table that was being replaced just now.
    let names = (session.shared.registering.lock(), database.table_names()).1;
    match names.into_iter().find(|own| own.to_lowercase() == *name.table) {
        Some(spelled) => database.table(&spelled).await,
        None => Ok(None),
    }
}

/// The table as one statement will see it.
pub(super) async fn find_table(
    session: &Session,
    state: &SessionState,
    name: &ResolvedTableReference,
) -> Result<Option<Arc<dyn TableProvider>>> {
    if *name.schema == *INFORMATION_SCHEMA {
        return system::system_table(session, state, name).await;
    }
    let Some(found) = registered(session, name).await? else {
        return system::node_table(session, &name.table).await;
    };
    let Some(table) = found.downcast_ref::<LakeTable>() else { return Ok(Some(found)) };
    Ok(Some(Arc::new(pin(session, state, name, table).await?)))
}

pub(super) async fn table_as_of(
    session: &Session,
    state: &SessionState,
    name: &ResolvedTableReference,
    as_of: &AsOf,
) -> Result<Arc<dyn TableProvider>> {
    let Some(found) = registered(session, name).await? else { refuse!("table '{name}' not found") };
    let Some(table) = found.downcast_ref::<LakeTable>() else { refuse!("{name} has no earlier versions") };
    Ok(Arc::new(table.pinned_as_of(state, as_of).await?))
}

async fn pin(
    session: &Session,
    state: &SessionState,
    name: &ResolvedTableReference,
    table: &LakeTable,
) -> Result<LakeTable> {
    let pinned = table.pinned(state).await?;
    if pinned.schema() != table.schema()
        && let Some(database) = find_database(session, &name.catalog, &name.schema)
    {
        let _defining = session.shared.defining.lock().await;
        let current = database.table(&name.table).await?;
        let current = current.as_ref().and_then(|current| current.downcast_ref::<LakeTable>());
        if current.is_some_and(|current| Arc::ptr_eq(&current.source, &table.source)) {
            register(session, &*database, &name.table, Some(Arc::new(pinned.unpinned())))?;
        }
    }
    Ok(pinned)
}

/// Adds, replaces or removes a table. DataFusion replaces in two steps, which lookups must not see.
pub(super) fn register(
    session: &Session,
    database: &dyn SchemaProvider,
    name: &str,
    table: Option<Arc<dyn TableProvider>>,
) -> Result<()> {
    let _registering = session.shared.registering.lock();
    database.deregister_table(name)?;
    table.map(|table| database.register_table(name.to_owned(), table)).transpose().map(drop)
}

pub(super) async fn lake_table(session: &Session, state: &SessionState, name: &Name) -> Result<LakeTable> {
    let name = session.table_name(name)?;
    match find_table(session, state, &name).await? {
        None => refuse!("table '{name}' not found"),
        Some(table) => match table.downcast_ref::<LakeTable>() {
            Some(table) => Ok(table.clone()),
            None => refuse!("{name} is not an external or a native table"),
        },
    }
}

/// Learns the columns of the tables that no statement has used yet. One that fails stays without.
pub(super) async fn open_tables(session: &Session, state: &SessionState) {
    let Some(catalog) = session.context.catalog(&session.shared.home) else { return };
    let mut names = Vec::new();
    for database in catalog.schema_names() {
        let tables = catalog.schema(&database).map(|database| database.table_names()).unwrap_or_default();
        let catalog = session.shared.home.as_str();
        let schema = database.as_str();
        let name = |table: String| ResolvedTableReference {
            catalog: catalog.into(),
            schema: schema.into(),
            table: table.into(),
        };
        names.extend(tables.into_iter().map(name));
    }
    let open = |name: ResolvedTableReference| async move {
        if let Ok(Some(table)) = registered(session, &name).await
            && let Some(table) = table.downcast_ref::<LakeTable>()
            && table.schema().fields().is_empty()
            && let Err(error) = pin(session, state, &name, table).await
        {
            tracing::warn!(error = crate::error::describe(&error), "cannot open a table");
        }
    };
    futures::stream::iter(names).for_each_concurrent(8, open).await;
}

pub(super) async fn refresh(session: &Session, name: &Name) -> Result<Output> {
    if let Some(table) = registered(session, &session.table_name(name)?).await?
        && let Some(table) = table.downcast_ref::<LakeTable>()
    {
        table.source.format.refresh();
        if let Some(definition) = &table.source.definition {
            let location = &definition.location;
            session.shared.storage.listings.forget(location);
            if !location.is_folder() {
                // A single file's version is the cache's, which must now doubt it as after a write.
                session.scans.reads().root(location).await?.cached.begin_write(&location.key).finish().await;
            }
        }
    }
    lake_table(session, &session.statement_state(false), name).await.map(|_| Output::DONE)
}

pub(super) async fn table_names(session: &Session, catalog: &str, database: &str) -> Result<Vec<String>> {
    let names = match external_catalog(session, catalog) {
        _ if database == INFORMATION_SCHEMA => Some(system::system_table_names(session)),
        Some(catalog) => catalog.source.tables(database).await?,
        None => find_database(session, catalog, database).map(|database| database.table_names()),
    };
    let Some(names) = names else { refuse!("database '{catalog}.{database}' not found") };
    Ok(names)
}

pub(super) async fn use_database(session: &Session, name: &Name) -> Result<Output> {
    let (catalog, database) = session.database_name(name)?;
    table_names(session, &catalog, &database).await?;
    let state = session.context.state_ref();
    let mut state = state.write();
    let options = &mut state.config_mut().options_mut().catalog;
    (options.default_catalog, options.default_schema) = (catalog, database);
    Ok(Output::DONE)
}

pub(super) fn use_catalog(session: &Session, name: &str) -> Result<Output> {
    if session.context.catalog(name).is_none() && external_catalog(session, name).is_none() {
        refuse!("catalog '{name}' not found");
    }
    name.clone_into(
        &mut session.context.state_ref().write().config_mut().options_mut().catalog.default_catalog,
    );
    Ok(Output::DONE)
}
