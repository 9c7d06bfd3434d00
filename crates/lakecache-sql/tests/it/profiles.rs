//! `SHOW PROFILE` and `EXPLAIN ANALYZE`.

use std::collections::HashMap;

use lakecache_sql::lakecache::Counter;

use crate::lake::{Lake, rows};

/// The figures of a profile with one scan.
fn figures(lines: &[String]) -> HashMap<&str, &str> {
    lines.iter().filter_map(|line| line.trim().strip_prefix("- ")?.split_once(": ")).collect()
}

#[tokio::test]
async fn a_profile_has_every_figure_with_its_extremes_even_at_zero() {
    let lake = Lake::new().await.with_tables().await;
    lake.assert_refused("SHOW PROFILE", "no profile").await;
    let analysed = lake.rows("EXPLAIN ANALYZE SELECT sum(a) FROM single").await;
    assert!(analysed.iter().any(|line| line.contains("output_rows=16")), "{analysed:#?}");
    lake.rows("SELECT sum(a) FROM single").await;
    lake.rows("SELECT DATABASE()").await;
    let shown = lake.rows("SHOW PROFILE").await;
    assert_eq!(shown[0], "Query: SELECT sum(a) FROM single");

    let (cold, warm) = (figures(&analysed), figures(&shown));
    let counters = Counter::ALL.iter().filter(|counter| !counter.is_gauge()).map(|counter| counter.name());
    for name in counters.chain([
        "read-ahead-cache.read.hit-bytes",
        "read-ahead-cache.block.fetches",
        "read-ahead-cache.io.count",
    ]) {
        for prefix in ["", "__MAX_OF_", "__MIN_OF_"] {
            let name = format!("{prefix}{name}");
            assert!(cold.contains_key(&*name) && warm.contains_key(&*name), "{name}");
        }
    }
    assert!(
        cold["DataCacheWriteBytes"].ends_with(" KB") && cold["read-ahead-cache.read.hits"] != "0",
        "{cold:?}"
    );
    assert_eq!(
        [warm["RemoteReadBytes"], warm["DataCacheWriteTimer"], warm["OriginRequests"]],
        ["0.000 B", "0ns", "0"]
    );
    assert!(
        warm["BytesRead"].ends_with(" KB") && warm["BytesRead"] == warm["DataCacheReadBytes"],
        "{warm:?}"
    );
}

#[tokio::test]
async fn a_filter_that_keeps_every_page_is_read_ahead_like_none() {
    let mut served = Vec::new();
    for sql in ["SELECT sum(a) FROM single", "SELECT sum(a) FROM single WHERE a > 0"] {
        let lake = Lake::new().await.with_tables().await;
        lake.rows(sql).await;
        served.push(figures(&lake.rows("SHOW PROFILE").await)["read-ahead-cache.read.hit-bytes"].to_owned());
    }
    assert!(served[0].ends_with(" KB") && served[0] == served[1], "{served:?}");
}

#[tokio::test]
async fn the_extremes_are_those_of_the_partitions() {
    let lake = Lake::new().await.with_tables().await;
    lake.rows("SET datafusion.execution.enable_file_stream_work_stealing = false").await;
    lake.rows("SELECT sum(a) FROM t").await;
    let shown = lake.rows("SHOW PROFILE").await;
    let reads =
        ["", "__MAX_OF_", "__MIN_OF_"].map(|prefix| figures(&shown)[&*format!("{prefix}PageCacheMisses")]);
    assert_eq!(reads, ["12", "8", "4"], "three files of four chunks on two partitions");
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_queries_keep_their_own_figures() {
    // Pages are decompressed in the background, and from then on are not read. Whether a scan reads the holes
    // between uncached chunks depends on what others are fetching.
    let settings = [("enable_file_pagecache", "false"), ("populate_datacache_mode", "always")];
    let lake = Lake::with(&settings).await.with_tables().await;
    let profile = async |sql: &str| {
        let session = lake.session.fork();
        rows(&session, sql).await;
        figures(&rows(&session, "SHOW PROFILE").await)["BytesRead"].to_owned()
    };
    let queries = ["SELECT sum(a) FROM t", "SELECT sum(id), sum(a), sum(b) FROM single"];
    let mut alone = Vec::new();
    for sql in queries {
        profile(sql).await;
        alone.push(profile(sql).await);
    }
    assert_ne!(alone[0], alone[1]);
    let together = futures::future::join_all(queries.repeat(3).into_iter().map(profile)).await;
    assert!(together.chunks(2).all(|pair| pair == alone), "{together:?} {alone:?}");
}
