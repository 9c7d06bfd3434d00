//! What a file's statistics prove about its top-level columns. What a writer may have got wrong is left unknown.

use datafusion::arrow::array::{Array, ArrayRef, UInt64Array, new_empty_array};
use datafusion::arrow::compute::kernels::cast_utils::parse_decimal;
use datafusion::arrow::datatypes::{DataType, Decimal128Type};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use orc_rust::proto::r#type::Kind;
use orc_rust::proto::{CalendarKind, ColumnStatistics, Footer, Metadata, PostScript};

use super::schema::Column;
use super::time::{Calendar, FIRST_GREGORIAN_DAY, SECONDS_PER_DAY};

/// The numbers by which writers sign a footer.
const JAVA: u32 = 0;
const CPP: u32 = 1;
const PRESTO: u32 = 2;
const TRINO: u32 = 4;

/// The versions of the Java writer from which these bounds are right. Other writers begin at version 6.
const FIXED_MAXIMUMS: u32 = 1;
const FIXED_TIMESTAMPS: u32 = 6;
const FIXED_DECIMALS: u32 = 7;

/// Bounds of timestamps are rounded, and near a change of the clocks a writer may take the offset of its other side.
const TIMESTAMP_MARGIN_MS: i64 = 2 * 3600 * 1000;

#[derive(Clone, Copy)]
pub(super) struct Writer {
    id: u32,
    version: u32,
    pub calendar: Calendar,
}

impl Writer {
    pub fn of(postscript: &PostScript, footer: &Footer) -> Self {
        let id = footer.writer();
        let calendar = match footer.calendar() {
            CalendarKind::JulianGregorian => Calendar::Hybrid,
            CalendarKind::UnknownCalendar if id == JAVA => Calendar::Unknown,
            _ => Calendar::Gregorian,
        };
        Self { id, version: postscript.writer_version(), calendar }
    }

    fn is_trusted_with(self, kind: Kind) -> bool {
        let is_known = matches!(self.id, JAVA | CPP | PRESTO | TRINO) && self.version >= FIXED_MAXIMUMS;
        match kind {
            Kind::List | Kind::Map | Kind::Struct | Kind::Union => false,
            Kind::Decimal => is_known && (self.id != JAVA || self.version >= FIXED_DECIMALS),
            Kind::Timestamp | Kind::TimestampInstant => {
                is_known && self.id != PRESTO && self.version >= FIXED_TIMESTAMPS
            }
            _ => is_known,
        }
    }

    /// Whether the days from this one on are read as they are stored.
    fn keeps_day(self, day: i64) -> bool {
        self.calendar == Calendar::Gregorian || day >= FIRST_GREGORIAN_DAY
    }
}

/// One column's statistics. A bound need not be a value of the column.
pub(crate) struct ColumnBounds {
    /// The least and the greatest value in the whole file.
    pub of_file: Option<(ScalarValue, ScalarValue)>,
    /// These three have one element for each stripe, which is null if it is not known.
    pub minimums: ArrayRef,
    pub maximums: ArrayRef,
    pub null_counts: UInt64Array,
}

impl ColumnBounds {
    pub(super) fn new(column: &Column, writer: Writer, footer: &Footer, metadata: &Metadata) -> Result<Self> {
        let is_trusted = writer.is_trusted_with(column.kind);
        let has_stripes = is_trusted && metadata.stripe_stats.len() == footer.stripes.len();
        let data_type = if is_trusted { &column.data_type } else { &DataType::Null };
        let unknown = ScalarValue::try_new_null(data_type)?;
        let mut minimums = Vec::new();
        let mut maximums = Vec::new();
        let mut null_counts = Vec::new();
        for (index, stripe) in footer.stripes.iter().enumerate().filter(|_| has_stripes) {
            let statistics = metadata.stripe_stats[index].col_stats.get(column.id());
            let bounds = statistics.and_then(|statistics| bounds(column, writer, statistics));
            let (minimum, maximum) = bounds.unwrap_or_else(|| (unknown.clone(), unknown.clone()));
            minimums.push(minimum);
            maximums.push(maximum);
            null_counts
                .push(statistics.and_then(|statistics| null_count(statistics, stripe.number_of_rows())));
        }
        let array = |values: Vec<ScalarValue>| match values.is_empty() {
            true => Ok(new_empty_array(data_type)),
            false => ScalarValue::iter_to_array(values),
        };
        let of_file = footer.statistics.get(column.id()).filter(|_| is_trusted);
        Ok(Self {
            of_file: of_file.and_then(|statistics| bounds(column, writer, statistics)),
            minimums: array(minimums)?,
            maximums: array(maximums)?,
            null_counts: null_counts.into(),
        })
    }

    /// If not, the arrays are empty.
    pub fn describes_stripes(&self) -> bool {
        !self.null_counts.is_empty()
    }

    pub(super) fn weight(&self) -> usize {
        let of_file = self.of_file.as_ref().map_or(0, |(minimum, maximum)| minimum.size() + maximum.size());
        let arrays: [&dyn Array; 3] = [&self.minimums, &self.maximums, &self.null_counts];
        size_of::<Self>() + of_file + arrays.iter().map(|array| array.get_array_memory_size()).sum::<usize>()
    }
}

fn null_count(statistics: &ColumnStatistics, rows: u64) -> Option<u64> {
    let nulls = rows.checked_sub(statistics.number_of_values?)?;
    statistics.has_null.is_none_or(|has_null| has_null == (nulls > 0)).then_some(nulls)
}

fn bounds(
    column: &Column,
    writer: Writer,
    statistics: &ColumnStatistics,
) -> Option<(ScalarValue, ScalarValue)> {
    statistics.number_of_values.filter(|&values| values > 0)?;
    let [minimum, maximum] = match (column.kind, &column.data_type) {
        (Kind::Byte | Kind::Short | Kind::Int | Kind::Long, data_type) => {
            let own = statistics.int_statistics.as_ref()?;
            [own.minimum?, own.maximum?].map(|bound| ScalarValue::from(bound).cast_to(data_type).ok())
        }
        (Kind::Float | Kind::Double, data_type) => {
            // After a NaN, writers miss other values too. Only the sum shows that there was one.
            let own =
                statistics.double_statistics.as_ref().filter(|own| own.sum.is_some_and(f64::is_finite))?;
            // Writers take the two zeros for equal.
            let minimum = own.minimum.map(|bound| if bound == 0.0 { -0.0 } else { bound })?;
            let maximum = own.maximum.map(|bound| if bound == 0.0 { 0.0 } else { bound })?;
            let bound =
                |bound: f64| ScalarValue::from(bound).cast_to(data_type).ok().filter(|_| !bound.is_nan());
            [minimum, maximum].map(bound)
        }
        // The bounds of a CHAR include its padding, and those of a long text are cut off and stored apart.
        (Kind::String | Kind::Varchar, _) => {
            let own = statistics.string_statistics.as_ref()?;
            // The C++ writer stops comparing at a NUL, and the Java writer replaces what is not UTF-8.
            let bound = |text: &String| {
                (!text.contains(['\0', char::REPLACEMENT_CHARACTER])).then(|| ScalarValue::new_utf8view(text))
            };
            [own.minimum.as_ref()?, own.maximum.as_ref()?].map(bound)
        }
        (Kind::Decimal, &DataType::Decimal128(precision, scale)) => {
            let own = statistics.decimal_statistics.as_ref()?;
            [own.minimum.as_ref()?, own.maximum.as_ref()?].map(|text| decimal(text, precision, scale))
        }
        (Kind::Date, _) => {
            let own = statistics.date_statistics.as_ref()?;
            let bound = |day: i32| writer.keeps_day(day.into()).then_some(ScalarValue::Date32(Some(day)));
            [own.minimum?, own.maximum?].map(bound)
        }
        (_, DataType::Timestamp(_, zone)) => {
            let own = statistics.timestamp_statistics.as_ref()?;
            let bound = |ms: i64| {
                let micros =
                    ms.checked_mul(1000).filter(|_| writer.keeps_day(ms.div_euclid(SECONDS_PER_DAY * 1000)));
                Some(ScalarValue::TimestampMicrosecond(Some(micros?), zone.clone()))
            };
            let minimum = own.minimum_utc?.checked_sub(TIMESTAMP_MARGIN_MS)?;
            let maximum = own.maximum_utc?.checked_add(TIMESTAMP_MARGIN_MS)?;
            [minimum, maximum].map(bound)
        }
        _ => return None,
    };
    minimum.zip(maximum).filter(|(minimum, maximum)| minimum <= maximum)
}

/// `None` unless the text is digits that the type holds exactly.
fn decimal(text: &str, precision: u8, scale: i8) -> Option<ScalarValue> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let is_plain = whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    let fits = whole.trim_start_matches('0').len() + scale as usize <= precision.into()
        && fraction.trim_end_matches('0').len() <= scale as usize;
    let value = (is_plain && fits).then(|| parse_decimal::<Decimal128Type>(text, precision, scale))?.ok()?;
    Some(ScalarValue::Decimal128(Some(value), precision, scale))
}
