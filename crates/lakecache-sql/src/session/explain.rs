//! `EXPLAIN`.

use datafusion::common::format::MetricType;
use datafusion::error::Result;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use futures::TryStreamExt;

use super::profile::{QueryProfile, describe_scans, scans_of};
use super::{Output, Session, analyze, distribute, planner, query};
use crate::cluster::Metrics;
use crate::error::refuse;
use crate::statement::{Create, Object, Statement};

pub(super) struct Style {
    pub analyze: bool,
    pub verbose: bool,
    pub tree: bool,
}

pub(super) async fn run(session: &Session, statement: &Statement, sql: &str, style: Style) -> Result<Output> {
    let profile = QueryProfile::begin(sql);
    let prepared = match statement {
        Statement::Engine(parsed) => query::prepare(session, parsed).await?,
        Statement::Analyze(name) if !style.analyze => analyze::prepare(session, name).await?.1,
        Statement::Create(Create { object: Object::NativeTable(table), .. })
            if !style.analyze && table.query.is_some() =>
        {
            let state = session.statement_state(false);
            let query =
                planner::plan_query(session, &state, table.query.as_ref().expect("the guard saw it")).await?;
            super::query::Prepared {
                plan: distribute::physical_plan(session, &state, &query.plan).await?,
                state,
                names: None,
            }
        }
        _ => refuse!(
            "EXPLAIN works on queries, INSERT and COPY, and without ANALYZE on CREATE TABLE AS and ANALYZE TABLE"
        ),
    };
    let metrics = match style {
        Style { analyze: false, .. } => Metrics::None,
        Style { verbose: false, .. } => Metrics::Summary,
        _ => Metrics::All,
    };
    let distributed = distribute::across_nodes(session, &prepared.plan, &prepared.state, metrics).await?;
    let plan = distributed.as_ref().unwrap_or(&prepared.plan);
    if style.analyze {
        if let Output::Rows(mut batches) = query::execute_as(session, plan, &prepared, profile).await? {
            while batches.try_next().await?.is_some() {}
        }
        distribute::wait_for_counters(session, &scans_of(&prepared.state)?).await;
    }
    let plan = &**plan;
    let plan = match style {
        _ if (style.analyze || !style.tree)
            && let Some((distributor, plan)) = session.shared.distributor.get().zip(distributed.as_ref()) =>
        {
            distributor.describe(plan, metrics).await
        }
        Style { analyze: true, verbose: true, .. } => {
            DisplayableExecutionPlan::with_metrics(plan).indent(false).to_string()
        }
        Style { analyze: true, .. } => DisplayableExecutionPlan::with_metrics(plan)
            .set_metric_types(vec![MetricType::Summary])
            .indent(false)
            .to_string(),
        Style { tree: true, .. } => DisplayableExecutionPlan::new(plan).tree_render().to_string(),
        _ => DisplayableExecutionPlan::new(plan).indent(false).to_string(),
    };
    let scans = if style.analyze || style.verbose { scans_of(&prepared.state)? } else { Vec::new() };
    Output::of_lines(
        "Explain String",
        plan.lines().map(String::from).chain(describe_scans(&scans, style.analyze)),
    )
}
