//! Expressions other than function calls.

use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CeilFloorKind, CharacterLength, DataType, DateTimeField, ExactNumberInfo, Expr, Interval,
    SetExpr, TimezoneInfo, TrimWhereField, UnaryOperator, Value, ValueWithSpan,
};

use super::calls;
use super::mark::{self, binary, call, null_of, review, string, update};
use crate::dialect::types::MAX_DIGITS;
use crate::error::refuse;

/// The step before an expression's operands are rewritten.
pub(super) fn prepare(expr: &mut Expr) -> Result<()> {
    match expr {
        Expr::BinaryOp { left: first, .. }
        | Expr::Like { expr: first, .. }
        | Expr::RLike { expr: first, .. }
        | Expr::InList { expr: first, .. }
        | Expr::InSubquery { expr: first, .. }
        | Expr::Between { expr: first, .. }
        | Expr::IsNull(first)
        | Expr::IsNotNull(first) => {
            let follows_pipes = ends_in_pipes(first);
            if follows_pipes && is_test(expr) {
                refuse!("|| joins strings here: write OR for a condition");
            }
        }
        Expr::Function(function) => calls::prepare(function),
        _ => {}
    }
    Ok(())
}

fn is_comparison(op: &BinaryOperator) -> bool {
    use BinaryOperator::*;
    matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | Spaceship)
}

fn is_test(expr: &Expr) -> bool {
    !matches!(expr, Expr::BinaryOp { op, .. } if !is_comparison(op))
}

/// Whether it is the first part of `a = 'x' || b = 'y'`, which is read as `(a = 'x' || b) = 'y'`.
fn ends_in_pipes(test: &Expr) -> bool {
    let last = match test {
        Expr::BinaryOp { op, right, .. } if is_comparison(op) => right,
        Expr::Like { pattern, .. } | Expr::RLike { pattern, .. } => pattern,
        Expr::Between { high, .. } => high,
        _ => return false,
    };
    matches!(**last, Expr::BinaryOp { op: BinaryOperator::StringConcat, .. })
}

fn not(condition: Expr) -> Expr {
    Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(condition) }
}

fn negated_if(is_negated: bool, condition: Expr) -> Expr {
    if is_negated { not(condition) } else { condition }
}

pub(super) fn rewrite(mut expr: Expr) -> Result<Expr> {
    use BinaryOperator::Spaceship;
    Ok(match expr {
        Expr::Value(ref value) => match &value.value {
            Value::Number(digits, _) if is_double(digits) => cast(string(digits), DataType::DoublePrecision),
            _ => expr,
        },
        Expr::Prefixed { prefix, value } if prefix.value.to_lowercase().starts_with("_utf8") => *value,
        Expr::Prefixed { prefix, value } if prefix.value.eq_ignore_ascii_case("_binary") => {
            cast(*value, DataType::Bytea)
        }
        Expr::Function(function) => calls::rewrite(function)?,
        Expr::UnaryOp { op, expr: operand } => unary(op, *operand),
        Expr::BinaryOp { left, op, right } => match (*left, *right) {
            (Expr::Tuple(left), Expr::Tuple(right)) if is_comparison(&op) => {
                compare_rows(&left, &op, &right)?
            }
            (left, right) => binary(left, op, right),
        },
        Expr::IsNotDistinctFrom(left, right) => binary(*left, Spaceship, *right),
        Expr::IsDistinctFrom(left, right) => not(binary(*left, Spaceship, *right)),
        Expr::IsTrue(ref mut operand)
        | Expr::IsNotTrue(ref mut operand)
        | Expr::IsFalse(ref mut operand)
        | Expr::IsNotFalse(ref mut operand)
        | Expr::IsUnknown(ref mut operand)
        | Expr::IsNotUnknown(ref mut operand) => {
            update(operand, |operand| call("CONDITION", [operand]));
            expr
        }
        Expr::Between { expr, negated, low, high } => {
            negated_if(negated, call("BETWEEN", [*expr, *low, *high]))
        }
        Expr::InList { expr, list, negated } => negated_if(negated, in_list(*expr, list)?),
        Expr::AnyOp { ref mut right, .. } | Expr::AllOp { ref mut right, .. } => {
            update(right, mark::without_review);
            review(any_as_in(expr))
        }
        Expr::InSubquery { .. }
        | Expr::Subquery(_)
        | Expr::Like { .. }
        | Expr::ILike { .. }
        | Expr::Array(_)
        | Expr::Case { .. } => review(expr),
        Expr::RLike { negated, expr, pattern, .. } => {
            negated_if(negated, call("regexp_like", [*expr, *pattern]))
        }
        Expr::Cast { expr, data_type, format: None, array: false, .. }
        | Expr::Convert { expr, data_type: Some(data_type), charset: None, .. } => cast(*expr, data_type),
        Expr::Convert { expr, data_type: None, charset: Some(charset), .. }
            if charset.to_string().to_lowercase().starts_with("utf8") =>
        {
            cast(*expr, DataType::Text)
        }
        Expr::TypedString(typed) => {
            let has_nanoseconds = typed
                .value
                .to_string()
                .rsplit_once('.')
                .is_some_and(|(_, rest)| rest.bytes().take_while(u8::is_ascii_digit).count() > 6);
            let data_type = match typed.data_type {
                DataType::Timestamp(None, TimezoneInfo::None) if !has_nanoseconds => DataType::Datetime(None),
                other => other,
            };
            call("LITERAL", [Expr::Value(typed.value), null_of(data_type)])
        }
        Expr::Interval(interval) => rewrite_interval(interval),
        Expr::Extract { field, expr, .. } => call("EXTRACT", [string(field.to_string()), *expr]),
        Expr::Ceil { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
            call("ceil", [*expr])
        }
        Expr::Floor { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
            call("floor", [*expr])
        }
        Expr::Position { expr, r#in } => call("locate", [*expr, *r#in]),
        Expr::Substring { expr, substring_from, substring_for, .. } => {
            let start = substring_from.map_or_else(|| mark::number(1), |start| *start);
            call(
                "substring",
                [*expr, start].into_iter().chain(substring_for.map(|length| *length)).collect::<Vec<_>>(),
            )
        }
        Expr::Trim { expr, trim_characters: Some(characters), .. } => {
            call("trim", [vec![*expr], characters].concat())
        }
        Expr::Trim { expr, trim_where, trim_what, .. } => {
            let side = string(trim_where.unwrap_or(TrimWhereField::Both).to_string());
            call("TRIM", [*expr, trim_what.map_or_else(|| string(" "), |affix| *affix), side])
        }
        other => other,
    })
}

/// A number with an exponent is a double, and so is one that is too long for a decimal.
fn is_double(number: &str) -> bool {
    let digits = number.trim_start_matches('0').bytes().filter(u8::is_ascii_digit).count();
    number.contains(['e', 'E']) || digits > MAX_DIGITS.into()
}

/// Makes a column of `VALUES` all doubles if one of its numbers is. DataFusion would round that one to a decimal.
pub(super) fn unify_values(body: &mut SetExpr) {
    fn digits_of(cell: &mut Expr) -> Option<&mut String> {
        match cell {
            Expr::UnaryOp { expr, .. } => digits_of(expr),
            Expr::Value(ValueWithSpan { value: Value::Number(digits, _), .. }) => Some(digits),
            _ => None,
        }
    }
    let SetExpr::Values(values) = body else { return };
    for column in 0..values.rows.first().map_or(0, |row| row.content.len()) {
        let numbers = values.rows.iter_mut().filter_map(|row| digits_of(row.content.get_mut(column)?));
        let (doubles, others): (Vec<_>, Vec<_>) = numbers.partition(|digits| is_double(digits));
        if !doubles.is_empty() {
            others.into_iter().for_each(|digits| digits.push_str("e0"));
        }
    }
}

fn unary(op: UnaryOperator, operand: Expr) -> Expr {
    let is_number = matches!(&operand, Expr::Value(value) if matches!(value.value, Value::Number(..)));
    match op {
        UnaryOperator::Not | UnaryOperator::BangNot => not(call("CONDITION", [operand])),
        UnaryOperator::Minus if !is_number => call("negative", [operand]),
        UnaryOperator::BitwiseNot => call("bitnot", [operand]),
        op => Expr::UnaryOp { op, expr: Box::new(operand) },
    }
}

fn cast(value: Expr, data_type: DataType) -> Expr {
    let data_type = match data_type {
        DataType::Char(Some(CharacterLength::IntegerLength { length, .. })) => {
            return call("left", [value, mark::number(length)]);
        }
        DataType::Decimal(ExactNumberInfo::None) => DataType::Decimal(ExactNumberInfo::Precision(10)),
        other => other,
    };
    call("CAST", [value, null_of(data_type)])
}

/// `= ANY` is `IN`, and `<> ALL` is `NOT IN`.
fn any_as_in(test: Expr) -> Expr {
    if let Expr::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. }
    | Expr::AllOp { left, compare_op: BinaryOperator::NotEq, right } = &test
        && let Expr::Subquery(subquery) = &**right
    {
        let negated = matches!(test, Expr::AllOp { .. });
        return Expr::InSubquery { expr: left.clone(), subquery: subquery.clone(), negated };
    }
    test
}

fn in_list(value: Expr, list: Vec<Expr>) -> Result<Expr> {
    let Expr::Tuple(row) = value else {
        return Ok(call("IN", std::iter::once(value).chain(list).collect::<Vec<_>>()));
    };
    let mut matches = Vec::new();
    for item in list {
        let Expr::Tuple(other) = item else { refuse!("a row is compared with a single value") };
        matches.push(compare_rows(&row, &BinaryOperator::Eq, &other)?);
    }
    Ok(call("OR", matches))
}

/// `(a, b) < (x, y)` is decided by the first pair that differs. As structs, rows would treat NULL as a value.
fn compare_rows(left: &[Expr], op: &BinaryOperator, right: &[Expr]) -> Result<Expr> {
    use BinaryOperator::*;
    const MAX_ROW_LENGTH: usize = 100;
    if left.len() != right.len() || left.len() > MAX_ROW_LENGTH {
        refuse!("rows that are compared must have the same number of values, up to {MAX_ROW_LENGTH}");
    }
    let compare =
        |index: usize, op: &BinaryOperator| binary(left[index].clone(), op.clone(), right[index].clone());
    let Some(last) = left.len().checked_sub(1) else { refuse!("a row cannot be empty") };
    Ok((0..last).rev().fold(compare(last, op), |rest, index| match op {
        Eq | Spaceship => binary(compare(index, op), And, rest),
        NotEq => binary(compare(index, op), Or, rest),
        Lt | LtEq => binary(compare(index, &Lt), Or, binary(compare(index, &Eq), And, rest)),
        _ => binary(compare(index, &Gt), Or, binary(compare(index, &Eq), And, rest)),
    }))
}

/// A whole number of units stays a literal, which is all that a window's frame takes.
fn rewrite_interval(mut interval: Interval) -> Expr {
    let Some(unit) = interval.leading_field.as_ref().filter(|_| interval.last_field.is_none()) else {
        return Expr::Interval(interval);
    };
    if *unit != DateTimeField::Quarter
        && let Expr::Value(value) = &*interval.value
        && let Value::Number(digits, _) | Value::SingleQuotedString(digits) = &value.value
        && digits.parse::<i32>().is_ok()
    {
        *interval.value = string(digits);
        return Expr::Interval(interval);
    }
    call("INTERVAL", [*interval.value, string(unit.to_string())])
}
