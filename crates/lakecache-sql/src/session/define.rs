//! `CREATE` and `DROP`, and the same definitions read back from the warehouse.
//!
//! A definition is checked, then stored, then registered. So what a client was told exists survives a restart.

use std::sync::Arc;

use datafusion::catalog::{MemorySchemaProvider, SchemaProvider, TableProvider};
use datafusion::common::ResolvedTableReference;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::sql::parser::{CreateExternalTable, Statement as DataFusionStatement};
use datafusion::sql::resolve::resolve_table_references;

use super::catalogs::INFORMATION_SCHEMA;
use super::planner::as_query;
use super::view::View;
use super::{Output, Session, catalogs, native, planner};
use crate::catalog::{Catalog, check_properties};
use crate::error::{describe, refuse};
use crate::statement::{Create, Kind, Name, Object, Statement, quote_name, quote_string};
use crate::storage::Access;
use crate::table::{Definition, LakeTable};
use crate::warehouse::Change;

pub(super) fn quoted(name: &ResolvedTableReference) -> String {
    format!("{}.{}", quote_name(&name.schema), quote_name(&name.table))
}

pub(super) fn catalog_definition(name: &str, properties: &[(String, String)]) -> String {
    let pair = |(name, value): &(String, String)| format!("{} = {}", quote_string(name), quote_string(value));
    let pairs: Vec<_> = properties.iter().map(pair).collect();
    format!("CREATE EXTERNAL CATALOG {} PROPERTIES ({})", quote_name(name), pairs.join(", "))
}

pub(super) async fn load_definitions(session: &Session) -> Result<()> {
    let Some(warehouse) = &session.shared.warehouse else { return Ok(()) };
    let state = session.statement_state(false);
    for (number, sql) in warehouse.definitions().await?.iter().enumerate() {
        if let Err(error) = restore(session, &state, sql).await {
            let file = warehouse.file.to_string();
            let error = describe(&error);
            tracing::warn!(file, statement = number + 1, error, "skipping a definition");
        }
    }
    Ok(())
}

/// It reads no table, so that one whose files are missing does not stop a start.
async fn restore(session: &Session, state: &SessionState, sql: &str) -> Result<()> {
    let Statement::Create(Create { name, object, .. }) = Statement::parse(sql)? else {
        refuse!("it is no CREATE statement")
    };
    let table: Arc<dyn TableProvider> = match &object {
        Object::Database => return ensure_database(session, &own_database(session, &name)?).map(drop),
        Object::Catalog { properties } => {
            let catalog = Catalog::open(&name.join("."), properties).await?;
            session.shared.catalogs.write().insert(name.join("."), catalog);
            return Ok(());
        }
        Object::ExternalTable { definition, tail } => {
            Arc::new(external_table(session, state, &session.table_name(&name)?, definition, tail)?)
        }
        Object::NativeTable(table) => {
            Arc::new(native::restore_native(session, state, &session.table_name(&name)?, table)?)
        }
        Object::View { columns, query, .. } => Arc::new(View {
            query: query.clone(),
            columns: columns.clone(),
            sql: sql.to_owned(),
            plan: None,
            schema: None,
        }),
    };
    let name = session.table_name(&name)?;
    catalogs::register(session, &*ensure_database(session, &name.schema)?, &name.table, Some(table))
}

fn ensure_database(session: &Session, name: &str) -> Result<Arc<dyn SchemaProvider>> {
    let Some(catalog) = session.context.catalog(&session.shared.home) else {
        refuse!("catalog '{}' not found", session.shared.home)
    };
    if let Some(database) = catalog.schema(name) {
        return Ok(database);
    }
    let database = Arc::new(MemorySchemaProvider::new());
    catalog.register_schema(name, Arc::clone(&database) as _)?;
    Ok(database)
}

fn own_database(session: &Session, name: &Name) -> Result<String> {
    let (catalog, database) = session.database_name(name)?;
    if catalog != session.shared.home || database == INFORMATION_SCHEMA {
        refuse!(
            "cannot change {catalog}.{database}: definitions belong in the databases of {}",
            session.shared.home
        );
    }
    Ok(database)
}

/// The database in which a table of this name is defined.
fn home_of(session: &Session, name: &ResolvedTableReference) -> Result<Arc<dyn SchemaProvider>> {
    let database = own_database(session, &vec![name.catalog.to_string(), name.schema.to_string()])?;
    match catalogs::find_database(session, &name.catalog, &database) {
        Some(database) => Ok(database),
        None => refuse!("database '{}.{database}' not found", name.catalog),
    }
}

/// Returns whether the warehouse had such a definition.
async fn store_change(session: &Session, change: Change<'_>) -> Result<bool> {
    match &session.shared.warehouse {
        Some(warehouse) => warehouse.apply(change).await,
        None => Ok(false),
    }
}

pub(super) fn plan_definition(
    session: &Session,
    state: &SessionState,
    parsed: &CreateExternalTable,
    sql: String,
) -> Result<Definition> {
    match planner::plan_definition(session, state, DataFusionStatement::CreateExternalTable(parsed.clone()))?
    {
        LogicalPlan::Ddl(DdlStatement::CreateExternalTable(command)) => {
            Ok(Definition { sql: Some(sql), ..Definition::new(&command)? })
        }
        _ => refuse!("this is no definition of a table: {sql}"),
    }
}

fn external_table(
    session: &Session,
    state: &SessionState,
    name: &ResolvedTableReference,
    parsed: &CreateExternalTable,
    tail: &str,
) -> Result<LakeTable> {
    let definition =
        plan_definition(session, state, parsed, format!("CREATE EXTERNAL TABLE {} {tail}", quoted(name)))?;
    LakeTable::defined(name.table.to_string(), definition)
}

pub(super) async fn create(session: &Session, create: &Create, sql: &str) -> Result<Output> {
    match &create.object {
        Object::Catalog { properties } => return create_catalog(session, create, properties).await,
        Object::Database => return create_database(session, create).await,
        _ => {}
    }
    let name = session.table_name(&create.name)?;
    let state = session.statement_state(false);
    if !is_free(session, &name, create).await? {
        return Ok(Output::DONE);
    }
    let table: Arc<dyn TableProvider> = match &create.object {
        Object::NativeTable(table) => {
            return native::create_native(session, state, &name, create, table, sql).await;
        }
        Object::ExternalTable { definition, tail } => Arc::new(
            external_table(session, &state, &name, definition, tail)?.pinned(&state).await?.unpinned(),
        ),
        Object::View { columns, query, tail } => {
            if as_query(&query.folded).is_none() {
                refuse!("a view is defined by a query, not by {}", query.as_typed);
            }
            let is_elsewhere = session.scope() != (name.catalog.to_string(), name.schema.to_string());
            let used = resolve_table_references(&query.folded, true)?.0;
            if let Some(table) = used.iter().find(|table| is_elsewhere && table.schema().is_none()) {
                refuse!("a view in another database must name the database of {table}");
            }
            let sql = format!("CREATE VIEW {} {tail}", quoted(&name));
            let view = View { query: query.clone(), columns: columns.clone(), sql, plan: None, schema: None };
            Arc::new(View { plan: None, ..planner::plan_view(session, &state, &name, &view, 0).await? })
        }
        Object::Catalog { .. } | Object::Database => unreachable!("they returned above"),
    };
    let sql = table.get_table_definition().unwrap_or_default().to_owned();
    add_table(session, &name, create, table, &sql).await.map(|_| Output::DONE)
}

/// False if the statement is to do nothing.
async fn is_free(session: &Session, name: &ResolvedTableReference, create: &Create) -> Result<bool> {
    match home_of(session, name)?.table(&name.table).await? {
        None => Ok(true),
        Some(_) if create.if_not_exists => Ok(false),
        Some(old) if create.or_replace && native_definition(&*old).is_none() => Ok(true),
        Some(_) if create.or_replace => {
            refuse!("{name} is a native table: DROP TABLE removes it, with its rows")
        }
        Some(_) => refuse!("table '{name}' already exists"),
    }
}

/// False if another session was first, and the statement allows that.
pub(super) async fn add_table(
    session: &Session,
    name: &ResolvedTableReference,
    create: &Create,
    table: Arc<dyn TableProvider>,
    sql: &str,
) -> Result<bool> {
    let _defining = session.shared.defining.lock().await;
    if !is_free(session, name, create).await? {
        return Ok(false);
    }
    let stored = vec![name.schema.to_string(), name.table.to_string()];
    let may_exist = create.or_replace && home_of(session, name)?.table_exist(&name.table);
    store_change(session, Change { kind: Kind::Table, name: &stored, sql: Some(sql), may_exist }).await?;
    catalogs::register(session, &*home_of(session, name)?, &name.table, Some(table)).map(|()| true)
}

async fn create_database(session: &Session, create: &Create) -> Result<Output> {
    let name = own_database(session, &create.name)?;
    let _defining = session.shared.defining.lock().await;
    match catalogs::find_database(session, &session.shared.home, &name) {
        Some(_) if create.if_not_exists => {}
        Some(_) => refuse!("database '{name}' already exists"),
        None => {
            let sql = format!("CREATE DATABASE {}", quote_name(&name));
            store_change(
                session,
                Change { kind: Kind::Database, name: &vec![name.clone()], sql: Some(&sql), may_exist: true },
            )
            .await?;
            ensure_database(session, &name)?;
        }
    }
    Ok(Output::DONE)
}

fn check_may_change_catalogs(session: &Session) -> Result<()> {
    if session.scans.access == Access::Remote {
        refuse!(
            "access denied: a catalog is another server, so it is attached and dropped on the node, with -c or -f"
        );
    }
    Ok(())
}

async fn create_catalog(
    session: &Session,
    create: &Create,
    properties: &[(String, String)],
) -> Result<Output> {
    check_may_change_catalogs(session)?;
    let name = create.name.join(".");
    let is_free = || match catalogs::external_catalog(session, &name).is_some()
        || session.context.catalog(&name).is_some()
    {
        true if !create.if_not_exists => refuse!("catalog '{name}' already exists"),
        exists => Ok(!exists),
    };
    if !is_free()? {
        return Ok(Output::DONE);
    }
    check_properties(properties, session.shared.warehouse.is_some())?;
    let catalog = Catalog::open(&name, properties).await?;
    catalog.source.databases().await?;
    let sql = catalog_definition(&name, properties);
    let _defining = session.shared.defining.lock().await;
    if is_free()? {
        store_change(
            session,
            Change { kind: Kind::Catalog, name: &vec![name.clone()], sql: Some(&sql), may_exist: false },
        )
        .await?;
        session.shared.catalogs.write().insert(name, catalog);
    }
    Ok(Output::DONE)
}

pub(super) async fn drop_object(
    session: &Session,
    kind: Kind,
    name: &Name,
    if_exists: bool,
) -> Result<Output> {
    let defining = session.shared.defining.lock().await;
    let forget = async |name: Name| {
        store_change(session, Change { kind, name: &name, sql: None, may_exist: true }).await
    };
    let mut native = None;
    let existed = match kind {
        Kind::Catalog => {
            check_may_change_catalogs(session)?;
            forget(name.clone()).await? | session.shared.catalogs.write().remove(&name.join(".")).is_some()
        }
        Kind::Database => {
            let name = own_database(session, name)?;
            let tables = catalogs::find_database(session, &session.shared.home, &name)
                .map(|database| database.table_names());
            if let Some(table) = tables.iter().flatten().next() {
                refuse!("the database {name} is not empty: drop {table} and its other tables first");
            }
            let stored = forget(vec![name.clone()]).await?;
            session
                .context
                .catalog(&session.shared.home)
                .map(|home| home.deregister_schema(&name, false))
                .transpose()?;
            stored || tables.is_some()
        }
        Kind::Table | Kind::View => {
            let name = session.table_name(name)?;
            let database = home_of(session, &name)?;
            let table = database.table(&name.table).await?;
            match table.as_ref().map(|table| table.table_type() == datafusion::logical_expr::TableType::View)
            {
                Some(true) if kind == Kind::Table => refuse!("{name} is a view: use DROP VIEW"),
                Some(false) if kind == Kind::View => refuse!("{name} is a table: use DROP TABLE"),
                _ => {}
            }
            native =
                table.as_deref().and_then(native_definition).map(|definition| definition.location.clone());
            let stored = forget(vec![name.schema.to_string(), name.table.to_string()]).await?;
            catalogs::register(session, &*database, &name.table, None)?;
            stored || table.is_some()
        }
    };
    drop(defining);
    if let Some(folder) = native {
        native::delete_folder(session, &folder).await?;
    }
    if !existed && !if_exists {
        refuse!("{} '{}' not found", format!("{kind:?}").to_lowercase(), name.join("."));
    }
    Ok(Output::DONE)
}

fn native_definition(table: &dyn TableProvider) -> Option<&Definition> {
    table.downcast_ref::<LakeTable>()?.source.definition.as_ref().filter(|definition| definition.is_native)
}
