//! StarRocks' functions that read a value from JSON text. They give NULL if the text or the path does not fit.

use serde_json::Value as Json;

use crate::dialect::kernels::rows::Type::{Double, Int, Text};
use crate::dialect::kernels::rows::{Outcome, Row, RowFunction, Value, int, text};

/// Turns a path such as `$.a[0]."b.c"` into a JSON pointer. `None` if it has any other kind of step.
fn pointer(path: &str) -> Option<String> {
    let from_root = path.strip_prefix('$').map_or_else(|| format!(".{path}"), String::from);
    let mut rest = from_root.as_str();
    let mut pointer = String::new();
    while !rest.is_empty() {
        let step;
        (step, rest) = if let Some(quoted) = rest.strip_prefix(".\"") {
            quoted.split_once('"')?
        } else if let Some(indexed) = rest.strip_prefix('[').or(rest.strip_prefix(".[")) {
            indexed.split_once(']').filter(|(index, _)| index.parse::<usize>().is_ok())?
        } else {
            let named = rest.strip_prefix('.').filter(|named| !named.starts_with(['*', '.']))?;
            named.split_at(named.find(['.', '[']).unwrap_or(named.len()))
        };
        pointer.extend(["/", &step.replace('~', "~0").replace('/', "~1")]);
    }
    Some(pointer)
}

/// Calls `read` with the text of the value that is found, without quotes if it is a string.
fn get<'a>(row: &Row<'a>, read: fn(String) -> Outcome<'a>) -> Outcome<'a> {
    let path = row.text(1)?;
    let Some(pointer) = pointer(path) else {
        return Some(Value::Error(format!("the path {path} is not supported: write one such as $.a[0].b")));
    };
    match serde_json::from_str::<Json>(row.text(0)?).ok()?.pointer_mut(&pointer)?.take() {
        Json::Null => None,
        Json::String(value) => read(value),
        other => read(other.to_string()),
    }
}

pub(super) static FUNCTIONS: &[RowFunction] = &[
    RowFunction::new("get_json_string", &[Text, Text], Text, |row| get(row, text)),
    RowFunction::new("get_json_int", &[Text, Text], Int, |row| {
        get(row, |value| int(value.parse::<i64>().ok()?))
    }),
    RowFunction::new("get_json_double", &[Text, Text], Double, |row| {
        get(row, |value| value.parse().ok().map(Value::Double))
    }),
];
