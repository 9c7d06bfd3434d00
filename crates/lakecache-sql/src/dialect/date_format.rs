//! The `%` patterns of `date_format` and `str_to_date`.

use std::fmt::Write;

use chrono::{Datelike, Days, NaiveDate, NaiveDateTime, Timelike, Weekday};

use super::calendar::{WeekMode, take_fraction, take_number, take_year};

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const WEEKDAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

/// StarRocks also takes these three patterns in Java's notation.
fn with_percent_signs(pattern: &str) -> &str {
    match pattern {
        "yyyyMMdd" => "%Y%m%d",
        "yyyy-MM-dd" => "%Y-%m-%d",
        "yyyy-MM-dd HH:mm:ss" => "%Y-%m-%d %H:%i:%s",
        other => other,
    }
}

enum Piece {
    Letter(char),
    Field(char),
}

fn pieces(pattern: &str) -> impl Iterator<Item = Piece> {
    let mut letters = with_percent_signs(pattern).chars();
    std::iter::from_fn(move || {
        Some(match letters.next()? {
            '%' => letters.next().map_or(Piece::Letter('%'), Piece::Field),
            letter => Piece::Letter(letter),
        })
    })
}

pub(super) fn has_time_field(pattern: &str) -> bool {
    pieces(pattern).any(|piece| matches!(piece, Piece::Field(field) if "fHhIiklprSsT".contains(field)))
}

fn week_mode(field: char) -> WeekMode {
    WeekMode(match field {
        'U' => 0,
        'u' => 1,
        'V' | 'X' => 2,
        _ => 3,
    })
}

fn ordinal_suffix(day: u32) -> &'static str {
    match day {
        1 | 21 | 31 => "st",
        2 | 22 => "nd",
        3 | 23 => "rd",
        _ => "th",
    }
}

pub(super) fn format(moment: NaiveDateTime, pattern: &str) -> Option<String> {
    let month = MONTHS[moment.month0() as usize];
    let weekday = WEEKDAYS[moment.weekday().num_days_from_monday() as usize];
    let (is_afternoon, hour12) = moment.hour12();
    let mut text = String::with_capacity(2 * pattern.len());
    for piece in pieces(pattern) {
        let field = match piece {
            Piece::Field(field) => field,
            Piece::Letter(letter) => {
                text.push(letter);
                continue;
            }
        };
        let written = match field {
            'a' => text.write_str(&weekday[..3]),
            'b' => text.write_str(&month[..3]),
            'c' => write!(text, "{}", moment.month()),
            'D' => write!(text, "{}{}", moment.day(), ordinal_suffix(moment.day())),
            'd' => write!(text, "{:02}", moment.day()),
            'e' => write!(text, "{}", moment.day()),
            'f' => write!(text, "{:06}", moment.nanosecond() / 1000),
            'H' => write!(text, "{:02}", moment.hour()),
            'h' | 'I' => write!(text, "{hour12:02}"),
            'i' => write!(text, "{:02}", moment.minute()),
            'j' => write!(text, "{:03}", moment.ordinal()),
            'k' => write!(text, "{}", moment.hour()),
            'l' => write!(text, "{hour12}"),
            'M' => text.write_str(month),
            'm' => write!(text, "{:02}", moment.month()),
            'p' => text.write_str(if is_afternoon { "PM" } else { "AM" }),
            'r' => text.write_str(&format(moment, "%h:%i:%s %p")?),
            'S' | 's' => write!(text, "{:02}", moment.second()),
            'T' => text.write_str(&format(moment, "%H:%i:%s")?),
            'U' | 'u' | 'V' | 'v' => write!(text, "{:02}", week_mode(field).year_and_week(moment.date())?.1),
            'W' => text.write_str(weekday),
            'w' => write!(text, "{}", moment.weekday().num_days_from_sunday()),
            'X' | 'x' => write!(text, "{:04}", week_mode(field).year_and_week(moment.date())?.0),
            'Y' => write!(text, "{:04}", moment.year()),
            'y' => write!(text, "{:02}", moment.year().rem_euclid(100)),
            other => text.write_char(other),
        };
        written.ok()?;
    }
    Some(text)
}

/// Takes one of `names`, or its first three letters, and gives its index.
fn take_name(text: &mut &str, names: &[&str]) -> Option<u32> {
    let length = text.bytes().take_while(u8::is_ascii_alphabetic).count();
    let (word, rest) = text.split_at(length);
    *text = rest;
    let matches = |name: &&str| {
        word.eq_ignore_ascii_case(name) || word.eq_ignore_ascii_case(&name[..name.len().min(3)])
    };
    names.iter().position(matches).map(|index| index as u32)
}

/// The fields that have been read so far.
#[derive(Default)]
struct Fields {
    year: Option<i32>,
    month: u32,
    day: u32,
    day_of_year: Option<u32>,
    week: Option<(WeekMode, u32)>,
    weekday: Option<Weekday>,
    hour: u32,
    is_afternoon: bool,
    minute: u32,
    second: u32,
    nanos: u32,
}

impl Fields {
    /// The text may end before the pattern does.
    fn read(&mut self, text: &mut &str, pattern: &str) -> Option<()> {
        for piece in pieces(pattern) {
            *text = text.trim_start();
            match piece {
                _ if text.is_empty() => break,
                Piece::Letter(letter) if letter.is_whitespace() => {}
                Piece::Letter(letter) => *text = text.strip_prefix(letter)?,
                Piece::Field(field) => self.read_field(text, field)?,
            }
        }
        Some(())
    }

    fn read_field(&mut self, text: &mut &str, field: char) -> Option<()> {
        match field {
            'Y' | 'X' | 'x' => self.year = Some(take_year(text, 4)?),
            'y' => self.year = Some(take_year(text, 2)?),
            'm' | 'c' => self.month = take_number(text, 2)?,
            'M' | 'b' => self.month = take_name(text, &MONTHS)? + 1,
            'd' | 'e' => self.day = take_number(text, 2)?,
            'D' => {
                self.day = take_number(text, 2)?;
                *text = text.get(2..)?;
            }
            'j' => self.day_of_year = Some(take_number(text, 3)?),
            'U' | 'u' | 'V' | 'v' => self.week = Some((week_mode(field), take_number(text, 2)?)),
            'W' | 'a' => self.weekday = Weekday::try_from(take_name(text, &WEEKDAYS)? as u8).ok(),
            'w' => self.weekday = Some(Weekday::try_from(take_number(text, 1)? as u8).ok()?.pred()),
            'H' | 'k' => self.hour = take_number(text, 2)?,
            'h' | 'I' | 'l' => self.hour = take_number(text, 2).filter(|hour| (1..=12).contains(hour))? % 12,
            'p' => self.is_afternoon = take_name(text, &["AM", "PM"])? == 1,
            'i' => self.minute = take_number(text, 2)?,
            'S' | 's' => self.second = take_number(text, 2)?,
            'f' => self.nanos = take_fraction(text)?,
            'r' => self.read(text, "%h:%i:%s %p")?,
            'T' => self.read(text, "%H:%i:%s")?,
            other => *text = text.strip_prefix(other)?,
        }
        Some(())
    }

    fn date(&self) -> Option<NaiveDate> {
        match (self.day_of_year, self.week.zip(self.weekday)) {
            (_, Some(((mode, week), weekday))) => {
                let week_zero = mode.start_of_week_one(self.year?)?.checked_sub_days(Days::new(7))?;
                week_zero
                    .checked_add_days(Days::new((7 * week + weekday.days_since(mode.first_weekday())).into()))
            }
            (Some(day), None) => NaiveDate::from_yo_opt(self.year?, day),
            (None, None) => NaiveDate::from_ymd_opt(self.year?, self.month, self.day),
        }
    }
}

/// Text after the end of the pattern is ignored.
pub(super) fn parse(mut text: &str, pattern: &str) -> Option<NaiveDateTime> {
    let mut fields = Fields::default();
    fields.read(&mut text, pattern)?;
    let hour = fields.hour + if fields.is_afternoon { 12 } else { 0 };
    fields.date()?.and_hms_nano_opt(hour, fields.minute, fields.second, fields.nanos)
}
