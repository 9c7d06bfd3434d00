//! The cache in someone's own DataFusion context.

use std::sync::Arc;

use lakecache_sql::Session;
use lakecache_sql::datafusion::arrow::array::RecordBatch;
use lakecache_sql::datafusion::prelude::{SessionContext, col, lit};
use lakecache_sql::lakecache::{Cache, Counter, Settings};
use lakecache_testkit::{Fault, Gate, TestOrigin};

use crate::lake::{bucket, numbers, rows, text, wide};

const DEFINE: &str = "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 's3://lake/t/'";

#[tokio::test]
async fn a_context_keeps_its_tables_and_its_own_api_follows_the_rules() {
    let (origin, context, cache) =
        (TestOrigin::start(), SessionContext::new(), Cache::new(Settings::default()).unwrap());
    origin.put("lake/t/a", wide());
    context.register_batch("mine", RecordBatch::try_from_iter([("Id", numbers([3]))]).unwrap()).unwrap();
    let session = Session::builder(cache.clone())
        .with_store("s3://lake", bucket(&origin))
        .attach(&context)
        .await
        .unwrap();
    context.sql(DEFINE).await.unwrap();

    let three = async || {
        let frame = context.table("t").await.unwrap().filter(col("id").eq(lit(3))).unwrap();
        text(&frame.select_columns(&["id"]).unwrap().collect().await.unwrap())
    };
    assert_eq!(three().await, ["3"]);
    cache.flush().await;
    let fetched = cache.stats()[Counter::OriginBytes];
    assert_eq!(three().await, ["3"]);
    assert_eq!(cache.stats()[Counter::OriginBytes], fetched);
    assert_eq!(rows(&session, "SELECT count(*) FROM t JOIN mine USING (id)").await, ["1"]);

    for (sql, populates) in [("SELECT id FROM t", true), ("INSERT INTO t (id) SELECT id FROM t", false)] {
        let plan =
            text(&context.sql(&format!("EXPLAIN {sql}")).await.unwrap().collect().await.unwrap()).concat();
        assert!(plan.contains(&format!("dataCacheOptions={{populate: {populates}}}")), "{plan}");
    }
    context.sql("INSERT INTO t (id) VALUES (3)").await.unwrap().collect().await.unwrap();
    assert_eq!(three().await, ["3", "3"]);
}

#[test]
fn fetches_go_on_while_the_query_threads_are_busy() {
    let (origin, gate) = (TestOrigin::start(), Gate::new());
    origin.put("lake/t/a", wide());
    let io = tokio::runtime::Runtime::new().unwrap();
    let queries = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let settings = Settings::default().with("datacache_block_size", "16K").unwrap();
    let cache = Cache::builder(settings).runtime(io.handle().clone()).build().unwrap();
    let builder = Session::builder(cache.clone())
        .with_store("s3://lake", bucket(&origin))
        .with_io_runtime(io.handle().clone());
    let session = Arc::new(queries.block_on(builder.attach(&SessionContext::new())).unwrap());
    queries.block_on(rows(&session, DEFINE));
    let before = cache.stats()[Counter::OriginBytes];

    origin.inject(Fault::Hold(gate.clone()).on("GET").under("lake/t/a"));
    let query = queries.spawn(async move { rows(&session, "SELECT count(*) FROM t WHERE id % 2 = 0").await });
    queries.block_on(gate.reached(1));
    // From here nothing polls the query's runtime, as if one operator held its only thread.
    gate.open();
    io.block_on(cache.flush());
    assert!(cache.stats()[Counter::OriginBytes] > before);
    assert_eq!(queries.block_on(query).unwrap(), ["8000"]);
}
