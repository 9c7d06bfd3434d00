//! The program's scripts, formats and interactive shell.

use std::io::{Read, Write};
use std::process::Stdio;

use lakecache_testkit::{Fault, Gate};

use crate::process::{Running, Site, fail, outcome, succeed};

const DEFINE: &str = "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 's3://lake/t/'";

#[test]
fn each_format_prints_results_and_nothing_else() {
    let site = Site::new();
    let sql = "SET enable_file_pagecache = false; SELECT 'a,\"b\"' AS Text, '' AS e, NULL AS n, true AS t, [1, 2] AS l; SELECT 1 AS x WHERE false";
    let print = |format| succeed(&mut site.program(&["--format", format, "-c", sql]));
    assert_eq!(print("csv"), "Text,e,n,t,l\n\"a,\"\"b\"\"\",\"\",,true,\"[1, 2]\"\nx\n");
    assert_eq!(
        print("json"),
        "[{\"Text\":\"a,\\\"b\\\"\",\"e\":\"\",\"n\":null,\"t\":true,\"l\":[1,2]}]\n[]\n"
    );
    let table = succeed(&mut site.program(&["-c", "SELECT chr(27) AS c"]));
    assert_eq!(table, "+--------+\n| c      |\n+--------+\n| \\u{1b} |\n+--------+\n");
}

#[test]
fn a_script_stops_at_its_first_error_and_standard_input_goes_on() {
    let (site, script) = (Site::new(), "\u{feff}SELECT 1 AS a;\nSELEC 2;\nSELECT ';\n' -- ;\n AS b");
    std::fs::write(site.path("script.sql"), script).unwrap();
    let (succeeded, out, err) =
        outcome(site.program(&["--format", "csv", "-f", "script.sql"]).output().unwrap());
    assert!(!succeeded && out == "a\n1\n" && err.contains("SELEC"), "{out} {err}");
    let input = std::fs::File::open(site.path("script.sql")).unwrap();
    let (succeeded, out, _) = outcome(site.program(&["--format", "csv"]).stdin(input).output().unwrap());
    assert!(!succeeded && out == "a\n1\nb\n\";\n\"\n", "{out}");
    fail(&mut site.program(&["-f", "missing.sql"]), "missing.sql");
    let longest = format!("SELECT 0{} AS n", " + 1".repeat(300));
    assert_eq!(succeed(&mut site.program(&["--format", "csv", "-c", &longest])), "n\n300\n");
}

#[test]
fn a_script_whose_reader_leaves_does_not_succeed() {
    let site = Site::new();
    let mut command = site.program(&["--format", "csv", "-c", "SELECT * FROM range(1000000000000)"]);
    let mut running = Running(command.stdout(Stdio::piped()).spawn().unwrap());
    expect(&mut running.0.stdout.take().unwrap(), "value\n0\n");
    assert_eq!(running.0.wait().unwrap().code(), Some(141));
}

#[test]
fn the_next_process_finds_the_definitions_and_the_cached_data() {
    let site = Site::new();
    std::fs::create_dir(site.path("files")).unwrap();
    std::fs::write(site.path("files/a.csv"), "n\n5\n").unwrap();
    let run = |sql: &str| {
        let flags = [
            "--format",
            "csv",
            "--set",
            "warehouse=warehouse",
            "--origin",
            &site.origin.url(),
            "--mount",
            "local=files",
        ];
        succeed(site.program(&flags).args(["-c", sql]))
    };
    run(&format!(
        "{DEFINE}; CREATE EXTERNAL TABLE m STORED AS CSV LOCATION 's3://local/'; INSERT INTO m VALUES (6)"
    ));
    run("CREATE EXTERNAL TABLE relative STORED AS CSV LOCATION 'files'");
    assert!(
        std::fs::read_to_string(site.path("warehouse/_definitions.sql"))
            .unwrap()
            .contains(&site.path("files"))
    );
    let sql =
        "SELECT (SELECT sum(id) FROM t) + (SELECT sum(n) FROM m) + (SELECT sum(n) FROM relative) AS total";
    assert_eq!(run(sql), "total\n127992022\n");
    site.origin.take_requests();
    assert_eq!(run(sql), "total\n127992022\n");
    assert!(
        site.origin
            .take_requests()
            .iter()
            .all(|request| request.method == "HEAD" || request.parameter("list-type").is_some())
    );
}

#[cfg(feature = "hudi")]
#[test]
fn a_hudi_table_is_read_from_the_given_origin() {
    let site = Site::new();
    crate::hudi::write_table(&site.folder.path().join("data/lake/h"), true);
    let origin = lakecache_testkit::TestOrigin::serve_directory(&site.folder.path().join("data"), 0).unwrap();
    let sql =
        "CREATE EXTERNAL TABLE h STORED AS HUDI LOCATION 's3://lake/h'; SELECT name FROM h WHERE id = 1";
    assert_eq!(
        succeed(&mut site.program(&["--format", "csv", "--origin", &origin.url(), "-c", sql])),
        "name\nnew\n"
    );
}

/// Reads until `text` has come.
fn expect(terminal: &mut impl Read, text: &str) {
    let (mut seen, mut byte) = (Vec::new(), [0]);
    while !seen.ends_with(text.as_bytes()) {
        assert!(
            terminal.read(&mut byte).unwrap() == 1,
            "expected {text:?} in {:?}",
            String::from_utf8_lossy(&seen)
        );
        seen.extend(byte);
    }
}

#[tokio::test]
async fn a_terminal_has_several_lines_history_and_ctrl_c() {
    let (site, gate) = (Site::new(), Gate::new());
    let start = || {
        let spawn = "import pty, sys; sys.exit(pty.spawn(sys.argv[1:]) != 0)";
        let mut python = site.command("python3");
        python.args(["-c", spawn, env!("CARGO_BIN_EXE_lakecache-sql")]).env("TERM", "xterm");
        let mut running = Running(python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        (running.0.stdin.take().unwrap(), running.0.stdout.take().unwrap(), running)
    };
    let (mut keys, mut screen, mut running) = start();
    let mut enter = |after: &[&str], typed: &str| {
        after.iter().for_each(|text| expect(&mut screen, text));
        keys.write_all(typed.as_bytes()).unwrap();
    };
    enter(&["lakecache> "], "SELEC;\r");
    enter(&["error: ", "lakecache> "], &format!("{DEFINE};\r"));
    enter(&["OK, 0 rows", "lakecache> "], "");
    site.origin.inject(Fault::Hold(gate.clone()).on("GET").under("lake/t/day"));
    enter(&[], "SELECT sum(id) FROM t;\r");
    gate.reached(1).await;
    enter(&[], "\x03");
    enter(&["cancelled", "lakecache> "], "SELECT 6 *\r");
    gate.open();
    enter(&["-> "], "7;\r");
    enter(&["| 42 ", "lakecache> "], "exit\r");
    assert!(running.0.wait().unwrap().success());

    let (mut keys, mut screen, _running) = start();
    expect(&mut screen, "lakecache> ");
    keys.write_all(b"\x1b[A\r").unwrap();
    expect(&mut screen, "| 42 ");
}
