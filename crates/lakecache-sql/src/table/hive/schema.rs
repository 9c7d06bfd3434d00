//! The columns of a folder of Parquet or ORC files.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt};

use crate::error::refuse;
use crate::scan::{CONCURRENT_FOOTERS, Encoding, Layout, read_schema, respelled};
use crate::storage::{File, Reads};

/// The columns of all files together. All may be null, since a later file may lack any of them.
pub(super) async fn columns_in_footers(
    reads: &Reads,
    files: Vec<File>,
    encoding: &Encoding,
) -> Result<Vec<Field>> {
    let read = |file: File| async move {
        let schema = match encoding {
            #[cfg(feature = "orc")]
            Encoding::Orc => crate::scan::read_orc_schema(reads, &file).await?,
            _ => read_schema(reads, &file).await?,
        };
        Result::<_>::Ok((schema, file.location))
    };
    let mut schemas = futures::stream::iter(files).map(read).buffered(CONCURRENT_FOOTERS);
    let mut fields = Vec::<Field>::new();
    while let Some((schema, location)) = schemas.try_next().await? {
        #[cfg(feature = "orc")]
        if matches!(encoding, Encoding::Orc) && !crate::orc::are_named_alike(&fields, &schema) {
            refuse!(
                "either {location} or the files before it name their columns _col0, _col1 and so on: \
                 list the table's columns"
            );
        }
        let earlier = fields.len();
        for field in Layout::new(&schema).schema.fields() {
            let same_name = |known: &&mut Field| known.name().to_lowercase() == field.name().to_lowercase();
            let exact = fields.iter().position(|known| known.name() == field.name());
            let known = match exact {
                Some(position) => Some(&mut fields[position]),
                None => fields[..earlier].iter_mut().find(same_name),
            };
            let Some(known) = known else {
                fields.push(field.as_ref().clone().with_nullable(true));
                continue;
            };
            let ours = respelled(field.data_type(), known.data_type());
            let theirs = known.data_type();
            let Some(data_type) = merged(theirs, &ours) else {
                let name = field.name();
                refuse!(
                    "{name} is {ours} in {location} but {theirs} in earlier files: list the table's columns"
                );
            };
            known.set_data_type(data_type);
        }
    }
    Ok(fields)
}

/// The type that holds the values of both, with the nested fields of both.
fn merged(left: &DataType, right: &DataType) -> Option<DataType> {
    use DataType::*;
    Some(match (left, right) {
        _ if left == right => left.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (Struct(left), Struct(right)) => {
            let added = right.iter().filter(|field| left.find(field.name()).is_none());
            let merge = |field: &FieldRef| match left.find(field.name()).zip(right.find(field.name())) {
                Some(((_, left), (_, right))) => merged_field(left, right),
                None => Some(Arc::new(Field::clone(field).with_nullable(true))),
            };
            Struct(left.iter().chain(added).map(merge).collect::<Option<_>>()?)
        }
        (List(left), List(right)) => List(merged_field(left, right)?),
        (LargeList(left), LargeList(right)) => LargeList(merged_field(left, right)?),
        (Map(entries, is_sorted), Map(other, _)) => {
            let (Struct(left), Struct(right)) = (entries.data_type(), other.data_type()) else { return None };
            let pair = left.iter().zip(right).map(|(left, right)| merged_field(left, right));
            Map(
                Arc::new(Field::clone(entries).with_data_type(Struct(pair.collect::<Option<_>>()?))),
                *is_sorted,
            )
        }
        (Dictionary(_, values), other) | (other, Dictionary(_, values)) => merged(values, other)?,
        _ => wider_type(left, right)?,
    })
}

fn merged_field(left: &Field, right: &Field) -> Option<FieldRef> {
    let data_type = merged(left.data_type(), right.data_type())?;
    Some(Arc::new(
        left.clone().with_data_type(data_type).with_nullable(left.is_nullable() || right.is_nullable()),
    ))
}

/// The precision and scale of the narrowest decimal that holds a signed integer or a decimal.
fn as_decimal(data_type: &DataType) -> Option<(u8, i8)> {
    match *data_type {
        DataType::Int8 => Some((3, 0)),
        DataType::Int16 => Some((5, 0)),
        DataType::Int32 => Some((10, 0)),
        DataType::Int64 => Some((19, 0)),
        DataType::Decimal128(precision, scale) => Some((precision, scale)),
        _ => None,
    }
}

/// The type that holds every value of both, where a writer has widened a column between files.
fn wider_type(left: &DataType, right: &DataType) -> Option<DataType> {
    use DataType::*;
    let holds = |wide: &DataType, narrow: &DataType| match (wide, narrow) {
        (Float64, Float32 | Int8 | Int16 | Int32) | (Float32, Int8 | Int16) => true,
        (Timestamp(wide, zone), Timestamp(narrow, other_zone)) => wide > narrow && zone == other_zone,
        (Timestamp(_, None), Date32) => true,
        _ => {
            wide.is_integer()
                && narrow.is_integer()
                && (wide.is_signed_integer() || narrow.is_unsigned_integer())
                && wide.primitive_width() > narrow.primitive_width()
        }
    };
    match (left, right) {
        _ if left.is_string() && right.is_string() => Some(LargeUtf8),
        (Decimal128(..), _) | (_, Decimal128(..)) => {
            let (precision, scale) = as_decimal(left)?;
            let (other_precision, other_scale) = as_decimal(right)?;
            let whole_digits = (precision as i8 - scale).max(other_precision as i8 - other_scale);
            let scale = scale.max(other_scale);
            (whole_digits + scale <= 38).then_some(Decimal128((whole_digits + scale) as u8, scale))
        }
        _ if holds(left, right) => Some(left.clone()),
        _ => holds(right, left).then(|| right.clone()),
    }
}
