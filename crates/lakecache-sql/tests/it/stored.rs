//! Warehouses that earlier versions wrote, and one that a later version might.

use std::fs;

use crate::process::{Site, fail, succeed};

const DEFINITIONS: &str = "warehouse/_definitions.sql";
const FORMAT: &str = "-- Format: 1\n";

/// With a copy of the stored warehouse, whose line on its format is replaced.
fn site(format: &str) -> Site {
    let (site, stored) = (Site::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/warehouse-1"));
    succeed(site.command("cp").args(["-R", stored, "warehouse"]));
    let text = fs::read_to_string(site.path(DEFINITIONS)).unwrap();
    assert!(text.contains(FORMAT));
    fs::write(site.path(DEFINITIONS), text.replace(FORMAT, format)).unwrap();
    site
}

fn run(site: &Site, sql: &str) -> std::process::Command {
    site.program(&["--format", "csv", "--set", "warehouse=warehouse", "-c", sql])
}

#[test]
fn a_warehouse_of_format_1_opens_whole() {
    let sql = "INSERT INTO shop.orders (id, price) VALUES (3, 1); SELECT * FROM shop.orders ORDER BY id; \
        SELECT * FROM `odd; name`; SELECT * FROM empty; SELECT * FROM shop.totals";
    let expected = "Id,price,note,city\n1,9.50,it's,süd/west\n2,,it's,\n3,1.00,it's,\n\
        list,nested,seen\n\"[1, 2]\",{A: true},2025-01-02 03:04:05\nday\ntotal\n10.50\n";
    // The first release wrote no such line.
    for format in [FORMAT, ""] {
        assert_eq!(succeed(&mut run(&site(format), sql)), expected);
    }
}

#[test]
fn a_warehouse_of_a_newer_format_is_refused_and_left_as_it_is() {
    let site = site("-- Format: 2\n");
    succeed(site.command("cp").args(["-R", "warehouse", "before"]));
    fail(&mut run(&site, "DROP TABLE shop.orders"), "has format 2, and this version reads format 1");
    succeed(site.command("diff").args(["-r", "warehouse", "before"]));
}
