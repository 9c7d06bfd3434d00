//! Which column of a Parquet or ORC file is which column of the table.
//!
//! DataFusion matches exact names. Hive ignores case, and the table formats rename columns and reuse names.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr_adapter::{
    DefaultPhysicalExprAdapterFactory, PhysicalExprAdapter, PhysicalExprAdapterFactory,
};
use serde::{Deserialize, Serialize};

use super::calendar::checked;
use super::nested::{NestedField, Reshape};
use super::pruning::guard;
use super::stored::{Stored, find_name};
use super::types::{exactly, narrowed};

/// Both maps are by the table's name for the column.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct ColumnMap {
    /// A column that is absent is stored under its own name.
    pub stored: HashMap<String, Stored>,
    /// The columns whose nested fields are known by ids or by other names.
    pub nested: HashMap<String, Vec<NestedField>>,
}

impl ColumnMap {
    /// The position of a table's column in a file.
    pub fn find(&self, column: &str, file: &Schema) -> Option<usize> {
        match self.stored.get(column) {
            Some(stored) => stored.find(file.fields()),
            None => find_name(column, file.fields()),
        }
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
            let names = self.nested.get(field.name()).map_or(&[][..], Vec::as_slice);
            let reshape = Reshape::new(stored.data_type(), field.data_type(), names);
            fields[found] = Field::new(field.name(), reshape.data_type().clone(), stored.is_nullable());
            let reshaped = Arc::new(fields[found].clone());
            let column = checked(Arc::new(Column::new(stored.name(), found)), stored);
            let mut column = reshape.over(column, stored.data_type(), &reshaped);
            let exact = narrowed(&reshaped, field.data_type());
            if exact != reshaped {
                column = exactly(column, reshaped.data_type(), &exact);
            }
            converted.insert(found, column);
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
    /// By position in the file, each column under the file's name, reshaped and checked if it must be.
    converted: HashMap<usize, Arc<dyn PhysicalExpr>>,
}

impl PhysicalExprAdapter for Adapter {
    fn rewrite(&self, expr: Arc<dyn PhysicalExpr>) -> Result<Arc<dyn PhysicalExpr>> {
        let convert = |expr: Arc<dyn PhysicalExpr>| {
            let converted =
                expr.downcast_ref::<Column>().and_then(|column| self.converted.get(&column.index()).cloned());
            Ok(converted.map_or(Transformed::no(expr), Transformed::yes))
        };
        guard(self.by_name.rewrite(expr)?.transform(convert).data()?, &self.file)
    }
}
