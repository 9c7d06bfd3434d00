//! A copy of an external catalog's names and columns, from which its `information_schema` is made.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList,
    MemorySchemaProvider, SchemaProvider, TableProvider,
};
use datafusion::datasource::empty::EmptyTable;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use futures::{StreamExt, TryStreamExt};

use crate::catalog::Catalog;
use crate::error::{describe, refuse};
use crate::table::LakeTable;

const CONCURRENT_CALLS: usize = 8;
/// Each table's columns take a call to the catalog.
const MAX_OPENED_TABLES: usize = 5000;

/// It holds as much as the table `wanted` of `information_schema` shows.
pub(super) async fn copy(
    state: &SessionState,
    name: &str,
    catalog: &Catalog,
    wanted: &str,
) -> Result<Arc<dyn CatalogProviderList>> {
    let list = |database: String| async move {
        let tables = if wanted == "schemata" { None } else { catalog.source.tables(&database).await? };
        Result::<_>::Ok((database, tables.unwrap_or_default()))
    };
    let lists = futures::stream::iter(catalog.source.databases().await?).map(list);
    let databases: Vec<_> = lists.buffered(CONCURRENT_CALLS).try_collect().await?;
    let has_columns = wanted == "columns";
    if has_columns && databases.iter().map(|(_, tables)| tables.len()).sum::<usize>() > MAX_OPENED_TABLES {
        refuse!(
            "{name} has more than {MAX_OPENED_TABLES} tables: use SHOW COLUMNS, not information_schema.columns"
        );
    }
    let copy = MemoryCatalogProvider::new();
    for (database, tables) in databases {
        let database = &database;
        let open = |table: String| async move {
            let schema = if has_columns { columns(state, catalog, database, &table).await } else { Ok(None) };
            let schema =
                schema.inspect_err(|error| tracing::warn!(error = describe(error), "cannot open a table"));
            (table, schema.ok().flatten().unwrap_or_else(|| Arc::new(Schema::empty())))
        };
        let opened: Vec<_> =
            futures::stream::iter(tables).map(open).buffered(CONCURRENT_CALLS).collect().await;
        let tables = MemorySchemaProvider::new();
        for (table, schema) in opened {
            tables.register_table(table, Arc::new(EmptyTable::new(schema)))?;
        }
        copy.register_schema(database, Arc::new(tables))?;
    }
    let catalogs = MemoryCatalogProviderList::new();
    catalogs.register_catalog(name.to_owned(), Arc::new(copy));
    Ok(Arc::new(catalogs))
}

async fn columns(
    state: &SessionState,
    catalog: &Catalog,
    database: &str,
    table: &str,
) -> Result<Option<SchemaRef>> {
    let Some(format) = catalog.source.table(database, table).await? else { return Ok(None) };
    Ok(Some(LakeTable::unopened(format!("{database}.{table}"), format, None).pinned(state).await?.schema()))
}
