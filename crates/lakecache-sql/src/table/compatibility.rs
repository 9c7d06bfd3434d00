//! Whether our reader can read a file's column as the table's, after the table's schema has changed.

use datafusion::arrow::datatypes::{DataType, FieldRef, Fields};

use crate::scan::field_id;

/// Whether a file's column can be read as the table's, from best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Compatibility {
    Same,
    /// Nested fields were added, dropped, moved or renamed, and their ids tell which is which.
    ById,
    /// A value needs a conversion that only the format's reader knows.
    Converted,
    /// Nested fields have changed, and have no ids.
    Ambiguous,
}

pub(super) fn compatibility(stored: &DataType, wanted: &DataType) -> Compatibility {
    use DataType::*;
    match (stored, wanted) {
        (Struct(stored), Struct(wanted)) => of_fields(stored, wanted),
        (List(stored) | LargeList(stored), List(wanted)) | (Map(stored, _), Map(wanted, _)) => {
            compatibility(stored.data_type(), wanted.data_type())
        }
        (Binary | LargeBinary | BinaryView, Binary | LargeBinary | BinaryView)
        | (Int32, Int64)
        | (Float32, Float64) => Compatibility::Same,
        (Timestamp(stored, Some(_)), Timestamp(wanted, Some(_))) if stored == wanted => Compatibility::Same,
        _ if stored == wanted || (stored.is_string() && wanted.is_string()) => Compatibility::Same,
        _ => Compatibility::Converted,
    }
}

fn of_fields(stored: &Fields, wanted: &Fields) -> Compatibility {
    let has_ids = [stored, wanted].iter().all(|fields| fields.iter().any(|field| field_id(field).is_some()));
    let is_same = |own: &FieldRef, other: &FieldRef| match has_ids {
        true => field_id(own) == field_id(other),
        false => own.name() == other.name(),
    };
    let is_unchanged = stored.len() == wanted.len()
        && stored.iter().zip(wanted).all(|(own, other)| is_same(own, other) && own.name() == other.name());
    let of_struct = match (is_unchanged, has_ids) {
        (true, _) => Compatibility::Same,
        (false, true) => Compatibility::ById,
        (false, false) => Compatibility::Ambiguous,
    };
    let of_field = |other: &FieldRef| {
        let own = stored.iter().find(|own| is_same(own, other))?;
        Some(compatibility(own.data_type(), other.data_type()))
    };
    wanted.iter().filter_map(of_field).fold(of_struct, Ord::max)
}
