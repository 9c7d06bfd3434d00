//! Keeps `docs/settings.md` equal to the declaration.

use std::fmt::Write;

use super::Settings;

/// Everything after this line of the page is generated.
const MARKER: &str = "<!-- Generated from crates/lakecache/src/settings/table.rs. -->\n";

fn tables() -> String {
    let mut text = String::new();
    for group in Settings::default().list().chunk_by(|first, second| first.group == second.group) {
        writeln!(text, "\n## {}\n", group[0].group).unwrap();
        if group[0].per_read {
            text.push_str(
                "These are also options of a single read (`ReadOptions`) and SQL session variables.\n\n",
            );
        }
        text.push_str("| Setting | Type | Default | Live | Meaning |\n|---|---|---|---|---|\n");
        for row in group {
            let default =
                if row.default.is_empty() { "unset".to_owned() } else { format!("`{}`", row.default) };
            let live = if row.mutable { "yes" } else { "no" };
            let aliases: String = row.aliases.iter().map(|alias| format!(" Also named `{alias}`.")).collect();
            writeln!(
                text,
                "| `{}` | {} | {default} | {live} | {}{aliases} |",
                row.name, row.type_name, row.meaning
            )
            .unwrap();
        }
    }
    text
}

#[test]
fn the_reference_page_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/settings.md");
    let page = std::fs::read_to_string(path).unwrap();
    let expected = format!("{}{MARKER}{}", page.split_once(MARKER).unwrap().0, tables());
    if std::env::var_os("LAKECACHE_TEST_UPDATE_DOCS").is_some() {
        std::fs::write(path, expected).unwrap();
    } else {
        assert!(
            page == expected,
            "docs/settings.md is out of date: run this test with LAKECACHE_TEST_UPDATE_DOCS=1"
        );
    }
}
