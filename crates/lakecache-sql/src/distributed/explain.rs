//! A distributed plan as text, with the metrics of all nodes added up.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use datafusion::physical_plan::displayable;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion_distributed::{DistributedMetricsFormat, rewrite_distributed_plan_with_metrics};

use super::wrapper::{Role, Wrapper};
use crate::cluster::{Metrics, Plan};

/// They have arrived when a query ends, unless a task never ran, and then they never will.
const METRICS_TIMEOUT: Duration = Duration::from_secs(2);

/// A metric's own type does not survive the wire.
const SUMMARY: [&str; 5] =
    ["output_rows", "elapsed_compute", "output_bytes", "bytes_scanned", "bytes_transferred"];

pub(super) async fn describe(plan: &Plan, metrics: Metrics) -> String {
    let mut text = String::new();
    let mut top = plan;
    // What is above the supervisor is a sink.
    let (depth, engine) = match (top.downcast_ref::<Wrapper>(), &top.children()[..]) {
        (None, &[input]) => {
            text = line(top, 0, metrics, "");
            top = input;
            (1, top.downcast_ref::<Wrapper>())
        }
        (supervisor, _) => (0, supervisor),
    };
    let mut plan = Arc::clone(engine.map_or(top, |supervisor| &supervisor.inner));
    if metrics != Metrics::None {
        let measured =
            rewrite_distributed_plan_with_metrics(Arc::clone(&plan), DistributedMetricsFormat::Aggregated);
        match tokio::time::timeout(METRICS_TIMEOUT, measured).await {
            Ok(Ok(measured)) => plan = measured,
            _ => text += "(Some tasks sent no metrics, so only the scans below are counted in full)\n",
        }
    }
    write_tree(&plan, depth, metrics, &mut text);
    text
}

fn write_tree(plan: &Plan, depth: usize, metrics: Metrics, text: &mut String) {
    let (plan, place) = match plan.downcast_ref() {
        Some(Wrapper { inner, role: Role::LocalLeaf }) => (inner, "[Coordinator] => "),
        _ => (plan, ""),
    };
    *text += &line(plan, depth, metrics, place);
    plan.children().into_iter().for_each(|child| write_tree(child, depth + 1, metrics, text));
}

fn line(plan: &Plan, depth: usize, metrics: Metrics, place: &str) -> String {
    let operator = displayable(&**plan).one_line().to_string();
    let line = format!("{}{place}{}", "  ".repeat(depth), operator.trim_end());
    if metrics == Metrics::None {
        return line + "\n";
    }
    // The engine gives a leaf that ran on the coordinator its metrics twice.
    let all = plan.metrics().unwrap_or_default();
    let mut seen = HashSet::new();
    let mut shown = MetricsSet::new();
    for metric in all.iter().filter(|metric| seen.insert(Arc::as_ptr(metric))) {
        if metrics == Metrics::All || SUMMARY.contains(&metric.value().name()) {
            shown.push(Arc::clone(metric));
        }
    }
    format!("{line}, metrics=[{}]\n", shown.aggregate_by_name().sorted_for_display().timestamps_removed())
}
