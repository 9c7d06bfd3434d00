//! Native tables: folders of Parquet in the warehouse.
//!
//! Each has a folder of its own with a random suffix, so it never meets the files of an earlier table of the
//! same name, and `CREATE TABLE AS` can fill it before anyone sees it.

use std::sync::Arc;

use datafusion::common::ResolvedTableReference;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::ColumnOption;

use super::define::quoted;
use super::profile::QueryProfile;
use super::query::{Prepared, one_partition};
use super::types::sql_type;
use super::{Output, Session, define, distribute, planner, query};
use crate::error::refuse;
use crate::statement::{Create, NativeTable, Object, Statement, quote_name, quote_string};
use crate::storage::{LOCAL, Location};
use crate::table::{Definition, LakeTable};

fn native_table(
    session: &Session,
    state: &SessionState,
    name: &ResolvedTableReference,
    (columns, partition_by): (&str, &[String]),
    folder: &str,
) -> Result<LakeTable> {
    let Some(warehouse) = &session.shared.warehouse else {
        refuse!("a native table needs a place for its files: start with --set warehouse=LOCATION");
    };
    let external = format!("CREATE EXTERNAL TABLE t {columns} STORED AS PARQUET LOCATION '/'");
    let Statement::Create(Create { object: Object::ExternalTable { definition: parsed, .. }, .. }) =
        Statement::parse(&external)?
    else {
        refuse!("{columns} is no list of columns");
    };
    let mut options = parsed.columns.iter().flat_map(|column| &column.options).map(|option| &option.option);
    let is_kept = |option: &ColumnOption| {
        matches!(
            option,
            ColumnOption::Null | ColumnOption::NotNull | ColumnOption::Default(_) | ColumnOption::Comment(_)
        )
    };
    if parsed.columns.is_empty() || !parsed.constraints.is_empty() || !options.all(is_kept) {
        refuse!(
            "a native table needs columns, and they take NOT NULL, DEFAULT and COMMENT but no other constraint"
        );
    }
    let mut names: Vec<_> = parsed.columns.iter().map(|column| column.name.value.to_lowercase()).collect();
    if let Some(unknown) = partition_by.iter().find(|column| !names.contains(&column.to_lowercase())) {
        refuse!("cannot partition by {unknown}: there is no such column");
    }
    names.sort();
    if let Some(pair) = names.windows(2).find(|pair| pair[0] == pair[1]) {
        refuse!("two columns are named {}", pair[0]);
    }
    let mut sql = format!("CREATE TABLE {} {columns}", quoted(name));
    if !partition_by.is_empty() {
        sql += &format!(
            " PARTITION BY ({})",
            partition_by.iter().map(|name| quote_name(name)).collect::<Vec<_>>().join(", ")
        );
    }
    let definition = Definition {
        location: warehouse.folder.join(folder)?.as_folder(),
        is_native: true,
        partition_by: partition_by.to_vec(),
        ..define::plan_definition(session, state, &parsed, sql)?
    };
    LakeTable::defined(name.table.to_string(), definition)
}

pub(super) fn restore_native(
    session: &Session,
    state: &SessionState,
    name: &ResolvedTableReference,
    table: &NativeTable,
) -> Result<LakeTable> {
    match (&table.columns, table.folder.as_deref()) {
        (Some(columns), Some(folder)) if !folder.is_empty() => {
            native_table(session, state, name, (columns, &table.partition_by), folder)
        }
        _ => refuse!("a stored CREATE TABLE needs its columns and its LOCATION inside the warehouse"),
    }
}

pub(super) async fn create_native(
    session: &Session,
    state: SessionState,
    name: &ResolvedTableReference,
    create: &Create,
    table: &NativeTable,
    sql: &str,
) -> Result<Output> {
    if table.folder.is_some() {
        refuse!("a native table takes no LOCATION: use CREATE EXTERNAL TABLE");
    }
    let profile = QueryProfile::begin(sql);
    let mut columns = table.columns.clone().unwrap_or_default();
    let mut rows = None;
    if let Some(query) = &table.query {
        let plan = planner::plan_query(session, &state, query).await?.into_named()?;
        let fields = plan.schema().fields().iter();
        let list: Vec<_> = fields
            .map(|field| format!("{} {}", quote_name(field.name()), sql_type(field.data_type())))
            .collect();
        (columns, rows) = (format!("({})", list.join(", ")), Some(plan));
    }
    let plain = |name: &str| {
        name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_").chars().take(64).collect::<String>()
    };
    let folder = format!("{}/{}-{:08x}/", plain(&name.schema), plain(&name.table), rand::random::<u32>());
    let table =
        native_table(session, &state, name, (&columns, &table.partition_by), &folder)?.pinned(&state).await?;
    let Some(Definition { sql: Some(stored), location, .. }) = &table.source.definition else {
        unreachable!("it was just defined")
    };

    let mut output = Output::DONE;
    if let Some(rows) = rows {
        let sink = table.sink(&state).await?;
        let plan = sink.into_plan(one_partition(distribute::physical_plan(session, &state, &rows).await?));
        output = query::execute(session, &Prepared { state, plan, names: None }, profile).await?;
    }
    let stored = format!("{stored} LOCATION {}", quote_string(&folder));
    let was_added = define::add_table(session, name, create, Arc::new(table.unpinned()), &stored).await;
    match was_added {
        Ok(true) => Ok(output),
        // A store's failure may hide a write that succeeded, and then the rows must stay.
        Err(error) if !matches!(error, datafusion::error::DataFusionError::Plan(_)) => Err(error),
        refused => {
            let deleted = delete_folder(session, location).await;
            refused.and(deleted).map(|()| Output::DONE)
        }
    }
}

pub(super) async fn delete_folder(session: &Session, folder: &Location) -> Result<()> {
    let storage = &session.shared.storage;
    let root = storage.writable_root(folder, session.scans.access).await?;
    let listing = session.scans.reads().list_again(folder).await?;
    let files = listing.keys().map(|key| Location { root: folder.root.clone(), key: key.clone() });
    storage.delete(&root, &files.collect::<Vec<_>>()).await?;
    if folder.root == LOCAL {
        // Only empty folders are left.
        let _ = tokio::fs::remove_dir_all(format!("/{}", folder.key)).await;
    }
    root.cached.evict(&folder.key).await.map(drop).map_err(crate::error::external)
}
