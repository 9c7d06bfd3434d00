//! The 22 TPC-H answers equal stock DataFusion's.

#[path = "../../benches/tpch/workload.rs"]
pub mod workload;

use lakecache_sql::datafusion::parquet::basic::Compression;
use lakecache_sql::datafusion::parquet::file::properties::WriterProperties;
use lakecache_sql::datafusion::prelude::SessionContext;
use lakecache_sql::lakecache::Counter;
use tpchgen::distribution::Distributions;
use tpchgen::text::TextPool;

use crate::lake::Lake;

#[tokio::test]
async fn every_answer_equals_stock_datafusions_cold_and_warm() {
    let (folder, lake, stock) = (tempfile::tempdir().unwrap(), Lake::new().await, SessionContext::new());
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_max_row_group_row_count(Some(8000));
    workload::generate(
        folder.path(),
        0.01,
        &TextPool::new(1 << 20, Distributions::static_default()),
        &properties.build(),
    );
    lake.upload(folder.path(), "tpch");
    lake.rows("SET datafusion.optimizer.repartition_file_min_size = 100000").await;
    for (table, ..) in workload::TABLES {
        let file = folder.path().join(format!("{table}.parquet"));
        stock.register_parquet(table, file.to_str().unwrap(), Default::default()).await.unwrap();
        lake.define(table, "PARQUET", &format!("tpch/{table}.parquet")).await;
    }
    let (store, mut answered) = (
        lakecache_sql::lakecache::CachedStore::new(
            &lake.cache,
            "s3://lake",
            crate::lake::bucket(&lake.origin),
        ),
        0,
    );
    for number in 1..=22 {
        let sql = workload::query(number);
        let expected = workload::answer(&stock.sql(&sql).await.unwrap().collect().await.unwrap());
        answered += usize::from(!expected.is_empty());
        store.evict("").await.unwrap();
        for run in ["cold", "warm"] {
            let before = lake.cache.stats()[Counter::OriginBytes];
            let batches = lake.session.sql(&sql).await.unwrap().collect().await.unwrap();
            let found = workload::answer(&batches);
            assert!(workload::agree(&found, &expected), "query {number}, {run}: {found:?} for {expected:?}");
            lake.settle().await;
            assert!(
                run == "warm" || lake.cache.stats()[Counter::OriginBytes] > before,
                "query {number} was not cold"
            );
        }
    }
    assert!(answered >= 20, "only {answered} queries have rows at this scale");
    assert!(lake.cache.stats()[Counter::PageCacheHits] > 0);
}
