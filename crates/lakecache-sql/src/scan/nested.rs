//! Gives the fields inside a file's column the names that they have in the table. They differ under Delta's column
//! mapping, or in case, and DataFusion would read a field of another name as null.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayData, make_array};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use serde::{Deserialize, Serialize};

/// One field of a struct, or of the structs in a list.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct NestedField {
    pub stored_name: String,
    pub name: String,
    pub fields: Vec<NestedField>,
}

/// Each stored field with the name that `wanted` has for it: its own, or else its own in another case.
fn match_by_name(stored: &DataType, wanted: &DataType) -> Vec<NestedField> {
    use DataType::{LargeList, List, Struct};
    let (stored, wanted) = match (stored, wanted) {
        (Struct(stored), Struct(wanted)) => (stored, wanted),
        (List(stored) | LargeList(stored), List(wanted) | LargeList(wanted)) => {
            return match_by_name(stored.data_type(), wanted.data_type());
        }
        _ => return Vec::new(),
    };
    let nested = |field: &FieldRef| {
        let in_another_case = |other: &&FieldRef| {
            other.name().to_lowercase() == field.name().to_lowercase() && stored.find(other.name()).is_none()
        };
        let found =
            wanted.find(field.name()).map(|(_, other)| other).or_else(|| wanted.iter().find(in_another_case));
        let found = found.unwrap_or(field);
        let fields = match_by_name(field.data_type(), found.data_type());
        NestedField { stored_name: field.name().clone(), name: found.name().clone(), fields }
    };
    stored.iter().map(nested).collect()
}

/// The stored type, with its nested fields spelled as in `wanted`.
pub(crate) fn respelled(stored: &DataType, wanted: &DataType) -> DataType {
    renamed_type(stored, &match_by_name(stored, wanted))
}

/// The stored type under the table's names. A field that the table has dropped gets a name that no field has.
pub(super) fn renamed_type(stored: &DataType, names: &[NestedField]) -> DataType {
    let item =
        |item: &FieldRef| Arc::new(Field::clone(item).with_data_type(renamed_type(item.data_type(), names)));
    match stored {
        DataType::Struct(fields) if !names.is_empty() => {
            let rename = |(position, field): (usize, &FieldRef)| match names
                .iter()
                .find(|own| own.stored_name == *field.name())
            {
                Some(own) => Field::clone(field)
                    .with_name(&own.name)
                    .with_data_type(renamed_type(field.data_type(), &own.fields)),
                None => Field::clone(field).with_name(format!("\0{position}")),
            };
            DataType::Struct(fields.iter().enumerate().map(rename).collect())
        }
        DataType::List(own) => DataType::List(item(own)),
        DataType::LargeList(own) => DataType::LargeList(item(own)),
        other => other.clone(),
    }
}

fn relabel(data: ArrayData, data_type: &DataType) -> Result<ArrayData> {
    let fields = match data_type {
        _ if data.data_type() == data_type => return Ok(data),
        DataType::Struct(fields) => &fields[..],
        DataType::List(item) | DataType::LargeList(item) => std::slice::from_ref(item),
        _ => &[],
    };
    let children =
        data.child_data().iter().zip(fields).map(|(child, field)| relabel(child.clone(), field.data_type()));
    let children = children.collect::<Result<_>>()?;
    Ok(data.into_builder().data_type(data_type.clone()).child_data(children).build()?)
}

/// The column with the type of `renamed`, which differs from `stored` in names only.
pub(super) fn rename(
    column: Arc<dyn PhysicalExpr>,
    stored: &DataType,
    renamed: &FieldRef,
) -> Arc<dyn PhysicalExpr> {
    let data_type = renamed.data_type().clone();
    let convert = Arc::new(move |values: &[ColumnarValue]| {
        let data = ColumnarValue::values_to_arrays(values)?[0].to_data();
        Ok(ColumnarValue::Array(make_array(relabel(data, &data_type)?)))
    });
    let function = create_udf(
        "renamed",
        vec![stored.clone()],
        renamed.data_type().clone(),
        Volatility::Immutable,
        convert,
    );
    let arguments = vec![column];
    Arc::new(ScalarFunctionExpr::new(
        "renamed",
        Arc::new(function),
        arguments,
        Arc::clone(renamed),
        Arc::default(),
    ))
}
