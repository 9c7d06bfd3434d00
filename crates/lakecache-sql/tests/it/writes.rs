//! What an `INSERT` leaves behind, however it ends.

use futures::TryStreamExt;
use lakecache_testkit::{Fault, Gate};

use crate::lake::{Lake, bucket};

const DEFINE: &str = "CREATE EXTERNAL TABLE t (id BIGINT, part STRING) STORED AS CSV PARTITIONED BY (part) LOCATION 's3://lake/t/' \
    OPTIONS ('format.allow_empty' 'true')";
const THREE_FILES: &str = "INSERT INTO t VALUES (1, '1'), (2, '2'), (3, '3')";
const COUNT: &str = "SELECT count(*) FROM t";

async fn empty_table() -> Lake {
    let lake = Lake::new().await;
    lake.rows(DEFINE).await;
    lake
}

async fn objects(lake: &Lake) -> usize {
    bucket(&lake.origin).list(None).try_collect::<Vec<_>>().await.unwrap().len()
}

#[tokio::test]
async fn inserted_files_are_cached_unless_the_session_never_populates() {
    for (mode, is_cached) in [("auto", true), ("never", false)] {
        let lake = empty_table().await;
        lake.rows(&format!("SET populate_datacache_mode = '{mode}'")).await;
        lake.rows(THREE_FILES).await;
        assert_eq!(lake.fetched("SELECT sum(id) FROM t").await == 0, is_cached, "{mode}");
        assert_eq!(lake.rows("SELECT sum(id) FROM t").await, ["6"]);
    }
}

#[tokio::test]
async fn a_failed_insert_leaves_no_file() {
    let lake = empty_table().await;
    lake.origin.inject(Fault::Status(403).on("PUT").under("lake/t/part=69/"));
    lake.assert_refused("INSERT INTO t SELECT value, value FROM range(70)", "s3://lake/t/part=69/").await;
    assert!(lake.origin.requests().iter().any(|request| request.path.contains("part=1/")));
    assert_eq!(objects(&lake).await, 0);
    lake.origin.heal();
    lake.rows("INSERT INTO t SELECT value, value FROM range(70)").await;
    assert_eq!(lake.rows("SELECT count(*), sum(id) FROM t WHERE id = part").await, ["70,2415"]);
    assert_eq!(objects(&lake).await, 70);
}

#[tokio::test]
async fn rows_show_together_and_a_cancelled_insert_removes_the_file_that_was_on_its_way() {
    let (lake, upload, deletes) = (empty_table().await, Gate::new(), Gate::new());
    lake.origin.inject(Fault::Hold(upload.clone()).on("PUT").under("lake/t/part=2/"));
    lake.origin.inject(Fault::HoldReply(deletes.clone()).on("POST"));
    deletes.open();
    let meanwhile = async {
        upload.reached(1).await;
        assert_eq!(objects(&lake).await, 2, "the first file and the marker");
        lake.rows(COUNT).await
    };
    tokio::select! {
        _ = lake.rows(THREE_FILES) => panic!("it passed the gate"),
        count = meanwhile => assert_eq!(count, ["0"]),
    }
    assert_eq!(lake.rows(COUNT).await, ["0"]);
    upload.open();
    deletes.reached(3).await;
    assert_eq!(objects(&lake).await, 0);
}

#[tokio::test]
async fn files_that_cannot_be_removed_never_count() {
    let lake = empty_table().await;
    lake.origin.inject(Fault::Status(403).on("POST"));
    lake.origin.inject(Fault::Status(403).on("PUT").under("lake/t/part=3/").times(1));
    lake.assert_refused(THREE_FILES, "which scans skip").await;
    assert_eq!(objects(&lake).await, 3);
    let lake = lake.restart(&[]).await;
    lake.rows(DEFINE).await;
    assert_eq!(lake.rows(COUNT).await, ["0"]);
    lake.rows(THREE_FILES).await;
    assert_eq!(lake.rows(COUNT).await, ["3"]);
}

#[tokio::test]
async fn a_failed_upload_is_aborted_and_leaves_the_old_file() {
    let lake = Lake::new().await;
    lake.put("out.csv", "old");
    lake.rows("SET datafusion.execution.batch_size = 1, datafusion.execution.target_partitions = 1").await;
    let sql = "COPY (SELECT lpad('', 5000000, 'x') AS wide, 9223372036854775806 + value FROM range(3)) TO 's3://lake/out.csv'";
    lake.assert_refused(sql, "out of range").await;
    let requests = lake.origin.requests();
    assert!(
        requests.iter().any(|request| request.method == "DELETE" && request.parameter("uploadId").is_some())
    );
    assert_eq!(lake.origin.object("lake/out.csv").unwrap(), "old");
}

#[tokio::test]
async fn values_read_back_as_they_were_typed() {
    let lake = Lake::with(&[("warehouse", "s3://lake/warehouse")]).await;
    lake.rows("CREATE TABLE t (n INT, Amount DECIMAL(38, 18), part STRING) PARTITION BY (part)").await;
    lake.rows("INSERT INTO t VALUES (1, 1.1, '__HIVE_DEFAULT_PARTITION__'), (2, .5, NULL), (3, 2e3, '')")
        .await;
    lake.rows("INSERT INTO t (AMOUNT, n) VALUES (-12345678901234567890.123456789012345678, 4.0)").await;
    let expected = [
        "1,1.100000000000000000,__HIVE_DEFAULT_PARTITION__",
        "2,0.500000000000000000,NULL",
        "3,2000.000000000000000000,",
        "4,-12345678901234567890.123456789012345678,NULL",
    ];
    assert_eq!(lake.rows("SELECT * FROM t ORDER BY n").await, expected);
}

#[tokio::test]
async fn a_listing_that_overlaps_a_statement_shows_all_of_it_or_none() {
    for has_committed in [false, true] {
        let lake = empty_table().await;
        lake.rows("SET GLOBAL metadata_ttl_seconds = 0").await;
        // The first listing sees one of the statement's two files, and not its marker.
        lake.put("t/part=1/0123456789abcdef-1.csv", "id\n1\n");
        let listed = Gate::new();
        lake.origin.inject(Fault::HoldReply(listed.clone()).on("GET").times(1));
        let write = async {
            listed.reached(1).await;
            lake.put("t/part=2/0123456789abcdef-2.csv", "id\n2\n");
            if !has_committed {
                lake.put("t/_unfinished-0123456789abcdef", "running");
            }
            listed.open();
        };
        let (count, ()) = tokio::join!(lake.rows(COUNT), write);
        assert_eq!(count, [if has_committed { "2" } else { "0" }]);
    }
}
