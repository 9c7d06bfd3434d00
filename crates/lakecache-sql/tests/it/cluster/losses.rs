//! Queries that lose a worker.

use lakecache_testkit::{Fault, Gate};

use super::{Client, Cluster, DAYS, eventually};
use crate::lake::{Lake, WIDE_ROWS};

/// Rows from the coordinator at once, and then one that needs every worker.
const EARLY_AND_LATE: &str = "SELECT value FROM range(20000) UNION ALL SELECT sum(a) FROM t";

/// So that no read waits for the node that is lost, with the time-out that it began with.
const FLAGS: &str = "--set enable_datacache_sharing=false";

/// Keeps every node from finishing a scan of `t`. The coordinator has the footers.
fn hold_scans(lake: &Lake) -> Gate {
    let gate = Gate::new();
    lake.origin.heal();
    lake.origin.inject(Fault::Hold(gate.clone()).on("GET").under("lake/t/day"));
    gate
}

impl Cluster {
    /// Runs `then` after the node got the signal, with the others quick to notice.
    fn lose<T>(&self, number: usize, signal: &str, then: impl FnOnce() -> T) -> T {
        let set_timeout = |seconds| {
            for node in &self.nodes[..number] {
                node.admin("PUT /api/config/cluster_timeout_seconds", seconds);
            }
        };
        self.nodes[number].process.signal(signal);
        if signal == "STOP" {
            set_timeout("10");
        }
        let outcome = then();
        set_timeout("600");
        outcome
    }
}

fn assert_lost(outcome: Result<Vec<String>, String>, node: u64) {
    let error = outcome.map(|rows| rows.len()).unwrap_err();
    assert!(error.contains(&format!("lost node {node}")) && error.contains("not run again"), "{error}");
}

async fn after_rows_it_fails_and_before_it_runs_again(signal: &str) {
    let (lake, cluster, mut client) = Cluster::of_three(FLAGS).await;
    let gate = hold_scans(&lake);
    client.send(EARLY_AND_LATE);
    assert!(client.begin_result().unwrap() && client.next_row().unwrap().is_some());
    assert_lost(cluster.lose(2, signal, || client.remaining_rows()), cluster.nodes[2].id());
    gate.open();

    cluster.await_workers(&mut client, &[0, 1]);
    let (gate, sql) = (hold_scans(&lake), "SELECT day, sum(b) FROM t GROUP BY day ORDER BY day");
    client.send(sql);
    gate.reached(1).await;
    let rows = cluster.lose(1, signal, || {
        gate.open();
        client.result()
    });
    lake.define("t", "PARQUET", "t/").await;
    assert_eq!(rows, Ok(lake.rows(sql).await));
    assert!(client.readers().is_empty());
}

#[tokio::test]
async fn a_killed_worker_fails_a_query_only_after_its_first_rows() {
    after_rows_it_fails_and_before_it_runs_again("KILL").await;
}

#[tokio::test]
async fn a_frozen_worker_fails_a_query_only_after_its_first_rows() {
    after_rows_it_fails_and_before_it_runs_again("STOP").await;
}

#[tokio::test]
async fn a_query_is_run_again_on_the_nodes_that_are_left_and_a_drained_node_gets_no_work() {
    let (lake, cluster, mut client) = Cluster::of_three(FLAGS).await;
    let (gate, sql) = (hold_scans(&lake), "SELECT day, sum(b) FROM t GROUP BY day ORDER BY day");
    client.send(sql);
    gate.reached(1).await;
    cluster.lose(2, "KILL", || gate.open());
    lake.define("t", "PARQUET", "t/").await;
    assert_eq!(client.result(), Ok(lake.rows(sql).await));
    assert_eq!(client.readers(), cluster.ids(&[0, 1]));

    cluster.nodes[1].admin("POST /api/drain", "");
    cluster.await_workers(&mut client, &[]);
}

#[tokio::test]
async fn a_write_is_run_again_only_if_it_has_written_nothing() {
    let (lake, cluster, mut client) = Cluster::of_three(FLAGS).await;
    let written = || {
        lake.origin
            .requests()
            .into_iter()
            .filter(|request| request.method == "PUT" && request.path.contains("/p="))
    };
    let gate = hold_scans(&lake);
    // More partitions than a sink keeps open, so that it finishes some files early.
    client.send(&format!(
        "COPY (SELECT value, value % 70 AS p FROM ({EARLY_AND_LATE})) TO 's3://lake/out/' STORED AS CSV PARTITIONED BY (p)"
    ));
    eventually(|| written().next().is_some());
    assert_lost(cluster.lose(2, "KILL", || client.result()), cluster.nodes[2].id());
    assert!(written().all(|request| lake.origin.object(&request.path).is_none()));
    gate.open();

    // The others would have rows for it at once, but this worker is dead before it has taken its tasks.
    cluster.await_workers(&mut client, &[0, 1]);
    let copy =
        |client: &mut Client| client.rows("COPY (SELECT id FROM t) TO 's3://lake/copy/' STORED AS PARQUET");
    cluster.lose(1, "KILL", || copy(&mut client));
    client.define("copy", "PARQUET", "");
    assert_eq!(client.rows("SELECT count(*) FROM copy"), [(DAYS as i64 * WIDE_ROWS).to_string()]);
}
