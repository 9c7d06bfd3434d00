//! A statement sees every change that was finished before it began.

use lakecache_testkit::{Fault, Gate};

use crate::lake::{Lake, numbers, parquet, text};

fn put(lake: &Lake, key: &str, id: i64) {
    match key.ends_with(".csv") {
        true => lake.put(key, format!("id\n{id}\n")),
        false => lake.put(key, parquet([("id", numbers([id]))])),
    }
}

/// The listings and the other requests of one statement.
async fn count_requests(lake: &Lake, sql: &str) -> (usize, usize) {
    lake.settle().await;
    lake.origin.take_requests();
    lake.rows(sql).await;
    let requests = lake.origin.take_requests();
    let listings = requests.iter().filter(|request| request.parameter("list-type").is_some()).count();
    (listings, requests.len() - listings)
}

#[tokio::test]
async fn overwrites_deletes_and_new_files_show_in_the_next_statement() {
    for (kind, extension) in [("PARQUET", "parquet"), ("CSV", "csv")] {
        let lake = Lake::without_ttl().await;
        let [a, b] = ["a", "b"].map(|name| format!("t/{name}.{extension}"));
        put(&lake, &a, 1);
        lake.define("t", kind, "t/").await;
        lake.define("one", kind, &a).await;
        // A Parquet footer answers this.
        let sql = "SELECT max(id) FROM t UNION ALL SELECT max(id) FROM one ORDER BY 1";
        lake.assert_cached(sql, &["1", "1"]).await;
        put(&lake, &a, 2);
        assert_eq!(lake.rows(sql).await, ["2", "2"]);
        put(&lake, &b, 3);
        assert_eq!(lake.rows(sql).await, ["2", "3"]);
        lake.origin.delete(&format!("lake/{b}"));
        let frame = lake.session.context().sql("SELECT sum(id) FROM t").await.unwrap();
        assert_eq!(text(&frame.clone().collect().await.unwrap()), ["2"]);
        put(&lake, &a, 4);
        assert_eq!(text(&frame.collect().await.unwrap()), ["4"]);
        lake.origin.delete(&format!("lake/{a}"));
        lake.assert_refused("SELECT id FROM one", &a).await;
    }
}

#[tokio::test]
async fn a_statement_lists_once_and_checks_a_sample_in_the_same_round_trip() {
    let lake = Lake::without_ttl().await;
    (0..300).for_each(|id| put(&lake, &format!("t/{id}"), id));
    lake.define("t", "PARQUET", "t/").await;
    lake.rows("CREATE VIEW v AS SELECT * FROM t").await;
    let sql = "SELECT count(*) FROM t JOIN v USING (id)";
    lake.assert_cached(sql, &["300"]).await;
    assert_eq!(count_requests(&lake, sql).await, (1, 6));

    let gate = Gate::new();
    lake.origin.inject(Fault::Hold(gate.clone()));
    let open_once_all_are_sent = async {
        gate.reached(7).await;
        gate.open();
    };
    tokio::join!(lake.rows("SELECT count(*) FROM t"), open_once_all_are_sent);
}

#[tokio::test]
async fn a_withdrawn_right_to_read_shows_in_the_next_statement() {
    for (kind, key, location) in
        [("PARQUET", "t/a", "t/"), ("CSV", "t/a.csv", "t/"), ("PARQUET", "t/a", "t/a")]
    {
        let lake = Lake::without_ttl().await;
        put(&lake, key, 1);
        lake.define("t", kind, location).await;
        lake.assert_cached("SELECT id FROM t", &["1"]).await;
        lake.origin.inject(Fault::Status(403).under(&format!("lake/{key}")));
        for sql in ["SELECT max(id) FROM t", "SELECT id FROM t"] {
            lake.assert_refused(sql, key).await;
        }
        lake.origin.heal();
        assert_eq!(lake.rows("SELECT id FROM t").await, ["1"]);
    }
}

#[tokio::test]
async fn an_immutable_file_is_not_checked_and_a_new_one_beside_it_shows() {
    let lake = Lake::with(&[("metadata_ttl_seconds", "auto"), ("immutable_paths", "lake/t/**")]).await;
    put(&lake, "t/a", 1);
    lake.define("t", "PARQUET", "t/").await;
    lake.assert_cached("SELECT id FROM t", &["1"]).await;
    assert_eq!(count_requests(&lake, "SELECT id FROM t").await, (1, 0));
    put(&lake, "t/b", 2);
    assert_eq!(lake.rows("SELECT sum(id) FROM t").await, ["3"]);
}

#[tokio::test]
async fn a_table_stays_readable_in_an_outage_only_with_serve_stale_seconds() {
    for seconds in ["600", "0"] {
        let settings =
            [("metadata_ttl_seconds", "auto"), ("serve_stale_seconds", seconds), ("origin_max_retries", "0")];
        let lake = Lake::with(&settings).await;
        put(&lake, "t/a", 1);
        lake.define("t", "PARQUET", "t/").await;
        lake.assert_cached("SELECT id FROM t", &["1"]).await;
        lake.origin.inject(Fault::Status(500));
        match seconds {
            "0" => lake.assert_refused("SELECT id FROM t", "cannot list s3://lake/t/").await,
            _ => assert_eq!(lake.rows("SELECT id FROM t").await, ["1"]),
        }
    }
}
