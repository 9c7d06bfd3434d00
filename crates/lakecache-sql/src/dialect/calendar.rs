//! Dates and times by MySQL's rules: the ways to write them, weeks, and time zones.

use chrono::{
    DateTime, Datelike, Days, FixedOffset, Months, NaiveDate, NaiveDateTime, NaiveTime, Offset, TimeDelta,
    TimeZone, Timelike, Weekday,
};
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::datatypes::TimeUnit;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;

pub(super) const NANOS_PER_SECOND: i128 = 1_000_000_000;
pub(super) const NANOS_PER_DAY: i128 = 86_400 * NANOS_PER_SECOND;

pub(super) fn nanos_per(unit: TimeUnit) -> i128 {
    match unit {
        TimeUnit::Second => NANOS_PER_SECOND,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

/// Nanoseconds since 1970.
pub(super) fn to_nanos(moment: NaiveDateTime) -> i128 {
    i128::from(moment.and_utc().timestamp()) * NANOS_PER_SECOND + i128::from(moment.nanosecond())
}

pub(super) fn from_nanos(nanos: i128) -> Option<NaiveDateTime> {
    let seconds = i64::try_from(nanos.div_euclid(NANOS_PER_SECOND)).ok()?;
    Some(DateTime::from_timestamp(seconds, nanos.rem_euclid(NANOS_PER_SECOND) as u32)?.naive_utc())
}

/// The zone in which a session reads clock times: its `time_zone`, or else the column's own, or else UTC.
pub(super) fn zone(options: &ConfigOptions, column_zone: Option<&str>) -> Result<Tz> {
    Ok(options.execution.time_zone.as_deref().or(column_zone).unwrap_or("+00:00").parse()?)
}

/// What a clock in `zone` shows at the moment `utc`.
pub(super) fn to_local(utc: NaiveDateTime, zone: &Tz) -> Option<NaiveDateTime> {
    utc.checked_add_offset(zone.offset_from_utc_datetime(&utc).fix())
}

/// A clock time that is repeated or skipped by a change of offset takes the offset from before the change.
pub(super) fn to_utc(local: NaiveDateTime, zone: &Tz) -> Option<NaiveDateTime> {
    let offset = match zone.offset_from_local_datetime(&local).earliest() {
        Some(offset) => offset,
        None => zone.offset_from_utc_datetime(&local.checked_sub_days(Days::new(1))?),
    };
    local.checked_sub_offset(offset.fix())
}

/// Takes up to `most` digits from the front of `text`.
pub(super) fn take_digits<'a>(text: &mut &'a str, most: usize) -> Option<&'a str> {
    let length = text.bytes().take(most).take_while(u8::is_ascii_digit).count();
    let (digits, rest) = text.split_at(length);
    *text = rest;
    (length > 0).then_some(digits)
}

pub(super) fn take_number(text: &mut &str, most_digits: usize) -> Option<u32> {
    take_digits(text, most_digits)?.parse().ok()
}

/// Takes the digits after a point, as nanoseconds.
pub(super) fn take_fraction(text: &mut &str) -> Option<u32> {
    let digits = take_digits(text, 9)?;
    take_digits(text, usize::MAX);
    Some(digits.parse::<u32>().ok()? * 10u32.pow(9 - digits.len() as u32))
}

/// A year of two digits is one of 1970 to 2069.
pub(super) fn take_year(text: &mut &str, most_digits: usize) -> Option<i32> {
    let digits = take_digits(text, most_digits)?;
    let year: i32 = digits.parse().ok()?;
    Some(match digits.len() {
        ..=2 if year < 70 => 2000 + year,
        ..=2 => 1900 + year,
        _ => year,
    })
}

fn take_one_of(text: &mut &str, letters: &[char]) -> bool {
    text.strip_prefix(letters).map(|rest| *text = rest).is_some()
}

/// `8:05`, `08:05:30.25` or `080530`.
fn take_time(text: &mut &str) -> Option<NaiveTime> {
    let mut parts = [take_number(text, 2)?, 0, 0];
    for part in &mut parts[1..] {
        if take_one_of(text, &[':']) || text.starts_with(|letter: char| letter.is_ascii_digit()) {
            *part = take_number(text, 2)?;
        }
    }
    let nanos = if take_one_of(text, &['.']) { take_fraction(text)? } else { 0 };
    NaiveTime::from_hms_nano_opt(parts[0], parts[1], parts[2], nanos)
}

/// A time of day, with colons.
pub(super) fn parse_time(text: &str) -> Option<NaiveTime> {
    let mut rest = text.trim();
    take_time(&mut rest).filter(|_| rest.is_empty() && text.contains(':'))
}

/// Reads `2025-01-31`, `2025/1/31` or `20250131`, which a time and then a zone may follow.
pub(super) fn parse_datetime(text: &str) -> Option<(NaiveDateTime, Option<Tz>)> {
    const SEPARATORS: &[char] = &['-', '/', '.'];
    let mut rest = text.trim();
    let leading_digits = rest.bytes().take_while(u8::is_ascii_digit).count();
    let year = match leading_digits {
        2 | 6 | 12 => take_year(&mut rest, 2)?,
        4 | 8 | 14 => take_year(&mut rest, 4)?,
        _ => return None,
    };
    let mut next_part = || {
        let is_delimited = leading_digits > 4 || take_one_of(&mut rest, SEPARATORS);
        take_number(&mut rest, 2).filter(|_| is_delimited)
    };
    let date = NaiveDate::from_ymd_opt(year, next_part()?, next_part()?)?;
    if rest.is_empty() {
        return Some((date.into(), None));
    } else if !take_one_of(&mut rest, &[' ', 'T', 't']) && leading_digits < 12 {
        return None;
    }
    rest = rest.trim_start();
    let time = take_time(&mut rest)?;
    let zone = match rest.trim_start() {
        "" => None,
        "Z" | "z" => Some("+00:00".parse().ok()?),
        name => Some(name.parse().ok()?),
    };
    Some((date.and_time(time), zone))
}

/// A clock time, and its offset from UTC if that is known.
#[derive(Debug, Clone, Copy)]
pub(super) struct Moment {
    pub local: NaiveDateTime,
    offset: Option<FixedOffset>,
}

impl Moment {
    pub fn naive(local: NaiveDateTime) -> Self {
        Self { local, offset: None }
    }

    pub fn in_zone(utc: NaiveDateTime, zone: &Tz) -> Option<Self> {
        let offset = zone.offset_from_utc_datetime(&utc).fix();
        Some(Self { local: utc.checked_add_offset(offset)?, offset: Some(offset) })
    }

    /// Text that names a zone gives the clock time in `session_zone`.
    pub fn parse(text: &str, session_zone: &Tz) -> Option<Self> {
        match parse_datetime(text)? {
            (local, None) => Some(Self::naive(local)),
            (local, Some(zone)) => Self::in_zone(to_utc(local, &zone)?, session_zone),
        }
    }

    /// Nanoseconds since 1970 as a column stores them: in UTC if it has a zone, and else as the clock shows.
    pub fn stored_nanos(self, zone: Option<&Tz>) -> Option<i128> {
        Some(to_nanos(match (zone, self.offset) {
            (None, _) => self.local,
            (Some(_), Some(offset)) => self.local.checked_sub_offset(offset)?,
            (Some(zone), None) => to_utc(self.local, zone)?,
        }))
    }
}

/// A day that the new month lacks becomes its last. `None` outside the years 0 to 9999.
pub(super) fn shift(moment: NaiveDateTime, months: i32, days: i32, nanos: i64) -> Option<NaiveDateTime> {
    let whole_months = Months::new(months.unsigned_abs());
    let moment = match months {
        0 => moment,
        1.. => moment.checked_add_months(whole_months)?,
        _ => moment.checked_sub_months(whole_months)?,
    };
    let rest = TimeDelta::try_days(days.into())? + TimeDelta::nanoseconds(nanos);
    moment.checked_add_signed(rest).filter(|moment| (0..=9999).contains(&moment.year()))
}

/// The whole months from `start` to `end`.
pub(super) fn months_between(start: NaiveDateTime, end: NaiveDateTime) -> i64 {
    if end < start {
        return -months_between(end, start);
    }
    let months =
        i64::from(end.year() - start.year()) * 12 + i64::from(end.month()) - i64::from(start.month());
    months - i64::from((end.day(), end.time()) < (start.day(), start.time()))
}

/// One of the eight ways in which `week(date, mode)` numbers weeks.
#[derive(Debug, Clone, Copy)]
pub(super) struct WeekMode(pub i64);

impl WeekMode {
    pub fn first_weekday(self) -> Weekday {
        if self.0 & 1 == 1 { Weekday::Mon } else { Weekday::Sun }
    }

    /// The same mode, in which the days before week 1 belong to the year before and not to a week 0.
    pub fn without_week_zero(self) -> Self {
        Self(self.0 | 2)
    }

    pub fn start_of_week_one(self, year: i32) -> Option<NaiveDate> {
        // Week 1 either has four days in the year, and so holds 4 January, or has all seven.
        let day_in_week_one = if matches!(self.0 & 7, 1 | 3 | 4 | 6) { 4 } else { 7 };
        NaiveDate::from_ymd_opt(year, 1, day_in_week_one)?.week(self.first_weekday()).checked_first_day()
    }

    pub fn year_and_week(self, date: NaiveDate) -> Option<(i32, i64)> {
        let has_week_zero = self.0 & 2 == 0;
        let mut year = date.year();
        if date < self.start_of_week_one(year)? {
            if has_week_zero {
                return Some((year, 0));
            }
            year -= 1;
        } else if !has_week_zero && date >= self.start_of_week_one(year + 1)? {
            year += 1;
        }
        Some((year, (date - self.start_of_week_one(year)?).num_weeks() + 1))
    }
}
