//! JSON: a series of objects, or an array of them, as batches. Keys are matched in any case.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, ListArray, MapArray, RecordBatch, RecordBatchOptions, StringArray, StructArray,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields, SchemaRef};
use datafusion::arrow::error::ArrowError;
use datafusion::error::Result;
use futures::StreamExt;
use futures::stream::BoxStream;
use lakecache::Object;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::{Map, Value};

use super::format::{TextFormat, ValueFormat, find_name};
use super::input::{Input, MAX_RECORD_BYTES};
use super::values::{BadValue, parse_column};
use crate::error::refuse;

/// The objects of one file.
pub(super) struct JsonFile {
    input: Input,
    is_in_array: bool,
    /// Where the last object began.
    line: u64,
}

/// The length of the object that `bytes` begin with, or `None` if it does not end in them.
fn object_length(bytes: &[u8]) -> Option<usize> {
    let mut depth = 0usize;
    let mut is_in_string = false;
    let mut bytes = bytes.iter().enumerate();
    while let Some((position, byte)) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' if is_in_string => drop(bytes.next()),
            b'{' if !is_in_string => depth += 1,
            b'}' if !is_in_string && depth == 1 => return Some(position + 1),
            b'}' if !is_in_string => depth -= 1,
            _ => {}
        }
    }
    None
}

impl JsonFile {
    pub fn new(input: Input) -> Self {
        Self { input, is_in_array: false, line: 0 }
    }

    pub async fn next_object(&mut self) -> Result<Option<Map<String, Value>>> {
        self.next(PhantomData).await
    }

    async fn next<S: for<'de> DeserializeSeed<'de, Value = T>, T>(&mut self, seed: S) -> Result<Option<T>> {
        let input = &mut self.input;
        let length = loop {
            self.line = input.line;
            match input.unread().first() {
                Some(b'{') => match object_length(input.unread()) {
                    Some(length) => break length,
                    // The parser says what is wrong with it.
                    None if input.is_at_end => break input.unread().len(),
                    None => input.fill().await?,
                },
                Some(&byte @ (b'[' | b']')) if self.is_in_array == (byte == b']') => {
                    self.is_in_array = !self.is_in_array;
                    input.consume(1);
                }
                Some(&byte) if byte.is_ascii_whitespace() || (byte == b',' && self.is_in_array) => {
                    input.consume(1)
                }
                Some(_) => refuse!("{}: each row must be a JSON object", input.describe_line(input.line)),
                None if !input.is_at_end => input.fill().await?,
                None if self.is_in_array => refuse!("it ends inside its JSON array"),
                None => return Ok(None),
            }
        };
        match seed.deserialize(&mut serde_json::Deserializer::from_slice(&input.unread()[..length])) {
            Ok(row) => {
                input.consume(length);
                Ok(Some(row))
            }
            Err(error) => {
                refuse!("the object at {} is not valid: {error} of it", input.describe_line(self.line))
            }
        }
    }
}

/// Finds the column of a key. It remembers its answers, since rows repeat their keys.
struct Keys {
    table: SchemaRef,
    projected: SchemaRef,
    known: HashMap<String, Option<Key>>,
}

#[derive(Clone, Copy)]
struct Key {
    column: usize,
    has_same_case: bool,
}

impl Keys {
    const MAX_KNOWN: usize = 10_000;

    fn find(&mut self, key: &str) -> Option<Key> {
        if let Some(&known) = self.known.get(key) {
            return known;
        }
        let names = self.table.fields().iter().map(|field| field.name().as_str());
        let found = find_name(names, key).and_then(|position| {
            let name = self.table.field(position).name();
            Some(Key { column: self.projected.index_of(name).ok()?, has_same_case: name == key })
        });
        if self.known.len() < Self::MAX_KNOWN {
            self.known.insert(key.to_owned(), found);
        }
        found
    }
}

impl<'de> DeserializeSeed<'de> for &mut Keys {
    type Value = Vec<Value>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Vec<Value>, D::Error> {
        deserializer.deserialize_map(self)
    }
}

/// Parses the values of the projected columns, and skips the others.
impl<'de> Visitor<'de> for &mut Keys {
    type Value = Vec<Value>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Vec<Value>, M::Error> {
        #[derive(serde::Deserialize)]
        struct Name<'a>(#[serde(borrow)] Cow<'a, str>);
        let mut row = vec![Value::Null; self.projected.fields().len()];
        while let Some(Name(name)) = map.next_key()? {
            match self.find(&name) {
                Some(key) if key.has_same_case || row[key.column].is_null() => {
                    row[key.column] = map.next_value()?
                }
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(row)
    }
}

/// The value of a struct's field: under its own name, or else under that name in a case that no other field has.
fn member<'a>(value: &'a Value, field: &FieldRef, fields: &Fields) -> &'a Value {
    let in_another_case = || {
        let name = field.name().to_lowercase();
        let mut members = value.as_object()?.iter();
        Some(members.find(|(key, _)| key.to_lowercase() == name && fields.find(key).is_none())?.1)
    };
    value.get(field.name()).or_else(in_another_case).unwrap_or(&Value::Null)
}

fn to_array(values: &[&Value], data_type: &DataType, format: &ValueFormat) -> Result<ArrayRef, BadValue> {
    let nulls_unless = |has_shape: fn(&Value) -> bool| match values
        .iter()
        .position(|value| !value.is_null() && !has_shape(value))
    {
        Some(row) => Err(BadValue::new(row, &values[row].to_string(), data_type)),
        None => Ok(Some(NullBuffer::from_iter(values.iter().map(|value| !value.is_null())))),
    };
    let items = |items: &[&Value], field: &FieldRef, offsets: &OffsetBuffer<i32>| {
        to_array(items, field.data_type(), format).map_err(|bad| BadValue {
            row: offsets.partition_point(|&start| start as usize <= bad.row) - 1,
            ..bad
        })
    };
    let invalid =
        |error: ArrowError| BadValue { row: 0, cause: format!("in this row or a later one, {error}") };
    match data_type {
        DataType::Struct(fields) => {
            let nulls = nulls_unless(Value::is_object)?;
            let column = |field: &FieldRef| {
                let members: Vec<_> = values.iter().map(|value| member(value, field, fields)).collect();
                to_array(&members, field.data_type(), format)
            };
            let columns = fields.iter().map(column).collect::<Result<_, _>>()?;
            let array = StructArray::try_new_with_length(fields.clone(), columns, nulls, values.len());
            Ok(Arc::new(array.map_err(invalid)?))
        }
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            let nulls = nulls_unless(Value::is_array)?;
            let offsets =
                OffsetBuffer::from_lengths(values.iter().map(|list| list.as_array().map_or(0, Vec::len)));
            let flat: Vec<_> = values.iter().filter_map(|list| list.as_array()).flatten().collect();
            let flat = items(&flat, item, &offsets)?;
            let lists = ListArray::try_new(Arc::clone(item), offsets, flat, nulls).map_err(invalid)?;
            let strict = CastOptions { safe: false, ..Default::default() };
            cast_with_options(&lists, data_type, &strict).map_err(invalid)
        }
        DataType::Map(entry, is_sorted) if let DataType::Struct(pair) = entry.data_type() => {
            let nulls = nulls_unless(Value::is_object)?;
            let offsets =
                OffsetBuffer::from_lengths(values.iter().map(|map| map.as_object().map_or(0, Map::len)));
            let entries = || values.iter().filter_map(|map| map.as_object()).flatten();
            let keys: Vec<_> = entries().map(|(key, _)| Value::from(key.as_str())).collect();
            let keys = items(&keys.iter().collect::<Vec<_>>(), &pair[0], &offsets)?;
            let members =
                items(&entries().map(|(_, member)| member).collect::<Vec<_>>(), &pair[1], &offsets)?;
            let entries = StructArray::try_new(pair.clone(), vec![keys, members], None).map_err(invalid)?;
            Ok(Arc::new(
                MapArray::try_new(Arc::clone(entry), offsets, entries, nulls, *is_sorted).map_err(invalid)?,
            ))
        }
        _ => parse_column(
            &values.iter().map(|value| as_text(value)).collect::<StringArray>(),
            data_type,
            format,
        ),
    }
}

fn as_text(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.into()),
        Value::Number(number) => Some(number.as_str().into()),
        other => Some(other.to_string().into()),
    }
}

struct Batches {
    file: JsonFile,
    format: Arc<TextFormat>,
    keys: Keys,
    batch_rows: usize,
}

impl Batches {
    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        let mut rows = Vec::new();
        let mut lines = Vec::new();
        let end = self.file.input.offset + MAX_RECORD_BYTES as u64;
        while rows.len() < self.batch_rows
            && self.file.input.offset < end
            && let Some(row) = self.file.next(&mut self.keys).await?
        {
            rows.push(row);
            lines.push(self.file.line);
        }
        if rows.is_empty() {
            return Ok(None);
        }
        let schema = Arc::clone(&self.keys.projected);
        let mut columns = Vec::new();
        for (position, field) in schema.fields().iter().enumerate() {
            let values: Vec<_> = rows.iter().map(|row| &row[position]).collect();
            match to_array(&values, field.data_type(), &self.format.values) {
                Ok(column) => columns.push(column),
                Err(bad) => {
                    let line = self.file.input.describe_line(lines[bad.row]);
                    refuse!("{line}, column {}: {}", field.name(), bad.cause)
                }
            }
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        Ok(Some((RecordBatch::try_new_with_options(schema, columns, &options)?, self)))
    }
}

/// Whether the file begins with an object on one line. An array, or indented JSON, cannot be cut at line breaks.
async fn has_one_object_a_line(object: &Object, format: &TextFormat) -> Result<bool> {
    let mut file = JsonFile::new(Input::head(object, format).await?);
    file.next(PhantomData::<IgnoredAny>).await?;
    Ok(!file.is_in_array && file.line == file.input.line)
}

pub(super) async fn read(
    object: Object,
    mut range: Range<u64>,
    format: Arc<TextFormat>,
    table: &SchemaRef,
    projected: SchemaRef,
    batch_rows: usize,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let whole = 0..object.size();
    if range != whole && !(format.can_split(object.key()) && has_one_object_a_line(&object, &format).await?) {
        if range.start > 0 {
            return Ok(futures::stream::empty().boxed());
        }
        range = whole;
    }
    let file = JsonFile::new(Input::lines(&object, &format, range, 0).await?);
    let keys = Keys { table: Arc::clone(table), projected, known: HashMap::new() };
    Ok(futures::stream::try_unfold(Batches { file, format, keys, batch_rows }, Batches::next).boxed())
}
