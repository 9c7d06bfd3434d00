//! `SHOW` and `DESCRIBE`, with MySQL's columns.

use std::sync::Arc;

use datafusion::arrow::array::StringArray;
use datafusion::arrow::compute::kernels::comparison::ilike;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::catalog::TableProvider;
use datafusion::error::Result;
use datafusion::logical_expr::TableType;

use super::catalogs::INFORMATION_SCHEMA;
use super::define::catalog_definition;
use super::information_schema::{CHARACTER_SET, COLLATION, ENGINE};
use super::query::parse_query;
use super::types::{mysql_type, sql_type};
use super::{Output, Session, catalogs, client, planner, profile, query};
use crate::error::refuse;
use crate::statement::{Name, RowFilter, Show, quote_name, quote_string};
use crate::storage::Access;

type Row = Vec<Option<String>>;

fn row<const N: usize>(cells: [&str; N]) -> Row {
    cells.map(|cell| Some(cell.to_owned())).to_vec()
}

fn sorted(mut rows: Vec<Row>) -> Vec<Row> {
    rows.sort();
    rows
}

pub(super) async fn run(session: &Session, what: &Show, filter: Option<&RowFilter>) -> Result<Output> {
    let heading;
    let (columns, rows): (Vec<&str>, Vec<Row>) = match what {
        Show::Profile => return profile::show(session).await,
        Show::Warnings => (vec!["Level", "Code", "Message"], Vec::new()),
        Show::Variables { global } => {
            let mut variables = client::all_variables(session, *global);
            if matches!(filter, Some(RowFilter::Like(pattern)) if pattern.starts_with("datafusion")) {
                let options = session.context.state_ref().read().config_options().entries();
                variables
                    .extend(options.into_iter().map(|entry| (entry.key, entry.value.unwrap_or_default())));
            }
            (
                vec!["Variable_name", "Value"],
                variables.iter().map(|(name, value)| row([name, value])).collect(),
            )
        }
        Show::CachedTables => {
            (super::cached_tables::COLUMNS.to_vec(), super::cached_tables::rows(session).await?)
        }
        Show::Catalogs => {
            let mut rows: Vec<_> =
                session.context.catalog_names().iter().map(|name| row([name, "Internal"])).collect();
            rows.extend(
                session.shared.catalogs.read().iter().map(|(name, catalog)| row([name, catalog.type_name])),
            );
            (vec!["Catalog", "Type"], sorted(rows))
        }
        Show::CreateCatalog(name) => {
            let Some(catalog) = catalogs::external_catalog(session, name) else {
                refuse!("external catalog '{name}' not found")
            };
            (
                vec!["Catalog", "Create Catalog"],
                vec![row([name, &catalog_definition(name, &catalog.shown_properties)])],
            )
        }
        Show::Databases { catalog } => {
            let names =
                database_names(session, &catalog.clone().unwrap_or_else(|| session.scope().0)).await?;
            (vec!["Database"], sorted(names.iter().map(|name| row([name])).collect()))
        }
        Show::Tables { database, full } => {
            let (catalog, database) =
                database.as_ref().map_or_else(|| Ok(session.scope()), |name| session.database_name(name))?;
            heading = format!("Tables_in_{database}");
            let columns = if *full { vec![heading.as_str(), "Table_type"] } else { vec![heading.as_str()] };
            (columns, sorted(table_rows(session, &catalog, &database).await?))
        }
        Show::TableStatus { database } => {
            let (catalog, database) =
                database.as_ref().map_or_else(|| Ok(session.scope()), |name| session.database_name(name))?;
            let names = catalogs::table_names(session, &catalog, &database).await?;
            let rows =
                names.iter().map(|name| [row([name, ENGINE]), vec![None], row([COLLATION, ""])].concat());
            (vec!["Name", "Engine", "Rows", "Collation", "Comment"], sorted(rows.collect()))
        }
        Show::Columns { table, full } => {
            // A MySQL client's driver must know the names of the types.
            let type_name = if session.scans.access == Access::Remote { mysql_type } else { sql_type };
            let columns = match full {
                true => "Field Type Collation Null Key Default Extra Privileges Comment",
                false => "Field Type Null Key Default Extra",
            };
            (columns.split(' ').collect(), column_rows(&*open_table(session, table).await?, type_name, *full))
        }
        Show::CreateTable(name) => {
            (vec!["Table", "Create Table"], vec![definition_row(session, name).await?])
        }
        Show::Keys(table) => {
            open_table(session, table).await?;
            let columns = "Table Non_unique Key_name Seq_in_index Column_name Collation Cardinality Sub_part Packed \
                           Null Index_type Comment Index_comment";
            (columns.split(' ').collect(), Vec::new())
        }
        Show::CharacterSets => (
            vec!["Charset", "Description", "Default collation", "Maxlen"],
            vec![row([CHARACTER_SET, "UTF-8 Unicode", COLLATION, "4"])],
        ),
        Show::Collations => (
            vec!["Collation", "Charset", "Id", "Default", "Compiled", "Sortlen"],
            vec![row([COLLATION, CHARACTER_SET, "46", "Yes", "Yes", "1"])],
        ),
        Show::Engines => (
            vec!["Engine", "Support", "Comment", "Transactions", "XA", "Savepoints"],
            vec![row([ENGINE, "DEFAULT", "Tables in a data lake, read through the cache", "NO", "NO", "NO"])],
        ),
        Show::Status => (vec!["Variable_name", "Value"], Vec::new()),
        Show::Stats(name) => {
            (vec!["Column", "Rows", "Nulls", "Distinct", "Avg_bytes"], stats_rows(session, name).await?)
        }
    };
    let rows = match filter {
        Some(RowFilter::Like(pattern)) => {
            let names: StringArray = rows.iter().map(|row| row[0].as_deref()).collect();
            let matches = ilike(&names, &StringArray::new_scalar(pattern))?;
            rows.into_iter().zip(&matches).filter_map(|(row, matches)| matches?.then_some(row)).collect()
        }
        Some(RowFilter::Where(condition)) if !rows.is_empty() => {
            rows_where(session, &columns, rows, condition).await?
        }
        _ => rows,
    };
    Output::of_rows(&columns, &rows)
}

async fn rows_where(
    session: &Session,
    columns: &[&str],
    rows: Vec<Row>,
    condition: &str,
) -> Result<Vec<Row>> {
    let values = |(number, row): (usize, &Row)| {
        let cells: Vec<_> =
            row.iter().map(|cell| cell.as_deref().map_or("NULL".to_owned(), quote_string)).collect();
        format!("({number}, {})", cells.join(", "))
    };
    let values = rows.iter().enumerate().map(values).collect::<Vec<_>>().join(", ");
    let columns = columns.iter().map(|name| quote_name(name)).collect::<Vec<_>>().join(", ");
    let query =
        format!("SELECT `#` FROM (VALUES {values}) shown (`#`, {columns}) WHERE ({condition}) ORDER BY 1");
    let numbers = query::evaluate(session, &parse_query(&query)?).await?;
    Ok(numbers.into_iter().filter_map(|number| rows.get(number?.parse::<usize>().ok()?).cloned()).collect())
}

/// SQLAlchemy learns a table's columns from this text, in MySQL's layout. So for a MySQL client they follow the
/// definition as a comment, which leaves it a statement that makes the same table.
async fn definition_row(session: &Session, name: &Name) -> Result<Row> {
    let resolved = session.table_name(name)?;
    let Some(table) = catalogs::registered(session, &resolved).await? else {
        refuse!("table '{resolved}' not found")
    };
    let is_remote = session.scans.access == Access::Remote;
    let sql = match table.get_table_definition() {
        Some(sql) if is_remote && table.table_type() != TableType::View => {
            match open_table(session, name).await {
                Ok(opened) => format!("{sql} /* {} */", column_list(&*opened).replace("*/", "* /")),
                Err(_) => sql.to_owned(),
            }
        }
        Some(sql) => sql.to_owned(),
        None if is_remote => {
            format!(
                "CREATE TABLE {} {}",
                quote_name(&resolved.table),
                column_list(&*open_table(session, name).await?)
            )
        }
        None => refuse!("{resolved} was not made by a statement"),
    };
    Ok(row([&resolved.table, &sql]))
}

async fn database_names(session: &Session, catalog: &str) -> Result<Vec<String>> {
    match (catalogs::external_catalog(session, catalog), session.context.catalog(catalog)) {
        (Some(external), _) => external.source.databases().await,
        (_, Some(own)) => Ok([own.schema_names(), vec![INFORMATION_SCHEMA.to_owned()]].concat()),
        _ => refuse!("catalog '{catalog}' not found"),
    }
}

async fn table_rows(session: &Session, catalog: &str, database: &str) -> Result<Vec<Row>> {
    let own = catalogs::find_database(session, catalog, database);
    let mut rows = Vec::new();
    for name in catalogs::table_names(session, catalog, database).await? {
        let is_view = match &own {
            Some(own) => own.table_type(&name).await? == Some(TableType::View),
            None => database == INFORMATION_SCHEMA,
        };
        rows.push(row([&name, if is_view { "VIEW" } else { "BASE TABLE" }]));
    }
    Ok(rows)
}

async fn open_table(session: &Session, name: &Name) -> Result<Arc<dyn TableProvider>> {
    let name = session.table_name(name)?;
    match planner::find_for_planning(session, &session.statement_state(false), &name, 0).await? {
        Some(table) => Ok(table),
        None => refuse!("table '{name}' not found"),
    }
}

async fn stats_rows(session: &Session, name: &Name) -> Result<Vec<Row>> {
    let source = catalogs::lake_table(session, &session.statement_state(false), name).await?.source;
    let Some(analysis) = source.analysis.lock().clone() else {
        refuse!("{0} has no statistics: run ANALYZE TABLE {0}", source.name);
    };
    let rows = analysis.columns.iter().map(|column| {
        let mut cells = row([&column.name, &analysis.rows.to_string(), &column.nulls.to_string()]);
        cells.extend([
            column.distinct.map(|count| count.to_string()),
            column.average_bytes.map(|bytes| format!("{bytes:.1}")),
        ]);
        cells
    });
    Ok(rows.collect())
}

fn column_list(table: &dyn TableProvider) -> String {
    let line = |field: &FieldRef| {
        let constraint = if field.is_nullable() { "" } else { " NOT NULL" };
        format!("  {} {}{constraint}", quote_name(field.name()), mysql_type(field.data_type()))
    };
    format!("(\n{}\n)", table.schema().fields().iter().map(line).collect::<Vec<_>>().join(",\n"))
}

fn column_rows(table: &dyn TableProvider, type_name: fn(&DataType) -> String, full: bool) -> Vec<Row> {
    let describe = |field: &FieldRef| {
        let is_nullable = if field.is_nullable() { "YES" } else { "NO" };
        let mut cells = row([field.name(), &type_name(field.data_type()), is_nullable, ""]);
        cells.push(table.get_column_default(field.name()).map(|default| default.human_display().to_string()));
        cells.extend(row([""]));
        if full {
            cells.insert(2, field.data_type().is_string().then(|| COLLATION.to_owned()));
            cells.extend(row(["select", ""]));
        }
        cells
    };
    table.schema().fields().iter().map(describe).collect()
}
