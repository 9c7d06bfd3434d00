//! Makes column names ignore case. The planner sees all names in lower case, and a result gets the original spelling.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Column, DFSchema, TableReference, internal_err};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableType};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::sql::sqlparser::ast::{self, Ident, Query, Select, SetExpr, VisitMut};
use futures::future::BoxFuture;

use crate::dialect::syntax::typed_name;

/// How the names in a statement's tables are spelled, by their lower case.
#[derive(Default)]
pub(super) struct Spellings {
    columns: HashMap<String, String>,
    fields: HashMap<String, String>,
}

impl Spellings {
    pub fn learn(&mut self, schema: &Schema) {
        for field in schema.fields() {
            self.columns.entry(field.name().to_lowercase()).or_insert_with(|| field.name().clone());
            self.learn_fields(field.data_type());
        }
    }

    fn learn_fields(&mut self, data_type: &DataType) {
        if let DataType::Struct(fields) = data_type {
            for field in fields {
                self.fields.entry(field.name().to_lowercase()).or_insert_with(|| field.name().clone());
                self.learn_fields(field.data_type());
            }
        }
    }

    /// Structs keep their fields' names, so `column.field` must spell them out.
    pub fn spell_fields(&self, statement: &mut impl VisitMut) {
        let _ = ast::visit_expressions_mut(statement, |expr| {
            if let ast::Expr::CompoundIdentifier(parts) = expr {
                let column =
                    parts.iter().position(|part| self.columns.contains_key(&part.value.to_lowercase()));
                for part in parts.iter_mut().skip(column.map_or(usize::MAX, |column| column + 1)) {
                    if let Some(spelled) = self.fields.get(&part.value.to_lowercase()) {
                        *part = Ident::with_quote('`', spelled);
                    }
                }
            }
            ControlFlow::<()>::Continue(())
        });
    }

    /// What MySQL would call a result's columns: aliases, and else what was typed.
    pub fn result_names(&self, as_typed: Option<&Query>, schema: &DFSchema) -> Vec<String> {
        let items =
            as_typed.and_then(|query| first_select(&query.body)).map_or(&[][..], |select| &select.projection);
        let typed: Vec<_> = items.iter().map(typed_name).collect();
        if typed.len() == schema.fields().len() && typed.iter().all(Option::is_some) {
            return typed.into_iter().flatten().collect();
        }
        // A name that is repeated has its position after a colon.
        let spell = |name: &String| {
            let repeated = name.rsplit_once(':').map(|(name, _)| name);
            let mut typed = typed.iter().flatten();
            typed
                .find(|typed| [Some(name.as_str()), repeated].contains(&Some(&typed.to_lowercase())))
                .or(self.columns.get(name))
                .unwrap_or(name)
                .clone()
        };
        schema.fields().iter().map(|field| spell(field.name())).collect()
    }
}

fn first_select(body: &SetExpr) -> Option<&Select> {
    match body {
        SetExpr::Select(select) => Some(select),
        SetExpr::Query(query) => first_select(&query.body),
        SetExpr::SetOperation { left, .. } => first_select(left),
        _ => None,
    }
}

pub(super) fn rename(plan: LogicalPlan, names: &[String]) -> Result<LogicalPlan> {
    // DataFusion fails to push a struct's field down through `s AS s`.
    let is_nested = |column: &Column| {
        plan.schema()
            .qualified_field_from_column(column)
            .is_ok_and(|(_, field)| field.data_type().is_nested())
    };
    let alias = |(column, name): (Column, &String)| match column.name == *name && is_nested(&column) {
        true => Expr::Column(column),
        false => Expr::Column(column).alias(name),
    };
    let columns: Vec<_> = plan.schema().columns().into_iter().zip(names).map(alias).collect();
    LogicalPlanBuilder::from(plan).project(columns)?.build()
}

/// The table with its columns in lower case. Those that differ only in case stay as they are.
pub(super) fn fold(name: &TableReference, table: Arc<dyn TableProvider>) -> Result<Arc<dyn TableProvider>> {
    let schema = table.schema();
    let names: Vec<_> = schema.fields().iter().map(|field| field.name()).collect();
    let lower: Vec<_> = names.iter().map(|name| name.to_lowercase()).collect();
    if names.iter().copied().eq(&lower) {
        return Ok(table);
    }
    let is_unique = |name: &String| lower.iter().filter(|other| *other == name).count() == 1;
    let folded: Vec<_> = lower
        .iter()
        .zip(names)
        .map(|(lower, own)| if is_unique(lower) { lower } else { own }.clone())
        .collect();
    let scan =
        LogicalPlanBuilder::scan(name.clone(), provider_as_source(Arc::clone(&table)), None)?.build()?;
    Ok(Arc::new(Folded { plan: rename(scan, &folded)?, table }))
}

#[derive(Debug)]
struct Folded {
    plan: LogicalPlan,
    table: Arc<dyn TableProvider>,
}

impl Folded {
    fn plan_insert<'a>(
        &'a self,
        state: &'a dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> BoxFuture<'a, Result<Arc<dyn ExecutionPlan>>> {
        Box::pin(async move {
            let given = input.schema();
            let own = self.table.schema();
            let restore = |index: usize| {
                let column =
                    datafusion::physical_expr::expressions::Column::new(given.field(index).name(), index);
                (Arc::new(column) as Arc<dyn PhysicalExpr>, own.field(index).name().clone())
            };
            let input = ProjectionExec::try_new((0..own.fields().len()).map(restore), input)?;
            self.table.insert_into(state, Arc::new(input), operation).await
        })
    }
}

impl TableProvider for Folded {
    fn schema(&self) -> SchemaRef {
        Arc::clone(self.plan.schema().inner())
    }

    fn table_type(&self) -> TableType {
        self.table.table_type()
    }

    fn get_logical_plan(&self) -> Option<Cow<'_, LogicalPlan>> {
        Some(Cow::Borrowed(&self.plan))
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.table.get_column_default(self.table.schema().field(self.schema().index_of(column).ok()?).name())
    }

    fn scan<'a: 'f, 'b: 'f, 'c: 'f, 'd: 'f, 'f>(
        &'a self,
        _: &'b dyn Session,
        _: Option<&'c Vec<usize>>,
        _: &'d [Expr],
        _: Option<usize>,
    ) -> BoxFuture<'f, Result<Arc<dyn ExecutionPlan>>> {
        Box::pin(std::future::ready(internal_err!("a table with folded names was not inlined")))
    }

    fn insert_into<'a: 'f, 'b: 'f, 'f>(
        &'a self,
        state: &'b dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> BoxFuture<'f, Result<Arc<dyn ExecutionPlan>>> {
        self.plan_insert(state, input, operation)
    }
}
