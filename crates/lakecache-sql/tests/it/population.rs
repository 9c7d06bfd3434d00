//! The population rules: what `EXPLAIN` says, and what the cache then holds.

use lakecache_sql::lakecache::Counter;

use crate::lake::{Lake, WIDE_ROWS, numbers, parquet, wide};

#[tokio::test]
async fn explain_names_the_rule_that_decided() {
    let lake = Lake::with(&[("warehouse", "s3://lake/warehouse")]).await.with_tables().await;
    lake.put("lone.csv", "id,name\n1,a\n");
    lake.put("texts/a.csv", "id,name\n1,a\n");
    lake.put("narrow/day=1/a", parquet([("id", numbers([1])), ("other", numbers([2]))]));
    lake.put("one.parquet", parquet([("id", numbers([1]))]));
    for (name, kind, key) in [
        ("lone", "CSV", "lone.csv"),
        ("texts", "CSV", "texts"),
        ("narrow", "PARQUET", "narrow"),
        ("one", "PARQUET", "one.parquet"),
    ] {
        lake.define(name, kind, key).await;
    }
    lake.rows("CREATE TABLE native AS SELECT 1 AS id, 2 AS other").await;
    for (mode, sql, populates, reason) in [
        ("auto", "SELECT id FROM t WHERE day = '1'", true, "no rule"),
        ("auto", "INSERT INTO single (id) SELECT id FROM single", false, "rule 1"),
        ("auto", "COPY (SELECT id FROM single) TO 's3://lake/copy.csv'", false, "rule 1"),
        ("auto", "CREATE TABLE other AS SELECT id FROM single", false, "rule 1"),
        ("auto", "ANALYZE TABLE one", false, "rule 1"),
        ("auto", "SELECT id FROM t", false, "rule 2"),
        ("auto", "SELECT id FROM t WHERE day <> '9'", false, "rule 2"),
        ("auto", "SELECT id FROM narrow", true, "no rule"),
        ("auto", "SELECT * FROM t WHERE day = '1'", false, "rule 3"),
        ("auto", "SELECT id, a FROM single WHERE b > 0", false, "rule 3"),
        ("auto", "SELECT * FROM one", true, "no rule"),
        ("auto", "SELECT id FROM lone", false, "rule 4"),
        ("auto", "SELECT id FROM texts", true, "no rule"),
        ("auto", "SELECT id FROM native", true, "no rule"),
        ("always", "SELECT * FROM t", true, "always"),
        ("always", "SELECT id FROM lone", true, "always"),
        ("never", "SELECT id FROM single", false, "never"),
    ] {
        lake.rows(&format!("SET populate_datacache_mode = '{mode}'")).await;
        let scan = lake.explain(sql).await;
        assert_eq!(scan["dataCacheOptions"], format!("{{populate: {populates}}}"), "{sql}");
        assert!(scan["populateReason"].contains(reason), "{sql}: {scan:?}");
    }
}

#[tokio::test]
async fn explain_shows_the_table_its_partitions_and_estimates() {
    let lake = Lake::new().await.with_tables().await;
    let scan = lake.explain("SELECT id, a FROM t WHERE day <> '1'").await;
    assert_eq!([&scan["table"], &scan["partitions"], &scan["avgRowSize"]], ["t", "2/3", "16.0"]);
    assert_eq!(scan["cardinality"], (2 * WIDE_ROWS).to_string());
    assert_eq!(lake.explain("SELECT id FROM t WHERE day = '9'").await["partitions"], "0/3");
    assert_eq!(lake.explain("SELECT count(*) FROM t").await["partitions"], "3/3");
}

#[tokio::test]
async fn a_scan_that_may_not_populate_adds_no_block_or_page_but_reads_what_is_cached() {
    let lake = Lake::new().await.with_tables().await;
    let (all, one) = ("SELECT sum(a) FROM t", "SELECT sum(a) FROM t WHERE day = '1'");
    lake.rows("EXPLAIN SELECT a FROM t").await;
    lake.settle().await;
    let written = lake.cache.stats()[Counter::DataCacheWriteBytes];
    let cold = lake.fetched(all).await;
    assert!(cold > 0);
    assert_eq!(lake.fetched(all).await, cold);
    assert_eq!(lake.cache.stats()[Counter::DataCacheWriteBytes], written);
    assert_eq!(lake.cache.stats()[Counter::PageCacheHits], 0);

    assert!(lake.fetched(one).await > 0);
    assert_eq!(lake.fetched(one).await, 0);
    assert_eq!(lake.fetched(all).await, cold / 3 * 2);
}

#[tokio::test]
async fn footers_stay_on_disk_in_every_mode_but_never() {
    for (mode, kept) in [("auto", true), ("never", false)] {
        let lake = Lake::with(&[("populate_datacache_mode", mode)]).await.with_tables().await;
        lake.rows("SELECT count(*), sum(a) FROM t").await;
        let lake = lake.restart(&[]).await;
        let define = "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 's3://lake/t/'";
        assert_eq!(lake.fetched(define).await == 0, kept, "{mode}");
        assert!(lake.fetched("SELECT sum(a) FROM t").await > 0, "{mode}");
    }
}

#[tokio::test]
async fn always_fills_for_any_statement_and_a_disabled_cache_is_not_even_read() {
    let lake = Lake::new().await.with_tables().await;
    lake.rows("SET populate_datacache_mode = always").await;
    lake.rows("ANALYZE TABLE t").await;
    assert_eq!(lake.fetched("SELECT sum(id), sum(a), sum(b) FROM t").await, 0);
    lake.rows("SET enable_scan_datacache = false").await;
    assert!(!lake.requests("SELECT sum(a) FROM t").await.is_empty());
    assert!(lake.explain("SELECT a FROM t").await["populateReason"].contains("enable_scan_datacache"));
}

#[tokio::test]
async fn a_single_text_file_is_never_cached_unasked() {
    let lake = Lake::new().await;
    lake.put("lone.csv", "id,name\n1,a\n");
    lake.define("lone", "CSV", "lone.csv").await;
    lake.rows("SELECT id FROM lone").await;
    assert_eq!(lake.fetched("SELECT id FROM lone").await, 12);
    lake.assert_cached("SELECT id FROM lone", &["1"]).await;
}

#[tokio::test]
async fn a_cold_scan_of_many_files_prefetches_the_columns_that_it_reads_and_no_others() {
    let mut fetched = Vec::new();
    for prefetches in [false, true] {
        let lake = Lake::with(&[("enable_prefetch", &prefetches.to_string())]).await;
        (0..20).for_each(|number| lake.put(&format!("many/{number:02}"), wide()));
        lake.define("many", "PARQUET", "many/").await;
        let sql = "SELECT count(DISTINCT a) FROM many WHERE id >= 4000";
        fetched.push(lake.fetched(sql).await);
        assert_eq!(lake.rows(sql).await, ["12000"]);
        let prefetched = lake.cache.stats()[Counter::PrefetchBytes];
        assert_eq!(prefetched > fetched[0] / 2, prefetches, "{prefetched} of {fetched:?}");
    }
    assert!(fetched[1] <= fetched[0], "{fetched:?}");
}
