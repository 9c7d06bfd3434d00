//! Folders of files as tables.

use std::sync::Arc;

use lakecache_sql::datafusion::arrow::array::{
    ArrayRef, FixedSizeListArray, Float64Array, Int32Array, ListArray, StructArray, TimestampSecondArray,
};
use lakecache_sql::datafusion::arrow::buffer::OffsetBuffer;
use lakecache_sql::datafusion::arrow::datatypes::Field;
use lakecache_sql::datafusion::parquet::data_type::{Int96, Int96Type};
use lakecache_sql::datafusion::parquet::file::writer::SerializedFileWriter;
use lakecache_sql::datafusion::parquet::schema::parser::parse_message_type;
use lakecache_testkit::{Fault, Gate};

use crate::lake::{Lake, WIDE_ROWS, field_for, map_of, numbers, parquet, strings, wide};

#[tokio::test]
async fn partitions_are_inferred_unescaped_and_pruned() {
    let lake = Lake::new().await;
    for (id, folder) in
        [(1, "y=2024/city=a%2Fb c"), (2, "y=2025/city=__HIVE_DEFAULT_PARTITION__"), (3, "y=2025/city=süd")]
    {
        lake.put(&format!("t/{folder}/000000_0"), parquet([("id", numbers([id]))]));
    }
    for ignored in ["_SUCCESS", "y=2024/city=x/.000000_0.crc", "_temporary/0/y=1/city=x/part"] {
        lake.put(&format!("t/{ignored}"), "not Parquet");
    }
    lake.define("t", "PARQUET", "t").await;
    assert_eq!(lake.rows("SELECT * FROM t ORDER BY id").await, ["1,2024,a/b c", "2,2025,NULL", "3,2025,süd"]);
    for (filter, ids, partitions) in [
        ("y = 2025 AND city IS NULL", &["2"][..], "1/3"),
        ("city LIKE 'a/%' OR y > '2024'", &["1", "2", "3"], "3/3"),
        ("upper(city) <> 'SÜD'", &["1"], "1/3"),
        ("y = '2025' AND id > 2", &["3"], "2/3"),
    ] {
        let sql = format!("SELECT id FROM t WHERE {filter} ORDER BY id");
        assert_eq!(lake.rows(&sql).await, ids, "{filter}");
        assert_eq!(lake.explain(&sql).await["partitions"], partitions, "{filter}");
    }
    lake.rows("CREATE EXTERNAL TABLE typed (Y INT, ID BIGINT) STORED AS PARQUET LOCATION 's3://lake/t/'")
        .await;
    assert_eq!(lake.rows("SELECT y + 1, id, city FROM typed WHERE y < 2025").await, ["2025,1,a/b c"]);
}

#[tokio::test]
async fn files_may_lack_columns_and_spell_them_in_another_case() {
    let lake = Lake::new().await;
    lake.put("t/a", parquet([("Id", numbers([1])), ("userName", strings(&["x"]))]));
    lake.put("t/b", parquet([("extra", numbers([7])), ("ID", numbers([2]))]));
    lake.define("t", "PARQUET", "t/").await;
    assert_eq!(lake.rows("SELECT * FROM T ORDER BY `iD`").await, ["1,x,NULL", "2,NULL,7"]);
    assert_eq!(lake.rows("SELECT max(id), count(USERNAME) FROM t").await, ["2,1"]);
    assert_eq!(lake.rows("SELECT extra FROM t WHERE id = 2").await, ["7"]);
    lake.rows("INSERT INTO t (ID, username) VALUES (3, \"y\")").await;
    assert_eq!(lake.rows("SELECT a.username FROM t a JOIN t b USING (ID) WHERE b.Id = 3").await, ["y"]);

    for (sql, names) in [
        ("SELECT * FROM t", &["Id", "userName", "extra"][..]),
        ("SELECT ID, id, id + 1, id AS `My Id` FROM t", &["ID", "id", "id + 1", "My Id"]),
    ] {
        let schema = lake.session.sql(sql).await.unwrap().collect().await.unwrap()[0].schema();
        assert_eq!(schema.fields().iter().map(|field| field.name()).collect::<Vec<_>>(), names);
    }
    lake.put("t/c", parquet([("id", strings(&["x"]))]));
    lake.assert_refused("REFRESH EXTERNAL TABLE t", "s3://lake/t/c").await;
}

#[tokio::test]
async fn a_cold_scan_sends_no_head_and_reads_each_footer_with_one_tail_request() {
    let lake = Lake::new().await;
    (1..=3).for_each(|day| lake.put(&format!("t/day={day}/a"), wide()));
    let requests = lake.requests("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 's3://lake/t/'").await;
    let size = wide().len();
    let tail = format!("bytes={}-{}", (size - (64 << 10)) / (16 << 10) * (16 << 10), size - 1);
    assert_eq!(
        requests.iter().map(|request| request.header("range")).collect::<Vec<_>>(),
        [Some(tail.as_str()); 3]
    );
    assert!(lake.requests("SELECT sum(a) FROM t").await.iter().all(|request| request.method == "GET"));
}

#[tokio::test]
async fn a_scan_reads_ahead_of_its_first_row_group_but_not_the_groups_it_skips() {
    let lake = Lake::with(&[("read_ahead_hole_size_limit", "0")]).await.with_tables().await;
    let gate = Gate::new();
    lake.origin.inject(Fault::Hold(gate.clone()).on("GET").under("lake/single/a"));
    let open_once_all_are_asked_for = async {
        gate.reached(3).await;
        gate.open();
    };
    tokio::join!(lake.rows("SELECT sum(a) FROM single"), open_once_all_are_asked_for);

    let one_group = lake.fetched("SELECT sum(a) FROM t WHERE day = '1' AND id < 10").await;
    assert!(one_group > 0 && one_group < wide().len() as u64 / 3, "{one_group}");
}

#[tokio::test]
async fn splits_of_one_file_give_each_row_once_cold_and_from_decompressed_pages() {
    let lake = Lake::new().await.with_tables().await;
    lake.rows(
        "SET datafusion.optimizer.repartition_file_min_size = 1, datafusion.execution.target_partitions = 3",
    )
    .await;
    for pushdown in [false, true] {
        lake.rows(&format!("SET datafusion.execution.parquet.pushdown_filters = {pushdown}")).await;
        for _ in 0..3 {
            let expected = format!("{},{}", WIDE_ROWS - 1, WIDE_ROWS * (WIDE_ROWS - 1) / 2);
            assert_eq!(lake.rows("SELECT count(id), sum(id) FROM single WHERE id > 0").await, [expected]);
            assert_eq!(
                lake.rows("SELECT id FROM single ORDER BY id DESC LIMIT 1").await,
                [(WIDE_ROWS - 1).to_string()]
            );
            lake.settle().await;
        }
    }
    assert!(lake.cache.stats()[lakecache_sql::lakecache::Counter::PageCacheHits] > 0);
    assert_eq!(lake.rows("SELECT count(*) FROM (SELECT id FROM t LIMIT 20000)").await, ["20000"]);
}

#[tokio::test]
async fn new_and_overwritten_files_show_once_the_ttl_has_passed() {
    let lake = Lake::new().await;
    lake.put("t/a", parquet([("id", numbers([1]))]));
    lake.put("one.parquet", parquet([("id", numbers([1]))]));
    lake.define("t", "PARQUET", "t/").await;
    lake.define("one", "PARQUET", "one.parquet").await;
    let sql = "SELECT id FROM t UNION ALL SELECT id FROM one ORDER BY 1";
    assert_eq!(lake.rows(sql).await, ["1", "1"]);
    for (key, id) in [("t/a", 2), ("t/b", 3), ("one.parquet", 4)] {
        lake.put(key, parquet([("id", numbers([id]))]));
    }
    lake.origin.take_requests();
    assert_eq!(lake.rows(sql).await, ["1", "1"]);
    assert!(lake.origin.take_requests().is_empty());
    lake.rows("SET GLOBAL metadata_ttl_seconds = 0").await;
    assert_eq!(lake.rows(sql).await, ["2", "3", "4"]);
}

#[tokio::test]
async fn a_query_starts_again_if_a_listed_file_has_changed_or_gone() {
    let lake = Lake::new().await.with_tables().await;
    lake.put("t/day=1/a", parquet([("id", numbers([5]))]));
    lake.origin.delete("lake/t/day=2/a");
    assert_eq!(lake.rows("SELECT sum(id) FROM t WHERE day < '3'").await, ["5"]);
}

#[tokio::test]
async fn inserted_rows_read_back_in_every_format() {
    let lake = Lake::new().await;
    for (name, kind) in
        [("p", "PARQUET"), ("c", "CSV"), ("j", "JSON"), ("z", "CSV OPTIONS ('format.delimiter' '|')")]
    {
        let columns = "(day DATE, id INT NOT NULL, note STRING DEFAULT 'none', city STRING)";
        lake.rows(&format!("CREATE EXTERNAL TABLE {name} {columns} STORED AS {kind} PARTITIONED BY (city, day) LOCATION 's3://lake/{name}/'")).await;
        lake.assert_refused(&format!("SELECT * FROM {name}"), "there is nothing at s3://lake/").await;
        lake.rows(&format!("INSERT INTO {name} VALUES ('2025-01-02', 1, 'a,\"b', 'x/y=%20'), (NULL, 2, NULL, NULL), ('2025-01-02', 3, 'c', '')")).await;
        lake.rows(&format!("INSERT INTO {name} (id, city) VALUES (4, '..')")).await;
        let expected =
            ["2025-01-02,1,a,\"b,x/y=%20", "NULL,2,NULL,NULL", "2025-01-02,3,c,", "NULL,4,none,.."];
        assert_eq!(lake.rows(&format!("SELECT * FROM {name} ORDER BY id")).await, expected, "{kind}");
        lake.assert_refused(&format!("INSERT INTO {name} (id) VALUES (NULL)"), "id").await;
    }
}

#[tokio::test]
async fn a_partition_without_rows_is_not_the_latest() {
    let lake = Lake::new().await;
    lake.put("t/day=1/a", parquet([("id", numbers([1]))]));
    lake.put("t/day=2/a", parquet([("id", numbers([]))]));
    lake.define("t", "PARQUET", "t/").await;
    assert_eq!(lake.rows("SELECT max(day) FROM t").await, ["1"]);
    assert_eq!(lake.rows("SELECT count(*), min(day) FROM t WHERE day = '2'").await, ["0,NULL"]);
}

#[tokio::test]
async fn a_refresh_shows_an_overwritten_file_at_once() {
    let lake = Lake::new().await;
    lake.put("one.parquet", parquet([("id", numbers([1]))]));
    lake.define("one", "PARQUET", "one.parquet").await;
    lake.assert_cached("SELECT id FROM one", &["1"]).await;
    lake.put("one.parquet", parquet([("id", numbers([2]))]));
    lake.rows("REFRESH EXTERNAL TABLE one").await;
    assert_eq!(lake.rows("SELECT id FROM one").await, ["2"]);
}

#[tokio::test]
async fn a_folder_that_comes_to_hold_another_formats_table_is_refused() {
    for marker in ["t/_delta_log/00000000000000000000.json", "t/inner/metadata/v1.metadata.json"] {
        let lake = Lake::without_ttl().await;
        lake.put("t", "");
        lake.put("t/inner/a", parquet([("id", numbers([1]))]));
        lake.define("t", "PARQUET", "t").await;
        lake.put(marker, "{}");
        lake.assert_refused("SELECT id FROM t", "another format").await;
    }
}

#[tokio::test]
async fn sparks_timestamps_reach_the_year_9999() {
    const JULIAN_DAY: u32 = 5_373_484;
    let schema = "message spark {
        required int96 until;
        required group span { required int96 until; }
        required group days (LIST) { repeated group bag { required int96 array_element; } }
    }";
    let schema = parse_message_type(schema).unwrap();
    let mut writer = SerializedFileWriter::new(Vec::new(), schema.into(), Default::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    while let Some(mut column) = group.next_column().unwrap() {
        let time = [Int96::from(vec![1000, 0, JULIAN_DAY])];
        column.typed::<Int96Type>().write_batch(&time, Some(&[1]), Some(&[0])).unwrap();
        column.close().unwrap();
    }
    group.close().unwrap();
    let lake = Lake::new().await;
    lake.put("t/a", writer.into_inner().unwrap());
    lake.define("t", "PARQUET", "t/").await;
    let expected = ["9999-12-31T00:00:00.000001"; 3].join(",");
    lake.assert_cached("SELECT `until`, span['until'], days[1] FROM t", &[&expected]).await;
}

#[tokio::test]
async fn whole_numbers_fit_a_column_of_integers_and_a_fraction_is_refused() {
    let lake = Lake::without_ttl().await;
    let reals = |values: &[f64]| Arc::new(Float64Array::from(values.to_vec())) as ArrayRef;
    lake.put("t/a", parquet([("ID", reals(&[-0.0, 2.0])), ("x", reals(&[0.5, 1.5]))]));
    lake.rows("CREATE EXTERNAL TABLE t (id BIGINT, x DOUBLE) STORED AS PARQUET LOCATION 's3://lake/t/'")
        .await;
    assert_eq!(lake.rows("SELECT id, CAST(x AS INT) FROM t WHERE id < 3 ORDER BY 1").await, ["0,0", "2,1"]);
    lake.put("t/b", parquet([("id", reals(&[2.5])), ("x", reals(&[7.0]))]));
    lake.assert_refused("SELECT sum(id) FROM t", "the column id is Int64, which would cut a fraction").await;
    lake.assert_refused("SELECT x FROM t WHERE id = 2", "s3://lake/t/b").await;
    assert_eq!(lake.rows("SELECT sum(x) FROM t").await, ["9.0"]);
}

#[tokio::test]
async fn a_fraction_is_refused_inside_a_struct_or_a_list_too() {
    let lake = Lake::without_ttl().await;
    let real = |value: f64| Arc::new(Float64Array::from(vec![value])) as ArrayRef;
    let file = |value: ArrayRef| {
        let item = Arc::new(Field::new_list_field(value.data_type().clone(), true));
        let list = ListArray::new(item, OffsetBuffer::from_lengths([1]), value.clone(), None);
        let record = StructArray::try_from(vec![("n", value), ("x", real(0.5))]).unwrap();
        parquet([("s", Arc::new(record) as ArrayRef), ("l", Arc::new(list) as ArrayRef)])
    };
    lake.put("t/a", file(numbers([1])));
    lake.define("t", "PARQUET", "t/").await;
    lake.put("t/b", file(real(2.0)));
    assert_eq!(lake.rows("SELECT s['n'], s['x'], l[1] FROM t ORDER BY 1").await, ["1,0.5,1", "2,0.5,2"]);
    lake.put("t/c", file(real(2.5)));
    lake.assert_refused("SELECT s['n'] FROM t", "would cut a fraction").await;
    lake.assert_refused("SELECT l FROM t", "would cut a fraction").await;
}

#[tokio::test]
async fn copy_writes_a_file_or_a_folder_and_replaces_a_cached_file() {
    let lake = Lake::new().await;
    lake.rows("COPY (SELECT 1 AS Id, 'a' AS name) TO 's3://lake/out.csv'").await;
    assert_eq!(lake.origin.object("lake/out.csv").unwrap(), "Id,name\n1,a\n");
    lake.define("f", "CSV", "out.csv").await;
    lake.assert_cached("SELECT id FROM f", &["1"]).await;
    lake.rows("COPY (SELECT 2 AS Id, 'b' AS name) TO 's3://lake/out.csv'").await;
    lake.rows(
        "COPY f TO 's3://lake/folder' STORED AS PARQUET PARTITIONED BY (name) OPTIONS (compression 'snappy')",
    )
    .await;
    lake.define("g", "PARQUET", "folder").await;
    assert_eq!(lake.rows("SELECT id FROM g WHERE name = 'b'").await, ["2"]);
    lake.assert_refused("INSERT INTO f VALUES (3, 'c')", "single file").await;
    if cfg!(feature = "program") {
        lake.rows("COPY g TO 's3://lake/packed.json.gz'").await;
        assert!(lake.origin.object("lake/packed.json.gz").unwrap().starts_with(&[0x1f, 0x8b]));
        lake.define("packed", "JSON", "packed.json.gz").await;
        assert_eq!(lake.rows("SELECT id, name FROM packed").await, ["2,b"]);
    }
}

#[tokio::test]
async fn errors_name_the_statement_the_location_or_the_file() {
    let lake = Lake::new().await;
    let mut damaged = wide().to_vec();
    damaged[4..2000].fill(0xff);
    lake.put("pages/damaged", damaged);
    lake.put("footer/cut", wide().slice(..1000));
    lake.put("text/bad.csv", "id\n1\nx\n");
    lake.put("mixed/day=1/a", wide());
    lake.put("mixed/stray", wide());
    lake.put("delta/_delta_log/00000000000000000000.json", "{}");
    lake.define("pages", "PARQUET", "pages/").await;
    lake.define("mixed", "PARQUET", "mixed/").await;
    lake.rows("CREATE EXTERNAL TABLE text (id INT) STORED AS CSV LOCATION 's3://lake/text/'").await;
    let create = |rest: &str| format!("CREATE EXTERNAL TABLE x STORED AS {rest}");
    for (sql, cause) in [
        ("SELECT sum(id) FROM pages".to_owned(), "s3://lake/pages/damaged"),
        ("SELECT sum(id) FROM text".to_owned(), "s3://lake/text/bad.csv"),
        ("SELECT id FROM mixed".to_owned(), "s3://lake/mixed/stray"),
        (create("PARQUET LOCATION 's3://lake/footer/'"), "s3://lake/footer/cut"),
        (create("PARQUET LOCATION 's3://lake/missing'"), "no files at s3://lake/missing"),
        (create("PARQUET LOCATION 's3://lake/delta/'"), "STORED AS DELTA"),
        (create("PARQUET LOCATION 's3://lake/a/../b/'"), "s3://lake/a/../b/"),
        (create("PARQUET LOCATION 'gs://other/'"), "gs://other"),
        (create("AVRO LOCATION 's3://lake/pages/'"), "STORED AS AVRO"),
        ("SELECT * FROM nowhere".to_owned(), "nowhere' not found"),
        ("SELECT nothing FROM pages".to_owned(), "nothing"),
        ("SELEC 1".to_owned(), "SELEC"),
        ("DELETE FROM pages".to_owned(), "DELETE is not supported"),
        ("SELECT 1 INTO made".to_owned(), "not supported"),
        ("TRUNCATE TABLE pages".to_owned(), "found TRUNCATE"),
        ("SELECT * FROM pages TABLESAMPLE (1 PERCENT)".to_owned(), "TABLESAMPLE is not supported"),
        ("SELECT 1 /*! ; SELECT 2 */".to_owned(), "found several"),
        (format!("SELECT 1{}", " + 1".repeat(100_000)), "operators"),
    ] {
        lake.assert_refused(&sql, cause).await;
    }
    assert_eq!(lake.rows("SELECT count(b) FROM pages").await, [WIDE_ROWS.to_string()]);
}

#[tokio::test]
async fn files_that_their_writer_has_not_committed_are_not_read() {
    let lake = Lake::without_ttl().await;
    for (id, name) in [
        (1, "day=1/a b.parquet"),
        (2, "day=1/b.parquet"),
        (3, "day=2/c.parquet"),
        (9, "day=2/c.parquet._COPYING_"),
    ] {
        lake.put(&format!("t/{name}"), parquet([("id", numbers([id]))]));
    }
    lake.define("t", "PARQUET", "t/").await;
    assert_eq!(lake.rows("SELECT id FROM t ORDER BY id").await, ["1", "2", "3"]);
    let log = |path: &str| format!("v1\n{{\"path\":\"s3a://old/{path}\",\"action\":\"add\"}}");
    lake.put("t/_spark_metadata/8", log("day=1/b.parquet"));
    lake.put("t/_spark_metadata/9.compact", log("day=1/a%20b.parquet"));
    lake.put("t/_spark_metadata/10", log("day=2/c.parquet"));
    assert_eq!(lake.rows("SELECT id FROM t ORDER BY id").await, ["1", "3"]);
    lake.assert_refused("INSERT INTO t VALUES (4, '1')", "_spark_metadata").await;
}

#[tokio::test]
async fn a_folder_whose_rows_only_a_catalog_knows_is_refused() {
    for (path, format) in [
        ("day=1/base_0000005/000000_0", "transactional Hive"),
        ("delta_0000001_0000001_0000/000000_0", "transactional Hive"),
        ("main/t/ducklake-0198.parquet", "DuckLake"),
        ("bucket-0/data-1-0.parquet", "PAIMON"),
    ] {
        let lake = Lake::new().await;
        lake.put(&format!("t/{path}"), parquet([("id", numbers([1]))]));
        lake.assert_refused("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 's3://lake/t/'", format)
            .await;
    }
    let lake = Lake::new().await;
    lake.put("t/base_2025/delta_2025_01/a", parquet([("id", numbers([1]))]));
    lake.define("t", "PARQUET", "t/").await;
}

#[tokio::test]
async fn a_partition_column_never_vanishes() {
    let lake = Lake::without_ttl().await;
    lake.put("t/a.parquet", parquet([("id", numbers([1]))]));
    lake.define("t", "PARQUET", "t/").await;
    lake.put("t/day=2/a.parquet", parquet([("id", numbers([2]))]));
    lake.assert_refused("SELECT * FROM t", "it is in no day=... folder").await;
    lake.origin.delete("lake/t/a.parquet");
    assert_eq!(lake.rows("SELECT * FROM t").await, ["2,2"]);
}

#[tokio::test]
async fn a_column_that_was_widened_between_files_is_read_as_the_wider() {
    let lake = Lake::new().await;
    let small = || Arc::new(Int32Array::from(vec![1])) as ArrayRef;
    lake.put("t/a", parquet([("n", small()), ("x", small())]));
    lake.put("t/b", parquet([("N", numbers([1 << 40])), ("x", Arc::new(Float64Array::from(vec![0.5])))]));
    lake.define("t", "PARQUET", "t/").await;
    assert_eq!(lake.rows("SELECT * FROM t ORDER BY n").await, ["1,1.0", "1099511627776,0.5"]);
    assert_eq!(lake.rows("SELECT x FROM t WHERE n < 5").await, ["1.0"]);
}

#[tokio::test]
async fn nested_fields_decimals_and_dictionaries_widen_too() {
    let lake = Lake::new().await;
    let files = [
        (
            "a",
            "arrow_cast(1, 'Int32')",
            "arrow_cast(2, 'Int32')",
            "arrow_cast('a', 'Dictionary(Int32, Utf8)')",
        ),
        ("b", "1099511627776", "CAST(0.25 AS DECIMAL(3, 2))", "'b'"),
    ];
    for (file, number, price, label) in files {
        let nested = format!(
            "named_struct('n', {number}) AS s, make_array({number}) AS l, map(['k'], [{number}]) AS m"
        );
        let sql = format!("SELECT {nested}, {price} AS price, {label} AS label");
        let batches = lake.session.context().sql(&sql).await.unwrap().collect().await.unwrap();
        lake.put(&format!("t/{file}"), crate::lake::encode(&batches[0], 1));
    }
    lake.define("t", "PARQUET", "t/").await;
    let rows = ["{n: 1},[1],{k: 1},2.00,a", "{n: 1099511627776},[1099511627776],{k: 1099511627776},0.25,b"];
    assert_eq!(lake.rows("SELECT * FROM t ORDER BY label").await, rows);
    assert_eq!(lake.rows("SELECT label FROM t WHERE price > 1.5 AND s['n'] = 1").await, ["a"]);
    assert_eq!(lake.rows("SELECT price FROM t WHERE label = 'a'").await, ["2.00"]);
}

#[tokio::test]
async fn a_listed_type_cuts_no_time_or_fraction() {
    let lake = Lake::new().await;
    let noon = Arc::new(TimestampSecondArray::from(vec![43_200])) as ArrayRef;
    let real = Arc::new(Float64Array::from(vec![1.999]));
    lake.put("t/a", parquet([("day", noon), ("price", real), ("text", strings(&["1.999"]))]));
    let columns = "day DATE, price DECIMAL(9,2), text DECIMAL(9,2)";
    lake.rows(&format!("CREATE EXTERNAL TABLE t ({columns}) STORED AS PARQUET LOCATION 's3://lake/t/'"))
        .await;
    for column in ["day", "price", "text"] {
        lake.assert_refused(&format!("SELECT {column} FROM t"), &format!("column {column}")).await;
    }
}

#[tokio::test]
async fn the_fields_of_a_struct_match_in_any_case() {
    let lake = Lake::new().await;
    for (name, value) in [("total", 1), ("Total", 2)] {
        let record = StructArray::try_from(vec![("id", numbers([0])), (name, numbers([value]))]).unwrap();
        lake.put(&format!("t/{value}"), parquet([("s", Arc::new(record) as ArrayRef)]));
    }
    lake.define("t", "PARQUET", "t/").await;
    assert_eq!(lake.rows("SELECT sum(s.total) FROM t").await, ["3"]);
    assert_eq!(lake.rows("SELECT s FROM t WHERE s.total = 2").await, ["{id: 0, total: 2}"]);
}

#[tokio::test]
async fn a_struct_has_the_fields_of_all_files_also_in_a_map() {
    let lake = Lake::new().await;
    for (key, first, second) in [("t/a.parquet", "x", "y"), ("t/b.parquet", "Y", "z")] {
        let record: ArrayRef =
            Arc::new(StructArray::try_from(vec![(first, numbers([1])), (second, numbers([2]))]).unwrap());
        lake.put(key, parquet([("m", map_of(Arc::clone(&record), field_for)), ("s", record)]));
    }
    lake.define("t", "PARQUET", "t/").await;
    let rows =
        ["{x: NULL, y: 1, z: 2}", "{x: 1, y: 2, z: NULL}"].map(|record| format!("{record},{{k: {record}}}"));
    assert_eq!(lake.rows("SELECT s, m FROM t ORDER BY s.y").await, rows);
}

#[tokio::test]
async fn a_list_of_fixed_size_is_read_as_a_listed_array() {
    let lake = Lake::new().await;
    let values = numbers(1..=4);
    let lists = FixedSizeListArray::new(Arc::new(field_for("element", &values)), 2, values, None);
    lake.put("t/a.parquet", parquet([("v", Arc::new(lists))]));
    lake.rows("CREATE EXTERNAL TABLE t (v ARRAY<BIGINT>) STORED AS PARQUET LOCATION 's3://lake/t/'").await;
    assert_eq!(lake.rows("SELECT v FROM t").await, ["[1, 2]", "[3, 4]"]);
}
