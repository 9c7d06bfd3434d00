//! Prepared statements. One is kept as text, and run with its parameters written in as literals.

use std::collections::{BTreeMap, HashMap};

use super::packet::{Fields, Refusal};
use super::results::ColumnType;
use crate::session::MAX_PACKET_BYTES;
use crate::statement::{quote_string, split_at_placeholders};

const MAX_STATEMENTS: usize = 1024;
/// For the text of a connection's statements, and the parameters that it has sent ahead.
const MAX_HELD_BYTES: usize = 2 * MAX_PACKET_BYTES;
const UNSIGNED: u8 = 0x80;

/// One connection's.
#[derive(Default)]
pub(super) struct PreparedStatements {
    statements: HashMap<u32, Prepared>,
    last_id: u32,
    held_bytes: usize,
}

pub(super) struct Prepared {
    /// The text around the placeholders.
    pieces: Vec<String>,
    /// Each parameter's type and flags. A client sends them only when they change.
    types: Vec<[u8; 2]>,
    /// The long values that were sent before the command to run, by parameter.
    sent_ahead: BTreeMap<usize, Vec<u8>>,
    /// A value was over the limit. The protocol has no reply for that until the statement is run.
    lost_a_value: bool,
}

fn malformed() -> Refusal {
    Refusal::new(1210, "HY000", "the parameters of the prepared statement are malformed")
}

fn over_the_limit() -> Refusal {
    let message = format!(
        "a connection holds up to {MAX_STATEMENTS} prepared statements, of {MAX_HELD_BYTES} bytes with their \
         parameters: close some"
    );
    Refusal::new(1461, "42000", message)
}

impl PreparedStatements {
    /// Returns the new statement's id.
    pub fn add(&mut self, statement: Prepared) -> Result<u32, Refusal> {
        let bytes = self.held_bytes + statement.text_bytes();
        let Some(id) = self.last_id.checked_add(1) else { return Err(over_the_limit()) };
        if self.statements.len() >= MAX_STATEMENTS || bytes > MAX_HELD_BYTES {
            return Err(over_the_limit());
        }
        self.statements.insert(id, statement);
        self.held_bytes = bytes;
        self.last_id = id;
        Ok(id)
    }

    fn find(&mut self, request: &mut Fields) -> Result<&mut Prepared, Refusal> {
        let id = request.array().map(u32::from_le_bytes).ok_or_else(malformed)?;
        let unknown = || Refusal::new(1243, "HY000", format!("there is no prepared statement {id}"));
        self.statements.get_mut(&id).ok_or_else(unknown)
    }

    pub fn close(&mut self, mut request: Fields) {
        if let Some(mut statement) =
            request.array().and_then(|id| self.statements.remove(&u32::from_le_bytes(id)))
        {
            self.held_bytes -= statement.text_bytes() + statement.drop_values();
        }
    }

    pub fn reset(&mut self, mut request: Fields) -> Result<(), Refusal> {
        let freed = self.find(&mut request)?.drop_values();
        self.held_bytes -= freed;
        Ok(())
    }

    /// Appends to a parameter's value.
    pub fn send_ahead(&mut self, mut request: Fields) {
        let room = MAX_HELD_BYTES - self.held_bytes;
        let Ok(statement) = self.find(&mut request) else { return };
        match request.array().map(|parameter| usize::from(u16::from_le_bytes(parameter))) {
            Some(parameter) if parameter < statement.parameter_count() && request.0.len() <= room => {
                statement.sent_ahead.entry(parameter).or_default().extend(request.0);
                self.held_bytes += request.0.len();
            }
            _ => statement.lost_a_value = true,
        }
    }

    /// The text that a command to run a statement stands for.
    pub fn bind(&mut self, mut request: Fields) -> Result<String, Refusal> {
        let statement = self.find(&mut request)?;
        let literals = if statement.lost_a_value {
            Err(over_the_limit())
        } else {
            statement.literals(request).ok_or_else(malformed)
        };
        let text = literals.map(|literals| statement.text_with(literals));
        let freed = statement.drop_values();
        self.held_bytes -= freed;
        text
    }
}

impl Prepared {
    pub fn new(sql: &str) -> Result<Self, Refusal> {
        let pieces: Vec<_> =
            split_at_placeholders(sql).take(usize::from(u16::MAX) + 2).map(String::from).collect();
        if pieces.len() - 1 > u16::MAX.into() {
            return Err(Refusal::new(
                1390,
                "HY000",
                format!("a statement has up to {} placeholders", u16::MAX),
            ));
        }
        Ok(Self { pieces, types: Vec::new(), sent_ahead: BTreeMap::new(), lost_a_value: false })
    }

    pub fn parameter_count(&self) -> usize {
        self.pieces.len() - 1
    }

    fn text_bytes(&self) -> usize {
        self.pieces.iter().map(|piece| size_of::<String>() + piece.len()).sum()
    }

    /// Returns the bytes that it frees.
    fn drop_values(&mut self) -> usize {
        self.lost_a_value = false;
        std::mem::take(&mut self.sent_ahead).values().map(Vec::len).sum()
    }

    /// The spaces keep a literal from running into the token beside it.
    pub fn text_with(&self, literals: impl IntoIterator<Item = String>) -> String {
        let mut text = self.pieces[0].clone();
        for (literal, piece) in literals.into_iter().zip(&self.pieces[1..]) {
            text.extend([" ", &literal, " ", piece]);
        }
        text
    }

    fn literals(&mut self, mut request: Fields) -> Option<Vec<String>> {
        // A request for a cursor, which a server may decline, and a count that is always 1.
        request.take(5)?;
        let count = self.parameter_count();
        if count == 0 {
            return Some(Vec::new());
        }
        let nulls = request.take(count.div_ceil(8))?;
        if request.array()? == [1] {
            self.types = request.take(2 * count)?.as_chunks().0.to_vec();
        }
        let literal = |parameter: usize| match self.sent_ahead.get(&parameter) {
            Some(bytes) => Some(bytes_literal(bytes)),
            None if nulls[parameter / 8] >> (parameter % 8) & 1 == 1 => Some("NULL".to_owned()),
            None => literal(*self.types.get(parameter)?, &mut request),
        };
        (0..count).map(literal).collect()
    }
}

fn bytes_literal(bytes: &[u8]) -> String {
    str::from_utf8(bytes).map_or_else(|_| format!("X'{}'", hex::encode(bytes)), quote_string)
}

/// JavaScript's drivers send every number as a double, also a key or the count for `LIMIT`.
fn double_literal(value: f64) -> String {
    match value.abs() {
        ..1e15 if value.fract() == 0.0 => (value as i64).to_string(),
        ..f64::INFINITY => format!("{value:e}"),
        _ => format!("CAST('{value}' AS DOUBLE)"),
    }
}

fn integer_literal(bytes: &[u8], flags: u8) -> String {
    let is_negative = flags & UNSIGNED == 0 && bytes.last().is_some_and(|last| last & 0x80 != 0);
    let mut wide = [if is_negative { 0xff } else { 0 }; 16];
    wide[..bytes.len()].copy_from_slice(bytes);
    i128::from_le_bytes(wide).to_string()
}

/// A date or a time leaves out its last fields if they are zero.
fn padded<const N: usize>(bytes: &[u8]) -> Option<[u8; N]> {
    let mut all = [0; N];
    all.get_mut(..bytes.len())?.copy_from_slice(bytes);
    Some(all)
}

fn literal([code, flags]: [u8; 2], values: &mut Fields) -> Option<String> {
    Some(match ColumnType::from_code(code) {
        ColumnType::Null => "NULL".to_owned(),
        ColumnType::Tiny => integer_literal(values.take(1)?, flags),
        ColumnType::Short => integer_literal(values.take(2)?, flags),
        ColumnType::Long => integer_literal(values.take(4)?, flags),
        ColumnType::LongLong => integer_literal(values.take(8)?, flags),
        ColumnType::Float => double_literal(f32::from_le_bytes(values.array()?).into()),
        ColumnType::Double => double_literal(f64::from_le_bytes(values.array()?)),
        ColumnType::Decimal => {
            let digits = str::from_utf8(values.length_encoded()?).ok()?;
            digits.parse::<f64>().is_ok_and(f64::is_finite).then(|| digits.to_owned())?
        }
        kind @ (ColumnType::Date | ColumnType::DateTime) => {
            let [year_low, year_high, month, day, hour, minute, second, micros @ ..] =
                padded::<11>(values.counted()?)?;
            let date = format!("{:04}-{month:02}-{day:02}", u16::from_le_bytes([year_low, year_high]));
            match kind {
                ColumnType::Date => format!("DATE '{date}'"),
                _ => format!(
                    "DATETIME '{date} {hour:02}:{minute:02}:{second:02}.{:06}'",
                    u32::from_le_bytes(micros)
                ),
            }
        }
        ColumnType::Time => {
            let [is_negative, d0, d1, d2, d3, hour, minute, second, micros @ ..] =
                padded::<12>(values.counted()?)?;
            let sign = if is_negative == 0 { "" } else { "-" };
            let hours = 24 * u64::from(u32::from_le_bytes([d0, d1, d2, d3])) + u64::from(hour);
            format!("TIME '{sign}{hours:02}:{minute:02}:{second:02}.{:06}'", u32::from_le_bytes(micros))
        }
        ColumnType::Blob | ColumnType::Text => bytes_literal(values.length_encoded()?),
    })
}
