//! Gives each table that a statement reads `AS OF` an earlier state a name of its own.

use std::ops::ControlFlow;

use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::compute::kernels::cast_utils::string_to_datetime;
use datafusion::common::TableReference;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{
    Ident, ObjectName, Statement, TableAlias, TableFactor, VisitMut, VisitorMut,
};

use crate::error::refuse;
use crate::statement::AsOfClause;
use crate::table::AsOf;

pub(super) struct EarlierTable {
    /// What the statement now calls it.
    pub reference: TableReference,
    pub table: TableReference,
    pub as_of: AsOf,
}

struct Renamer<'a> {
    time_zone: &'a str,
    found: Vec<EarlierTable>,
}

impl Renamer<'_> {
    fn rename(&mut self, factor: &mut TableFactor) -> Result<()> {
        let TableFactor::Table { name, alias, args, .. } = factor else { return Ok(()) };
        let as_of = match args.as_ref().and_then(AsOfClause::of) {
            None => return Ok(()),
            Some(AsOfClause::Version(version)) => AsOf::Version(version),
            Some(AsOfClause::Timestamp(text)) => {
                match string_to_datetime(&self.time_zone.parse::<Tz>()?, &text) {
                    Ok(time) => AsOf::Time(time.timestamp_millis()),
                    Err(_) => {
                        refuse!("TIMESTAMP AS OF takes a time such as '2025-01-31 12:00:00', not {text:?}")
                    }
                }
            }
        };
        let table = object_name_to_table_reference(name.clone(), true)?;
        let own_name = format!("{} as of {}", table.table(), self.found.len() + 1);
        alias.get_or_insert_with(|| TableAlias {
            explicit: true,
            name: Ident::with_quote('`', table.table()),
            columns: Vec::new(),
            at: None,
        });
        *args = None;
        *name = ObjectName::from(Ident::with_quote('`', &own_name));
        self.found.push(EarlierTable { reference: TableReference::bare(own_name), table, as_of });
        Ok(())
    }
}

impl VisitorMut for Renamer<'_> {
    type Break = DataFusionError;

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<DataFusionError> {
        self.rename(factor).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }
}

/// A time without an offset is in the session's time zone.
pub(super) fn rename_earlier_tables(
    state: &SessionState,
    statement: &mut Statement,
) -> Result<Vec<EarlierTable>> {
    let time_zone = state.config_options().execution.time_zone.as_deref().unwrap_or("+00:00");
    let mut renamer = Renamer { time_zone, found: Vec::new() };
    match statement.visit(&mut renamer) {
        ControlFlow::Break(error) => Err(error),
        ControlFlow::Continue(()) => Ok(renamer.found),
    }
}
