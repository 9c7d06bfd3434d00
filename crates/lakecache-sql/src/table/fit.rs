//! Whether our reader can read a file's column as the table's, after the table's schema has changed.

use datafusion::arrow::datatypes::{DataType, FieldRef};

use crate::scan::field_id;

/// How a file's column stands to the table's. The order is from best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    Same,
    /// A value needs a conversion that only the format's reader knows.
    Converted,
    /// Nested fields were added or dropped, and names still tell the others.
    ByName,
    /// Nested fields were renamed, or changed in both of those ways.
    Neither,
}

pub(super) fn fit(stored: &DataType, wanted: &DataType) -> Fit {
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
                        fit(own.data_type(), wanted.data_type())
                    }
                    None if by_id.is_none() => Fit::ByName,
                    _ => Fit::Neither,
                }
            };
            let has_same_names =
                stored.iter().map(|field| field.name()).eq(wanted.iter().map(|field| field.name()));
            let fits: Vec<_> = wanted
                .iter()
                .map(field)
                .chain([if has_same_names { Fit::Same } else { Fit::ByName }])
                .collect();
            match fits.contains(&Fit::Converted) && fits.contains(&Fit::ByName) {
                true => Fit::Neither,
                false => fits.into_iter().max().unwrap_or(Fit::Same),
            }
        }
        (List(stored) | LargeList(stored), List(wanted)) => fit(stored.data_type(), wanted.data_type()),
        // DataFusion casts a map's entries by position.
        (Map(stored, _), Map(wanted, _)) => match fit(stored.data_type(), wanted.data_type()) {
            Fit::ByName => Fit::Neither,
            other => other,
        },
        (Binary | LargeBinary | BinaryView, Binary | LargeBinary | BinaryView)
        | (Int32, Int64)
        | (Float32, Float64) => Fit::Same,
        (Timestamp(stored, Some(_)), Timestamp(wanted, Some(_))) if stored == wanted => Fit::Same,
        _ if stored == wanted || (stored.is_string() && wanted.is_string()) => Fit::Same,
        _ => Fit::Converted,
    }
}
