//! CSV and JSON files as people and programs write them.

use crate::lake::Lake;

/// Defines `t` on a new folder that holds `files`, and returns the rows of `query` or the first error.
async fn read(definition: &str, files: &[&str], query: &str) -> Result<Vec<String>, String> {
    let lake = Lake::new().await;
    for (number, text) in files.iter().enumerate() {
        lake.put(&format!("t/{number}"), text.to_string());
    }
    let create = format!("CREATE EXTERNAL TABLE t {definition} LOCATION 's3://lake/t/'");
    let run = async {
        lake.session.sql(&create).await?;
        lake.session.sql(query).await?.collect().await
    };
    run.await.map(|batches| crate::lake::text(&batches)).map_err(|error| error.to_string())
}

async fn assert_rows(definition: &str, files: &[&str], expected: &[&str]) {
    let rows = read(definition, files, "SELECT * FROM t ORDER BY 1").await;
    assert_eq!(rows.unwrap_or_else(|error| panic!("{files:?}: {error}")), expected, "{files:?}");
}

async fn assert_refused(definition: &str, files: &[&str], cause: &str) {
    let error = read(definition, files, "SELECT * FROM t").await.expect_err(cause);
    assert!(error.contains(cause) && error.contains("s3://lake/t/"), "{files:?} failed with {error}");
}

const CSV: &str = "STORED AS CSV";
const JSON: &str = "STORED AS JSON";

#[tokio::test]
async fn csv_types_hold_every_value_as_it_was_written() {
    assert_rows(CSV, &["zip,phone\n00501,+4912\n10001,+4913\n"], &["00501,+4912", "10001,+4913"]).await;
    assert_rows(CSV, &["id\n123456789012345678901\n9\n"], &["9", "123456789012345678901"]).await;
    let padded = "price, name, note\n9.5 , Al, \"a, b\"\n10.25, Bo, \" c\"\n";
    assert_rows(CSV, &[padded], &["9.5,Al,a, b", "10.25,Bo, c"]).await;
    let times = ["at\n2025-01-01\n2025-01-02 10:30:00\n", "at\n2025-01-02 10:30:00.25\n"];
    assert_rows(CSV, &times, &["2025-01-01T00:00:00", "2025-01-02T10:30:00", "2025-01-02T10:30:00.250"])
        .await;
    let days = "STORED AS CSV OPTIONS ('format.date_format' '%d/%m/%Y')";
    assert_rows(days, &["day\n02/01/2025\n01/02/2024\n"], &["2024-02-01", "2025-01-02"]).await;
    let decimal = "(d DECIMAL(9,2)) STORED AS CSV";
    assert_rows(decimal, &["d\n1.500\n-.5\n2e1\n0e-9\n"], &["-0.50", "0.00", "1.50", "20.00"]).await;
}

#[tokio::test]
async fn a_csv_value_that_its_type_would_change_is_refused_by_line_and_column() {
    for (early, late) in
        [("2025-01-01", "2025-01-02 10:30:00"), ("501", "00501"), ("0.5", "9007199254740993")]
    {
        let file = format!("v\n{}{late}\n", format!("{early}\n").repeat(1100));
        assert_refused(CSV, &[&file], &format!("line 1102, column v: \"{late}\"")).await;
    }
    for odd in ["\"1,210.25\"", "$7", "#DIV/0!"] {
        assert_refused(CSV, &[&format!("v\n9.5\n{odd}\n")], "line 3, column v").await;
    }
    for (kind, value) in [
        ("DECIMAL(9,2)", "1.999"),
        ("DECIMAL(9,2)", "10000000"),
        ("DECIMAL(9,2)", "E12"),
        ("TINYINT", "128"),
        ("INT", "1.5"),
        ("FLOAT", "1e39"),
        ("TIME", "1030"),
        ("DATETIME", "2025-01-01 00:00:00.0000001"),
    ] {
        let definition = format!("(v {kind}) STORED AS CSV");
        assert_refused(&definition, &[&format!("v\n\n{value}")], "line 3, column v").await;
    }
}

#[tokio::test]
async fn csv_columns_are_matched_by_name() {
    let files = ["\u{feff}Low ,high\r\n1,2\r\n", "\"HIGH\",LOW,extra\n4,3,x"];
    assert_rows(CSV, &files, &["1,2,NULL", "3,4,x"]).await;
    assert_rows("(low INT, high INT) STORED AS CSV", &files, &["1,2", "3,4"]).await;
    assert_rows(CSV, &["a,b,,\n1,2,,\n"], &["1,2"]).await;
    assert_refused(CSV, &["id,qty\n1,2\n", "id,quantity\n3,4\n"], "both adds and lacks").await;
    assert_refused(CSV, &["a,a\n1,2\n"], "two columns").await;
}

#[tokio::test]
async fn columns_listed_under_other_names_need_one_header_in_all_files() {
    let listed = "(price INT, quantity INT) STORED AS CSV";
    let first = "Unit Price,Qty\n1,2\n";
    assert_rows(listed, &["quantity,price\n6,5\n", first, "unit price,QTY\n3,4\n"], &["1,2", "3,4", "5,6"])
        .await;
    assert_refused(listed, &[first, "Qty,Unit Price\n4,3\n"], "nor the header of earlier files").await;
    assert_refused(listed, &["Qty,price\n4,3\n"], "its header is").await;
}

#[tokio::test]
async fn a_first_line_that_could_be_a_row_is_never_dropped() {
    for (columns, file) in
        [("", "1,x\n2,y\n"), ("(id INT, s STRING)", "1,x\n2,y\n"), ("(a STRING, b STRING)", "1,x\n2,y")]
    {
        assert_refused(&format!("{columns} {CSV}"), &[file], "'format.has_header'").await;
        let definition = format!("{columns} {CSV} OPTIONS ('format.has_header' 'false')");
        assert_rows(&definition, &[file], &["1,x", "2,y"]).await;
    }
}

#[tokio::test]
async fn an_ambiguous_csv_is_refused_with_the_option_that_reads_it() {
    for (file, option, value, expected) in [
        ("id;price\n1;2\n", "format.delimiter", ";", "1,2"),
        ("id\tprice\n1\t2\n", "format.delimiter", "\\t", "1,2"),
        ("name;price, EUR\nA;1,5\n", "format.delimiter", ";", "A,1,5"),
        ("Sales report,,\n,,\na,b,c\n1,2,3\n", "format.skip_rows", "2", "1,2,3"),
        ("Sales \"report\n\na,b\n1,2\n", "format.skip_rows", "2", "1,2"),
        ("a,b\n1,2\n,\n \n\n", "format.keep_empty_rows", "false", "1,2"),
        ("a,b\n\"x\\\"y\",2\n", "format.escape", "\\\\", "x\"y,2"),
    ] {
        assert_refused(CSV, &[file], option).await;
        assert_rows(&format!("{CSV} OPTIONS ('{option}' '{value}')"), &[file], &[expected]).await;
    }
    let file = "id,n,name\n1,NA,NANCY\n2,9,NA\n";
    assert_refused(CSV, &[file], "format.null_value").await;
    for option in ["'format.null_value' 'NA'", "'format.null_regex' 'NULL|NA'"] {
        assert_rows(&format!("{CSV} OPTIONS ({option})"), &[file], &["1,NULL,NANCY", "2,9,NULL"]).await;
    }
}

#[tokio::test]
async fn a_stray_quote_swallows_no_rows() {
    assert_refused(CSV, &["id,note\n1,\"open\n2,x\n"], "line 2, field 2: its quote is never closed").await;
    assert_refused(CSV, &["id,note\n1,\"open\n2,\"x\"\n"], "line 2, field 2: text follows").await;
    assert_rows(CSV, &["id,note\n1,5\" pipe\n2,\"a\n\"\"b\"\"\""], &["1,5\" pipe", "2,a\n\"b\""]).await;
}

#[tokio::test]
async fn json_values_are_exact_or_refused() {
    let rows = r#"{"id":9223372036854775807,"more":{"sizes":[1,null]}} {"id":-2,"more":{"SIZES":[2.5]}}"#;
    assert_rows(JSON, &[rows], &["-2,{sizes: [2.5]}", "9223372036854775807,{sizes: [1.0, NULL]}"]).await;
    assert_rows(JSON, &[r#"{"n":"10.25"} {"n":9.5}"#], &["9.5", "10.25"]).await;
    assert_refused(JSON, &[r#"{"n":"n/a"} {"n":9.5}"#], "line 1, column n").await;
    for (kind, value, expected) in [
        ("BIGINT", "-2e1", "-20"),
        ("BIGINT", "\"12\"", "12"),
        ("DATE", "20250101", "2025-01-01"),
        ("DECIMAL(38,20)", "0.12345678901234567891", "0.12345678901234567891"),
        ("STRING", "{\"a\": 1.50}", "{\"a\":1.50}"),
    ] {
        assert_rows(&format!("(v {kind}) {JSON}"), &[&format!("{{\"v\":{value}}}")], &[expected]).await;
    }
    for (kind, value) in [
        ("BIGINT", "\"E12\""),
        ("BIGINT", "2.5"),
        ("ARRAY<INT>", "[1, 0.5]"),
        ("ARRAY<INT>", "1"),
        ("TIMESTAMP", "1735689600"),
        ("DATE", "20089"),
        ("DECIMAL(9,2)", "1.999"),
    ] {
        let file = format!("{{}}\n{{\"v\":{value}}}\n");
        assert_refused(&format!("(v {kind}) {JSON}"), &[&file], "line 2, column v").await;
    }
}

#[tokio::test]
async fn json_keys_match_in_any_case_and_rows_may_be_an_array() {
    let files = ["{\"total\":1}\n{\"TOTAL\":2}", "[\n {\n  \"Total\": 3\n },\n {\"total\": 4}\n]\n"];
    assert_rows(JSON, &files, &["1", "2", "3", "4"]).await;
    assert_rows("(Total INT) STORED AS JSON", &files, &["1", "2", "3", "4"]).await;
    assert_rows(JSON, &[r#"{"A":1,"a":"}\""} {"A":2}"#], &["1,}\"", "2,NULL"]).await;
    assert_refused(JSON, &["[{\"a\":1},"], "ends inside its JSON array").await;
    assert_refused(JSON, &["{\"a\":1}\n{\"a\":"], "the object at line 2").await;
    assert_refused(JSON, &["{\"a\":1}\n7"], "line 2: each row must be a JSON object").await;
}

#[tokio::test]
async fn a_column_that_begins_empty_keeps_its_later_values() {
    let csv = format!("id,note\n{}2,late\n", "1,\n".repeat(2000));
    let json = format!("{}{{\"id\":2,\"note\":\"late\"}}", "{\"id\":1,\"note\":null}\n".repeat(2000));
    for (kind, file) in [(CSV, csv), (JSON, json)] {
        assert_eq!(read(kind, &[&file], "SELECT note FROM t WHERE id = 2").await.unwrap(), ["late"]);
    }
}

#[tokio::test]
async fn threads_that_share_a_file_read_each_row_once() {
    let lake = Lake::new().await;
    let lines = |line: fn(i32) -> String| (1..=9).map(line).collect::<String>();
    let splittable = "CSV OPTIONS ('format.newlines_in_values' 'false'";
    let tables = [
        ("CSV".to_owned(), format!("id,note\n45,\"{}\"\n", lines(|id| format!("{id},x\n")))),
        (format!("{splittable})"), format!("\n\n\n\n\n\n\nid\r\n{}", lines(|id| format!("{id}\r\n")))),
        (format!("{splittable}, 'format.has_header' 'false')"), lines(|id| format!("{id}\n"))),
        ("JSON".to_owned(), lines(|id| format!("{{\"id\":{id}}}\n"))),
        ("JSON".to_owned(), lines(|id| format!("{{\n\"id\":{id}\n}}\n"))),
    ];
    lake.rows("SET datafusion.optimizer.repartition_file_min_size = 1").await;
    for (number, (kind, file)) in tables.into_iter().enumerate() {
        lake.put(&format!("{number}"), file);
        lake.rows(&format!(
            "CREATE EXTERNAL TABLE t{number} (id INT) STORED AS {kind} LOCATION 's3://lake/{number}'"
        ))
        .await;
        for threads in [2, 7, 16] {
            lake.rows(&format!("SET datafusion.execution.target_partitions = {threads}")).await;
            assert_eq!(lake.rows(&format!("SELECT sum(id) FROM t{number}")).await, ["45"], "{kind}");
        }
    }
}

#[tokio::test]
async fn an_inserted_row_of_nulls_is_not_an_empty_line() {
    let lake = Lake::new().await;
    lake.rows("CREATE EXTERNAL TABLE t (a STRING, b INT) STORED AS CSV LOCATION 's3://lake/t/'").await;
    lake.rows("INSERT INTO t VALUES (NULL, NULL), ('x\n,\n', 1)").await;
    assert_eq!(lake.rows("SELECT count(*), max(a) FROM t").await, ["2,x\n,\n"]);
}

#[cfg(feature = "program")]
#[tokio::test]
async fn each_file_has_its_own_compression() {
    let lake = Lake::new().await;
    let long = "n".repeat(20_000);
    for name in ["a.csv", "A.CSV.GZ", "a.csv.zst", "a.csv.bz2", "a.csv.xz"] {
        let rows = format!("SELECT value * 7919 * 7919 AS {long}, 1 AS one FROM range(9000)");
        lake.rows(&format!("COPY ({rows}) TO 's3://lake/t/{name}' STORED AS CSV")).await;
    }
    assert!(lake.origin.object("lake/t/A.CSV.GZ").unwrap().starts_with(&[0x1f, 0x8b]));
    lake.define("t", "CSV", "t/").await;
    assert_eq!(lake.rows("SELECT sum(one) FROM t").await, ["45000"]);
}
