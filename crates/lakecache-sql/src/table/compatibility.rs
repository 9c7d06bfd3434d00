//! Whether our reader can read a file's column as the table's, after the table's schema has changed.

use datafusion::arrow::datatypes::{DataType, FieldRef};

use crate::scan::field_id;

/// Whether a file's column can be read as the table's, from best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Compatibility {
    Same,
    /// A value needs a conversion that only the format's reader knows.
    Converted,
    /// Nested fields were added or dropped, and names still tell the others.
    ByName,
    /// Nested fields were renamed, or changed in both of those ways.
    Neither,
}

pub(super) fn compatibility(stored: &DataType, wanted: &DataType) -> Compatibility {
    use DataType::*;
    match (stored, wanted) {
        (Struct(stored), Struct(wanted)) => {
            let field = |wanted: &FieldRef| {
                let by_id = stored
                    .iter()
                    .position(|own| field_id(own).is_some() && field_id(own) == field_id(wanted));
                match stored.find(wanted.name()) {
                    Some((position, own))
                        if by_id == Some(position) || field_id(own).and(field_id(wanted)).is_none() =>
                    {
                        compatibility(own.data_type(), wanted.data_type())
                    }
                    None if by_id.is_none() => Compatibility::ByName,
                    _ => Compatibility::Neither,
                }
            };
            let has_same_names =
                stored.iter().map(|field| field.name()).eq(wanted.iter().map(|field| field.name()));
            let results: Vec<_> = wanted
                .iter()
                .map(field)
                .chain([if has_same_names { Compatibility::Same } else { Compatibility::ByName }])
                .collect();
            match results.contains(&Compatibility::Converted) && results.contains(&Compatibility::ByName) {
                true => Compatibility::Neither,
                false => results.into_iter().max().unwrap_or(Compatibility::Same),
            }
        }
        (List(stored) | LargeList(stored), List(wanted)) => {
            compatibility(stored.data_type(), wanted.data_type())
        }
        // DataFusion casts a map's entries by position.
        (Map(stored, _), Map(wanted, _)) => match compatibility(stored.data_type(), wanted.data_type()) {
            Compatibility::ByName => Compatibility::Neither,
            other => other,
        },
        (Binary | LargeBinary | BinaryView, Binary | LargeBinary | BinaryView)
        | (Int32, Int64)
        | (Float32, Float64) => Compatibility::Same,
        (Timestamp(stored, Some(_)), Timestamp(wanted, Some(_))) if stored == wanted => Compatibility::Same,
        _ if stored == wanted || (stored.is_string() && wanted.is_string()) => Compatibility::Same,
        _ => Compatibility::Converted,
    }
}
