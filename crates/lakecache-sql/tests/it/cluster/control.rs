//! What reaches the workers from a session, and what comes back.

use std::collections::HashMap;

use super::{Client, Cluster, DAYS, DEFINE, Node, lake, sum};
use crate::lake::{WIDE_ROWS, numbers, parquet, wide};

const ONE_COLUMN: &str = "SELECT sum(a) FROM t WHERE day < 100 AND day <> 1";

#[tokio::test]
async fn variables_population_decisions_and_versions_reach_the_workers() {
    let (lake, cluster, mut client) = Cluster::of_three("--set enable_file_pagecache=false").await;
    let run = |client: &mut Client, sql: &str| {
        cluster.count(["DataCacheWriteBytes", "RemoteReadBytes", "DataCacheReadPeerBytes"], || {
            client.rows(sql);
            assert!(client.readers().len() > 1);
        })
    };
    let column_bytes = 6 * WIDE_ROWS as u64;
    // It reads all partitions, so only footers are kept.
    run(&mut client, "SELECT sum(a) FROM t");
    let [written, remote, shared] = run(&mut client, "SELECT sum(a) FROM t");
    assert!(
        sum(&written) == 0 && (0..3).all(|node| remote[node] + shared[node] > 0),
        "{written:?} {remote:?}"
    );
    client.rows("SET populate_datacache_mode = 'never'");
    assert_eq!(run(&mut client, ONE_COLUMN)[0], [0; 3]);
    client.rows("SET populate_datacache_mode = DEFAULT, enable_datacache_sharing = false");
    let [written, _, shared] = run(&mut client, ONE_COLUMN);
    assert!(sum(&written[1..]) > column_bytes / 2 && sum(&shared) == 0, "{written:?} {shared:?}");
    assert_eq!(run(&mut client, ONE_COLUMN)[1], [0; 3]);
    client.rows("SET enable_scan_datacache = false");
    assert!(sum(&run(&mut client, ONE_COLUMN)[1][1..]) > column_bytes);

    client.rows("SET datafusion.execution.batch_size = 1000");
    let analysed = client.rows("EXPLAIN ANALYZE VERBOSE SELECT sum(id) FROM t").concat();
    assert!(analysed.contains("output_batches=144,") && client.readers().len() == 3, "{analysed}");
    client.rows("SET enable_distributed_query = false");
    assert_eq!(client.rows("SELECT @@enable_distributed_query"), ["false"]);
    client.rows(ONE_COLUMN);
    assert!(client.readers().is_empty());
    client.assert_refused("SET enable_distributed_query = 'maybe'", "true or false");

    // The coordinator plans with the versions that it listed. Workers find them gone, and it lists again.
    let mut client = cluster.nodes[0].client();
    for day in 1..=DAYS {
        lake.put(&format!("t/day={day}/a"), parquet(["id", "a", "b"].map(|name| (name, numbers([1, 2])))));
    }
    assert_eq!(client.rows("SELECT sum(b) FROM t"), [(3 * DAYS).to_string()]);
    assert_eq!(client.readers().len(), 3);
}

#[tokio::test]
async fn a_profile_adds_up_the_nodes_and_cache_select_warms_those_that_will_read() {
    const FILES: usize = 48;
    let (lake, cluster, mut client) = Cluster::of_three("--set enable_file_pagecache=false").await;
    (0..FILES).for_each(|number| lake.put(&format!("many/{number}"), wide()));
    client.define("many", "PARQUET", "");
    let [fetched] = cluster.count(["OriginBytes"], || drop(client.rows("CACHE SELECT a FROM many")));
    assert!(fetched.iter().all(|&bytes| bytes * 20 > sum(&fetched)), "{fetched:?}");
    client.rows("EXPLAIN SELECT sum(a) FROM many");

    let names = ["BytesRead", "DataCacheReadBytes", "OriginBytes"];
    let [read, local, fetched] = cluster.count(names, || drop(client.rows("SELECT sum(a) FROM many")));
    // Splits that went anywhere would find a third of their bytes there.
    assert!(sum(&fetched) == 0 && sum(&local) * 10 > sum(&read) * 6, "{read:?} {local:?} {fetched:?}");

    let profile = client.rows("SHOW PROFILE");
    let figures: HashMap<_, _> =
        profile.iter().filter_map(|line| line.trim().strip_prefix("- ")?.split_once(": ")).collect();
    let shown = |bytes: u64| match bytes as f64 / 1024.0 {
        kilobytes if kilobytes < 1024.0 => format!("{kilobytes:.3} KB"),
        kilobytes => format!("{:.3} MB", kilobytes / 1024.0),
    };
    assert_eq!(figures["BytesRead"], shown(sum(&read)));
    assert_eq!(figures["__MAX_OF_BytesRead"], shown(*read.iter().max().unwrap()));
    assert_eq!(figures["__MIN_OF_BytesRead"], shown(*read.iter().min().unwrap()));
    for (node, &bytes) in cluster.nodes.iter().zip(&read) {
        assert!(
            profile.concat().contains(&format!("node {}: BytesRead={}", node.id(), shown(bytes))),
            "{profile:#?}"
        );
    }

    let analysed = client.rows("EXPLAIN ANALYZE SELECT day, sum(id) FROM t GROUP BY day");
    let scan = analysed.iter().find(|line| line.contains("table=") && line.contains("metrics=")).unwrap();
    assert!(scan.contains("output_rows=144.0 K"), "{analysed:#?}");
    assert!(
        analysed.concat().contains("NetworkShuffleExec") && analysed.concat().contains("__MAX_OF_BytesRead")
    );
    assert!(
        client.rows("EXPLAIN ANALYZE VERBOSE SELECT sum(id) FROM t").concat().contains("row_groups_pruned")
    );
}

#[tokio::test]
async fn warm_columns_are_read_from_their_owners_without_the_holes_between_them() {
    let (lake, cluster, mut client) = Cluster::of_three("--set enable_file_pagecache=false").await;
    (0..48).for_each(|number| lake.put(&format!("many/{number}"), wide()));
    client.define("many", "PARQUET", "");
    client.rows("CACHE SELECT a FROM many");
    client.rows("SET enable_distributed_query = false");
    let names = ["DataCacheReadPeerBytes", "OriginBytes"];
    let [shared, fetched] = cluster.count(names, || drop(client.rows("SELECT sum(a) FROM many")));
    assert!(shared[0] > 0 && sum(&fetched) == 0, "{shared:?} {fetched:?}");
}

#[tokio::test]
async fn settings_are_shown_and_changed_on_every_node() {
    let (_lake, cluster, mut client) = Cluster::of_three("").await;
    let values = |client: &mut Client| {
        let value = |node: &Node| {
            let filter = format!("NAME = 'serve_stale_seconds' AND BE_ID = {}", node.id());
            client.rows(&format!("SELECT VALUE FROM information_schema.be_configs WHERE {filter}")).concat()
        };
        cluster.nodes.iter().map(value).collect::<Vec<_>>()
    };
    let update =
        |value: &str| format!("UPDATE be_configs SET VALUE = '{value}' WHERE NAME = 'serve_stale_seconds'");
    let last = cluster.nodes[2].id();
    client.rows(&format!("{} AND BE_ID = {last}", update("7")));
    assert_eq!(values(&mut client), ["0", "0", "7"]);
    assert!(cluster.nodes[2].admin("GET /api/config/serve_stale_seconds", "").contains("\"7\""));
    client.rows(&update("9"));
    client.assert_refused(&update("soon"), "serve_stale_seconds");
    client.assert_refused(&format!("{} AND BE_ID = {last}", update("soon")), &format!("node {last} refused"));
    client.assert_refused(&format!("{} AND BE_ID = 0", update("1")), "cannot update BE_ID 0");
    assert_eq!(values(&mut cluster.nodes[1].client()), ["9"; 3]);
    let unlock = format!("UPDATE be_configs SET VALUE = 'false' WHERE NAME = 'read_only' AND BE_ID = {last}");
    client.assert_refused(&unlock, "access denied");

    let normal: Vec<_> =
        cluster.ids(&[0, 1, 2]).iter().map(|id| format!("{id},Normal,{}", 64 << 20)).collect();
    assert_eq!(
        client.rows("SELECT BE_ID, STATUS, DISK_QUOTA_BYTES FROM be_datacache_metrics ORDER BY 1"),
        normal
    );
    // The node is shown as unreachable until gossip drops it.
    cluster.nodes[2].process.signal("KILL");
    let status = client.rows(&format!("SELECT STATUS FROM be_datacache_metrics WHERE BE_ID = {last}"));
    assert!(status.iter().all(|status| status == "Unreachable"), "{status:?}");
    client.assert_refused(&format!("{} AND BE_ID = {last}", update("1")), &last.to_string());
}

#[tokio::test]
async fn a_workers_limits_hold_and_nodes_with_another_secret_or_store_get_no_work() {
    let lake = lake().await;
    let mut cluster = Cluster::new(&lake);
    let mut client = cluster.start(&[""; 2]);
    let (sql, answer) = ("SELECT sum(id) FROM t", [(DAYS as i64 * (0..WIDE_ROWS).sum::<i64>()).to_string()]);
    cluster.nodes[1].admin("PUT /api/config/allowed_buckets", "other");
    let [read] = cluster.count(["BytesRead"], || {
        assert_eq!(client.rows(sql), answer);
    });
    assert_eq!(read[1], 0);
    cluster.nodes[0].await_log("access denied to s3://lake/t/");
    cluster.nodes[1].admin("PUT /api/config/allowed_buckets", "");

    let stranger = Node::start(
        cluster.member("stranger", "").env("LAKECACHE_CLUSTER_SECRET", "some other secret altogether"),
    );
    cluster.nodes[0].await_log("refused a node, because it has another secret");
    let mut outsider = stranger.client();
    outsider.rows(DEFINE);
    let [read, served] =
        cluster.count(["BytesRead", "PeerServedBytes"], || assert_eq!(outsider.rows(sql), answer));
    assert_eq!((sum(&read), sum(&served), outsider.readers().len()), (0, 0, 0));
    assert_eq!(client.rows("SELECT count(*) FROM be_datacache_metrics"), ["2"]);

    std::fs::create_dir(cluster.site.path("empty")).unwrap();
    cluster.nodes.push(Node::start(&mut cluster.member("astray", "--mount lake=empty")));
    cluster.await_workers(&mut client, &[0, 1, 2]);
    assert_eq!(client.rows(sql), answer);
    assert_eq!(client.readers(), cluster.ids(&[0, 1]));
}
