//! Native tables, views and the warehouse's definitions.

use lakecache_sql::lakecache::Counter;

use crate::lake::{Lake, numbers, parquet, rows};

const WAREHOUSE: &[(&str, &str)] = &[("warehouse", "s3://lake/warehouse")];

fn definitions(lake: &Lake) -> String {
    String::from_utf8(lake.origin.object("lake/warehouse/_definitions.sql").unwrap().to_vec()).unwrap()
}

#[tokio::test]
async fn definitions_and_rows_survive_a_restart() {
    let lake = Lake::with(WAREHOUSE).await;
    lake.put("it's; odd/a", parquet([("id", numbers([7]))]));
    for sql in [
        "CREATE DATABASE Shop",
        "USE shop",
        "CREATE TABLE orders (Id BIGINT NOT NULL, note VARCHAR(9) DEFAULT 'a\\\\b''c', day DATE) ENGINE = OLAP \
         DUPLICATE KEY (id) PARTITION BY (day) DISTRIBUTED BY HASH (id) BUCKETS 4 PROPERTIES (\"replication_num\" = \"1\")",
        "INSERT INTO orders VALUES (1, 'x', '2025-01-01')",
        "CREATE TABLE `odd/../name` AS SELECT id AS Twice, CAST(1.5 AS DECIMAL(4,2)) AS price, now() > '2020-01-01' AS late, \
         named_struct('A', id) AS nested, CAST('2025-01-01 00:00:01' AS DATETIME) AS at FROM orders",
        "CREATE EXTERNAL TABLE outside STORED AS PARQUET LOCATION \"s3://lake/it's; odd/\"",
        "CREATE VIEW both (n) AS SELECT id FROM orders UNION ALL SELECT id FROM outside",
        "CREATE TABLE dropped AS SELECT 1 AS id",
        "DROP TABLE dropped",
    ] {
        lake.rows(sql).await;
    }
    assert_eq!(definitions(&lake).lines().filter(|line| line.starts_with("CREATE ")).count(), 5);

    let lake = lake.restart(WAREHOUSE).await;
    assert_eq!(lake.rows("SHOW FULL TABLES FROM shop LIKE '%t%'").await, ["both,VIEW", "outside,BASE TABLE"]);
    lake.rows("INSERT INTO shop.orders (id) VALUES (2)").await;
    assert_eq!(lake.rows("SELECT * FROM shop.orders ORDER BY id").await, ["1,x,2025-01-01", "2,a\\b'c,NULL"]);
    assert_eq!(
        lake.rows("SELECT * FROM shop.`odd/../name`").await,
        ["1,1.50,true,{A: 1},2025-01-01T00:00:01"]
    );
    assert_eq!(lake.rows("SELECT sum(n) FROM shop.both").await, ["10"]);
    assert_eq!(lake.rows("DESCRIBE shop.orders").await[0], "Id,BIGINT,NO,,NULL,");
    assert_eq!(lake.explain("SELECT id FROM shop.orders WHERE day IS NULL").await["partitions"], "1/2");
    assert_eq!(
        lake.rows("SELECT count(*) FROM information_schema.columns WHERE table_name = 'outside'").await,
        ["1"]
    );
}

#[tokio::test]
async fn dropping_removes_a_native_tables_files_and_no_others() {
    let lake = Lake::with(WAREHOUSE).await;
    lake.put("outside/a", parquet([("id", numbers([7]))]));
    lake.define("outside", "PARQUET", "outside/").await;
    lake.rows("CREATE TABLE t AS SELECT * FROM outside").await;
    let file =
        lake.origin.requests().into_iter().find(|request| request.path.ends_with(".parquet")).unwrap().path;
    assert!(lake.origin.object(&file).is_some());
    lake.assert_refused("CREATE TABLE t (id INT)", "already exists").await;
    lake.assert_refused("CREATE OR REPLACE VIEW t AS SELECT 1", "native table").await;
    lake.assert_refused("DROP DATABASE public", "not empty").await;
    lake.rows("CREATE TABLE IF NOT EXISTS t (other INT)").await;
    for sql in ["DROP TABLE t", "DROP TABLE outside", "DROP TABLE IF EXISTS t"] {
        lake.rows(sql).await;
    }
    assert!(lake.origin.object(&file).is_none() && lake.origin.object("lake/outside/a").is_some());
    lake.assert_refused("DROP TABLE t", "not found").await;
}

#[tokio::test]
async fn a_failed_or_refused_definition_leaves_nothing() {
    let lake = Lake::with(WAREHOUSE).await;
    for (sql, cause) in [
        ("CREATE TABLE t AS SELECT 9223372036854775803 + value AS n FROM range(9)", "out of range"),
        ("CREATE TABLE t (id INT) PRIMARY KEY (id)", "PRIMARY KEY"),
        ("CREATE TABLE t (id INT, ID INT)", "two columns"),
        ("CREATE TABLE t (id INT) PARTITION BY (day)", "day"),
        ("CREATE TABLE t (id INT) LOCATION 'elsewhere/'", "LOCATION"),
        ("CREATE TABLE nowhere.t (id INT)", "nowhere"),
        ("CREATE VIEW t AS SELECT * FROM missing", "missing"),
    ] {
        lake.assert_refused(sql, cause).await;
    }
    lake.cache.set("read_only", "true").unwrap();
    lake.assert_refused("CREATE TABLE t (id INT)", "read_only").await;
    lake.assert_refused("COPY (SELECT 1) TO 's3://lake/out.csv'", "read_only").await;
    assert!(lake.rows("SHOW TABLES").await.is_empty());
    assert!(lake.origin.requests().iter().all(|request| request.method != "PUT"));
    Lake::new().await.assert_refused("CREATE TABLE t (id INT)", "warehouse").await;
}

#[tokio::test]
async fn definitions_that_cannot_be_used_stop_no_start_and_are_kept() {
    let lake = Lake::with(WAREHOUSE).await;
    lake.put("gone/a", parquet([("id", numbers([7]))]));
    lake.define("gone", "PARQUET", "gone/").await;
    lake.origin.delete("lake/gone/a");
    lake.put("warehouse/_definitions.sql", definitions(&lake) + "CREATE NONSENSE;\n");
    let lake = lake.restart(WAREHOUSE).await;
    lake.assert_refused("SELECT * FROM gone", "s3://lake/gone/").await;

    lake.put("warehouse/_definitions.sql", definitions(&lake) + "CREATE VIEW public.theirs AS SELECT 1;\n");
    lake.rows("CREATE VIEW ours AS SELECT 2").await;
    lake.assert_refused("CREATE VIEW theirs AS SELECT 3", "another process").await;
    assert!(
        ["NONSENSE", "theirs AS SELECT 1", "`gone`", "`ours`"]
            .iter()
            .all(|kept| definitions(&lake).contains(kept))
    );
    lake.put("gone/a", parquet([("id", numbers([8]))]));
    lake.rows("REFRESH EXTERNAL TABLE gone").await;
    assert_eq!(rows(&lake.session.fork(), "SELECT * FROM gone").await, ["8"]);
}

#[tokio::test]
async fn no_definition_changes_the_meaning_of_those_around_it() {
    let lake = Lake::with(WAREHOUSE).await;
    lake.put(
        "warehouse/_definitions.sql",
        "\u{feff}-- By hand.\r\nCREATE VIEW a AS SELECT 1 -- One.\r\n;\r\n",
    );
    lake.assert_refused("CREATE VIEW b AS SELECT 1 --/**/1", "write it another way").await;
    lake.assert_refused("CREATE VIEW b AS SELECT 1 /*! ; CREATE DATABASE c */", "several").await;
    lake.rows("CREATE VIEW b AS SELECT N'it''s; -- \\\\' AS text").await;
    let lake = lake.restart(WAREHOUSE).await;
    assert_eq!(lake.rows("SELECT * FROM a, b").await, ["1,it's; -- \\"]);

    let unended = definitions(&lake) + "CREATE VIEW c AS SELECT 'open";
    lake.put("warehouse/_definitions.sql", unended.clone());
    lake.assert_refused("CREATE VIEW d AS SELECT 1", "statement 3 has a quote").await;
    assert_eq!(definitions(&lake), unended);
}

#[tokio::test]
async fn nodes_that_share_a_directory_lose_none_of_each_others_definitions() {
    let folder = tempfile::tempdir().unwrap();
    let settings = [("warehouse", folder.path().to_str().unwrap())];
    let define = async |prefix: &str| {
        let lake = Lake::with(&settings).await;
        for number in 0..10 {
            lake.rows(&format!("CREATE VIEW {prefix}{number} AS SELECT 1")).await;
        }
    };
    tokio::join!(define("a"), define("b"));
    assert_eq!(Lake::with(&settings).await.rows("SHOW TABLES").await.len(), 20);
}

#[tokio::test]
async fn a_local_table_uses_the_page_cache_and_one_on_object_storage_the_disk_too() {
    let folder = tempfile::tempdir().unwrap();
    for (warehouse, uses_disk) in [(folder.path().to_str().unwrap(), false), ("s3://lake/warehouse", true)] {
        let lake = Lake::with(&[("warehouse", warehouse), ("enable_fill_on_write", "false")]).await;
        lake.rows(
            "CREATE TABLE t AS SELECT value AS id, value * 7919 * 7919 * 7919 AS other FROM range(100000)",
        )
        .await;
        lake.rows("EXPLAIN SELECT id FROM t").await;
        lake.settle().await;
        let before = lake.cache.stats()[Counter::DataCacheWriteBytes];
        assert!(lake.fetched("SELECT sum(id) FROM t").await > 0);
        assert_eq!(lake.fetched("SELECT sum(id) FROM t").await, 0, "{warehouse}");
        assert!(lake.cache.stats()[Counter::PageCacheHits] > 0, "{warehouse}");
        assert_eq!(lake.cache.stats()[Counter::DataCacheWriteBytes] > before, uses_disk);
    }
}

#[tokio::test]
async fn a_view_that_comes_to_use_itself_is_an_error() {
    let lake = Lake::new().await;
    lake.rows("CREATE VIEW a AS SELECT 1 AS n").await;
    lake.rows("CREATE VIEW b AS SELECT * FROM a").await;
    lake.rows("CREATE OR REPLACE VIEW a AS SELECT * FROM b").await;
    lake.assert_refused("SELECT * FROM a", "uses itself").await;
}
