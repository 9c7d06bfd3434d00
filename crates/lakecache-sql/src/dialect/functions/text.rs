//! Functions of strings. Positions count characters, from 1.

use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::functions::string::{
    btrim, concat_ws, ends_with, lower, ltrim, octet_length, repeat, rtrim, upper,
};
use datafusion::functions::unicode::{character_length, reverse, substr};
use datafusion::functions_nested::expr_fn::array_reverse;
use datafusion::logical_expr::{Expr, ScalarUDF, lit};

use super::{Arguments, MANY, Rewrite, call, call_rows, rewrite};
use crate::dialect::kernels::rows::Type::{Bool, Bytes, Int, Text};
use crate::dialect::kernels::rows::{Outcome, Row, RowFunction, Value, int, text};
use crate::dialect::scope::Scope;
use crate::dialect::types::Family;

/// A longer result of padding is NULL, as one beyond `max_allowed_packet` is in MySQL.
const MAX_PADDED_LENGTH: usize = 16 << 20;

/// Calls one of DataFusion's functions, whose arguments are all strings.
fn of_strings(scope: &Scope, function: &ScalarUDF, args: Arguments) -> Result<Expr> {
    Ok(function.call(args.rest().into_iter().map(|argument| scope.text(argument)).collect::<Result<_>>()?))
}

pub(super) static REWRITES: &[Rewrite] = &[
    rewrite("lower", 1..=1, |scope, args| of_strings(scope, &lower(), args)),
    rewrite("upper", 1..=1, |scope, args| of_strings(scope, &upper(), args)),
    rewrite("trim", 1..=2, |scope, args| of_strings(scope, &btrim(), args)),
    rewrite("ltrim", 1..=2, |scope, args| of_strings(scope, &ltrim(), args)),
    rewrite("rtrim", 1..=2, |scope, args| of_strings(scope, &rtrim(), args)),
    rewrite("char_length", 1..=1, |scope, args| of_strings(scope, &character_length(), args)),
    rewrite("ends_with", 2..=2, |scope, args| of_strings(scope, &ends_with(), args)),
    rewrite("concat_ws", 2..=MANY, |scope, args| of_strings(scope, &concat_ws(), args)),
    rewrite("length", 1..=1, |scope, mut args| match args.next() {
        value if scope.family(&value)? == Family::Binary => call_rows(scope, "length", vec![value]),
        value => Ok(octet_length().call(vec![scope.text(value)?])),
    }),
    rewrite("reverse", 1..=1, |scope, mut args| match args.next() {
        array if scope.family(&array)? == Family::Other => Ok(array_reverse(array)),
        value => Ok(reverse().call(vec![scope.text(value)?])),
    }),
    rewrite("repeat", 2..=2, |scope, mut args| {
        Ok(repeat().call(vec![scope.text(args.next())?, scope.coerce(args.next(), &DataType::Int64)?]))
    }),
    rewrite("space", 1..=1, |scope, mut args| call(scope, "repeat", vec![lit(" "), args.next()])),
    rewrite("instr", 2..=2, |scope, args| {
        call_rows(scope, "locate", args.rest().into_iter().rev().collect())
    }),
    rewrite("substring", 2..=3, |scope, args| {
        let mut args = args.rest();
        let positive =
            |bound: &Expr| scope.constant_integer(bound).filter(|bound| (1..1 << 30).contains(bound));
        // With such bounds DataFusion's function means the same, and copies no text.
        match args[1..].iter().map(|bound| positive(bound).map(lit)).collect::<Option<Vec<_>>>() {
            Some(bounds) => Ok(substr().call([vec![scope.text(args.remove(0))?], bounds].concat())),
            None => call_rows(scope, "substring", args),
        }
    }),
];

/// A negative count is 0.
fn count(number: i64) -> usize {
    usize::try_from(number).unwrap_or(0)
}

/// The first `characters` of `value`, and the rest.
fn split_at(value: &str, characters: usize) -> (&str, &str) {
    value.split_at(value.char_indices().nth(characters).map_or(value.len(), |(offset, _)| offset))
}

/// `value` from the character at `position` on. `None` if that is more than one past its end.
fn from_position(value: &str, position: i64) -> Option<&str> {
    let skipped = usize::try_from(position).ok()?.checked_sub(1)?;
    let (before, rest) = split_at(value, skipped);
    (before.chars().count() == skipped).then_some(rest)
}

/// The position of the character that starts at byte `offset` of `rest`, which is an end of `value`.
fn position_of<'a>(value: &str, rest: &str, offset: usize) -> Outcome<'a> {
    int(value[..value.len() - rest.len() + offset].chars().count() + 1)
}

fn substring_row<'a>(row: &Row<'a>) -> Outcome<'a> {
    let value = row.text(0)?;
    let start = match row.int(1)? {
        from_end @ ..0 => from_end.saturating_add(value.chars().count() as i64 + 1),
        position => position,
    };
    let rest = from_position(value, start).unwrap_or("");
    text(row.int(2).map_or(rest, |length| split_at(rest, count(length)).0))
}

fn pad<'a>(row: &Row<'a>, join: fn(&str, &str) -> String) -> Outcome<'a> {
    let length = usize::try_from(row.int(1)?).ok().filter(|&length| length <= MAX_PADDED_LENGTH)?;
    let kept = split_at(row.text(0)?, length).0;
    let padding: String =
        row.text(2).unwrap_or(" ").chars().cycle().take(length - kept.chars().count()).collect();
    text(join(kept, &padding))
}

fn substring_index<'a>(row: &Row<'a>) -> Outcome<'a> {
    let value = row.text(0)?;
    let delimiter = row.text(1)?;
    let number = row.int(2)?;
    let Some(skipped) = (number.unsigned_abs() as usize).checked_sub(1).filter(|_| !delimiter.is_empty())
    else {
        return text("");
    };
    text(match number > 0 {
        true => value.match_indices(delimiter).nth(skipped).map_or(value, |(offset, _)| &value[..offset]),
        false => value
            .rmatch_indices(delimiter)
            .nth(skipped)
            .map_or(value, |(offset, _)| &value[offset + delimiter.len()..]),
    })
}

/// `TRIM(LEADING 'ab' FROM x)` removes a whole string, where `ltrim(x, 'ab')` removes either character.
fn trim_affix<'a>(row: &Row<'a>) -> Outcome<'a> {
    let mut value = row.text(0)?;
    let affix = row.text(1)?;
    let side = row.text(2)?;
    if !affix.is_empty() && side != "TRAILING" {
        value = value.trim_start_matches(affix);
    }
    if !affix.is_empty() && side != "LEADING" {
        value = value.trim_end_matches(affix);
    }
    text(value)
}

/// StarRocks writes a group as `\1`, and the regex crate as `${1}`.
fn replacement_template(replacement: &str) -> String {
    let mut template = String::new();
    let mut letters = replacement.chars();
    while let Some(letter) = letters.next() {
        match (letter, if letter == '\\' { letters.next() } else { None }) {
            (_, Some(group @ '0'..='9')) => template.extend(['$', '{', group, '}']),
            ('$', _) | (_, Some('$')) => template.push_str("$$"),
            (_, escaped) => template.push(escaped.unwrap_or(letter)),
        }
    }
    template
}

/// Calls `found` with the match that MySQL's optional arguments `position` and `occurrence` choose, and its haystack.
fn nth_match<'a>(
    row: &Row<'a>,
    found: impl FnOnce(&'a str, Option<regex::Match<'a>>) -> Outcome<'a>,
) -> Outcome<'a> {
    let Some(rest) = from_position(row.text(0)?, row.int(2).unwrap_or(1)) else {
        return Some(Value::Error("the position is outside the string".to_owned()));
    };
    let skipped = count(row.int(3).unwrap_or(1)).saturating_sub(1);
    row.with_regex(row.text(1)?, |regex| found(rest, regex.find_iter(rest).nth(skipped)))
}

fn regexp_like<'a>(row: &Row<'a>) -> Outcome<'a> {
    let value = row.text(0)?;
    let is_match = |regex: &regex::Regex| Some(Value::Bool(regex.is_match(value)));
    let Some(options) = row.text(2) else { return row.with_regex(row.text(1)?, is_match) };
    let mut pattern = String::new();
    for option in options.chars() {
        pattern += match option {
            'c' => "(?-i)",
            'i' => "(?i)",
            'm' => "(?m)",
            'n' => "(?s)",
            _ => return Some(Value::Error(format!("the options are c, i, m and n, not {option}"))),
        };
    }
    row.with_regex(&(pattern + row.text(1)?), is_match)
}

pub(super) static FUNCTIONS: &[RowFunction] = &[
    RowFunction::new("concat", &[Text], Text, |row| {
        text((0..row.argument_count()).filter_map(|index| row.text(index)).collect::<String>())
    })
    .variadic(),
    RowFunction::new("length", &[Bytes], Int, |row| int(row.bytes(0)?.len())),
    RowFunction::new("bit_length", &[Bytes], Int, |row| int(8 * row.bytes(0)?.len())),
    RowFunction::new("ascii", &[Bytes], Int, |row| int(row.bytes(0)?.first().copied().unwrap_or(0))),
    RowFunction::new("substring", &[Text, Int, Int], Text, substring_row).optional(1),
    RowFunction::new("left", &[Text, Int], Text, |row| text(split_at(row.text(0)?, count(row.int(1)?)).0)),
    RowFunction::new("right", &[Text, Int], Text, |row| {
        let value = row.text(0)?;
        text(split_at(value, value.chars().count().saturating_sub(count(row.int(1)?))).1)
    }),
    RowFunction::new("lpad", &[Text, Int, Text], Text, |row| {
        pad(row, |value, padding| [padding, value].concat())
    })
    .optional(1),
    RowFunction::new("rpad", &[Text, Int, Text], Text, |row| {
        pad(row, |value, padding| [value, padding].concat())
    })
    .optional(1),
    RowFunction::new("TRIM", &[Text, Text, Text], Text, trim_affix),
    RowFunction::new("replace", &[Text, Text, Text], Text, |row| match row.text(1)? {
        "" => text(row.text(0)?),
        old => text(row.text(0)?.replace(old, row.text(2)?)),
    }),
    RowFunction::new("insert", &[Text, Int, Int, Text], Text, |row| {
        let value = row.text(0)?;
        let Some(rest) = from_position(value, row.int(1)?).filter(|rest| !rest.is_empty()) else {
            return text(value);
        };
        let after = split_at(rest, usize::try_from(row.int(2)?).unwrap_or(usize::MAX)).1;
        text([&value[..value.len() - rest.len()], row.text(3)?, after].concat())
    }),
    RowFunction::new("locate", &[Text, Text, Int], Int, |row| {
        let value = row.text(1)?;
        let Some(rest) = from_position(value, row.int(2).unwrap_or(1)) else { return int(0) };
        rest.find(row.text(0)?).map_or(int(0), |offset| position_of(value, rest, offset))
    })
    .optional(1),
    RowFunction::new("find_in_set", &[Text, Text], Int, |row| {
        let wanted = row.text(0)?;
        let list = row.text(1)?;
        int(list
            .split(',')
            .position(|item| item == wanted)
            .filter(|_| !list.is_empty())
            .map_or(0, |index| index + 1))
    }),
    RowFunction::new("substring_index", &[Text, Text, Int], Text, substring_index),
    RowFunction::new("split_part", &[Text, Text, Int], Text, |row| {
        let number = row.int(2)?;
        let skipped = (number.unsigned_abs() as usize).checked_sub(1)?;
        let part = match number > 0 {
            true => row.text(0)?.split(row.text(1)?).nth(skipped),
            false => row.text(0)?.rsplit(row.text(1)?).nth(skipped),
        };
        text(part.unwrap_or(""))
    }),
    RowFunction::new("strcmp", &[Text, Text], Int, |row| int(row.text(0)?.cmp(row.text(1)?) as i8)),
    RowFunction::new("regexp_like", &[Text, Text, Text], Bool, regexp_like).optional(1),
    RowFunction::new("regexp_replace", &[Text, Text, Text], Text, |row| {
        row.with_regex(row.text(1)?, |regex| {
            text(regex.replace_all(row.text(0)?, replacement_template(row.text(2)?)))
        })
    }),
    RowFunction::new("regexp_extract", &[Text, Text, Int], Text, |row| {
        row.with_regex(row.text(1)?, |regex| {
            let group = usize::try_from(row.int(2)?).unwrap_or(usize::MAX);
            text(
                regex
                    .captures(row.text(0)?)
                    .and_then(|groups| groups.get(group))
                    .map_or("", |found| found.as_str()),
            )
        })
    }),
    RowFunction::new("regexp_substr", &[Text, Text, Int, Int], Text, |row| {
        nth_match(row, |_, found| text(found?.as_str()))
    })
    .optional(2),
    RowFunction::new("regexp_instr", &[Text, Text, Int, Int], Int, |row| {
        let value = row.text(0)?;
        nth_match(row, |rest, found| found.map_or(int(0), |found| position_of(value, rest, found.start())))
    })
    .optional(2),
];
