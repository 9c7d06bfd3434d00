//! Which column of a Parquet file is which column of the table.
//!
//! DataFusion matches exact names. Hive ignores case, and the table formats rename columns and reuse names.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr_adapter::{
    DefaultPhysicalExprAdapterFactory, PhysicalExprAdapter, PhysicalExprAdapterFactory,
};
use serde::{Deserialize, Serialize};

use super::nested::{NestedField, rename, renamed_type};
use super::pruning::guard;
use super::types::{exactly, narrowed};

/// How files know a column of the table.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Stored {
    /// Under this name, or failing that under this name in another case.
    Name(String),
    FieldId(i64),
}

/// Both maps are by the table's name for the column.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct ColumnMap {
    /// A column that is absent is stored under its own name.
    pub stored: HashMap<String, Stored>,
    /// The columns whose nested fields are stored under other names.
    pub nested: HashMap<String, Vec<NestedField>>,
}

pub(crate) fn field_id(field: &Field) -> Option<i64> {
    field.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok()
}

impl ColumnMap {
    /// The position of a table's column in a file.
    pub fn find(&self, column: &str, file: &Schema) -> Option<usize> {
        let name = match self.stored.get(column) {
            Some(&Stored::FieldId(id)) => {
                return file.fields().iter().position(|field| field_id(field) == Some(id));
            }
            Some(Stored::Name(name)) => name,
            None => column,
        };
        let names = || file.fields().iter().map(|field| field.name());
        names().position(|own| own == name).or_else(|| {
            let name = name.to_lowercase();
            names().position(|own| own.to_lowercase() == name)
        })
    }

    /// The table's columns under the file's names, and under names that no file has where it lacks them.
    pub fn as_stored(&self, table: &Schema, file: &Schema) -> SchemaRef {
        let rename = |(index, field): (usize, &Arc<Field>)| {
            let name = self.find(field.name(), file).map(|found| file.field(found).name().clone());
            field.as_ref().clone().with_name(name.unwrap_or_else(|| format!("\0{index}")))
        };
        Arc::new(Schema::new(table.fields().iter().enumerate().map(rename).collect::<Vec<_>>()))
    }

    /// Rewrites expressions over the table into expressions over the file.
    pub fn adapter(&self, table: SchemaRef, file: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        // Metadata alone would make DataFusion wrap each column in a cast.
        let unused = |(index, field): (usize, &FieldRef)| {
            Field::new(format!("\0{index}"), field.data_type().clone(), field.is_nullable())
        };
        let mut fields: Vec<_> = file.fields().iter().enumerate().map(unused).collect();
        let mut converted = HashMap::new();
        for field in table.fields() {
            let Some(found) = self.find(field.name(), &file) else { continue };
            let stored = &file.fields()[found];
            fields[found].set_name(field.name());
            if let Some(names) = self.nested.get(field.name()) {
                fields[found].set_data_type(renamed_type(stored.data_type(), names));
                let column = Column::new(stored.name(), found);
                converted.insert(found, rename(column, stored.data_type(), &Arc::new(fields[found].clone())));
                continue;
            }
            let exact = narrowed(stored, field.data_type());
            if exact != *stored {
                let exact = Arc::new(Field::clone(&exact).with_name(field.name()));
                converted
                    .insert(found, exactly(Column::new(stored.name(), found), stored.data_type(), &exact));
            }
        }
        let by_name = DefaultPhysicalExprAdapterFactory.create(table, Arc::new(Schema::new(fields)))?;
        Ok(Arc::new(Adapter { by_name, file, converted }))
    }
}

impl PhysicalExprAdapterFactory for ColumnMap {
    fn create(&self, table: SchemaRef, file: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        self.adapter(table, file)
    }
}

#[derive(Debug)]
struct Adapter {
    by_name: Arc<dyn PhysicalExprAdapter>,
    file: SchemaRef,
    /// By position in the file, what stands in for a column that must be checked or renamed.
    converted: HashMap<usize, Arc<dyn PhysicalExpr>>,
}

impl PhysicalExprAdapter for Adapter {
    fn rewrite(&self, expr: Arc<dyn PhysicalExpr>) -> Result<Arc<dyn PhysicalExpr>> {
        let restore_name = |expr: Arc<dyn PhysicalExpr>| {
            let renamed = expr.downcast_ref::<Column>().and_then(|column| {
                let stored = self.file.fields().get(column.index())?;
                let restored = || Arc::new(Column::new(stored.name(), column.index())) as _;
                self.converted
                    .get(&column.index())
                    .cloned()
                    .or_else(|| (stored.name() != column.name()).then(restored))
            });
            Ok(renamed.map_or(Transformed::no(expr), Transformed::yes))
        };
        guard(self.by_name.rewrite(expr)?.transform(restore_name).data()?, &self.file)
    }
}
