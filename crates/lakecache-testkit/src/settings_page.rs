//! Keeps `docs/settings.md`, and the core's list of all names, equal to what the crates declare.

use std::fs;

use lakecache::settings::{Declaration, Scope, Table, tables};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/settings.md");
const NAMES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../lakecache/src/settings/all_names.txt");

/// Begins a crate's part of the page, which runs to the next marker.
const MARKER: &str = "<!-- Generated from the settings of ";

/// Checks the parts of the crates that this test links. With `LAKECACHE_TEST_UPDATE_DOCS` set, it rewrites them.
pub fn check_settings_page() {
    let old_page = fs::read_to_string(PAGE).unwrap();
    let mut parts: Vec<String> = old_page.split(MARKER).map(str::to_owned).collect();
    for table in tables() {
        let heading = format!("{}. -->\n", table.crate_name);
        let part = parts.iter_mut().find(|part| part.starts_with(&heading));
        *part.unwrap_or_else(|| panic!("{PAGE} lacks the line {MARKER}{heading}")) =
            heading.clone() + &render(table);
    }
    let page = format!("{}\n", parts.join(MARKER).trim_end());

    let rows = page.lines().filter_map(|line| line.strip_prefix("| `")?.split_once('`'));
    let mut names: Vec<String> = rows.map(|(name, _)| format!("{name}\n")).collect();
    names.sort();
    if let Some(pair) = names.windows(2).find(|pair| pair[0] == pair[1]) {
        panic!("two crates declare {}", pair[0]);
    }
    check_file(PAGE, &page);
    check_file(NAMES, &names.concat());
}

fn check_file(path: &str, expected: &str) {
    if fs::read_to_string(path).unwrap() != expected {
        let update = std::env::var_os("LAKECACHE_TEST_UPDATE_DOCS").is_some();
        assert!(update, "{path} is out of date: run this test with LAKECACHE_TEST_UPDATE_DOCS=1");
        fs::write(path, expected).unwrap();
    }
}

fn render(table: &Table) -> String {
    let mut text = String::from("\n");
    for group in table.declarations.chunk_by(|first, second| first.group == second.group) {
        text += &format!("## {}\n\n", group[0].group);
        if group[0].scope == Scope::PerRead {
            text += "These are also options of a single read (`ReadOptions`) and SQL session variables.\n\n";
        }
        text += "| Setting | Type | Default | Live | Meaning |\n|---|---|---|---|---|\n";
        text.extend(group.iter().map(row));
        text += "\n";
    }
    text
}

fn row(setting: &Declaration) -> String {
    let Declaration { name, type_name, default, meaning, .. } = setting;
    let default = if default.is_empty() { "unset".to_owned() } else { format!("`{default}`") };
    let live = if setting.scope == Scope::Fixed { "no" } else { "yes" };
    let aliases: String = setting.aliases.iter().map(|alias| format!(" Also named `{alias}`.")).collect();
    format!("| `{name}` | {type_name} | {default} | {live} | {meaning}{aliases} |\n")
}
