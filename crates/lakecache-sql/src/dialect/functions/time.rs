//! Functions of dates and times. Text that is no date gives NULL.

use chrono::{Datelike, Months, NaiveDate, NaiveDateTime, SubsecRound};
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::datatypes::{DataType, IntervalMonthDayNano, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::functions::datetime::expr_fn::{date_part, to_date};
use datafusion::logical_expr::{Expr, Operator, cast, lit};

use super::{Arguments, MANY, Rewrite, call, call_rows, rewrite};
use crate::dialect::arithmetic::{self, add_interval, negate};
use crate::dialect::calendar::{self, NANOS_PER_DAY, NANOS_PER_SECOND, WeekMode, months_between, to_nanos};
use crate::dialect::date_format;
use crate::dialect::kernels::rows::Type::{Date, Datetime, Double, Int, Interval, Text};
use crate::dialect::kernels::rows::{Outcome, Row, RowFunction, Value, int, text};
use crate::dialect::scope::Scope;
use crate::dialect::types::{DATETIME, Family, TIME};
use crate::error::refuse;

/// `to_days` counts from the year 0, and chrono from the year 1.
const DAYS_IN_YEAR_ZERO: i64 = 365;

pub(super) static REWRITES: &[Rewrite] = &[
    rewrite("now", 0..=1, |scope, args| clock(scope, args, calendar::zone(scope.options(), None)?)),
    rewrite("utc_timestamp", 0..=1, |scope, args| clock(scope, args, "+00:00".parse()?)),
    rewrite("curdate", 0..=0, |scope, _| scope.cast(call(scope, "now", Vec::new())?, &DataType::Date32)),
    rewrite("utc_date", 0..=0, |scope, _| {
        scope.cast(call(scope, "utc_timestamp", Vec::new())?, &DataType::Date32)
    }),
    rewrite("curtime", 0..=1, |scope, args| scope.cast(call(scope, "now", args.rest())?, &TIME)),
    rewrite("utc_time", 0..=1, |scope, args| scope.cast(call(scope, "utc_timestamp", args.rest())?, &TIME)),
    rewrite("date", 1..=1, |scope, mut args| scope.cast(args.next(), &DataType::Date32)),
    rewrite("time", 1..=1, |scope, mut args| scope.cast(args.next(), &TIME)),
    rewrite("timestamp", 1..=1, |scope, mut args| scope.cast(args.next(), &DATETIME)),
    // With patterns it is DataFusion's function.
    rewrite("to_date", 1..=MANY, |scope, args| match args.rest() {
        args if args.len() == 1 => call(scope, "date", args),
        args => Ok(to_date(args)),
    }),
    rewrite("year", 1..=1, |scope, mut args| part_of_date(scope, "year", args.next())),
    rewrite("quarter", 1..=1, |scope, mut args| part_of_date(scope, "quarter", args.next())),
    rewrite("month", 1..=1, |scope, mut args| part_of_date(scope, "month", args.next())),
    rewrite("day", 1..=1, |scope, mut args| part_of_date(scope, "day", args.next())),
    rewrite("dayofyear", 1..=1, |scope, mut args| part_of_date(scope, "doy", args.next())),
    rewrite("weekofyear", 1..=1, |scope, mut args| part_of_date(scope, "week", args.next())),
    rewrite("hour", 1..=1, |scope, mut args| part_of_time(scope, "hour", args.next())),
    rewrite("minute", 1..=1, |scope, mut args| part_of_time(scope, "minute", args.next())),
    rewrite("second", 1..=1, |scope, mut args| part_of_time(scope, "second", args.next())),
    rewrite("microsecond", 1..=1, |scope, mut args| {
        let with_seconds = part_of_time(scope, "microsecond", args.next())?;
        arithmetic::binary(scope, with_seconds, Operator::Modulo, lit(1_000_000i64))
    }),
    rewrite("time_to_sec", 1..=1, |scope, mut args| {
        let nanos = cast(scope.cast(args.next(), &TIME)?, DataType::Int64);
        arithmetic::binary(scope, nanos, Operator::IntegerDivide, lit(NANOS_PER_SECOND as i64))
    }),
    rewrite("EXTRACT", 2..=2, extract),
    rewrite("dayname", 1..=1, |scope, mut args| call(scope, "date_format", vec![args.next(), lit("%W")])),
    rewrite("monthname", 1..=1, |scope, mut args| call(scope, "date_format", vec![args.next(), lit("%M")])),
    rewrite("date_add", 2..=2, |scope, mut args| {
        add_interval(scope, args.next(), days_or_interval(scope, args.next())?)
    }),
    rewrite("date_sub", 2..=2, |scope, mut args| {
        add_interval(scope, args.next(), negate(scope, days_or_interval(scope, args.next())?)?)
    }),
    rewrite("timestampadd", 3..=3, |scope, mut args| {
        let unit = args.next();
        let interval = call(scope, "INTERVAL", vec![args.next(), unit])?;
        add_interval(scope, args.next(), interval)
    }),
    rewrite("add_months", 2..=2, |scope, args| add_units(scope, args, "month")),
    rewrite("years_add", 2..=2, |scope, args| add_units(scope, args, "year")),
    rewrite("months_add", 2..=2, |scope, args| add_units(scope, args, "month")),
    rewrite("weeks_add", 2..=2, |scope, args| add_units(scope, args, "week")),
    rewrite("days_add", 2..=2, |scope, args| add_units(scope, args, "day")),
    rewrite("hours_add", 2..=2, |scope, args| add_units(scope, args, "hour")),
    rewrite("minutes_add", 2..=2, |scope, args| add_units(scope, args, "minute")),
    rewrite("seconds_add", 2..=2, |scope, args| add_units(scope, args, "second")),
    rewrite("years_sub", 2..=2, |scope, args| subtract_units(scope, args, "year")),
    rewrite("months_sub", 2..=2, |scope, args| subtract_units(scope, args, "month")),
    rewrite("weeks_sub", 2..=2, |scope, args| subtract_units(scope, args, "week")),
    rewrite("days_sub", 2..=2, |scope, args| subtract_units(scope, args, "day")),
    rewrite("hours_sub", 2..=2, |scope, args| subtract_units(scope, args, "hour")),
    rewrite("minutes_sub", 2..=2, |scope, args| subtract_units(scope, args, "minute")),
    rewrite("seconds_sub", 2..=2, |scope, args| subtract_units(scope, args, "second")),
    rewrite("years_diff", 2..=2, |scope, args| count_units(scope, args, "year")),
    rewrite("months_diff", 2..=2, |scope, args| count_units(scope, args, "month")),
    rewrite("weeks_diff", 2..=2, |scope, args| count_units(scope, args, "week")),
    rewrite("days_diff", 2..=2, |scope, args| count_units(scope, args, "day")),
    rewrite("hours_diff", 2..=2, |scope, args| count_units(scope, args, "hour")),
    rewrite("minutes_diff", 2..=2, |scope, args| count_units(scope, args, "minute")),
    rewrite("seconds_diff", 2..=2, |scope, args| count_units(scope, args, "second")),
    rewrite("sec_to_time", 1..=1, |scope, mut args| {
        time_of_micros(scope, arithmetic::binary(scope, args.next(), Operator::Multiply, lit(1_000_000i64))?)
    }),
    rewrite("timediff", 2..=2, timediff),
    rewrite("time_format", 2..=2, |scope, mut args| {
        call(scope, "date_format", vec![on_some_day(scope, args.next())?, args.next()])
    }),
    rewrite("str2date", 2..=2, |scope, args| {
        scope.cast(call(scope, "str_to_date", args.rest())?, &DataType::Date32)
    }),
    rewrite("date_diff", 3..=3, |scope, args| {
        let mut args = args.rest();
        args.swap(1, 2);
        call(scope, "timestampdiff", args)
    }),
    rewrite("str_to_date", 2..=2, |scope, args| {
        let args = args.rest();
        let is_date =
            scope.constant_text(&args[1]).is_some_and(|pattern| !date_format::has_time_field(&pattern));
        scope
            .cast(call_rows(scope, "str_to_date", args)?, if is_date { &DataType::Date32 } else { &DATETIME })
    }),
    rewrite("from_unixtime", 1..=2, |scope, mut args| {
        let moment = call_rows(scope, "from_unixtime", vec![args.next()])?;
        args.optional()
            .map_or(Ok(moment.clone()), |pattern| call(scope, "date_format", vec![moment, pattern]))
    }),
    rewrite("unix_timestamp", 0..=2, |scope, args| {
        let mut args = args.rest();
        let moment = match args.len() {
            0 => call(scope, "now", args)?,
            1 => args.remove(0),
            _ => call(scope, "str_to_date", args)?,
        };
        let zone = match scope.type_of(&moment)? {
            DataType::Timestamp(_, Some(zone)) => zone,
            _ => scope.options().execution.time_zone.as_deref().unwrap_or("+00:00").into(),
        };
        let instant = scope.cast(moment, &DataType::Timestamp(TimeUnit::Second, Some(zone)))?;
        call_rows(scope, "unix_timestamp", vec![cast(instant, DataType::Int64)])
    }),
];

/// The statement's start, with as many decimal places as the argument asks for.
fn clock(scope: &Scope, mut args: Arguments, zone: Tz) -> Result<Expr> {
    let Some(places @ 0..=6) = args.optional().map_or(Some(0), |places| scope.constant_integer(&places))
    else {
        refuse!("the current time has 0 to 6 decimal places");
    };
    let local = calendar::to_local(scope.now().trunc_subsecs(places as u16), &zone);
    Ok(lit(ScalarValue::TimestampMicrosecond(local.map(|local| local.and_utc().timestamp_micros()), None)))
}

/// A column that needs no conversion stays bare, so that the optimizer can turn `year(d) = 2025` into a range.
fn part_of_date(scope: &Scope, part: &str, value: Expr) -> Result<Expr> {
    Ok(match scope.type_of(&value)? {
        DataType::Date32 | DataType::Timestamp(_, None) => date_part(lit(part), value),
        _ => date_part(lit(part), scope.coerce(value, &DATETIME)?),
    })
}

fn part_of_time(scope: &Scope, part: &str, value: Expr) -> Result<Expr> {
    match scope.family(&value)? {
        Family::Text | Family::Time => Ok(date_part(lit(part), scope.coerce(value, &TIME)?)),
        _ => part_of_date(scope, part, value),
    }
}

fn extract(scope: &Scope, mut args: Arguments) -> Result<Expr> {
    let field = scope.constant_text(&args.next()).unwrap_or_default().to_lowercase();
    let value = args.next();
    match field.as_str() {
        _ if scope.family(&value)? == Family::Interval => Ok(date_part(lit(field), value)),
        "year" | "quarter" | "month" | "week" | "day" | "dayofweek" | "dayofyear" | "hour" | "minute"
        | "second" | "microsecond" => call(scope, &field, vec![value]),
        "year_month" => scope.cast(call(scope, "date_format", vec![value, lit("%Y%m")])?, &DataType::Int64),
        _ => Ok(date_part(lit(field), value)),
    }
}

fn days_or_interval(scope: &Scope, amount: Expr) -> Result<Expr> {
    match scope.family(&amount)? {
        Family::Interval => Ok(amount),
        _ => call(scope, "INTERVAL", vec![amount, lit("day")]),
    }
}

fn add_units(scope: &Scope, mut args: Arguments, unit: &str) -> Result<Expr> {
    add_interval(scope, args.next(), call(scope, "INTERVAL", vec![args.next(), lit(unit)])?)
}

fn subtract_units(scope: &Scope, mut args: Arguments, unit: &str) -> Result<Expr> {
    add_interval(scope, args.next(), negate(scope, call(scope, "INTERVAL", vec![args.next(), lit(unit)])?)?)
}

fn count_units(scope: &Scope, mut args: Arguments, unit: &str) -> Result<Expr> {
    call(scope, "date_diff", vec![lit(unit), args.next(), args.next()])
}

/// A value's time of day, as a `DATETIME`.
fn on_some_day(scope: &Scope, value: Expr) -> Result<Expr> {
    scope.cast(call(scope, "concat", vec![lit("1970-01-01 "), scope.cast(value, &TIME)?])?, &DATETIME)
}

fn time_of_micros(scope: &Scope, micros: Expr) -> Result<Expr> {
    scope.cast(call_rows(scope, "TIME", vec![micros])?, &TIME)
}

/// Text may hold a whole `DATETIME`, or only a time.
fn timediff(scope: &Scope, args: Arguments) -> Result<Expr> {
    let mut operands = vec![lit("microsecond")];
    for value in args.rest() {
        operands.push(match scope.family(&value)? {
            Family::Time => on_some_day(scope, value)?,
            Family::Text => call(
                scope,
                "coalesce",
                vec![scope.cast(value.clone(), &DATETIME)?, on_some_day(scope, value)?],
            )?,
            _ => value,
        });
    }
    time_of_micros(scope, call(scope, "date_diff", operands)?)
}

/// The length of a unit of time.
enum Unit {
    Months(i64),
    Nanos(i128),
}

impl Unit {
    fn named(name: &str) -> Result<Self, Value<'static>> {
        const UNITS: [(&str, Unit); 10] = [
            ("day", Unit::Nanos(NANOS_PER_DAY)),
            ("year", Unit::Months(12)),
            ("quarter", Unit::Months(3)),
            ("month", Unit::Months(1)),
            ("week", Unit::Nanos(7 * NANOS_PER_DAY)),
            ("hour", Unit::Nanos(3600 * NANOS_PER_SECOND)),
            ("minute", Unit::Nanos(60 * NANOS_PER_SECOND)),
            ("second", Unit::Nanos(NANOS_PER_SECOND)),
            ("millisecond", Unit::Nanos(1_000_000)),
            ("microsecond", Unit::Nanos(1000)),
        ];
        let singular = name.trim_end_matches(['s', 'S']);
        let found = UNITS.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(singular));
        found
            .map(|(_, unit)| unit)
            .ok_or_else(|| Value::Error(format!("{name} is no unit of time, such as DAY")))
    }
}

/// Only seconds keep a fraction.
fn interval<'a>(row: &Row<'a>) -> Outcome<'a> {
    let amount = row.double(0).filter(|amount| amount.abs() < 1e18)?;
    let nanos = match Unit::named(row.text(1)?) {
        Err(error) => return Some(error),
        Ok(Unit::Months(months)) => {
            let months = i32::try_from((amount.round() as i64).checked_mul(months)?).ok()?;
            return Some(Value::Interval(IntervalMonthDayNano::new(months, 0, 0)));
        }
        Ok(Unit::Nanos(NANOS_PER_SECOND)) => {
            amount.trunc() as i128 * NANOS_PER_SECOND + (amount.fract() * 1e6).round() as i128 * 1000
        }
        Ok(Unit::Nanos(nanos)) => amount.round() as i128 * nanos,
    };
    let days = i32::try_from(nanos / NANOS_PER_DAY).ok()?;
    Some(Value::Interval(IntervalMonthDayNano::new(0, days, (nanos % NANOS_PER_DAY) as i64)))
}

fn timestampdiff<'a>(row: &Row<'a>) -> Outcome<'a> {
    let (start, end) = (row.datetime(1)?, row.datetime(2)?);
    match Unit::named(row.text(0)?) {
        Ok(Unit::Months(months)) => int(months_between(start, end) / months),
        Ok(Unit::Nanos(nanos)) => int((to_nanos(end) - to_nanos(start)) / nanos),
        Err(error) => Some(error),
    }
}

/// DataFusion's function counts in nanoseconds, and so fails beyond the year 2261.
fn date_trunc<'a>(row: &Row<'a>) -> Outcome<'a> {
    // Weeks start on Monday, and 1970 began on a Thursday.
    const FIRST_MONDAY: i128 = 4 * NANOS_PER_DAY;
    let moment = row.datetime(1)?;
    Some(Value::Datetime(match Unit::named(row.text(0)?) {
        Ok(Unit::Months(months)) => first_day_of_period(moment.date(), months as u32)?.into(),
        Ok(Unit::Nanos(unit)) => {
            let nanos = to_nanos(moment);
            calendar::from_nanos(nanos - (nanos - FIRST_MONDAY).rem_euclid(unit))?
        }
        Err(error) => return Some(error),
    }))
}

fn first_day_of_period(date: NaiveDate, months: u32) -> Option<NaiveDate> {
    NaiveDate::from_ymd_opt(date.year(), date.month0() / months * months + 1, 1)
}

fn last_day<'a>(row: &Row<'a>) -> Outcome<'a> {
    let date = row.date(0)?;
    let months = match Unit::named(row.text(1).unwrap_or("month")) {
        Ok(Unit::Months(months)) => months as u32,
        _ => return Some(Value::Error("the unit is 'month', 'quarter' or 'year'".to_owned())),
    };
    first_day_of_period(date, months)?.checked_add_months(Months::new(months))?.pred_opt().map(Value::Date)
}

fn convert_tz<'a>(row: &Row<'a>) -> Outcome<'a> {
    let zone = |argument| {
        row.text(argument).map(|name| if name == "SYSTEM" { "UTC" } else { name })?.parse::<Tz>().ok()
    };
    calendar::to_local(calendar::to_utc(row.datetime(0)?, &zone(1)?)?, &zone(2)?).map(Value::Datetime)
}

fn from_unixtime<'a>(row: &Row<'a>) -> Outcome<'a> {
    let seconds = row.int(0).filter(|&seconds| seconds >= 0)?;
    let local = calendar::to_local(calendar::from_nanos(i128::from(seconds) * NANOS_PER_SECOND)?, &row.zone)?;
    (local.year() <= 9999).then_some(Value::Datetime(local))
}

fn day_number(moment: NaiveDateTime) -> i64 {
    i64::from(moment.num_days_from_ce()) + DAYS_IN_YEAR_ZERO
}

pub(super) static FUNCTIONS: &[RowFunction] = &[
    RowFunction::new("INTERVAL", &[Double, Text], Interval, interval),
    RowFunction::new("date_format", &[Datetime, Text], Text, |row| {
        text(date_format::format(row.datetime(0)?, row.text(1)?)?)
    }),
    RowFunction::new("str_to_date", &[Text, Text], Datetime, |row| {
        date_format::parse(row.text(0)?, row.text(1)?).map(Value::Datetime)
    }),
    RowFunction::new("dayofweek", &[Datetime], Int, |row| int(row.date(0)?.weekday().number_from_sunday())),
    RowFunction::new("weekday", &[Datetime], Int, |row| int(row.date(0)?.weekday().num_days_from_monday())),
    RowFunction::new("week", &[Datetime, Int], Int, |row| {
        int(WeekMode(row.int(1).unwrap_or(0)).year_and_week(row.date(0)?)?.1)
    })
    .optional(1),
    RowFunction::new("yearweek", &[Datetime, Int], Int, |row| {
        let (year, week) =
            WeekMode(row.int(1).unwrap_or(0)).without_week_zero().year_and_week(row.date(0)?)?;
        int(i64::from(year) * 100 + week)
    })
    .optional(1),
    RowFunction::new("date_trunc", &[Text, Datetime], Datetime, date_trunc),
    RowFunction::new("TIME", &[Int], Datetime, |row| match i128::from(row.int(0)?) * 1000 {
        nanos @ 0..NANOS_PER_DAY => calendar::from_nanos(nanos).map(Value::Datetime),
        _ => Some(Value::Error(
            "only values from 00:00:00 to 23:59:59 are supported: use timestampdiff".to_owned(),
        )),
    }),
    RowFunction::new("last_day", &[Datetime, Text], Date, last_day).optional(1),
    RowFunction::new("datediff", &[Datetime, Datetime], Int, |row| {
        int((row.date(0)? - row.date(1)?).num_days())
    }),
    RowFunction::new("timestampdiff", &[Text, Datetime, Datetime], Int, timestampdiff),
    RowFunction::new("to_days", &[Datetime], Int, |row| int(day_number(row.datetime(0)?))),
    RowFunction::new("from_days", &[Int], Date, |row| {
        let days = i32::try_from(row.int(0)?.checked_sub(DAYS_IN_YEAR_ZERO)?).ok()?;
        NaiveDate::from_num_days_from_ce_opt(days)
            .filter(|date| (1..=9999).contains(&date.year()))
            .map(Value::Date)
    }),
    RowFunction::new("makedate", &[Int, Int], Date, |row| {
        NaiveDate::from_yo_opt(row.int(0)?.try_into().ok()?, row.int(1)?.try_into().ok()?).map(Value::Date)
    }),
    RowFunction::new("convert_tz", &[Datetime, Text, Text], Datetime, convert_tz),
    RowFunction::new("from_unixtime", &[Int], Datetime, from_unixtime),
    RowFunction::new("unix_timestamp", &[Int], Int, |row| int(row.int(0)?.max(0))),
];
