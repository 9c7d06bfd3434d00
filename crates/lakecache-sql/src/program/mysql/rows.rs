//! A result's rows on the wire: as text for a query, and in binary for a prepared statement.

use std::fmt::Write;

use chrono::{DateTime, Datelike, NaiveDateTime, Timelike};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{
    DataType, Float32Type, Float64Type, Int64Type, Time64MicrosecondType, TimeUnit, TimestampMicrosecondType,
    UInt64Type,
};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;

use super::packet::put_bytes;
use super::results::{ColumnType, WireType};
use crate::dialect::convert;
use crate::error::refuse;

const NULL_IN_TEXT: u8 = 0xfb;
/// The bits of a binary row's NULLs start at this one.
const FIRST_NULL_BIT: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Protocol {
    Text,
    Binary,
}

struct Column {
    kind: ColumnType,
    /// In the Arrow type that the protocol's encoding reads.
    values: ArrayRef,
    nulls: Option<NullBuffer>,
}

impl Column {
    fn new(values: &ArrayRef, protocol: Protocol) -> Result<Self> {
        let wire = WireType::of(values.data_type());
        let is_binary = protocol == Protocol::Binary;
        let sent = match wire.kind {
            ColumnType::Tiny | ColumnType::Short | ColumnType::Long | ColumnType::LongLong => {
                if wire.is_unsigned { DataType::UInt64 } else { DataType::Int64 }
            }
            ColumnType::Float => DataType::Float32,
            ColumnType::Double => DataType::Float64,
            ColumnType::Date if !is_binary => DataType::Date32,
            ColumnType::Date | ColumnType::DateTime => DataType::Timestamp(TimeUnit::Microsecond, None),
            ColumnType::Time => DataType::Time64(TimeUnit::Microsecond),
            ColumnType::Blob => DataType::LargeBinary,
            ColumnType::Null | ColumnType::Decimal | ColumnType::Text => values.data_type().clone(),
        };
        let converted = match wire.kind {
            // Arrow's cast would give the time in UTC, and not that in the column's zone.
            ColumnType::DateTime => convert(values, &sent, &ConfigOptions::default())?,
            _ => cast(values, &sent)?,
        };
        Ok(Self { kind: wire.kind, nulls: converted.logical_nulls(), values: converted })
    }

    fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Writes a value that has its own binary form, and returns false for one that is sent as text.
    fn put_binary(&self, row: usize, payload: &mut Vec<u8>) -> Result<bool> {
        let integer = || match self.values.as_primitive_opt::<UInt64Type>() {
            Some(unsigned) => unsigned.value(row).to_le_bytes(),
            None => self.values.as_primitive::<Int64Type>().value(row).to_le_bytes(),
        };
        match self.kind {
            ColumnType::Tiny => payload.extend(&integer()[..1]),
            ColumnType::Short => payload.extend(&integer()[..2]),
            ColumnType::Long => payload.extend(&integer()[..4]),
            ColumnType::LongLong => payload.extend(integer()),
            ColumnType::Float => {
                payload.extend(self.values.as_primitive::<Float32Type>().value(row).to_le_bytes())
            }
            ColumnType::Double => {
                payload.extend(self.values.as_primitive::<Float64Type>().value(row).to_le_bytes())
            }
            ColumnType::Date | ColumnType::DateTime => {
                let moment = moment(self.values.as_primitive::<TimestampMicrosecondType>().value(row))?;
                let date =
                    [&(moment.year() as u16).to_le_bytes()[..], &[moment.month() as u8, moment.day() as u8]]
                        .concat();
                let time = if self.kind == ColumnType::Date { Vec::new() } else { time_of_day(moment) };
                put_bytes(payload, &[date, time].concat());
            }
            ColumnType::Time => {
                let moment = moment(self.values.as_primitive::<Time64MicrosecondType>().value(row))?;
                // It is positive, and has no whole days.
                put_bytes(payload, &[vec![0; 5], time_of_day(moment)].concat());
            }
            ColumnType::Null | ColumnType::Decimal | ColumnType::Blob | ColumnType::Text => return Ok(false),
        }
        Ok(true)
    }
}

fn moment(micros: i64) -> Result<NaiveDateTime> {
    match DateTime::from_timestamp_micros(micros) {
        Some(moment) if u16::try_from(moment.year()).is_ok() => Ok(moment.naive_utc()),
        _ => refuse!("a date is outside the years that MySQL's protocol can send"),
    }
}

fn time_of_day(moment: NaiveDateTime) -> Vec<u8> {
    let mut fields = vec![moment.hour() as u8, moment.minute() as u8, moment.second() as u8];
    if moment.nanosecond() > 0 {
        fields.extend((moment.nanosecond() / 1000).to_le_bytes());
    }
    fields
}

/// One batch, ready to be sent.
pub(super) struct Rows {
    columns: Vec<Column>,
    protocol: Protocol,
}

impl Rows {
    pub fn new(batch: &RecordBatch, protocol: Protocol) -> Result<Self> {
        let columns = batch.columns().iter().map(|values| Column::new(values, protocol));
        Ok(Self { columns: columns.collect::<Result<_>>()?, protocol })
    }

    /// Gives a function that writes one row's payload.
    pub fn encoder(&self) -> Result<impl FnMut(usize, &mut Vec<u8>) -> Result<()>> {
        const FORMAT: FormatOptions = FormatOptions::new()
            .with_null("NULL")
            .with_time_format(Some("%H:%M:%S%.6f"))
            .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.6f"));
        let formatters = self.columns.iter().map(|column| ArrayFormatter::try_new(&column.values, &FORMAT));
        let formatters = formatters.collect::<Result<Vec<_>, _>>()?;
        let is_binary = self.protocol == Protocol::Binary;
        let mut text = String::new();
        Ok(move |row: usize, payload: &mut Vec<u8>| {
            if is_binary {
                payload.resize(1 + (FIRST_NULL_BIT + self.columns.len()).div_ceil(8), 0);
            }
            for (bit, (column, formatter)) in (FIRST_NULL_BIT..).zip(self.columns.iter().zip(&formatters)) {
                if column.is_null(row) && is_binary {
                    payload[1 + bit / 8] |= 1 << (bit % 8);
                } else if column.is_null(row) {
                    payload.push(NULL_IN_TEXT);
                } else if let Some(bytes) = column.values.as_binary_opt::<i64>() {
                    put_bytes(payload, bytes.value(row));
                } else if !(is_binary && column.put_binary(row, payload)?) {
                    text.clear();
                    formatter.value(row).write(&mut text as &mut dyn Write)?;
                    // As in StarRocks, a time shows a fraction only if it has one.
                    let is_time = matches!(column.kind, ColumnType::DateTime | ColumnType::Time);
                    put_bytes(
                        payload,
                        text.strip_suffix(".000000").filter(|_| is_time).unwrap_or(&text).as_bytes(),
                    );
                }
            }
            Ok(())
        })
    }
}
