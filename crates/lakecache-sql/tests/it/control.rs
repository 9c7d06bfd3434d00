//! Variables, the node's tables, statistics and MySQL's way with quotes.

use lakecache_sql::lakecache::Counter;

use crate::lake::{Lake, rows};

#[tokio::test]
async fn a_variable_is_the_sessions_own_until_it_is_set_globally() {
    let lake = Lake::new().await;
    let (other, show) = (lake.session.fork(), "SHOW VARIABLES LIKE 'POPULATE%'");
    lake.rows("SET populate_datacache_mode = \"NEVER\", @@session.enable_file_pagecache = 0").await;
    assert_eq!(lake.rows(show).await, ["populate_datacache_mode,never"]);
    assert_eq!(
        lake.rows("SELECT @@enable_file_pagecache, @@global.enable_file_pagecache").await,
        ["false,true"]
    );
    assert_eq!(rows(&other, show).await, ["populate_datacache_mode,auto"]);
    lake.rows("SET GLOBAL populate_datacache_mode = always").await;
    assert_eq!(rows(&other, show).await, ["populate_datacache_mode,always"]);
    assert_eq!(lake.rows(show).await, ["populate_datacache_mode,always"]);
    assert!(lake.rows("SHOW VARIABLES").await.contains(&"enable_datacache_io_adaptor,true".to_owned()));
    for (sql, cause) in [
        ("SET populate_datacache_mode = 'sometimes'", "populate_datacache_mode"),
        ("SET enable_scan_datacach = true", "did you mean enable_scan_datacache"),
        ("SET datacache_mem_size = '1G'", "SET GLOBAL"),
        ("SET GLOBAL datacache_block_size = '1M'", "restart"),
        ("SET NAMES latin1", "utf8mb4"),
        ("SELECT @@nothing", "@@nothing"),
    ] {
        lake.assert_refused(sql, cause).await;
    }
}

#[tokio::test]
async fn be_configs_shows_and_changes_the_running_cache() {
    let lake = Lake::new().await;
    lake.rows(r#"UPDATE be_configs SET VALUE="48M" WHERE NAME="datacache_mem_size" AND BE_ID=10001"#).await;
    assert_eq!(lake.cache.stats()[Counter::MemQuotaBytes], 48 << 20);
    let row = lake.rows("SELECT be_id, `VALUE`, `default`, Mutable FROM information_schema.be_configs WHERE NAME = 'datacache_mem_size'").await;
    assert_eq!(row, ["10001,48M,20%,true"]);
    assert_eq!(
        lake.rows("SELECT count(*) FROM be_configs").await,
        [lake.cache.settings().list().len().to_string()]
    );
    for (rest, cause) in [
        ("VALUE='1G'", "must name one setting"),
        ("VALUE='1G' WHERE BE_ID=10001", "must name one setting"),
        ("VALUE='1G' WHERE NAME='datacache_mem_size' OR 1=1", "found OR"),
        ("VALUE='1G' WHERE NAME='datacache_mem_size' AND BE_ID=10005", "10005"),
        ("VALUE='1G' WHERE NAME='no_such_setting'", "no_such_setting"),
        ("VALUE='lots' WHERE NAME='datacache_mem_size'", "lots"),
        ("NAME='x' WHERE NAME='datacache_mem_size'", "only the VALUE"),
    ] {
        lake.assert_refused(&format!("UPDATE be_configs SET {rest}"), cause).await;
    }
    assert_eq!(lake.cache.stats()[Counter::MemQuotaBytes], 48 << 20);
}

#[tokio::test]
async fn be_datacache_metrics_follows_the_cache() {
    let lake = Lake::new().await.with_tables().await;
    lake.settle().await;
    let sql = "SELECT BE_ID, STATUS, DISK_QUOTA_BYTES, DISK_USED_BYTES > 0, MEM_QUOTA_BYTES, MEM_USED_BYTES > 0, \
               META_USED_BYTES > 0, DIR_SPACES LIKE '%\"quota_bytes\":268435456%' FROM information_schema.be_datacache_metrics";
    assert_eq!(lake.rows(sql).await, ["10001,Normal,268435456,true,134217728,true,true,true"]);
}

#[tokio::test]
async fn analyze_gathers_statistics_that_plans_then_use() {
    let lake = Lake::new().await;
    let lines: String =
        (0..1000).map(|id| format!("{id},{},1.5,true\n", ["", "abc", "defgh"][id % 3])).collect();
    lake.put("t/a.csv", format!("id,name,price,sold\n{lines}"));
    lake.define("t", "CSV", "t/").await;
    assert_ne!(lake.explain("SELECT id FROM t").await["cardinality"], "1000");
    assert_eq!(lake.rows("ANALYZE TABLE t").await, ["t,analyze,status,OK"]);
    assert_eq!(lake.explain("SELECT id FROM t").await["cardinality"], "1000");
    let stats = lake.rows("SHOW STATS t").await;
    assert!(stats[1].starts_with("name,1000,334,2,") && stats[2].starts_with("price,1000,0,1,"), "{stats:?}");
}

#[tokio::test]
async fn quotes_comments_and_names_are_mysqls() {
    let lake = Lake::new().await;
    for (sql, row) in [
        (r#"SELECT "a""b", 'c\'d;', "e\nf" # ;comment"#, "a\"b,c'd;,e\nf"),
        ("/* ; */ SELECT `A b` FROM (SELECT 1 AS `a B`) -- ;\n;", "1"),
        ("SELECT 1, 1, CAST('2025-01-02 03:04:05' AS DATETIME)", "1,1,2025-01-02T03:04:05"),
        (
            "WITH RECURSIVE r AS (SELECT 1 AS N UNION ALL SELECT n + 1 FROM r WHERE n < 3) SELECT sum(n) FROM r",
            "6",
        ),
    ] {
        assert_eq!(lake.rows(sql).await, [row]);
    }
    lake.rows("COPY (SELECT named_struct('ZipCode', 7) AS Address) TO 's3://lake/nested.parquet'").await;
    lake.define("nested", "PARQUET", "nested.parquet").await;
    assert_eq!(lake.rows("SELECT address.zipcode, n.ADDRESS.ZIPCODE FROM nested n").await, ["7,7"]);
    lake.assert_refused("SELECT 1; SELECT 2", "one statement").await;
}
