//! Three nodes give one node's answers.

use std::sync::Arc;

use lakecache_sql::datafusion::arrow::array::{ArrayRef, BinaryArray, Int64Array, RecordBatch, StringArray};
use lakecache_sql::datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use lakecache_testkit::random_bytes;
use tpchgen::distribution::Distributions;
use tpchgen::text::TextPool;

use super::{Client, Cluster, DAYS, DEFINE, Node, lake, sum};
use crate::lake::{encode, numbers, parquet};
use crate::process::succeed;
use crate::tpch::workload;

fn sorted(mut rows: Vec<String>) -> Vec<String> {
    rows.sort();
    rows
}

/// `docs/cluster.md` has these figures. Run it with `--nocapture` to see them.
#[tokio::test]
async fn every_worker_sees_a_change_in_the_next_statement() {
    let (lake, _cluster, mut client) = Cluster::of_three("--set metadata_ttl_seconds=auto").await;
    client.rows("SET populate_datacache_mode = 'always'");
    for id in 1..=3 {
        (1..=super::DAYS)
            .for_each(|day| lake.put(&format!("t/day={day}/a"), parquet([("id", numbers([0, id]))])));
        assert_eq!(client.rows("SELECT sum(id) FROM t"), [(id * super::DAYS as i64).to_string()]);
        assert!(client.readers().len() > 1);
    }
    lake.origin.inject(lakecache_testkit::Fault::Status(403).under("lake/t/day"));
    client.assert_refused("SELECT sum(id) FROM t", "cannot read s3://lake/t/day");
}

#[tokio::test]
async fn tpch_on_three_nodes_equals_one_nodes_and_the_second_run_is_local() {
    // Pages that are served decompressed would not count as bytes read.
    let (lake, cluster, mut client) = Cluster::of_three("--set enable_file_pagecache=false").await;
    let (folder, single) = (tempfile::tempdir().unwrap(), Node::start(&mut cluster.program("single", "")));
    let text = TextPool::new(1 << 20, Distributions::static_default());
    workload::generate(folder.path(), 0.01, &text, &Default::default());
    let mut alone = single.client();
    for (table, ..) in workload::TABLES {
        let file = std::fs::File::open(folder.path().join(format!("{table}.parquet"))).unwrap();
        let reader = ParquetRecordBatchReaderBuilder::try_new(file).unwrap();
        let rows_in_file = (reader.metadata().file_metadata().num_rows() as usize).div_ceil(9).max(25);
        for (number, rows) in reader.with_batch_size(rows_in_file).build().unwrap().enumerate() {
            lake.put(&format!("{table}/{number}.parquet"), encode(&rows.unwrap(), 4000));
        }
        alone.define(table, "PARQUET", "");
    }
    // Defining a table reads its footers, and with them all of its small files.
    let define = || workload::TABLES.iter().for_each(|(table, ..)| client.define(table, "PARQUET", ""));
    let [fetched] = cluster.count(["OriginBytes"], define);
    assert!(fetched.iter().all(|&bytes| bytes > 0), "{fetched:?}");
    let expected: Vec<_> = (1..=22).map(|number| sorted(alone.rows(&workload::query(number)))).collect();
    assert!(expected.iter().filter(|rows| !rows.is_empty()).count() >= 20);
    let mut run = || {
        for (number, expected) in (1..).zip(&expected) {
            assert_eq!(sorted(client.rows(&workload::query(number))), *expected, "query {number}");
            assert_eq!(client.readers(), cluster.ids(&[0, 1, 2]), "query {number}");
        }
    };
    run();
    lake.origin.take_requests();
    let [read, local] = cluster.count(["BytesRead", "DataCacheReadBytes"], &mut run);
    println!("the second run read {read:?} bytes, of which {local:?} from each node's own cache");
    assert!(read.iter().all(|&bytes| bytes * 10 > sum(&read)) && sum(&local) * 10 >= sum(&read) * 9);
    assert_eq!(lake.origin.take_requests().len(), 0);
}

/// Each of these must run on several nodes.
const DISTRIBUTED: &[&str] = &[
    "SELECT * FROM s",
    "SELECT name, id FROM s WHERE id % 50 = 0 ORDER BY id DESC",
    "SELECT id FROM s ORDER BY name, id LIMIT 7 OFFSET 3",
    "SELECT id FROM s WHERE name = 'nobody'",
    "SELECT count(*) FROM s a JOIN s b ON a.id = b.k",
    "SELECT count(*) FROM (SELECT a.id FROM s a JOIN s b ON a.k = b.k LIMIT 11)",
    "SELECT count(*) FROM (SELECT id FROM s WHERE k > 1 LIMIT 11)",
    "SELECT count(DISTINCT x.id) FROM (SELECT id FROM s WHERE k > 1 LIMIT 5) x JOIN s y ON x.id % 2 = y.id % 2",
    "SELECT count(*) FROM s a JOIN one b ON a.id < b.id",
    "SELECT a.id, b.id FROM one a FULL JOIN s b ON a.id * 300 = b.id",
    "SELECT id FROM one WHERE NOT EXISTS (SELECT 1 FROM s WHERE s.k = one.id)",
    "SELECT k, part, count(DISTINCT name), avg(id), median(id) FROM s GROUP BY ROLLUP (k, part)",
    "SELECT k, name, count(*) FROM s WHERE k = 3 GROUP BY k, name",
    "SELECT id, rank() OVER (PARTITION BY k ORDER BY id), lag(k) OVER (PARTITION BY name ORDER BY id) FROM s",
    "SELECT id, sum(k) OVER (ORDER BY id ROWS 2 PRECEDING) FROM s",
    "SELECT id, count(*) FROM (SELECT id FROM s UNION ALL SELECT id FROM one) GROUP BY id",
    "SELECT k FROM s EXCEPT SELECT id FROM one WHERE id > 2",
    "SELECT s.id, value FROM s JOIN range(5) ON s.id = value * 100",
    "SELECT count(*) FROM s WHERE id > (SELECT avg(id) FROM s)",
    "SELECT unnest(make_array(id, k)) FROM s",
    "WITH RECURSIVE r AS (SELECT 1 AS n UNION ALL SELECT n + 1 FROM r WHERE n < 4) SELECT n, count(*) FROM r JOIN s ON n = k GROUP BY n",
    "SELECT id, label FROM csv",
    "SELECT sum(id), count(*) FROM zipped",
    "SELECT sum(id), count(*) FROM arrays",
    "SELECT count(*), sum(id) FROM striped WHERE id % 7 > 0",
    // The merge waits for one partition, while the others have more ready than a buffer holds.
    "SELECT sum(n), max(data) IS NULL FROM (SELECT row_number() OVER (ORDER BY id) AS n, data FROM striped)",
    "SELECT count(*), sum(id), sum(length(text)) FROM long",
];

/// These may run anywhere.
const OTHERS: &[&str] = &[
    "SELECT id FROM one WHERE id NOT IN (SELECT k FROM s)",
    "SELECT k, array_agg(id ORDER BY id DESC), last_value(name ORDER BY id) FROM s WHERE id % 40 = 0 GROUP BY k",
    "SELECT id FROM s UNION ALL SELECT id FROM one UNION ALL SELECT max(id) + 1 FROM one WHERE id % 2 = 0",
    "SELECT count(*) FROM (SELECT * FROM s LIMIT 250)",
    "SELECT id, lag(k) IGNORE NULLS OVER (PARTITION BY name ORDER BY id) FROM s",
    "SELECT id, sum(id) FILTER (WHERE k > 2) OVER (PARTITION BY name ORDER BY id) FROM s",
    "SELECT id, lead(k) OVER (ORDER BY id), lead(k, 2) OVER (ORDER BY id DESC) FROM s",
    "SELECT id, row_number() OVER (PARTITION BY k, name ORDER BY id) FROM s WHERE k = 3",
    "SELECT array_agg(id ORDER BY id DESC), array_agg(k ORDER BY id) FROM s WHERE id < 9",
    "SELECT k, count(*) FROM (SELECT k FROM s ORDER BY k, id LIMIT 400) GROUP BY k",
    "SELECT count(*) FROM s WHERE id > (SELECT id FROM one WHERE id = 3)",
    "SELECT sum(id), count(*) FROM one WHERE id > 1",
];

#[tokio::test]
async fn every_kind_of_operator_and_file_gives_one_nodes_rows_over_tls() {
    let lake = lake().await;
    let mut cluster = Cluster::new(&lake);
    let issued = rcgen::generate_simple_self_signed(["lakecache".to_owned()]).unwrap();
    let (certificate, key) = (issued.cert.pem(), issued.signing_key.serialize_pem());
    for (name, pem) in [("ca.crt", &certificate), ("tls.crt", &certificate), ("tls.key", &key)] {
        std::fs::write(cluster.site.path(name), pem).unwrap();
    }
    let mut client = cluster.start(&["--set cluster_tls_path=."; 3]);
    cluster.await_workers(&mut client, &[0, 1, 2]);

    for part in 0..6 {
        let ids = || part * 100..part * 100 + 100;
        let k: ArrayRef = Arc::new(ids().map(|id| (id % 9 > 0).then_some(id % 7)).collect::<Int64Array>());
        let name = Arc::new(StringArray::from_iter_values(
            ids().map(|id| format!("a name of some length {}", id % 13)),
        ));
        let rows = RecordBatch::try_from_iter([("id", numbers(ids())), ("k", k), ("name", name)]).unwrap();
        lake.put(&format!("s/part=p{}/{part}.parquet", part % 2), encode(&rows, 30));
        lake.put(&format!("csv/{part}.csv"), format!("id|label;{part}|\"x;y\";1{part}|z;"));
        lake.put(&format!("arrays/{part}.json"), format!(r#"[{{"id": {part}}}, {{"id": 7}}]"#));
        client.rows(&format!(
            "COPY (SELECT value AS id FROM range({part}, 9)) TO 's3://lake/zipped/{part}.json.gz'"
        ));
    }
    lake.put("one/a.parquet", parquet([("id", numbers(0..10))]));
    // Each of these is one file of three stripes.
    let data = Arc::new(BinaryArray::from_iter_values(random_bytes(1, 24_000_000).chunks(2000)));
    lake.put(
        "striped/a.parquet",
        encode(&RecordBatch::try_from_iter([("id", numbers(0..12_000)), ("data", data)]).unwrap(), 500),
    );
    let line = |id| format!("{{\"id\": {id}, \"text\": \"{}\"}}\n", "x".repeat(100_000));
    lake.put("long/a.json", (0..240).map(line).collect::<String>());

    let single = Node::start(&mut cluster.program("single", ""));
    let mut alone = single.client();
    for client in [&mut client, &mut alone] {
        ["s", "one", "striped"].into_iter().for_each(|name| client.define(name, "PARQUET", ""));
        client.rows(
            "CREATE EXTERNAL TABLE csv (id BIGINT, label STRING) STORED AS CSV LOCATION 's3://lake/csv/' \
             OPTIONS ('format.delimiter' '|', 'format.terminator' ';', 'format.has_header' 'true')",
        );
        client.define("arrays", "JSON", "OPTIONS ('format.newline_delimited' 'false')");
        client.define("zipped", "JSON", "");
        client.rows(
            "CREATE EXTERNAL TABLE long (id BIGINT, text STRING) STORED AS JSON LOCATION 's3://lake/long/'",
        );
    }
    let (mut wrong, mut local) = (Vec::new(), Vec::new());
    for sql in DISTRIBUTED.iter().chain(OTHERS) {
        let is_ordered = sql.rsplit(')').next().unwrap().contains("ORDER BY");
        let rows = |client: &mut Client| {
            client.send(sql);
            client.result().map(|rows| if is_ordered { rows } else { sorted(rows) })
        };
        let (actual, expected) = (rows(&mut client), rows(&mut alone));
        if expected.is_err() || actual != expected {
            wrong.push(format!(
                "{sql} gave {:.300}, not {:.300}",
                format!("{actual:?}"),
                format!("{expected:?}")
            ));
        } else if DISTRIBUTED.contains(sql) && client.readers().len() < 2 {
            local.push(sql);
        }
    }
    assert!(wrong.is_empty() && local.is_empty(), "wrong: {wrong:#?}\nnot distributed: {local:#?}");
    client.assert_refused("SELECT count(*) FROM s WHERE id > (SELECT id FROM one)", "more than one row");
    client.assert_refused("SELECT max(id * 9223372036854775807) FROM s", "out of range for BIGINT");

    client.rows("INSERT INTO one SELECT id FROM s");
    assert_eq!(client.readers().len().min(2), 2);
    assert_eq!(client.rows("SELECT count(*), sum(id) FROM one"), ["610,179745"]);
}

#[cfg(feature = "delta")]
#[tokio::test]
async fn deleted_rows_and_renamed_columns_stay_so_on_workers() {
    use serde_json::json;

    use crate::delta::{add, column, deleting, table};

    let (lake, cluster, mut client) = Cluster::of_three("").await;
    let mapping = json!({ "delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "1" });
    let mut actions = table(&[column("id", json!("long"), Some((1, "stored")))], &[], mapping).to_vec();
    let deleted = [0, 4, 5, 6, 7, 13];
    for file in 0..9 {
        lake.put(&format!("d/{file}.parquet"), parquet([("stored", numbers(file * 14..file * 14 + 14))]));
        actions.push(deleting(add(&format!("{file}.parquet"), json!({})), &deleted));
    }
    let log: String = actions.iter().map(|action| format!("{action}\n")).collect();
    lake.put("d/_delta_log/00000000000000000000.json", log);
    client.define("d", "DELTA", "");
    lake.define("d", "DELTA", "d/").await;
    let kept: Vec<_> = (0..126).filter(|id| !deleted.contains(&(id % 14))).map(|id| id.to_string()).collect();
    assert_eq!(client.rows("SELECT id FROM d ORDER BY id"), kept);
    client.rows("SET datafusion.optimizer.repartition_file_min_size = 1");
    for sql in
        ["SELECT count(*), min(id), max(id) FROM d", "SELECT id FROM d WHERE id > 2 ORDER BY id DESC LIMIT 9"]
    {
        assert_eq!(client.rows(sql), lake.rows(sql).await);
        assert_eq!(client.readers(), cluster.ids(&[0, 1, 2]));
    }
}

#[tokio::test]
async fn what_only_the_coordinator_can_read_joins_what_the_workers_do() {
    let lake = lake().await;
    let mut cluster = Cluster::new(&lake);
    for (node, ids) in [("mine", 0..4), ("theirs", 100..104)] {
        std::fs::create_dir(cluster.site.path(node)).unwrap();
        for id in ids {
            let file = cluster.site.path(&format!("{node}/{}.parquet", id % 100));
            std::fs::write(file, parquet([("id", numbers([id]))])).unwrap();
        }
    }
    let mut client = cluster.start(&["--mount own=mine", "--mount own=theirs", ""]);
    cluster.await_workers(&mut client, &[0, 1, 2]);
    client.rows("CREATE EXTERNAL TABLE own STORED AS PARQUET LOCATION 's3://own/'");
    let join = |table: &str| format!("SELECT sum(x.id), count(*) FROM {table} x JOIN t ON x.id = t.id");
    assert_eq!(client.rows(&join("own")), [format!("{},{}", 6 * DAYS, 4 * DAYS)]);
    assert_eq!(client.readers(), cluster.ids(&[0, 1, 2]));
    assert!(
        client.rows(&format!("EXPLAIN {}", join("own"))).concat().contains("[Coordinator] => DataSourceExec")
    );

    #[cfg(feature = "paimon")]
    {
        let writer = crate::paimon::Writer::new(&["id", "part"]).await;
        writer.write("a", &[1, 2], &["one", "two"]).await;
        writer.write("a", &[2, 3], &["newer", "three"]).await;
        writer.upload_as(&lake, "merged").await;
        client.define("merged", "PAIMON", "");
        assert_eq!(client.rows(&join("merged")), [format!("{},{}", 6 * DAYS, 3 * DAYS)]);
        assert_eq!(client.readers(), cluster.ids(&[0, 1, 2]));
    }

    // A script joins the cluster for its own queries, and reads a path of its own.
    let local = "CREATE EXTERNAL TABLE local STORED AS PARQUET LOCATION 'mine/'";
    let mut script = cluster.member("script", "--format csv");
    let printed =
        succeed(script.args(["-c", DEFINE, "-c", local, "-c", &join("local"), "-c", "SHOW PROFILE"]));
    assert!(
        printed.contains(&format!("\n{},{}\n", 6 * DAYS, 4 * DAYS)) && printed.contains("nodes=["),
        "{printed}"
    );
}

#[cfg(feature = "orc")]
#[tokio::test]
async fn orc_files_are_shared_by_stripes_and_pruned_on_workers() {
    use crate::orc::file::{OrcFile, counting};

    let (lake, cluster, mut client) = Cluster::of_three("").await;
    for file in 0..9 {
        let first = file * 8;
        let stripes = OrcFile::new([("_col0", numbers(first..first + 8)), ("_col1", numbers([file; 8]))], 4);
        let statistics = [counting(first..first + 4), counting(first + 4..first + 8)];
        lake.put(&format!("o/part={}/{file}", file % 2), stripes.with_statistics(statistics).bytes());
    }
    client.rows("CREATE EXTERNAL TABLE o (id BIGINT, file INT) STORED AS ORC LOCATION 's3://lake/o/'");
    client.rows("SET datafusion.optimizer.repartition_file_min_size = 1");
    for (sql, expected) in [
        ("SELECT count(*), sum(id), sum(file) FROM o", &["72,2556,288"][..]),
        (
            "SELECT part, sum(id) FROM o WHERE id > 69 OR id < 10 GROUP BY part ORDER BY part",
            &["0,169", "1,17"],
        ),
        ("SELECT id + 1 FROM o WHERE file < 8 ORDER BY id DESC LIMIT 2", &["64", "63"]),
        ("SELECT count(*) FROM o a JOIN o b ON a.id = b.file", &["72"]),
    ] {
        assert_eq!(client.rows(sql), expected, "{sql}");
        assert_eq!(client.readers(), cluster.ids(&[0, 1, 2]), "{sql}");
    }
}
