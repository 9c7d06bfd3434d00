//! The order of joins and their runtime filters change the cost of a query, and never its rows.

use std::sync::Arc;

use lakecache_sql::datafusion::arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch};
use rand::prelude::*;

use crate::lake::{Lake, encode, numbers, rows};

const TABLES: [(&str, usize); 4] = [("few", 6), ("several", 25), ("more", 60), ("many", 150)];
const KEYS: [&str; 4] = ["id", "k", "small", "sparse"];

/// The tables share their column names. `sparse` reaches both ends of its type, so its filters are hashed.
async fn lake_of_tables(rng: &mut SmallRng) -> Lake {
    let lake = Lake::new().await;
    for (name, count) in TABLES {
        let mut keys = || -> Vec<_> {
            (0..count).map(|_| rng.random_bool(0.9).then(|| rng.random_range(-3..40))).collect()
        };
        let spread = |key: i32| if key == 0 { i64::MIN } else { i64::MAX / i64::from(key) };
        let columns: [(&str, ArrayRef); 4] = [
            ("id", numbers(0..count as i64)),
            ("k", Arc::new(keys().into_iter().map(|key| key.map(i64::from)).collect::<Int64Array>())),
            ("small", Arc::new(Int32Array::from(keys()))),
            ("sparse", Arc::new(keys().into_iter().map(|key| key.map(spread)).collect::<Int64Array>())),
        ];
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        lake.put(&format!("{name}/a"), encode(&batch.slice(0, count / 2), 16));
        lake.put(&format!("{name}/b"), encode(&batch.slice(count / 2, count - count / 2), 16));
        lake.define(name, "PARQUET", &format!("{name}/")).await;
    }
    lake
}

/// A table, or a subquery with the same columns that a filter may or may not pass through.
fn relation(rng: &mut SmallRng) -> String {
    let table = TABLES.choose(rng).unwrap().0;
    match rng.random_range(0..10) {
        0 => format!("(SELECT count(*) id, k, min(small) small, max(sparse) sparse FROM {table} GROUP BY k)"),
        1 => format!("(SELECT * FROM {table} ORDER BY id LIMIT 20)"),
        2 => format!("(SELECT row_number() OVER (ORDER BY k, id) id, k, small, sparse FROM {table})"),
        3 => format!(
            "(SELECT count(*) id, k, small, max(sparse) sparse FROM {table} GROUP BY ROLLUP (k, small))"
        ),
        4 => format!("(SELECT k id, id k, small, sparse FROM {table} WHERE small > 5)"),
        _ => table.to_owned(),
    }
}

/// Relates `name` to the first `earlier` relations.
fn condition(rng: &mut SmallRng, name: &str, earlier: usize) -> String {
    let key = KEYS.choose(rng).unwrap();
    let other_key = if *key == "sparse" { key } else { KEYS[..3].choose(rng).unwrap() };
    let first = format!("{name}.{key} = t{}.{other_key}", rng.random_range(0..earlier));
    let other = rng.random_range(0..earlier);
    match rng.random_range(0..8) {
        0 => format!("{first} AND {name}.small < t{other}.k"),
        1 => format!("{first} AND {name}.k = t{other}.k"),
        2 => format!("{first} AND t{other}.id > 3"),
        3 => format!("{first} AND ({name}.k > 20 OR t{other}.small IS NULL)"),
        _ => first,
    }
}

fn query(rng: &mut SmallRng) -> String {
    let count = rng.random_range(2..6);
    let mut from = format!("{} t0", relation(rng));
    for number in 1..count {
        let kind = ["LEFT", "RIGHT", "FULL"].get(rng.random_range(0..14)).unwrap_or(&"INNER");
        let name = format!("t{number}");
        from += &format!(" {kind} JOIN {} {name} ON {}", relation(rng), condition(rng, &name, number));
    }
    let mut tests = vec![format!("t{}.id < {}", rng.random_range(0..count), rng.random_range(4..150))];
    for _ in 0..rng.random_range(0..3) {
        let not = if rng.random() { "NOT" } else { "" };
        let table = TABLES.choose(rng).unwrap().0;
        tests.push(match rng.random_bool(0.7) {
            true => format!("{not} EXISTS (SELECT 1 FROM {table} s WHERE {})", condition(rng, "s", count)),
            false => format!("t0.k {not} IN (SELECT {} FROM {table})", KEYS[..2].choose(rng).unwrap()),
        });
    }
    let last = count - 1;
    let columns =
        ["count(*)".to_owned(), format!("t0.id, t{last}.id, t1.k"), format!("DISTINCT t{last}.sparse")];
    format!("SELECT {} FROM {from} WHERE {}", columns.choose(rng).unwrap(), tests.join(" AND "))
}

#[tokio::test(flavor = "multi_thread")]
async fn random_joins_give_the_rows_of_the_order_as_written() {
    let seeds: u64 = std::env::var("LAKECACHE_TEST_JOIN_SEEDS").map_or(4, |seeds| seeds.parse().unwrap());
    let mut with_rows = 0;
    for seed in 0..seeds {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let lake = lake_of_tables(rng).await;
        let plain = lake.session.fork();
        for option in ["join_reordering", "enable_dynamic_filter_pushdown"] {
            rows(&plain, &format!("SET datafusion.optimizer.{option} = false")).await;
        }
        if seed % 2 == 1 {
            lake.rows("SET datafusion.optimizer.hash_join_single_partition_threshold = 0").await;
            lake.rows("SET datafusion.execution.batch_size = 16").await;
        }
        for _ in 0..60 {
            let sql = query(rng);
            let mut expected = rows(&plain, &sql).await;
            let mut found = lake.rows(&sql).await;
            expected.sort();
            found.sort();
            assert_eq!(found, expected, "seed {seed}: {sql}");
            with_rows += u64::from(!found.is_empty() && found != ["0"]);
        }
    }
    assert!(with_rows > 20 * seeds, "only {with_rows} queries have rows");
}

#[tokio::test]
async fn the_strictest_join_comes_first_and_its_keys_pass_through_an_aggregate() {
    let lake = lake_of_tables(&mut SmallRng::seed_from_u64(0)).await;
    let sql = "SELECT count(*) FROM many a JOIN many b ON a.k = b.k JOIN more ON more.id = a.id WHERE more.small = 3";
    let plan = lake.rows(&format!("EXPLAIN {sql}")).await;
    let first_scan = plan.iter().find(|line| line.contains("DataSourceExec")).unwrap();
    let joins_above =
        plan.iter().take_while(|line| *line != first_scan).filter(|line| line.contains("HashJoinExec"));
    assert!(first_scan.contains("more") && joins_above.count() == 2, "{plan:#?}");

    let sql = "SELECT n FROM few JOIN (SELECT id, count(*) n FROM many GROUP BY id) totals ON few.id = totals.id WHERE few.id % 3 = 0";
    let plan = lake.rows(&format!("EXPLAIN ANALYZE {sql}")).await;
    let filter = plan.iter().position(|line| line.contains("KeyFilterExec")).unwrap();
    assert!(plan[filter].contains("output_rows=2,"), "{plan:#?}");
    assert!(plan[..filter].iter().any(|line| line.contains("AggregateExec: mode=Partial")), "{plan:#?}");
}

#[tokio::test]
async fn a_key_may_hold_both_ends_of_its_type() {
    let lake = Lake::new().await;
    let batch = RecordBatch::try_from_iter([("k", numbers([i64::MIN, 0, i64::MAX])), ("id", numbers(0..3))]);
    lake.put("t/a", encode(&batch.unwrap(), 16));
    lake.define("t", "PARQUET", "t/").await;
    assert_eq!(lake.rows("SELECT count(*) FROM t a JOIN t b ON a.k = b.k WHERE a.id > 0").await, ["2"]);
    assert_eq!(lake.rows("SELECT max(k) FROM t").await, [i64::MAX.to_string()]);
}

#[tokio::test]
async fn a_recursive_query_joins_other_keys_in_each_round() {
    let lake = lake_of_tables(&mut SmallRng::seed_from_u64(0)).await;
    let chain = "SELECT 0 n UNION ALL SELECT id + 1 FROM chain JOIN several ON id = n";
    assert_eq!(
        lake.rows(&format!("WITH RECURSIVE chain AS ({chain}) SELECT max(n) FROM chain")).await,
        ["25"]
    );
}
