//! From a parsed statement to a logical plan: DataFusion's planner, with our own lookup of tables.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::{TableFunctionArgs, TableProvider};
use datafusion::common::{DFSchema, ResolvedTableReference, TableReference};
use datafusion::config::ConfigOptions;
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner, RelationPlanner, TypePlanner};
use datafusion::logical_expr::{
    AggregateUDF, Expr, HigherOrderUDF, LogicalPlan, ScalarUDF, TableSource, WindowUDF,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::sql::parser::Statement;
use datafusion::sql::planner::{ParserOptions, SqlToRel};
use datafusion::sql::resolve::resolve_table_references;
use datafusion::sql::sqlparser::ast;
use futures::FutureExt;
use futures::future::BoxFuture;

use super::folding::{self, Spellings};
use super::time_travel::rename_earlier_tables;
use super::view::View;
use super::{Session, catalogs, client};
use crate::dialect::planner::{Expressions, simplify_context};
use crate::dialect::{self, SetOperations, is_kernel, syntax};
use crate::error::refuse;
use crate::statement::Parsed;

const MAX_VIEW_DEPTH: usize = 16;

pub(super) struct Planned {
    pub plan: LogicalPlan,
    /// The names of the result's columns, as they were typed.
    pub names: Vec<String>,
}

impl Planned {
    pub fn into_named(self) -> Result<LogicalPlan> {
        folding::rename(self.plan, &self.names)
    }
}

pub(super) fn as_query(statement: &Statement) -> Option<&ast::Query> {
    match statement {
        Statement::Statement(statement) => match &**statement {
            ast::Statement::Query(query) => Some(query),
            _ => None,
        },
        _ => None,
    }
}

pub(super) async fn plan_statement(
    session: &Session,
    state: &SessionState,
    parsed: &Parsed,
) -> Result<Planned> {
    plan_in(session, state, parsed, session.scope(), 0).await
}

/// Like `plan_statement`, but refuses a statement that writes.
pub(super) async fn plan_query(session: &Session, state: &SessionState, parsed: &Parsed) -> Result<Planned> {
    if as_query(&parsed.folded).is_none() {
        refuse!("expected a query, found {}", parsed.as_typed);
    }
    plan_statement(session, state, parsed).await
}

fn plan_in<'a>(
    session: &'a Session,
    state: &'a SessionState,
    parsed: &'a Parsed,
    scope: (String, String),
    depth: usize,
) -> BoxFuture<'a, Result<Planned>> {
    async move {
        let Statement::Statement(mut statement) = parsed.folded.clone() else {
            refuse!("this statement is not supported here: {}", parsed.as_typed);
        };
        let references = resolve_table_references(&parsed.folded, true)?.0;
        let find = |reference: &TableReference| {
            let name = reference.clone().resolve(&scope.0, &scope.1);
            async move { find_for_planning(session, state, &name, depth).await }
        };
        let found = futures::future::try_join_all(references.iter().map(find)).await?;
        let mut tables = HashMap::new();
        let mut spellings = Spellings::default();
        for (reference, table) in references.into_iter().zip(found) {
            if let Some(table) = table {
                spellings.learn(&table.schema());
                tables.insert(reference.clone(), provider_as_source(folding::fold(&reference, table)?));
            }
        }
        for earlier in rename_earlier_tables(state, &mut statement)? {
            let table = catalogs::table_as_of(
                session,
                state,
                &earlier.table.resolve(&scope.0, &scope.1),
                &earlier.as_of,
            )
            .await?;
            spellings.learn(&table.schema());
            tables.insert(
                earlier.reference.clone(),
                provider_as_source(folding::fold(&earlier.reference, table)?),
            );
        }
        spellings.spell_fields(&mut statement);
        let substitute = |expr: &mut ast::Expr| {
            client::substitute_variable(session, expr).map_or_else(ControlFlow::Break, ControlFlow::Continue)
        };
        if let ControlFlow::Break(error) = ast::visit_expressions_mut(&mut statement, substitute) {
            return Err(error);
        }
        syntax::rewrite(&mut statement)?;
        let names = StatementContext::new(state, tables, scope).with_dialect();
        let options = dialect::planner::parser_options(names.parser_options());
        let plan = SqlToRel::new_with_options(&names, options).sql_statement_to_plan(*statement)?;
        if !matches!(plan, LogicalPlan::Dml(_)) && as_query(&parsed.folded).is_none()
            || matches!(plan, LogicalPlan::Ddl(_))
        {
            refuse!("this statement is not supported: {}", parsed.as_typed);
        }
        Ok(Planned { names: spellings.result_names(as_query(&parsed.as_typed), plan.schema()), plan })
    }
    .boxed()
}

/// Like `find_table`, with a view's query planned.
pub(super) async fn find_for_planning(
    session: &Session,
    state: &SessionState,
    name: &ResolvedTableReference,
    depth: usize,
) -> Result<Option<Arc<dyn TableProvider>>> {
    let table = catalogs::find_table(session, state, name).await?;
    match table.as_ref().and_then(|table| table.downcast_ref::<View>()) {
        Some(view) => Ok(Some(Arc::new(plan_view(session, state, name, view, depth).await?))),
        None => Ok(table),
    }
}

pub(super) async fn plan_view(
    session: &Session,
    state: &SessionState,
    name: &ResolvedTableReference,
    view: &View,
    depth: usize,
) -> Result<View> {
    if depth == MAX_VIEW_DEPTH {
        refuse!("the view {name} uses itself, or views are nested more than {MAX_VIEW_DEPTH} deep");
    }
    let scope = (name.catalog.to_string(), name.schema.to_string());
    let planned = plan_in(session, state, &view.query, scope, depth + 1).await;
    let mut planned = planned
        .map_err(|error| if depth == 0 { error.context(format!("view {}", name.table)) } else { error })?;
    if !view.columns.is_empty() {
        if view.columns.len() != planned.names.len() {
            refuse!(
                "the view {name} names {} columns, and its query has {}",
                view.columns.len(),
                planned.names.len()
            );
        }
        planned.names.clone_from(&view.columns);
    }
    let plan = planned.into_named()?;
    Ok(View { schema: Some(Arc::clone(plan.schema().inner())), plan: Some(plan), ..view.clone() })
}

/// Plans a definition, whose columns keep their case.
pub(super) fn plan_definition(
    session: &Session,
    state: &SessionState,
    statement: Statement,
) -> Result<LogicalPlan> {
    let names = StatementContext::new(state, HashMap::new(), session.scope());
    let options = names.parser_options().with_enable_ident_normalization(false);
    SqlToRel::new_with_options(&names, options).statement_to_plan(statement)
}

/// The tables of one statement, and the session's functions.
struct StatementContext<'a> {
    state: &'a SessionState,
    tables: HashMap<TableReference, Arc<dyn TableSource>>,
    scope: (String, String),
    expression_planners: Vec<Arc<dyn ExprPlanner>>,
    relation_planners: Vec<Arc<dyn RelationPlanner>>,
}

impl<'a> StatementContext<'a> {
    fn new(
        state: &'a SessionState,
        tables: HashMap<TableReference, Arc<dyn TableSource>>,
        scope: (String, String),
    ) -> Self {
        let expression_planners = state.expr_planners().to_vec();
        let relation_planners = state.relation_planners().to_vec();
        Self { state, tables, scope, expression_planners, relation_planners }
    }

    fn with_dialect(mut self) -> Self {
        let context = simplify_context(self.state);
        self.expression_planners.insert(0, Arc::new(Expressions(context.clone())));
        self.relation_planners.insert(0, Arc::new(SetOperations(context)));
        self
    }

    fn parser_options(&self) -> ParserOptions {
        ParserOptions::from(&self.options().sql_parser).with_enable_ident_normalization(true)
    }
}

impl ContextProvider for StatementContext<'_> {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        match self.tables.get(&name) {
            Some(table) => Ok(Arc::clone(table)),
            None => refuse!("table '{}' not found", name.resolve(&self.scope.0, &self.scope.1)),
        }
    }

    fn get_table_function_source(&self, name: &str, arguments: Vec<Expr>) -> Result<Arc<dyn TableSource>> {
        let Some(function) = self.state.table_functions().get(name) else {
            refuse!("table function '{name}' not found")
        };
        let simplifier = ExprSimplifier::new(simplify_context(self.state));
        let constant = |argument| simplifier.simplify(simplifier.coerce(argument, &DFSchema::empty())?);
        let arguments = arguments.into_iter().map(constant).collect::<Result<Vec<_>>>()?;
        function
            .create_table_provider_with_args(TableFunctionArgs::new(&arguments, self.state))
            .map(provider_as_source)
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> Result<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(name, schema))))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &self.expression_planners
    }

    fn get_relation_planners(&self) -> &[Arc<dyn RelationPlanner>] {
        &self.relation_planners
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(super::types::Types))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        self.state.scalar_functions().get(name).filter(|_| !is_kernel(name)).cloned()
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        self.state.higher_order_functions().get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.state.aggregate_functions().get(name).filter(|_| !is_kernel(name)).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.state.window_functions().get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.state.config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        self.state.scalar_functions().keys().filter(|name| !is_kernel(name)).cloned().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        self.state.higher_order_functions().keys().cloned().collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.state.aggregate_functions().keys().filter(|name| !is_kernel(name)).cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.state.window_functions().keys().cloned().collect()
    }
}
