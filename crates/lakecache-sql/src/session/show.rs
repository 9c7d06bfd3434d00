//! `SHOW` and `DESCRIBE`, with MySQL's columns.

use std::sync::Arc;

use datafusion::arrow::array::StringArray;
use datafusion::arrow::compute::kernels::comparison::ilike;
use datafusion::catalog::TableProvider;
use datafusion::error::Result;
use datafusion::logical_expr::TableType;

use super::catalogs::INFORMATION_SCHEMA;
use super::types::sql_type;
use super::{Output, Session};
use crate::error::refuse;
use crate::statement::{Name, Show};

type Row = Vec<Option<String>>;

fn row<const N: usize>(cells: [&str; N]) -> Row {
    cells.map(|cell| Some(cell.to_owned())).to_vec()
}

fn sorted(mut rows: Vec<Row>) -> Vec<Row> {
    rows.sort();
    rows
}

impl Session {
    pub(super) async fn show(&self, what: &Show, like: Option<&str>) -> Result<Output> {
        let heading;
        let (columns, mut rows): (Vec<&str>, Vec<Row>) = match what {
            Show::Profile => return self.show_profile().await,
            Show::Warnings => (vec!["Level", "Code", "Message"], Vec::new()),
            Show::Variables { global } => {
                let mut variables = self.variables(*global);
                if like.is_some_and(|pattern| pattern.starts_with("datafusion")) {
                    let options = self.context.state_ref().read().config_options().entries();
                    variables.extend(
                        options.into_iter().map(|entry| (entry.key, entry.value.unwrap_or_default())),
                    );
                }
                (
                    vec!["Variable_name", "Value"],
                    variables.iter().map(|(name, value)| row([name, value])).collect(),
                )
            }
            Show::Catalogs => {
                let mut rows: Vec<_> =
                    self.context.catalog_names().iter().map(|name| row([name, "Internal"])).collect();
                rows.extend(self.shared.catalogs.read().keys().map(|name| row([name, "Iceberg"])));
                (vec!["Catalog", "Type"], sorted(rows))
            }
            Show::Databases { catalog } => {
                let names = self.database_names(&catalog.clone().unwrap_or_else(|| self.scope().0)).await?;
                (vec!["Database"], sorted(names.iter().map(|name| row([name])).collect()))
            }
            Show::Tables { database, full } => {
                let (catalog, database) =
                    database.as_ref().map_or_else(|| Ok(self.scope()), |name| self.database_name(name))?;
                heading = format!("Tables_in_{database}");
                let columns =
                    if *full { vec![heading.as_str(), "Table_type"] } else { vec![heading.as_str()] };
                (columns, sorted(self.table_rows(&catalog, &database).await?))
            }
            Show::Columns(name) => (
                vec!["Field", "Type", "Null", "Key", "Default", "Extra"],
                column_rows(&*self.described(name).await?),
            ),
            Show::CreateTable(name) => {
                let name = self.table_name(name)?;
                let Some(table) = self.registered(&name).await? else { refuse!("table '{name}' not found") };
                let Some(sql) = table.get_table_definition() else {
                    refuse!("{name} was not made by a statement")
                };
                (vec!["Table", "Create Table"], vec![row([&name.table, sql])])
            }
            Show::Stats(name) => {
                (vec!["Column", "Rows", "Nulls", "Distinct", "Avg_bytes"], self.stats_rows(name).await?)
            }
        };
        if let Some(pattern) = like {
            let names: StringArray = rows.iter().map(|row| row[0].as_deref()).collect();
            let matches = ilike(&names, &StringArray::new_scalar(pattern))?;
            rows =
                rows.into_iter().zip(&matches).filter_map(|(row, matches)| matches?.then_some(row)).collect();
        }
        Output::of_rows(&columns, &rows)
    }

    async fn database_names(&self, catalog: &str) -> Result<Vec<String>> {
        match (self.external_catalog(catalog), self.context.catalog(catalog)) {
            (Some(external), _) => external.databases().await,
            (_, Some(own)) => Ok([own.schema_names(), vec![INFORMATION_SCHEMA.to_owned()]].concat()),
            _ => refuse!("catalog '{catalog}' not found"),
        }
    }

    async fn table_rows(&self, catalog: &str, database: &str) -> Result<Vec<Row>> {
        let (own, mut rows) = (self.database(catalog, database), Vec::new());
        for name in self.table_names(catalog, database).await? {
            let is_view = match &own {
                Some(own) => own.table_type(&name).await? == Some(TableType::View),
                None => database == INFORMATION_SCHEMA,
            };
            rows.push(row([&name, if is_view { "VIEW" } else { "BASE TABLE" }]));
        }
        Ok(rows)
    }

    async fn described(&self, name: &Name) -> Result<Arc<dyn TableProvider>> {
        let name = self.table_name(name)?;
        match self.find_for_planning(&self.statement_state(false), &name, 0).await? {
            Some(table) => Ok(table),
            None => refuse!("table '{name}' not found"),
        }
    }

    async fn stats_rows(&self, name: &Name) -> Result<Vec<Row>> {
        let source = self.lake_table(&self.statement_state(false), name).await?.source;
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
}

fn column_rows(table: &dyn TableProvider) -> Vec<Row> {
    let schema = table.schema();
    let rows = schema.fields().iter().map(|field| {
        let mut cells = row([
            field.name(),
            &sql_type(field.data_type()),
            if field.is_nullable() { "YES" } else { "NO" },
            "",
        ]);
        let default = table.get_column_default(field.name());
        cells.extend([default.map(|default| default.human_display().to_string()), Some(String::new())]);
        cells
    });
    rows.collect()
}
