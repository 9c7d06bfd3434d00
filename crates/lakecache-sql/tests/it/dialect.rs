//! What queries mean. `scripts/sql-clients` compares many more with DuckDB and MariaDB.

use std::sync::Arc;

use lakecache_sql::datafusion::arrow::array::{Int64Array, TimestampMicrosecondArray};

use crate::lake::{Lake, numbers, parquet, strings, text};

async fn assert_rows(lake: &Lake, cases: &[(&str, &str)]) {
    for (sql, rows) in cases {
        assert_eq!(lake.rows(sql).await.join(" "), *rows, "{sql}");
    }
}

#[tokio::test]
async fn expressions_mean_what_they_do_in_starrocks() {
    let cases = [
        ("SELECT 7 / 2, 7 DIV 2, 1 / 0, 0.1 + 0.2 = 0.3, 2.00 / 3", "3.5,3,NULL,true,0.66666667"),
        ("SELECT CAST(100000 AS INT) * CAST(100000 AS INT)", "10000000000"),
        (
            "SELECT date_format('2025-01-05', '%M %Y'), DATE '2025-01-05' + INTERVAL 1 HOUR",
            "January 2025,2025-01-05T01:00:00",
        ),
        ("SELECT substring('hello', -3), regexp_replace('a1b2', '[0-9]', ''), length('Zoë')", "llo,ab,4"),
        ("SELECT concat('a', NULL), greatest(1, NULL), round(log(100), 3), 'a' || 1", "NULL,NULL,4.605,a1"),
        ("SELECT stddev(n) FROM (VALUES (1), (3)) t (n)", "1.0"),
        ("SELECT n FROM (VALUES (1), (NULL), (2)) t (n) ORDER BY n DESC", "2 1 NULL"),
        ("SELECT CAST(1.9 AS INT) = 1, CAST(m AS INT) = 1 FROM (VALUES (1.9)) t (m)", "true,true"),
    ];
    assert_rows(&Lake::new().await, &cases).await;
}

#[tokio::test]
async fn the_optimizer_keeps_every_row() {
    let lake = Lake::new().await;
    const HOUR: i64 = 3_600_000_000;
    let times = TimestampMicrosecondArray::from(vec![8 * HOUR, 44 * HOUR, 57 * HOUR, 58 * HOUR]);
    let file = parquet([
        ("id", numbers(1..=4)),
        ("ts", Arc::new(times)),
        ("s", strings(&["a", "b", "c", "c"])),
        ("code", strings(&["9", "10", "100", "x"])),
        ("y", Arc::new(Int64Array::from(vec![Some(1), Some(2), None, None]))),
    ]);
    lake.put("t.parquet", file);
    lake.define("t", "PARQUET", "t.parquet").await;
    let cases = [
        ("SELECT id FROM t WHERE CAST(ts AS TIME) > '18:00:00'", "2"),
        (
            "SELECT CAST(ts AS TIME) c FROM (SELECT ts FROM t ORDER BY ts LIMIT 9) x ORDER BY c",
            "08:00:00 09:00:00 10:00:00 20:00:00",
        ),
        ("SELECT s, max(y) m FROM t GROUP BY s ORDER BY m DESC LIMIT 3", "b,2 a,1 c,NULL"),
        ("SELECT s FROM t EXCEPT ALL SELECT 'c' ORDER BY s", "a b c"),
        ("SELECT s FROM t INTERSECT ALL SELECT 'c'", "c"),
        ("SELECT id FROM t WHERE id = 1 OR id NOT IN (SELECT y FROM t)", "1"),
        ("SELECT id FROM t WHERE id > 2 AND id NOT IN (SELECT y FROM t)", ""),
        ("SELECT * FROM (SELECT id FROM t WHERE id NOT IN (SELECT y FROM t)) x WHERE id = 3", ""),
        ("SELECT id FROM t WHERE id > 1 AND id NOT IN (SELECT y FROM t WHERE s < 'c') ORDER BY id", "3 4"),
        ("SELECT id FROM t WHERE y NOT IN (SELECT y FROM t WHERE id = 1)", "2"),
        ("SELECT count(*) FROM t WHERE y NOT IN (SELECT y FROM t WHERE id = 9)", "4"),
        ("SELECT id FROM t WHERE id >= ALL (SELECT id FROM t)", "4"),
        ("SELECT (SELECT id FROM t WHERE id = 9) IS NULL", "true"),
        ("SELECT count(*) FROM t WHERE NOT (y IN (1, 3) AND y IN (2, 4))", "2"),
        ("SELECT count(*) n FROM t GROUP BY s WITH ROLLUP ORDER BY n", "1 1 2 4"),
        ("SELECT y FROM t WHERE id > 1 INTERSECT SELECT y FROM t WHERE id <> 2", "NULL"),
        ("SELECT id FROM t WHERE code BETWEEN 9 AND 50 ORDER BY id", "1 2"),
        ("SELECT id FROM t WHERE date(ts) < '1970-01-02 23:59:59' ORDER BY id", "1 2"),
    ];
    assert_rows(&lake, &cases).await;
}

#[tokio::test]
async fn what_cannot_be_honoured_is_refused() {
    let lake = Lake::new().await;
    let nines = "9".repeat(38);
    for (sql, cause) in [
        ("SELECT 9223372036854775807 + 1", "out of range for BIGINT"),
        ("SELECT sum(9223372036854775807 - value) FROM range(2)", "out of range for BIGINT"),
        (&format!("SELECT {nines} + 1"), "out of range for DECIMAL"),
        (&format!("SELECT sum({nines} - value) FROM range(4)"), "out of range for DECIMAL"),
        (
            &format!("SELECT sum({nines} - value) FROM range(8) GROUP BY value % 2"),
            "out of range for DECIMAL",
        ),
        ("SELECT curdate() - 1", "add an INTERVAL"),
        ("SELECT curdate() = '31.01.2025'", "is not one"),
        ("SELECT 1 = 'one'", "is not one"),
        ("SELECT DATE '2025-02-30'", "no valid DATE"),
        ("SELECT 'a' = 'b' || 'c' = 'd'", "write OR"),
        ("SELECT 1 || 0", "write OR"),
        ("SELECT rand(7)", "no seed"),
        ("SELECT year(DISTINCT now())", "no other clause"),
        ("SELECT left('a')", "takes 2 arguments"),
        ("SELECT 'a' REGEXP '('", "unclosed group"),
        ("SELECT mysql_add(1, 2)", "Invalid function"),
        ("SELECT 1 FROM range(3) r PREWHERE value > 1", "ParserError"),
        ("SET sql_mode = 'ansi_quotes'", "not supported"),
        (&format!("SELECT value{} FROM range(1)", " + 1 - 1".repeat(150)), "nested too deeply"),
    ] {
        lake.assert_refused(sql, cause).await;
    }
}

#[tokio::test]
async fn a_sessions_limit_and_time_zone_are_obeyed() {
    let lake = Lake::new().await;
    let evening = TimestampMicrosecondArray::from(vec![20 * 3_600_000_000]).with_timezone("UTC");
    lake.put("t.parquet", parquet([("ts", Arc::new(evening))]));
    lake.define("t", "PARQUET", "t.parquet").await;
    let cases = [
        ("SET sql_select_limit = 2, time_zone = '+08:00'", ""),
        ("SELECT value FROM range(9) ORDER BY 1", "0 1"),
        ("SELECT value FROM range(9) ORDER BY 1 LIMIT 3", "0 1 2"),
        ("SELECT count(*), @@sql_select_limit FROM (SELECT value FROM range(9)) t", "9,2"),
        (
            "SELECT ts, hour(ts), unix_timestamp(ts) FROM t WHERE date(ts) = '1970-01-02'",
            "1970-01-02T04:00:00+08:00,4,72000",
        ),
        (
            "SELECT from_unixtime(0), count(*) FROM t WHERE ts = '1970-01-02 04:00:00'",
            "1970-01-01T08:00:00,1",
        ),
        ("SET sql_select_limit = DEFAULT", ""),
        ("SELECT value FROM range(3) ORDER BY 1", "0 1 2"),
    ];
    assert_rows(&lake, &cases).await;
}

#[tokio::test]
async fn a_constant_of_another_type_leaves_its_column_bare_for_pruning() {
    let lake = Lake::new().await;
    lake.put(
        "t.parquet",
        parquet([("id", numbers(0..2)), ("ts", Arc::new(TimestampMicrosecondArray::from(vec![0, 1])))]),
    );
    lake.define("t", "PARQUET", "t.parquet").await;
    for (condition, filter) in [
        ("id < '0.5'", "id@0 <= 0"),
        ("ts >= 19700102", "ts@1 >= 86400000000"),
        ("date(ts) > '1970-01-01'", "ts@1 >= 86400000000"),
        ("ts >= date_add('1970-01-01', INTERVAL 1 DAY)", "ts@1 >= 86400000000"),
    ] {
        let plan = lake.rows(&format!("EXPLAIN SELECT * FROM t WHERE {condition}")).await.concat();
        assert!(plan.contains(&format!("predicate={filter}")), "{plan}");
    }
}

#[tokio::test]
async fn a_callers_own_context_keeps_datafusions_meaning() {
    let lake = Lake::new().await;
    let sql = "SELECT 7 / 2 AS half, concat('a', NULL) AS joined";
    assert_eq!(lake.rows(sql).await, ["3.5,NULL"]);
    let batches = lake.session.context().sql(sql).await.unwrap().collect().await.unwrap();
    assert_eq!(text(&batches), ["3,a"]);
}
