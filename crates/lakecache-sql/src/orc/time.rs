//! Turns stored dates and timestamps into what the writer's calendar and clock showed.

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, Offset, TimeZone};
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::datatypes::Date32Type;
use datafusion::error::Result;

use super::compression::damaged;
use crate::error::refuse;

pub(super) const SECONDS_PER_DAY: i64 = 86_400;

/// 15 October 1582, in days since 1970.
pub(super) const FIRST_GREGORIAN_DAY: i64 = -141_427;

/// Timestamps count from the start of 2015 on the writer's clock. This is that time in UTC.
const EPOCH_SECONDS: i64 = 1_420_070_400;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Calendar {
    /// Gregorian for all time, as in SQL.
    Gregorian,
    /// Julian before October 1582, as Spark and Hive write.
    Hybrid,
    /// An old Java writer, which may have been given either.
    Unknown,
}

impl Calendar {
    /// The Gregorian day that has the year, month and day of the stored one.
    pub fn day(self, stored: i64) -> Result<i64> {
        match self {
            _ if stored >= FIRST_GREGORIAN_DAY => Ok(stored),
            Self::Gregorian => Ok(stored),
            Self::Hybrid => from_julian(stored).ok_or_else(|| damaged("a date is out of range")),
            Self::Unknown => refuse!("it has a date before 15 October 1582, and does not name its calendar"),
        }
    }
}

fn from_julian(day: i64) -> Option<i64> {
    // Years that begin in March end with their leap day. This counts from the March of year 0.
    let days = day + 719_470;
    let year = (4 * days + 3).div_euclid(1461);
    let day_of_year = days - (1461 * year).div_euclid(4);
    let march = NaiveDate::from_ymd_opt(year.try_into().ok()?, 3, 1)?;
    Some(i64::from(Date32Type::from_naive_date(march)) + day_of_year)
}

/// The clock by which one column of one stripe was written.
pub(super) struct Clock {
    /// `None` for UTC.
    zone: Option<Tz>,
    /// How far the zone was ahead of UTC at the start of 2015.
    epoch_offset_seconds: i64,
    calendar: Calendar,
}

impl Clock {
    pub fn new(zone: Option<&str>, calendar: Calendar) -> Result<Self> {
        let Some(name) = zone.filter(|name| !matches!(*name, "" | "UTC" | "GMT" | "Etc/UTC")) else {
            return Ok(Self { zone: None, epoch_offset_seconds: 0, calendar });
        };
        // Java names a fixed offset like GMT+08:00.
        let parsed = name.parse::<Tz>().or_else(|_| name.trim_start_matches("GMT").parse()).ok();
        let epoch = DateTime::from_timestamp(EPOCH_SECONDS, 0).unwrap_or_default().naive_utc();
        let Some(offset) = parsed.and_then(|zone| zone.offset_from_local_datetime(&epoch).single()) else {
            refuse!("its timestamps were written in the time zone {name:?}, which is not known");
        };
        Ok(Self { zone: parsed, epoch_offset_seconds: offset.fix().local_minus_utc().into(), calendar })
    }

    /// Microseconds since 1970, from one value of each of the column's two streams.
    pub fn micros(&self, stored_seconds: i64, stored_nanos: u64) -> Result<i64> {
        let out_of_range = || damaged("a timestamp is out of range");
        let nanos = nanos(stored_nanos).ok_or_else(out_of_range)?;
        let mut seconds = stored_seconds.saturating_add(EPOCH_SECONDS - self.epoch_offset_seconds);
        // Writers divide milliseconds by 1000, which rounds up before 1970.
        if seconds < 0 && nanos >= 1_000_000 {
            seconds = seconds.saturating_sub(1);
        }
        if let Some(zone) = &self.zone {
            let moment = DateTime::from_timestamp(seconds, 0).ok_or_else(out_of_range)?;
            seconds += self.offset_seconds(zone, moment.naive_utc())?;
        }
        let day = self.calendar.day(seconds.div_euclid(SECONDS_PER_DAY))?;
        let seconds =
            i128::from(day) * i128::from(SECONDS_PER_DAY) + i128::from(seconds.rem_euclid(SECONDS_PER_DAY));
        i64::try_from(seconds * 1_000_000 + i128::from(nanos.div_euclid(1000))).map_err(|_| out_of_range())
    }

    fn offset_seconds(&self, zone: &Tz, moment: NaiveDateTime) -> Result<i64> {
        let offset = i64::from(zone.offset_from_utc_datetime(&within_rules(moment)).fix().local_minus_utc());
        if moment.year() < 1900 && offset != self.epoch_offset_seconds {
            refuse!(
                "it has a timestamp before 1900 in the time zone {zone}, on whose offset writers disagree"
            );
        }
        Ok(offset)
    }
}

/// Our rules for summer time end with 2099. A later moment gets those of a year with the same weekdays.
fn within_rules(moment: NaiveDateTime) -> NaiveDateTime {
    if moment.year() < 2100 {
        return moment;
    }
    let mut earlier = (2060..2100).rev().filter_map(|year| moment.with_year(year));
    earlier.find(|earlier| earlier.weekday() == moment.weekday()).unwrap_or(moment)
}

/// The lowest three bits count the zeros that were left out. Arrow stores negative fractions before 1970.
fn nanos(stored: u64) -> Option<i64> {
    let digits = stored.cast_signed() >> 3;
    let nanos = match stored & 7 {
        0 => digits,
        zeros => digits.checked_mul(10_i64.pow(zeros as u32 + 1))?,
    };
    (nanos.unsigned_abs() < 1_000_000_000).then_some(nanos)
}
