//! `EXPLAIN` and profiles.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use datafusion::common::format::MetricType;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use futures::TryStreamExt;

use super::{Output, Session};
use crate::cluster::Metrics;
use crate::error::refuse;
use crate::scan::{ScanContext, ScanProfile};
use crate::statement::{Create, Object, Statement};
use crate::units;

const MAX_SHOWN_SQL: usize = 200;

pub(super) struct Style {
    pub analyze: bool,
    pub verbose: bool,
    pub tree: bool,
}

pub(super) struct QueryProfile {
    sql: String,
    started: Instant,
    elapsed: OnceLock<Duration>,
    scans: Vec<Arc<ScanProfile>>,
}

impl QueryProfile {
    pub fn begin(sql: &str) -> Self {
        let sql =
            sql[..sql.floor_char_boundary(MAX_SHOWN_SQL)].split_whitespace().collect::<Vec<_>>().join(" ");
        Self { sql, started: Instant::now(), elapsed: OnceLock::new(), scans: Vec::new() }
    }

    pub fn finish(&self) {
        self.elapsed.get_or_init(|| self.started.elapsed());
    }
}

fn scans_of(state: &SessionState) -> Result<Vec<Arc<ScanProfile>>> {
    Ok(ScanContext::of(state)?.scans.as_ref().map(|scans| scans.lock().clone()).unwrap_or_default())
}

fn describe_scans(scans: &[Arc<ScanProfile>], with_counters: bool) -> Vec<String> {
    let mut lines = Vec::new();
    for (number, scan) in scans.iter().enumerate() {
        let counters = if with_counters { scan.counters() } else { Vec::new() };
        lines.push(format!("Scan {}:", number + 1));
        lines.extend(scan.summary().into_iter().chain(counters).map(|line| format!("  {line}")));
    }
    lines
}

impl Session {
    /// A statement that reads no table, such as those that clients send by themselves, leaves the last profile.
    pub(super) fn remember(&self, state: &SessionState, profile: QueryProfile) -> Result<Arc<QueryProfile>> {
        let profile = Arc::new(QueryProfile { scans: scans_of(state)?, ..profile });
        if !profile.scans.is_empty() {
            *self.last_query.lock() = Some(Arc::clone(&profile));
        }
        Ok(profile)
    }

    pub(super) async fn show_profile(&self) -> Result<Output> {
        let Some(profile) = self.last_query.lock().clone() else {
            refuse!("there is no profile: no statement of this session has read a table yet");
        };
        self.complete(&profile.scans).await;
        let elapsed =
            profile.elapsed.get().map_or("not finished".to_owned(), |&elapsed| units::time(elapsed));
        let head = [format!("Query: {}", profile.sql), format!("Total: {elapsed}")];
        Output::of_lines("Profile", head.into_iter().chain(describe_scans(&profile.scans, true)))
    }

    pub(super) async fn explain(&self, statement: &Statement, sql: &str, style: Style) -> Result<Output> {
        let profile = QueryProfile::begin(sql);
        let prepared = match statement {
            Statement::Engine(parsed) => self.prepare(parsed).await?,
            Statement::Analyze(name) if !style.analyze => self.prepare_analysis(name).await?.1,
            Statement::Create(Create { object: Object::NativeTable(table), .. })
                if !style.analyze && table.query.is_some() =>
            {
                let state = self.statement_state(false);
                let query = self.plan_query(&state, table.query.as_ref().expect("the guard saw it")).await?;
                super::query::Prepared {
                    plan: self.physical_plan(&state, &query.plan).await?,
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
        let distributed = self.distribute(&prepared, metrics).await?;
        let plan = distributed.as_ref().unwrap_or(&prepared.plan);
        if style.analyze {
            if let Output::Rows(mut batches) = self.execute_as(plan, &prepared, profile).await? {
                while batches.try_next().await?.is_some() {}
            }
            self.complete(&scans_of(&prepared.state)?).await;
        }
        let plan = &**plan;
        let plan = match style {
            _ if (style.analyze || !style.tree)
                && let Some((distributor, plan)) =
                    self.shared.distributor.get().zip(distributed.as_ref()) =>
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
}
