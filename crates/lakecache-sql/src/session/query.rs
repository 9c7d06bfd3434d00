//! Runs queries, `INSERT` and `COPY`.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Schema, UInt64Type};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, WriteOp};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, collect, execute_stream};
use datafusion::sql::parser::{CopyToSource, CopyToStatement, Statement as DataFusionStatement};
use datafusion::sql::sqlparser::ast::SetExpr;
use futures::{StreamExt, TryStreamExt};

use super::planner::as_query;
use super::profile::QueryProfile;
use super::{Output, Session, distribute, planner, profile};
use crate::cluster::{Metrics, Plan};
use crate::dialect::guards;
use crate::error::{from_panic, refuse};
use crate::statement::{Parsed, Statement};
use crate::storage::Location;
use crate::table::{FolderSink, file_format};

/// A statement that is ready to run.
pub(super) struct Prepared {
    pub state: SessionState,
    pub plan: Arc<dyn ExecutionPlan>,
    /// Its result's columns. A statement that writes has none.
    pub names: Option<Vec<String>>,
}

pub(super) async fn run(session: &Session, parsed: &Parsed, sql: &str) -> Result<Output> {
    let profile = QueryProfile::begin(sql);
    execute(session, &prepare(session, parsed).await?, profile).await
}

pub(super) async fn prepare(session: &Session, parsed: &Parsed) -> Result<Prepared> {
    let state = session.statement_state(as_query(&parsed.folded).is_some());
    if let (DataFusionStatement::CopyTo(copy), DataFusionStatement::CopyTo(as_typed)) =
        (&parsed.folded, &parsed.as_typed)
    {
        return prepare_copy(session, state, copy, as_typed).await;
    }
    let planned = planner::plan_statement(session, &state, parsed).await?;
    let (plan, names) = match &planned.plan {
        LogicalPlan::Dml(change) if matches!(change.op, WriteOp::Insert(_)) => (planned.plan, None),
        LogicalPlan::Dml(change) => {
            refuse!("{} is not supported: tables only grow, by INSERT", change.op.name().to_uppercase())
        }
        _ => {
            let plan = with_select_limit(session, planned.plan, parsed)?;
            (guards::in_session_zone(plan, state.config_options())?, Some(planned.names))
        }
    };
    Ok(Prepared { plan: distribute::physical_plan(session, &state, &plan).await?, state, names })
}

/// The columns of a query's result, without running it. `None` if it is no query that can be planned.
#[cfg(feature = "program")]
pub(crate) async fn result_columns(
    session: &Session,
    sql: &str,
) -> Option<Vec<datafusion::arrow::datatypes::Field>> {
    let state = session.statement_state(true);
    let parsed = parse_query(sql).ok()?;
    let planning = futures::FutureExt::catch_unwind(AssertUnwindSafe(Box::pin(planner::plan_query(
        session, &state, &parsed,
    ))));
    let planned = planning.await.ok()?.ok()?;
    let fields = planned.plan.schema().fields().iter().zip(planned.names);
    Some(fields.map(|(field, name)| field.as_ref().clone().with_name(name).with_nullable(true)).collect())
}

/// The first column of a small query that another statement needs, as text.
pub(super) async fn evaluate(session: &Session, query: &Parsed) -> Result<Vec<Option<String>>> {
    let state = session.statement_state(true);
    let plan =
        distribute::physical_plan(session, &state, &planner::plan_query(session, &state, query).await?.plan)
            .await?;
    let mut values = Vec::new();
    for batch in collect(plan, state.task_ctx()).await? {
        let Some(column) = batch.columns().first() else { refuse!("expected a value") };
        let texts = cast(column, &DataType::Utf8)?;
        values.extend(texts.as_string::<i32>().iter().map(|text| text.map(String::from)));
    }
    Ok(values)
}

/// A query's own `LIMIT` overrides `sql_select_limit`.
fn with_select_limit(session: &Session, plan: LogicalPlan, parsed: &Parsed) -> Result<LogicalPlan> {
    let mut queries = std::iter::successors(as_query(&parsed.folded), |query| match &*query.body {
        SetExpr::Query(in_parentheses) => Some(in_parentheses),
        _ => None,
    });
    match session.client.lock().select_limit {
        Some(rows) if queries.all(|query| query.limit_clause.is_none()) => {
            LogicalPlanBuilder::from(plan).limit(0, Some(rows))?.build()
        }
        _ => Ok(plan),
    }
}

async fn prepare_copy(
    session: &Session,
    state: SessionState,
    copy: &CopyToStatement,
    as_typed: &CopyToStatement,
) -> Result<Prepared> {
    let source = |copy: &CopyToStatement| match &copy.source {
        CopyToSource::Query(query) => Ok(DataFusionStatement::Statement(Box::new(
            datafusion::sql::sqlparser::ast::Statement::Query(query.clone()),
        ))),
        CopyToSource::Relation(table) => {
            parse_query(&format!("SELECT * FROM {table}")).map(|parsed| parsed.folded)
        }
    };
    let query = Parsed { folded: source(copy)?, as_typed: source(as_typed)? };
    let rows = planner::plan_query(session, &state, &query).await?.into_named()?;

    let target = Location::parse(&copy.target)?;
    let extension = target.name().split('.').skip(1).find(|part| ["parquet", "csv", "json"].contains(part));
    let Some(kind) = copy.stored_as.as_deref().or(extension).map(str::to_uppercase) else {
        refuse!("the format of {target} is not known: add STORED AS PARQUET, CSV or JSON");
    };
    let option = |(name, value): &(String, datafusion::sql::sqlparser::ast::Value)| {
        let name = format!("format.{}", name.to_lowercase().trim_start_matches("format."));
        (name, value.clone().into_string().unwrap_or_else(|| value.to_string()))
    };
    let format = file_format(&state, &kind, copy.options.iter().map(option).collect(), target.name())?;
    let is_file = target.name().contains('.') && copy.partitioned_by.is_empty();
    let target = if is_file { target } else { target.as_folder() };
    let partition_by: Vec<_> =
        copy.partitioned_by.iter().map(|name| name.trim_matches('`').to_owned()).collect();
    let input = distribute::physical_plan(session, &state, &rows).await?;
    let sink = FolderSink::new(&state, target, input.schema(), &partition_by, format).await?;
    Ok(Prepared { plan: sink.into_plan(one_partition(input)), state, names: None })
}

pub(super) async fn execute(session: &Session, prepared: &Prepared, profile: QueryProfile) -> Result<Output> {
    let distributed =
        distribute::across_nodes(session, &prepared.plan, &prepared.state, Metrics::None).await?;
    execute_as(session, distributed.as_ref().unwrap_or(&prepared.plan), prepared, profile).await
}

/// Waits for the first batch, so that an early error is returned here, where the statement can still be retried.
pub(super) async fn execute_as(
    session: &Session,
    plan: &Plan,
    prepared: &Prepared,
    profile: QueryProfile,
) -> Result<Output> {
    let profile = profile::remember(session, &prepared.state, profile)?;
    let batches = execute_stream(Arc::clone(plan), prepared.state.task_ctx())?;
    let Some(names) = &prepared.names else {
        let counts: Vec<_> = batches.try_collect().await?;
        let count = |batch: &RecordBatch| {
            batch.column(0).as_primitive_opt::<UInt64Type>().map_or(0, |counts| counts.values().iter().sum())
        };
        profile.finish();
        session.client.lock().note_write();
        return Ok(Output::Done { affected_rows: counts.iter().map(count).sum() });
    };
    let mut batches = renamed(batches, names);
    let schema = batches.schema();
    let first = batches.try_next().await?;
    let rest = AssertUnwindSafe(batches.fuse()).catch_unwind().map(|batch| batch.map_err(from_panic)?);
    let rest = rest.take(if first.is_some() { usize::MAX } else { 0 });
    let end = futures::stream::poll_fn(move |_| {
        profile.finish();
        std::task::Poll::Ready(None)
    });
    let batches = futures::stream::iter(first.map(Ok)).chain(rest).chain(end);
    Ok(Output::Rows(Box::pin(RecordBatchStreamAdapter::new(schema, batches))))
}

/// Parses text that must be a query, `INSERT` or `COPY`.
pub(super) fn parse_query(sql: &str) -> Result<Parsed> {
    match Statement::parse(sql)? {
        Statement::Engine(parsed) => Ok(parsed),
        _ => refuse!("expected a query, found {sql}"),
    }
}

/// A sink reads one partition. Ours are added after the optimizer has run, so we merge the partitions ourselves.
pub(super) fn one_partition(plan: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
    match plan.output_partitioning().partition_count() {
        1 => plan,
        _ => Arc::new(datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec::new(plan)),
    }
}

fn renamed(batches: SendableRecordBatchStream, names: &[String]) -> SendableRecordBatchStream {
    let planned = batches.schema();
    let fields =
        planned.fields().iter().zip(names).map(|(field, name)| field.as_ref().clone().with_name(name));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let own = Arc::clone(&schema);
    let rename = move |batch: Result<RecordBatch>| {
        let (_, columns, rows) = batch?.into_parts();
        let options = RecordBatchOptions::new().with_row_count(Some(rows)).with_match_field_names(false);
        Ok(RecordBatch::try_new_with_options(Arc::clone(&own), columns, &options)?)
    };
    Box::pin(RecordBatchStreamAdapter::new(schema, batches.map(rename)))
}
