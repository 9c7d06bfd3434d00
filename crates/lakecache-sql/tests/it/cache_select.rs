//! `CACHE SELECT`.

use crate::lake::{Lake, wide};

#[tokio::test]
async fn it_loads_the_columns_of_the_chosen_partitions_whatever_the_rules() {
    let lake = Lake::with(&[("populate_datacache_mode", "never")]).await.with_tables().await;
    let batches =
        lake.session.sql("CACHE SELECT id FROM t WHERE day < '3'").await.unwrap().collect().await.unwrap();
    let schema = batches[0].schema();
    let names: Vec<_> = schema.fields().iter().map(|field| field.name()).collect();
    assert_eq!(names, ["READ_CACHE_SIZE", "WRITE_CACHE_SIZE", "AVG_WRITE_CACHE_TIME", "TOTAL_CACHE_USAGE"]);
    let first = crate::lake::text(&batches).remove(0);
    let written = first.split(',').nth(1).unwrap();
    assert!(first.starts_with("0.000 B,") && written.ends_with(" KB") && first.ends_with('%'), "{first}");
    let again = lake.rows("CACHE SELECT id FROM t WHERE day < '3'").await.remove(0);
    assert!(again.starts_with(&format!("{written},0.000 B,")), "{again}");

    let lake = lake.restart(&[("populate_datacache_mode", "never")]).await;
    lake.define("t", "PARQUET", "t/").await;
    assert_eq!(lake.fetched("SELECT sum(id) FROM t WHERE day < '3' AND id > 5").await, 0);
    assert!(lake.fetched("SELECT sum(b) FROM t WHERE day = '1'").await > 0);
    assert!(lake.fetched("SELECT sum(id) FROM t WHERE day = '3'").await > 0);
}

#[tokio::test]
async fn it_skips_row_groups_and_decodes_nothing() {
    let lake = Lake::new().await;
    let mut damaged = wide().to_vec();
    damaged[4..2000].fill(0xff);
    lake.put("t/a", damaged);
    lake.define("t", "PARQUET", "t/").await;
    let first_group = lake.fetched("CACHE SELECT * FROM t WHERE id < 10").await;
    assert!(first_group > 0 && first_group < wide().len() as u64 / 3, "{first_group}");
}

#[tokio::test]
async fn pinned_data_outlasts_a_scan_that_would_evict_it() {
    let settings = [
        ("disable_storage_page_cache", "true"),
        ("datacache_disk_size", "4M"),
        ("datacache_eviction_policy", "lru"),
    ];
    let lake = Lake::with(&settings).await.with_tables().await;
    (0..20).for_each(|file| lake.put(&format!("flood/{file}"), wide()));
    lake.define("flood", "PARQUET", "flood/").await;
    let pin = r#"CACHE SELECT a FROM single PROPERTIES("priority"="1", "ttl"="PT1H", "verbose"="true")"#;
    let report = lake.rows(pin).await.remove(0);
    assert!(report.starts_with("10001,") && report.ends_with(" KB"), "{report}");
    lake.rows("CACHE SELECT a FROM t WHERE day = '1'").await;
    lake.rows("SET populate_datacache_mode = 'always', enable_datacache_async_populate_mode = false").await;
    lake.rows("SELECT sum(id), sum(a), sum(b) FROM flood").await;
    assert_eq!(lake.fetched("SELECT sum(a) FROM single").await, 0);
    assert!(lake.fetched("SELECT sum(a) FROM t WHERE day = '1'").await > 0);
}

#[tokio::test]
async fn wrong_forms_and_properties_are_refused() {
    let lake = Lake::new().await.with_tables().await;
    for (rest, cause) in [
        (r#"id FROM t PROPERTIES("priority"="1")"#, "needs a \"ttl\""),
        (r#"id FROM t PROPERTIES("priority"="1", "ttl"="PT0M")"#, "needs a \"ttl\""),
        (r#"id FROM t PROPERTIES("priority"="1", "ttl"="1h")"#, "ISO 8601"),
        (r#"id FROM t PROPERTIES("priority"="1", "ttl"="P1M")"#, "ISO 8601"),
        (r#"id FROM t PROPERTIES("priority"="2")"#, "\"2\""),
        (r#"id FROM t PROPERTIES("colour"="red")"#, "colour"),
        ("t.id FROM t JOIN single USING (a)", "one external or native table"),
        ("1", "one external or native table"),
    ] {
        lake.assert_refused(&format!("CACHE SELECT {rest}"), cause).await;
    }
    let small = Lake::with(&[("block_cache_enable", "false"), ("datacache_mem_size", "256K")])
        .await
        .with_tables()
        .await;
    small.assert_refused("CACHE SELECT * FROM t", "does not fit").await;
}

#[tokio::test]
async fn cached_tables_are_shown_and_one_is_evicted() {
    let lake = Lake::new().await.with_tables().await;
    lake.put("t2/a", crate::lake::wide());
    lake.define("t2", "PARQUET", "t2").await;
    lake.rows("CREATE OR REPLACE EXTERNAL TABLE t STORED AS PARQUET LOCATION 's3://lake/t'").await;
    for table in ["t", "t2"] {
        lake.rows(&format!("CACHE SELECT * FROM {table}")).await;
    }
    lake.settle().await;
    let shown = lake.rows("SHOW CACHED TABLES LIKE 'public.t%'").await;
    assert!(
        shown[0].starts_with("public.t,lake/t/,3,") && shown[1].starts_with("public.t2,lake/t2/,1,"),
        "{shown:?}"
    );
    let disk_bytes: usize = shown[0].split(',').nth(3).unwrap().parse().unwrap();
    assert!(disk_bytes >= 3 * crate::lake::wide().len());

    assert!(lake.rows("UNCACHE TABLE t").await[0].starts_with("3,"));
    assert_eq!(lake.rows("SHOW CACHED TABLES LIKE 'public.t%'").await, shown[1..]);
    assert!(lake.fetched("SELECT sum(a) FROM t").await > 0);
    lake.assert_refused("UNCACHE TABLE missing", "not found").await;
}
