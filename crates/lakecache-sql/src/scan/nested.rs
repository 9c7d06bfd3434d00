//! Gives the fields inside a file's column the names that they have in the table, as Delta's column mapping needs.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayData, make_array};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use serde::{Deserialize, Serialize};

/// One field of a struct, or of the structs in a list.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct NestedField {
    pub stored_name: String,
    pub name: String,
    pub fields: Vec<NestedField>,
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
                Some(own) => {
                    Field::new(&own.name, renamed_type(field.data_type(), &own.fields), field.is_nullable())
                }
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
pub(super) fn rename(column: Column, stored: &DataType, renamed: &FieldRef) -> Arc<dyn PhysicalExpr> {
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
    let arguments = vec![Arc::new(column) as _];
    Arc::new(ScalarFunctionExpr::new(
        "renamed",
        Arc::new(function),
        arguments,
        Arc::clone(renamed),
        Arc::default(),
    ))
}
