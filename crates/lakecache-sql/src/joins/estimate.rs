//! Guesses how many rows a plan gives, and how many values a join's keys can have.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{ColumnStatistics, JoinType, ScalarValue};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Column, IsNotNullExpr, LikeExpr};
use datafusion::physical_expr::intervals::utils::check_support;
use datafusion::physical_expr::{PhysicalExprRef, conjunction_opt, split_conjunction};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;

use super::Plan;

/// The share of rows that pass a condition of which the statistics say nothing.
pub(super) const GUESSED_SHARE: f64 = 0.2;
/// Conditions are seldom independent, so several guesses together leave at least this share.
const MIN_GUESSED_SHARE: f64 = 0.01;
const MIN_ANTI_JOIN_SHARE: f64 = 0.5;

pub(super) struct Estimate {
    pub rows: f64,
    pub columns: Vec<ColumnEstimate>,
}

/// It describes the column in its table. Filters and joins do not change it.
#[derive(Clone, Copy)]
pub(super) struct ColumnEstimate {
    /// At most this many different values, if that is known.
    pub distinct: Option<f64>,
    pub table_rows: f64,
    pub value_bytes: f64,
}

impl ColumnEstimate {
    fn computed(field: &Field, table_rows: f64) -> Self {
        let value_bytes = field.data_type().primitive_width().unwrap_or(32) as f64;
        Self { distinct: None, table_rows, value_bytes }
    }

    fn stored(field: &Field, statistics: &ColumnStatistics, table_rows: f64) -> Self {
        let as_number = |bound: Option<&ScalarValue>| match bound?.cast_to(&DataType::Int64) {
            Ok(ScalarValue::Int64(number)) => number.map(|number| number as f64),
            _ => None,
        };
        let range = || {
            let is_countable = field.data_type().is_integer() || *field.data_type() == DataType::Date32;
            let least = as_number(statistics.min_value.get_value().filter(|_| is_countable))?;
            Some(as_number(statistics.max_value.get_value())? - least + 1.0)
        };
        let counted = statistics.distinct_count.get_value().map(|&count| count as f64);
        let distinct = counted.or_else(range).map(|count| count.min(table_rows).max(1.0));
        let guess = Self::computed(field, table_rows);
        let stored_bytes = statistics.byte_size.get_value().map_or(0.0, |&bytes| bytes as f64 / table_rows);
        Self { distinct, value_bytes: guess.value_bytes.max(stored_bytes), ..guess }
    }
}

/// The column that an expression gives as it is, or through a cast.
pub(super) fn source_column(expr: &PhysicalExprRef) -> Option<usize> {
    let uncast = expr.downcast_ref::<CastExpr>().map_or(expr, CastExpr::expr);
    uncast.downcast_ref::<Column>().map(Column::index)
}

/// How many different keys a join has, given each pair of columns that must be equal.
///
/// It takes the side with fewer values to hold every key of the other, as a primary key does.
pub(super) fn key_count(keys: impl IntoIterator<Item = [ColumnEstimate; 2]>) -> Option<f64> {
    let mut combinations = 1.0;
    let mut table_rows = [1.0_f64; 2];
    for [left, right] in keys {
        combinations *= left.distinct?.min(right.distinct?);
        table_rows = [table_rows[0].max(left.table_rows), table_rows[1].max(right.table_rows)];
    }
    Some(combinations.min(table_rows[0]).min(table_rows[1]))
}

/// The share of rows that a semi or an anti join keeps, when its other side has `rows`.
pub(super) fn kept_share(is_anti: bool, rows: f64, key_count: f64) -> f64 {
    let matched = (rows / key_count).min(1.0);
    if is_anti { (1.0 - matched).max(MIN_ANTI_JOIN_SHARE) } else { matched }
}

impl Estimate {
    /// `None` if not even the number of rows can be guessed.
    pub fn of(plan: &Plan) -> Option<Self> {
        let estimate = if let Some(filter) = plan.downcast_ref::<FilterExec>() {
            let input = Self::of(filter.input())?;
            Self { rows: input.rows * passing_share(filter), ..input }.project(filter.projection().as_deref())
        } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            let input = Self::of(projection.input())?;
            let columns = input.derive(plan, projection.expr().iter().map(|column| &column.expr));
            Self { columns, ..input }
        } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
            let input = Self::of(aggregate.input())?;
            let keys = aggregate.group_expr().expr();
            let columns = input.derive(plan, keys.iter().map(|(key, _)| key));
            let groups: f64 =
                columns[..keys.len()].iter().map(|key| key.distinct.unwrap_or(input.rows)).product();
            Self { rows: groups.min(input.rows), columns }
        } else {
            let joined = plan.downcast_ref().and_then(Self::of_join);
            joined.or_else(|| Self::from_statistics(plan))?
        };
        Some(Self { rows: estimate.rows.max(1.0), ..estimate })
    }

    fn from_statistics(plan: &Plan) -> Option<Self> {
        let statistics = plan.partition_statistics(None).ok()?;
        let rows = (*statistics.num_rows.get_value()? as f64).max(1.0);
        let schema = plan.schema();
        let columns = schema.fields().iter().zip(&statistics.column_statistics);
        let columns: Vec<_> =
            columns.map(|(field, column)| ColumnEstimate::stored(field, column, rows)).collect();
        (columns.len() == schema.fields().len()).then_some(Self { rows, columns })
    }

    fn of_join(join: &HashJoinExec) -> Option<Self> {
        use JoinType::*;
        let left = Self::of(join.left())?;
        let right = Self::of(join.right())?;
        let columns = |(left_key, right_key): &(_, _)| {
            Some([left.columns[source_column(left_key)?], right.columns[source_column(right_key)?]])
        };
        let keys = key_count(join.on().iter().map(columns).collect::<Option<Vec<_>>>()?)?;
        let is_anti = matches!(join.join_type, LeftAnti | RightAnti);
        let joined = match join.join_type {
            Inner => {
                Self { rows: left.rows * right.rows / keys, columns: [left.columns, right.columns].concat() }
            }
            LeftSemi | LeftAnti => Self { rows: left.rows * kept_share(is_anti, right.rows, keys), ..left },
            RightSemi | RightAnti => {
                Self { rows: right.rows * kept_share(is_anti, left.rows, keys), ..right }
            }
            _ => return None,
        };
        Some(joined.project(join.projection.as_deref()))
    }

    fn project(self, projection: Option<&[usize]>) -> Self {
        match projection {
            Some(kept) => Self { columns: kept.iter().map(|&index| self.columns[index]).collect(), ..self },
            None => self,
        }
    }

    /// The columns of `parent`, which start with these expressions of our columns.
    fn derive<'a>(
        &self,
        parent: &Plan,
        mut exprs: impl Iterator<Item = &'a PhysicalExprRef>,
    ) -> Vec<ColumnEstimate> {
        let column = |field: &Arc<Field>| match exprs.next().and_then(source_column) {
            Some(index) => self.columns[index],
            None => ColumnEstimate::computed(field, self.rows),
        };
        parent.schema().fields().iter().map(column).collect()
    }
}

/// DataFusion compares ranges with the columns' bounds, but only if it can do so for every condition of a filter.
fn passing_share(filter: &FilterExec) -> f64 {
    let input = filter.input();
    let conditions = split_conjunction(filter.predicate()).into_iter().cloned();
    let (ranges, others): (Vec<_>, Vec<_>) =
        conditions.partition(|test| check_support(test, &input.schema()));
    let rows =
        |plan: &dyn ExecutionPlan| Some(*plan.partition_statistics(None).ok()?.num_rows.get_value()? as f64);
    let in_ranges = conjunction_opt(ranges).and_then(|ranges| {
        Some(rows(&FilterExec::try_new(ranges, Arc::clone(input)).ok()?)? / rows(&**input)?.max(1.0))
    });
    let guesses = others.iter().filter(|test| !passes_most_rows(test)).count();
    in_ranges.unwrap_or(1.0) * GUESSED_SHARE.powi(guesses as i32).max(MIN_GUESSED_SHARE)
}

fn passes_most_rows(condition: &PhysicalExprRef) -> bool {
    condition.downcast_ref::<IsNotNullExpr>().is_some()
        || condition.downcast_ref().is_some_and(LikeExpr::negated)
        || condition.downcast_ref::<BinaryExpr>().is_some_and(|test| *test.op() == Operator::NotEq)
}
