//! Digests, and other ways to write bytes and numbers as text.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::lit;
use sha2::Digest;

use super::{Rewrite, call, call_rows, rewrite};
use crate::dialect::kernels::rows::Type::{Bytes, Int, Text};
use crate::dialect::kernels::rows::{Outcome, Row, RowFunction, Value, int, text};
use crate::dialect::types::MAX_DIGITS;
use crate::error::refuse;

/// The most places that MySQL's `format` shows.
const MAX_FORMATTED_PLACES: i64 = 30;

pub(super) static REWRITES: &[Rewrite] = &[
    rewrite("hex", 1..=1, |scope, mut args| match args.next() {
        number if scope.family(&number)?.is_number() => {
            call_rows(scope, "HEX", vec![call(scope, "round", vec![number])?])
        }
        bytes => call_rows(scope, "hex", vec![bytes]),
    }),
    rewrite("format", 2..=2, |scope, mut args| {
        let number = args.next();
        let Some(places) = scope.constant_integer(&args.next()) else {
            refuse!("format takes a number and a constant number of places");
        };
        let places = places.clamp(0, MAX_FORMATTED_PLACES);
        let rounded = call(scope, "round", vec![number, lit(places)])?;
        call_rows(
            scope,
            "GROUP DIGITS",
            vec![scope.coerce(rounded, &DataType::Decimal128(MAX_DIGITS, places as i8))?],
        )
    }),
];

fn sha2<'a>(row: &Row<'a>) -> Outcome<'a> {
    let bytes = row.bytes(0)?;
    text(match row.int(1)? {
        224 => hex::encode(sha2::Sha224::digest(bytes)),
        0 | 256 => hex::encode(sha2::Sha256::digest(bytes)),
        384 => hex::encode(sha2::Sha384::digest(bytes)),
        512 => hex::encode(sha2::Sha512::digest(bytes)),
        _ => return None,
    })
}

/// Puts commas between the thousands.
fn group_digits<'a>(row: &Row<'a>) -> Outcome<'a> {
    let mut number = row.text(0)?.to_owned();
    let first_digit = usize::from(number.starts_with('-'));
    let mut end = number.find('.').unwrap_or(number.len());
    while end > first_digit + 3 {
        end -= 3;
        number.insert(end, ',');
    }
    text(number)
}

pub(super) static FUNCTIONS: &[RowFunction] = &[
    RowFunction::new("md5", &[Bytes], Text, |row| text(hex::encode(md5::Md5::digest(row.bytes(0)?)))),
    RowFunction::new("sha1", &[Bytes], Text, |row| text(hex::encode(sha1::Sha1::digest(row.bytes(0)?)))),
    RowFunction::new("sha2", &[Bytes, Int], Text, sha2),
    RowFunction::new("crc32", &[Bytes], Int, |row| int(crc32fast::hash(row.bytes(0)?))),
    RowFunction::new("hex", &[Bytes], Text, |row| text(hex::encode_upper(row.bytes(0)?))),
    RowFunction::new("HEX", &[Int], Text, |row| text(format!("{:X}", row.int(0)?))),
    RowFunction::new("bin", &[Int], Text, |row| text(format!("{:b}", row.int(0)?))),
    RowFunction::new("unhex", &[Text], Bytes, |row| hex::decode(row.text(0)?).ok().map(Value::Bytes)),
    RowFunction::new("to_base64", &[Bytes], Text, |row| text(BASE64_STANDARD.encode(row.bytes(0)?))),
    RowFunction::new("from_base64", &[Text], Bytes, |row| {
        BASE64_STANDARD.decode(row.text(0)?).ok().map(Value::Bytes)
    }),
    RowFunction::new("char", &[Int], Text, |row| {
        text(char::from(u8::try_from(row.int(0)?).ok().filter(u8::is_ascii)?).to_string())
    }),
    RowFunction::new("GROUP DIGITS", &[Text], Text, group_digits),
];
