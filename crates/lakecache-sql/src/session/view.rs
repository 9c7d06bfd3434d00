//! A view. Each statement plans its query afresh, so it follows its tables as they are replaced or change.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::future::BoxFuture;

use crate::statement::Parsed;

#[derive(Debug, Clone)]
pub(super) struct View {
    pub query: Parsed,
    /// The names that the view gives its columns. Empty if it keeps the query's.
    pub columns: Vec<String>,
    pub sql: String,
    /// Set only in the copy that one statement uses, because a plan holds snapshots of its tables.
    pub plan: Option<LogicalPlan>,
    pub schema: Option<SchemaRef>,
}

impl TableProvider for View {
    fn schema(&self) -> SchemaRef {
        self.schema.clone().unwrap_or_else(|| Arc::new(Schema::empty()))
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn get_table_definition(&self) -> Option<&str> {
        Some(&self.sql)
    }

    fn get_logical_plan(&self) -> Option<Cow<'_, LogicalPlan>> {
        self.plan.as_ref().map(Cow::Borrowed)
    }

    fn scan<'a: 'f, 'b: 'f, 'c: 'f, 'd: 'f, 'f>(
        &'a self,
        _: &'b dyn Session,
        _: Option<&'c Vec<usize>>,
        _: &'d [Expr],
        _: Option<usize>,
    ) -> BoxFuture<'f, Result<Arc<dyn ExecutionPlan>>> {
        Box::pin(std::future::ready(plan_err!(
            "a view that Session::sql created is read through Session::sql"
        )))
    }
}
