//! Whether our reader can read a file's column as the table's. If not, the paimon crate converts it.

use datafusion::arrow::datatypes::{DataType, FieldRef};

use crate::scan::field_id;

pub(super) fn is_read_as(stored: &DataType, wanted: &DataType) -> bool {
    use DataType::*;
    let is_same_field = |(stored, wanted): (&FieldRef, &FieldRef)| {
        stored.name() == wanted.name()
            && field_id(stored).zip(field_id(wanted)).is_none_or(|(stored, wanted)| stored == wanted)
            && is_read_as(stored.data_type(), wanted.data_type())
    };
    match (stored, wanted) {
        (Struct(stored), Struct(wanted)) => {
            stored.len() == wanted.len() && stored.iter().zip(wanted).all(is_same_field)
        }
        (List(stored) | LargeList(stored), List(wanted)) | (Map(stored, _), Map(wanted, _)) => {
            is_read_as(stored.data_type(), wanted.data_type())
        }
        (Binary | LargeBinary | BinaryView, Binary | LargeBinary | BinaryView)
        | (Int32, Int64)
        | (Float32, Float64) => true,
        (Timestamp(stored, Some(_)), Timestamp(wanted, Some(_))) => stored == wanted,
        _ => stored == wanted || (stored.is_string() && wanted.is_string()),
    }
}
