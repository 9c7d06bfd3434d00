//! `UNION`, `INTERSECT` and `EXCEPT`.
//!
//! DataFusion gives a union the types of its first query until after planning, and ignores how often a row occurs in
//! `INTERSECT ALL` and `EXCEPT ALL`. So [`syntax`](super::syntax) makes each operation a derived table, planned here.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Column;
use datafusion::error::Result;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder, Union};
use datafusion::sql::sqlparser::ast::{SetExpr, SetOperator, SetQuantifier, TableFactor};

use super::scope::Scope;
use super::syntax::mark::{derived_table, is_set_operation};
use super::types::{result_type, type_name};
use crate::error::refuse;

#[derive(Debug)]
pub(crate) struct SetOperations(pub SimplifyContext);

impl RelationPlanner for SetOperations {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        match relation {
            TableFactor::Derived { subquery, alias: None, .. } if is_set_operation(&subquery.body) => {
                let plan = self.plan(*subquery.body, context)?;
                Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))))
            }
            other => Ok(RelationPlanning::Original(Box::new(other))),
        }
    }
}

impl SetOperations {
    /// A chain of one operation is planned in a loop, since it may be thousands long.
    fn plan(&self, mut body: SetExpr, context: &mut dyn RelationPlannerContext) -> Result<LogicalPlan> {
        let mut steps = Vec::new();
        while is_set_operation(&body) {
            let SetExpr::SetOperation { left, op, set_quantifier, right } = body else { break };
            steps.push((op, set_quantifier == SetQuantifier::All, right));
            body = *left;
        }
        let mut inputs = vec![context.plan(derived_table(body))?];
        while let Some((op, keeps_duplicates, right)) = steps.pop() {
            inputs.push(context.plan(derived_table(*right))?);
            let union_goes_on = op == SetOperator::Union
                && steps.last().is_some_and(|next| next.0 == op && next.1 == keeps_duplicates);
            if !union_goes_on {
                inputs = vec![self.combine(op, keeps_duplicates, inputs)?];
            }
        }
        Ok(inputs.remove(0))
    }

    fn combine(
        &self,
        op: SetOperator,
        keeps_duplicates: bool,
        inputs: Vec<LogicalPlan>,
    ) -> Result<LogicalPlan> {
        let names: Vec<_> = inputs[0].schema().fields().iter().map(|field| field.name().clone()).collect();
        let mut inputs = self.align(op, inputs)?;
        let combined = if op == SetOperator::Union {
            let union = LogicalPlan::Union(Union::try_new_with_loose_types(
                inputs.into_iter().map(Into::into).collect(),
            )?);
            if keeps_duplicates { union } else { LogicalPlanBuilder::from(union).distinct()?.build()? }
        } else {
            let mut side = |alias: &str| {
                let input = inputs.remove(0);
                let input = if keeps_duplicates { number_duplicates(input)? } else { input };
                LogicalPlanBuilder::from(input).alias(alias)?.build()
            };
            match op {
                SetOperator::Intersect => {
                    LogicalPlanBuilder::intersect(side("left")?, side("right")?, keeps_duplicates)?
                }
                _ => LogicalPlanBuilder::except(side("left")?, side("right")?, keeps_duplicates)?,
            }
        };
        let mut columns = Vec::new();
        for (position, (column, name)) in combined.schema().columns().into_iter().zip(&names).enumerate() {
            let is_repeat = names[..position].contains(name);
            columns.push(Expr::Column(column).alias(if is_repeat {
                format!("{name}:{position}")
            } else {
                name.clone()
            }));
        }
        LogicalPlanBuilder::from(combined).project(columns)?.build()
    }

    /// Gives all inputs the same column names and types.
    fn align(&self, op: SetOperator, inputs: Vec<LogicalPlan>) -> Result<Vec<LogicalPlan>> {
        let mut types = vec![DataType::Null; inputs[0].schema().fields().len()];
        for input in &inputs {
            let fields = input.schema().fields();
            if fields.len() != types.len() {
                refuse!(
                    "the queries of a {op} have different numbers of columns: {} and {}",
                    types.len(),
                    fields.len()
                );
            }
            for (common, field) in types.iter_mut().zip(fields) {
                let Some(both) = result_type(common, field.data_type()) else {
                    refuse!(
                        "a column of a {op} is both {} and {}",
                        type_name(common),
                        type_name(field.data_type())
                    );
                };
                *common = both;
            }
        }
        let align = |input: LogicalPlan| {
            let scope = Scope::new(input.schema(), &self.0);
            let mut columns = Vec::new();
            for (position, (column, common)) in input.schema().columns().into_iter().zip(&types).enumerate() {
                let value = scope.coerce(Expr::Column(column), common)?;
                let value = if op == SetOperator::Union { value } else { scope.key(value)? };
                columns.push(value.alias(format!("column {position}")));
            }
            LogicalPlanBuilder::from(input).project(columns)?.build()
        };
        inputs.into_iter().map(align).collect()
    }
}

/// Adds a column that counts the copies of each row, which makes all rows distinct.
fn number_duplicates(input: LogicalPlan) -> Result<LogicalPlan> {
    let mut columns: Vec<_> = input.schema().columns().into_iter().map(Expr::Column).collect();
    let copy = row_number().partition_by(columns.clone()).build()?.alias("copy");
    columns.push(Expr::Column(Column::from_name("copy")));
    LogicalPlanBuilder::from(input).window([copy])?.project(columns)?.build()
}
