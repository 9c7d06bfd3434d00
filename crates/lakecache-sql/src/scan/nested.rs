//! Arranges the fields inside a file's column as the table has them.
//!
//! They differ once nested fields are added, dropped or renamed. DataFusion would read a renamed field as null, and
//! would match the fields inside a map by position.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StructArray, make_array, new_null_array};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields};
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use serde::{Deserialize, Serialize};

use super::stored::{Stored, have_ids};
use crate::error::refuse;

/// How files know one field of a struct, or the key or the value of a map. A list stands for its items.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct NestedField {
    pub stored: Stored,
    /// Whether its value in a file that lacks it is other than null. Such a file is refused.
    pub has_default: bool,
    /// In the table's order.
    pub fields: Vec<NestedField>,
}

/// The field in `fields` that has this name, or else has it in another case and has no namesake in `siblings`.
fn find_by_name(name: &str, siblings: &Fields, fields: &Fields) -> Option<usize> {
    fields.find(name).map(|(position, _)| position).or_else(|| {
        let name = name.to_lowercase();
        fields
            .iter()
            .position(|field| field.name().to_lowercase() == name && siblings.find(field.name()).is_none())
    })
}

/// The item of a list, or the entry of a map.
pub(super) fn item(data_type: &DataType) -> Option<&FieldRef> {
    use DataType::*;
    match data_type {
        List(item) | LargeList(item) | FixedSizeList(item, _) | Map(item, _) => Some(item),
        _ => None,
    }
}

pub(super) fn with_item(data_type: &DataType, item_type: DataType) -> DataType {
    use DataType::*;
    let mut data_type = data_type.clone();
    if let List(item) | LargeList(item) | FixedSizeList(item, _) | Map(item, _) = &mut data_type {
        Arc::make_mut(item).set_data_type(item_type);
    }
    data_type
}

/// The stored type, with its nested fields spelled as in `wanted`.
pub(crate) fn respelled(stored: &DataType, wanted: &DataType) -> DataType {
    if let (DataType::Struct(stored), DataType::Struct(wanted)) = (stored, wanted) {
        let respell = |field: &FieldRef| {
            let other = find_by_name(field.name(), stored, wanted).map_or(field, |found| &wanted[found]);
            let data_type = respelled(field.data_type(), other.data_type());
            Field::clone(field).with_name(other.name()).with_data_type(data_type)
        };
        return DataType::Struct(stored.iter().map(respell).collect());
    }
    match item(stored).zip(item(wanted)) {
        Some((own, other)) => with_item(stored, respelled(own.data_type(), other.data_type())),
        None => stored.clone(),
    }
}

/// How to turn a stored value into one with the table's fields. The leaves keep their stored types.
#[derive(Debug)]
pub(super) struct Reshape {
    data_type: DataType,
    step: Step,
}

#[derive(Debug)]
enum Step {
    Keep,
    /// For each of the table's fields, the position of the stored one. Without one it is null.
    Fields(Vec<Option<(usize, Reshape)>>),
    Items(Box<Reshape>),
    /// It fails only if the column is read.
    Refuse(String),
}

impl Reshape {
    /// Without `names`, fields match by the table's names, in any case.
    pub fn new(stored: &DataType, wanted: &DataType, names: &[NestedField]) -> Self {
        use DataType::{FixedSizeList, List, Map, Struct};
        let keep = || Self { data_type: stored.clone(), step: Step::Keep };
        let items = match (stored, wanted, item(stored).zip(item(wanted))) {
            (Struct(own), Struct(others), _) => return Self::of_struct(own, others, names),
            (Map(..), Map(..), Some((own, other))) => match (own.data_type(), other.data_type()) {
                // Writers differ in what they call the key and the value.
                (Struct(own), Struct(others)) => {
                    let names_and_positions = own.iter().enumerate().map(|(at, own)| (own.name(), Some(at)));
                    Self::of_fields(own, others, names, names_and_positions)
                }
                _ => return keep(),
            },
            (Map(..), ..) | (_, Map(..), _) | (.., None) => return keep(),
            (.., Some((own, other))) => Self::new(own.data_type(), other.data_type(), names),
        };
        let list = match (stored, wanted) {
            // Arrow's cast of such a list keeps the name of its item, and the result is then refused.
            (FixedSizeList(_, length), List(item)) => &FixedSizeList(Arc::clone(item), *length),
            _ => stored,
        };
        let data_type = with_item(list, items.data_type.clone());
        match items.changes_nothing() && data_type == *stored {
            true => keep(),
            false => Self { data_type, step: Step::Items(Box::new(items)) },
        }
    }

    fn of_struct(stored: &Fields, wanted: &Fields, names: &[NestedField]) -> Self {
        let find = |(index, field): (usize, &FieldRef)| match names.get(index) {
            Some(name) => name.stored.find(stored),
            None => find_by_name(field.name(), wanted, stored),
        };
        let positions: Vec<_> = wanted.iter().enumerate().map(find).collect();
        let refuse = |cause| Self { data_type: DataType::Struct(wanted.clone()), step: Step::Refuse(cause) };
        let described = |fields: &Fields| DataType::Struct(fields.clone());
        if names.is_empty() && !stored.is_empty() && positions.iter().all(Option::is_none) {
            return refuse(format!(
                "the file's {} has no field of the table's {}",
                described(stored),
                described(wanted)
            ));
        }
        if !names.is_empty() && !have_ids(stored) && names.iter().all(|name| name.stored.needs_ids()) {
            return refuse(format!(
                "the fields of its {} have no ids, and no name mapping",
                described(stored)
            ));
        }
        let mut fields = wanted.iter().zip(names).zip(&positions);
        if let Some(((field, _), _)) =
            fields.find(|((_, name), position)| name.has_default && position.is_none())
        {
            return refuse(format!(
                "it is older than the nested field {}, which has a default value",
                field.name()
            ));
        }
        Self::of_fields(stored, wanted, names, wanted.iter().map(|field| field.name()).zip(positions))
    }

    /// `found` has, for each wanted field, the name to give it and its position among the stored ones.
    fn of_fields<'a>(
        stored: &Fields,
        wanted: &Fields,
        names: &[NestedField],
        found: impl Iterator<Item = (&'a String, Option<usize>)>,
    ) -> Self {
        let mut fields = Vec::new();
        let mut sources = Vec::new();
        let mut is_same = stored.len() == wanted.len();
        for (index, (wanted, (name, position))) in wanted.iter().zip(found).enumerate() {
            let Some(position) = position else {
                is_same = false;
                fields.push(Field::clone(wanted).with_nullable(true));
                sources.push(None);
                continue;
            };
            let own = &stored[position];
            let names = names.get(index).map_or(&[][..], |name| &name.fields);
            let inner = Self::new(own.data_type(), wanted.data_type(), names);
            is_same &= position == index && own.name() == name && inner.changes_nothing();
            fields.push(Field::clone(own).with_name(name).with_data_type(inner.data_type.clone()));
            sources.push(Some((position, inner)));
        }
        let step = if is_same { Step::Keep } else { Step::Fields(sources) };
        Self { data_type: DataType::Struct(fields.into()), step }
    }

    pub fn data_type(&self) -> &DataType {
        &self.data_type
    }

    fn changes_nothing(&self) -> bool {
        matches!(self.step, Step::Keep)
    }

    fn apply(&self, values: &ArrayRef) -> Result<ArrayRef> {
        match (&self.step, &self.data_type) {
            (Step::Fields(sources), DataType::Struct(fields)) => {
                let stored = values.as_struct();
                let column = |(source, field): (&Option<(usize, Self)>, &FieldRef)| match source {
                    Some((position, inner)) => inner.apply(stored.column(*position)),
                    None => Ok(new_null_array(field.data_type(), stored.len())),
                };
                let columns = sources.iter().zip(fields).map(column).collect::<Result<_>>()?;
                let nulls = stored.nulls().cloned();
                Ok(Arc::new(StructArray::try_new_with_length(fields.clone(), columns, nulls, stored.len())?))
            }
            (Step::Items(inner), data_type) => {
                let data = values.to_data();
                let items = inner.apply(&make_array(data.child_data()[0].clone()))?.to_data();
                Ok(make_array(
                    data.into_builder().data_type(data_type.clone()).child_data(vec![items]).build()?,
                ))
            }
            (Step::Refuse(cause), _) => refuse!("{cause}"),
            _ => Ok(Arc::clone(values)),
        }
    }

    /// The same as an expression over `column`, whose type is `stored`.
    pub fn over(
        self,
        column: Arc<dyn PhysicalExpr>,
        stored: &DataType,
        result: &FieldRef,
    ) -> Arc<dyn PhysicalExpr> {
        if self.changes_nothing() {
            return column;
        }
        let data_type = self.data_type.clone();
        let convert = Arc::new(move |values: &[ColumnarValue]| {
            Ok(ColumnarValue::Array(self.apply(&ColumnarValue::values_to_arrays(values)?[0])?))
        });
        let function =
            create_udf("reshaped", vec![stored.clone()], data_type, Volatility::Immutable, convert);
        let result = Arc::clone(result);
        Arc::new(ScalarFunctionExpr::new(
            "reshaped",
            Arc::new(function),
            vec![column],
            result,
            Arc::default(),
        ))
    }
}
