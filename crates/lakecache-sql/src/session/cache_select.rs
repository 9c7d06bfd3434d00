//! `CACHE SELECT`: loads what a query would read.

use std::time::Duration;

use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;

use super::{Output, Session, distribute, planner, system};
use crate::error::refuse;
use crate::scan::{Loaded, warm};
use crate::statement::Parsed;
use crate::table::LakeTable;
use crate::units;

const FORM: &str = "CACHE SELECT takes columns of one external or native table, and a WHERE clause";

pub(super) async fn run(
    session: &Session,
    query: &Parsed,
    pin: Option<Duration>,
    verbose: bool,
) -> Result<Output> {
    let state = session.statement_state(true);
    let optimized = state.optimize(&planner::plan_query(session, &state, query).await?.plan)?;
    let mut plan = &optimized;
    while let LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) = plan {
        plan = plan.inputs()[0];
    }
    let loaded = match plan {
        LogicalPlan::EmptyRelation(empty) if !empty.produce_one_row => Loaded::default(),
        LogicalPlan::TableScan(scan) => {
            let table = source_as_provider(&scan.source)?;
            let Some(table) = table.downcast_ref::<LakeTable>() else { refuse!("{FORM}") };
            let snapshot = table.snapshot(&state).await?;
            warm(&table.scan_of(&*snapshot, scan.projection.as_ref(), &scan.filters), &state, pin, |files| {
                match distribute::active_distributor(session) {
                    Some(cluster) => cluster.open_stores(files, session.scans.access),
                    None => Box::pin(async {}),
                }
            })
            .await?
        }
        _ => refuse!("{FORM}"),
    };
    if loaded.unstored_bytes > 0 {
        refuse!(
            "{} of the selected data is not in the cache: it does not fit, or caching is off for it. {} was written",
            units::bytes(loaded.unstored_bytes),
            units::bytes(loaded.written_bytes)
        );
    }
    let mut used = 0;
    let mut quota = 0;
    for report in system::node_reports(session).await.into_values().flatten() {
        let (own_use, own_quota) = match report.disk_quota_bytes {
            0 => (report.memory_used_bytes, report.memory_quota_bytes),
            quota => (report.disk_used_bytes, quota),
        };
        used += own_use;
        quota += own_quota;
    }
    let mut report = vec![
        ("READ_CACHE_SIZE", units::bytes(loaded.cached_bytes)),
        ("WRITE_CACHE_SIZE", units::bytes(loaded.written_bytes)),
        ("AVG_WRITE_CACHE_TIME", units::time(loaded.average_write_time)),
        ("TOTAL_CACHE_USAGE", format!("{:.2}%", 100.0 * used as f64 / quota.max(1) as f64)),
    ];
    if verbose {
        report.insert(0, ("BE_ID", system::node_id(session).to_string()));
        report.extend([
            ("FILES", loaded.files.to_string()),
            ("PINNED_SIZE", units::bytes(loaded.pinned_bytes)),
        ]);
    }
    let (columns, row): (Vec<_>, Vec<_>) =
        report.into_iter().map(|(name, value)| (name, Some(value))).unzip();
    Output::of_rows(&columns, &[row])
}
