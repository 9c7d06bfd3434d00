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
use super::{Output, Session, planner};
use crate::error::{describe, refuse};
use crate::statement::{Create, Kind, Name, Object, Statement, quote_name, quote_string};
use crate::storage::Access;
use crate::table::{Definition, LakeTable};
use crate::warehouse::Change;

pub(super) fn quoted(name: &ResolvedTableReference) -> String {
    format!("{}.{}", quote_name(&name.schema), quote_name(&name.table))
}

impl Session {
    pub(super) async fn load_definitions(&self) -> Result<()> {
        let Some(warehouse) = &self.shared.warehouse else { return Ok(()) };
        let state = self.statement_state(false);
        for (number, sql) in warehouse.definitions().await?.iter().enumerate() {
            if let Err(error) = self.restore(&state, sql).await {
                let file = warehouse.file.to_string();
                let error = describe(&error);
                tracing::warn!(file, statement = number + 1, error, "skipping a definition");
            }
        }
        Ok(())
    }

    /// It reads no table, so that one whose files are missing does not stop a start.
    async fn restore(&self, state: &SessionState, sql: &str) -> Result<()> {
        let Statement::Create(Create { name, object, .. }) = Statement::parse(sql)? else {
            refuse!("it is no CREATE statement")
        };
        let table: Arc<dyn TableProvider> = match &object {
            Object::Database => return self.ensure_database(&self.own_database(&name)?).map(drop),
            Object::Catalog { properties } => {
                let catalog = self.open_catalog(&name.join("."), properties).await?;
                self.shared.catalogs.write().insert(name.join("."), catalog);
                return Ok(());
            }
            Object::ExternalTable { definition, tail } => {
                Arc::new(self.external_table(state, &self.table_name(&name)?, definition, tail)?)
            }
            Object::NativeTable(table) => {
                Arc::new(self.restore_native(state, &self.table_name(&name)?, table)?)
            }
            Object::View { columns, query, .. } => Arc::new(View {
                query: query.clone(),
                columns: columns.clone(),
                sql: sql.to_owned(),
                plan: None,
                schema: None,
            }),
        };
        let name = self.table_name(&name)?;
        self.register(&*self.ensure_database(&name.schema)?, &name.table, Some(table))
    }

    fn ensure_database(&self, name: &str) -> Result<Arc<dyn SchemaProvider>> {
        let Some(catalog) = self.context.catalog(&self.shared.home) else {
            refuse!("catalog '{}' not found", self.shared.home)
        };
        if let Some(database) = catalog.schema(name) {
            return Ok(database);
        }
        let database = Arc::new(MemorySchemaProvider::new());
        catalog.register_schema(name, Arc::clone(&database) as _)?;
        Ok(database)
    }

    fn own_database(&self, name: &Name) -> Result<String> {
        let (catalog, database) = self.database_name(name)?;
        if catalog != self.shared.home || database == INFORMATION_SCHEMA {
            refuse!(
                "cannot change {catalog}.{database}: definitions belong in the databases of {}",
                self.shared.home
            );
        }
        Ok(database)
    }

    /// The database in which a table of this name is defined.
    fn home_of(&self, name: &ResolvedTableReference) -> Result<Arc<dyn SchemaProvider>> {
        let database = self.own_database(&vec![name.catalog.to_string(), name.schema.to_string()])?;
        match self.database(&name.catalog, &database) {
            Some(database) => Ok(database),
            None => refuse!("database '{}.{database}' not found", name.catalog),
        }
    }

    /// Returns whether the warehouse had such a definition.
    async fn store(&self, change: Change<'_>) -> Result<bool> {
        match &self.shared.warehouse {
            Some(warehouse) => warehouse.apply(change).await,
            None => Ok(false),
        }
    }

    pub(super) fn definition(
        &self,
        state: &SessionState,
        parsed: &CreateExternalTable,
        sql: String,
    ) -> Result<Definition> {
        match planner::plan_definition(self, state, DataFusionStatement::CreateExternalTable(parsed.clone()))?
        {
            LogicalPlan::Ddl(DdlStatement::CreateExternalTable(command)) => {
                Ok(Definition { sql: Some(sql), ..Definition::new(&command)? })
            }
            _ => refuse!("this is no definition of a table: {sql}"),
        }
    }

    fn external_table(
        &self,
        state: &SessionState,
        name: &ResolvedTableReference,
        parsed: &CreateExternalTable,
        tail: &str,
    ) -> Result<LakeTable> {
        let definition =
            self.definition(state, parsed, format!("CREATE EXTERNAL TABLE {} {tail}", quoted(name)))?;
        LakeTable::defined(name.table.to_string(), definition)
    }

    pub(super) async fn create(&self, create: &Create, sql: &str) -> Result<Output> {
        match &create.object {
            Object::Catalog { properties } => return self.create_catalog(create, properties).await,
            Object::Database => return self.create_database(create).await,
            _ => {}
        }
        let name = self.table_name(&create.name)?;
        let state = self.statement_state(false);
        if !self.is_free(&name, create).await? {
            return Ok(Output::DONE);
        }
        let table: Arc<dyn TableProvider> = match &create.object {
            Object::NativeTable(table) => return self.create_native(state, &name, create, table, sql).await,
            Object::ExternalTable { definition, tail } => Arc::new(
                self.external_table(&state, &name, definition, tail)?.pinned(&state).await?.unpinned(),
            ),
            Object::View { columns, query, tail } => {
                if as_query(&query.folded).is_none() {
                    refuse!("a view is defined by a query, not by {}", query.as_typed);
                }
                let is_elsewhere = self.scope() != (name.catalog.to_string(), name.schema.to_string());
                let used = resolve_table_references(&query.folded, true)?.0;
                if let Some(table) = used.iter().find(|table| is_elsewhere && table.schema().is_none()) {
                    refuse!("a view in another database must name the database of {table}");
                }
                let sql = format!("CREATE VIEW {} {tail}", quoted(&name));
                let view =
                    View { query: query.clone(), columns: columns.clone(), sql, plan: None, schema: None };
                Arc::new(View { plan: None, ..planner::plan_view(self, &state, &name, &view, 0).await? })
            }
            Object::Catalog { .. } | Object::Database => unreachable!("they returned above"),
        };
        let sql = table.get_table_definition().unwrap_or_default().to_owned();
        self.add_table(&name, create, table, &sql).await.map(|_| Output::DONE)
    }

    /// False if the statement is to do nothing.
    async fn is_free(&self, name: &ResolvedTableReference, create: &Create) -> Result<bool> {
        match self.home_of(name)?.table(&name.table).await? {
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
        &self,
        name: &ResolvedTableReference,
        create: &Create,
        table: Arc<dyn TableProvider>,
        sql: &str,
    ) -> Result<bool> {
        let _defining = self.shared.defining.lock().await;
        if !self.is_free(name, create).await? {
            return Ok(false);
        }
        let stored = vec![name.schema.to_string(), name.table.to_string()];
        let may_exist = create.or_replace && self.home_of(name)?.table_exist(&name.table);
        self.store(Change { kind: Kind::Table, name: &stored, sql: Some(sql), may_exist }).await?;
        self.register(&*self.home_of(name)?, &name.table, Some(table)).map(|()| true)
    }

    async fn create_database(&self, create: &Create) -> Result<Output> {
        let name = self.own_database(&create.name)?;
        let _defining = self.shared.defining.lock().await;
        match self.database(&self.shared.home, &name) {
            Some(_) if create.if_not_exists => {}
            Some(_) => refuse!("database '{name}' already exists"),
            None => {
                let sql = format!("CREATE DATABASE {}", quote_name(&name));
                self.store(Change {
                    kind: Kind::Database,
                    name: &vec![name.clone()],
                    sql: Some(&sql),
                    may_exist: true,
                })
                .await?;
                self.ensure_database(&name)?;
            }
        }
        Ok(Output::DONE)
    }

    fn check_may_change_catalogs(&self) -> Result<()> {
        if self.scans.access == Access::Remote {
            refuse!(
                "access denied: a catalog is another server, so it is attached and dropped on the node, with -c or -f"
            );
        }
        Ok(())
    }

    async fn create_catalog(&self, create: &Create, properties: &[(String, String)]) -> Result<Output> {
        self.check_may_change_catalogs()?;
        let name = create.name.join(".");
        let is_free = || match self.external_catalog(&name).is_some() || self.context.catalog(&name).is_some()
        {
            true if !create.if_not_exists => refuse!("catalog '{name}' already exists"),
            exists => Ok(!exists),
        };
        if !is_free()? {
            return Ok(Output::DONE);
        }
        self.check_properties(properties)?;
        let catalog = self.open_catalog(&name, properties).await?;
        catalog.databases().await?;
        let pairs: Vec<_> = properties
            .iter()
            .map(|(name, value)| format!("{} = {}", quote_string(name), quote_string(value)))
            .collect();
        let sql = format!("CREATE EXTERNAL CATALOG {} PROPERTIES ({})", quote_name(&name), pairs.join(", "));
        let _defining = self.shared.defining.lock().await;
        if is_free()? {
            self.store(Change {
                kind: Kind::Catalog,
                name: &vec![name.clone()],
                sql: Some(&sql),
                may_exist: false,
            })
            .await?;
            self.shared.catalogs.write().insert(name, catalog);
        }
        Ok(Output::DONE)
    }

    pub(super) async fn drop_object(&self, kind: Kind, name: &Name, if_exists: bool) -> Result<Output> {
        let defining = self.shared.defining.lock().await;
        let forget =
            async |name: Name| self.store(Change { kind, name: &name, sql: None, may_exist: true }).await;
        let mut native = None;
        let existed = match kind {
            Kind::Catalog => {
                self.check_may_change_catalogs()?;
                forget(name.clone()).await? | self.shared.catalogs.write().remove(&name.join(".")).is_some()
            }
            Kind::Database => {
                let name = self.own_database(name)?;
                let tables = self.database(&self.shared.home, &name).map(|database| database.table_names());
                if let Some(table) = tables.iter().flatten().next() {
                    refuse!("the database {name} is not empty: drop {table} and its other tables first");
                }
                let stored = forget(vec![name.clone()]).await?;
                self.context
                    .catalog(&self.shared.home)
                    .map(|home| home.deregister_schema(&name, false))
                    .transpose()?;
                stored || tables.is_some()
            }
            Kind::Table | Kind::View => {
                let name = self.table_name(name)?;
                let database = self.home_of(&name)?;
                let table = database.table(&name.table).await?;
                match table
                    .as_ref()
                    .map(|table| table.table_type() == datafusion::logical_expr::TableType::View)
                {
                    Some(true) if kind == Kind::Table => refuse!("{name} is a view: use DROP VIEW"),
                    Some(false) if kind == Kind::View => refuse!("{name} is a table: use DROP TABLE"),
                    _ => {}
                }
                native = table
                    .as_deref()
                    .and_then(native_definition)
                    .map(|definition| definition.location.clone());
                let stored = forget(vec![name.schema.to_string(), name.table.to_string()]).await?;
                self.register(&*database, &name.table, None)?;
                stored || table.is_some()
            }
        };
        drop(defining);
        if let Some(folder) = native {
            self.delete_folder(&folder).await?;
        }
        if !existed && !if_exists {
            refuse!("{} '{}' not found", format!("{kind:?}").to_lowercase(), name.join("."));
        }
        Ok(Output::DONE)
    }
}

fn native_definition(table: &dyn TableProvider) -> Option<&Definition> {
    table.downcast_ref::<LakeTable>()?.source.definition.as_ref().filter(|definition| definition.is_native)
}
