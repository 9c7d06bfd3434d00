//! Neighbouring inner, semi and anti joins, as their inputs and the conditions between those.
//!
//! The columns of all inputs are numbered in one series, and every expression here refers to them by that number.

use std::ops::Range;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinSide, JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExprRef, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;

use super::Plan;
use super::estimate::{ColumnEstimate, Estimate, source_column};

/// The search for an order takes three to the power of this many steps.
const MAX_RELATIONS: usize = 10;

/// Has one bit for each relation of a graph.
pub(super) type RelationSet = usize;

#[derive(Default)]
pub(super) struct Graph {
    pub relations: Vec<Relation>,
    pub columns: Vec<ColumnEstimate>,
    pub keys: Vec<Key>,
    pub conditions: Vec<Condition>,
    /// The columns that the joins give, in order.
    pub output: Vec<usize>,
}

/// An input that is not itself one of the joins.
pub(super) struct Relation {
    pub plan: Plan,
    pub role: Role,
    pub rows: f64,
    pub columns: Range<usize>,
}

/// A semi or an anti relation only decides which rows of the others stay. All its conditions apply in one join.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Inner,
    Semi,
    Anti,
}

/// Two columns of different relations that must be equal, perhaps after a cast.
pub(super) struct Key {
    pub sides: [PhysicalExprRef; 2],
    pub columns: [usize; 2],
    pub relations: RelationSet,
}

/// Any other condition of a join.
pub(super) struct Condition {
    pub expr: PhysicalExprRef,
    /// Those that must have been joined before it applies.
    pub relations: RelationSet,
}

/// The same expression with each column replaced.
pub(super) fn map_columns(
    expr: &PhysicalExprRef,
    replace: impl Fn(usize) -> Result<Column>,
) -> Result<PhysicalExprRef> {
    let replace = |node: PhysicalExprRef| match node.downcast_ref::<Column>() {
        Some(column) => Ok(Transformed::yes(Arc::new(replace(column.index())?) as _)),
        None => Ok(Transformed::no(node)),
    };
    Arc::clone(expr).transform_up(replace).data()
}

fn as_movable_join(plan: &Plan) -> Option<&HashJoinExec> {
    use JoinType::*;
    plan.downcast_ref::<HashJoinExec>().filter(|join| {
        matches!(join.join_type, Inner | LeftSemi | RightSemi | LeftAnti | RightAnti)
            && join.null_equality == NullEquality::NullEqualsNothing
            && !join.null_aware
            && join.fetch().is_none()
            && join.filter().is_none_or(|filter| !is_volatile(filter.expression()))
    })
}

/// The input and the columns that it keeps, if `plan` only picks columns from a join.
fn as_selection(plan: &Plan) -> Option<(&Plan, Vec<usize>)> {
    let projection = plan.downcast_ref::<ProjectionExec>()?;
    let input = projection.input();
    let kept = projection.expr().iter().map(|column| column.expr.downcast_ref().map(Column::index));
    let kept = kept.collect::<Option<_>>()?;
    is_joined(input).then_some((input, kept))
}

fn is_joined(plan: &Plan) -> bool {
    as_movable_join(plan).is_some() || as_selection(plan).is_some()
}

impl Graph {
    /// `None` unless `plan` is a join that may be reordered, of few enough inputs that all have estimates.
    pub fn of(plan: &Plan) -> Option<Self> {
        if !is_joined(plan) {
            return None;
        }
        let mut graph = Self::default();
        graph.output = graph.add(plan)?;
        Some(graph)
    }

    pub fn relation_of(&self, column: usize) -> RelationSet {
        1 << self.relations.partition_point(|relation| relation.columns.end <= column)
    }

    /// Adds a plan's relations and conditions, and gives the numbers of its columns.
    fn add(&mut self, plan: &Plan) -> Option<Vec<usize>> {
        let (all, kept) = if let Some(join) = as_movable_join(plan) {
            (self.add_join(join)?, join.projection.as_deref().map(<[_]>::to_vec))
        } else if let Some((input, kept)) = as_selection(plan) {
            (self.add(input)?, Some(kept))
        } else {
            (self.add_relation(plan, Role::Inner)?, None)
        };
        Some(kept.map(|kept| kept.into_iter().map(|index| all[index]).collect()).unwrap_or(all))
    }

    fn add_relation(&mut self, plan: &Plan, role: Role) -> Option<Vec<usize>> {
        if self.relations.len() == MAX_RELATIONS {
            return None;
        }
        let estimate = Estimate::of(plan)?;
        let columns = self.columns.len()..self.columns.len() + estimate.columns.len();
        self.columns.extend(estimate.columns);
        self.relations.push(Relation {
            plan: Arc::clone(plan),
            role,
            rows: estimate.rows,
            columns: columns.clone(),
        });
        Some(columns.collect())
    }

    fn add_join(&mut self, join: &HashJoinExec) -> Option<Vec<usize>> {
        use JoinType::*;
        let role = if matches!(join.join_type, LeftAnti | RightAnti) { Role::Anti } else { Role::Semi };
        let (left, right) = match join.join_type {
            Inner => (self.add(join.left())?, self.add(join.right())?),
            LeftSemi | LeftAnti => (self.add(join.left())?, self.add_relation(join.right(), role)?),
            _ => {
                let right = self.add(join.right())?;
                (self.add_relation(join.left(), role)?, right)
            }
        };
        let numbered = |expr, number: &dyn Fn(usize) -> usize| {
            map_columns(expr, |index| Ok(Column::new("", number(index)))).ok()
        };
        for (left_key, right_key) in join.on() {
            let sides =
                [numbered(left_key, &|index| left[index])?, numbered(right_key, &|index| right[index])?];
            let columns = [source_column(&sides[0])?, source_column(&sides[1])?];
            let relations = self.relation_of(columns[0]) | self.relation_of(columns[1]);
            self.keys.push(Key { sides, columns, relations });
        }
        if let Some(filter) = join.filter() {
            // A condition of an anti join belongs to that join, even if it tests the outer rows alone.
            let owner = if join.join_type == Inner { 0 } else { 1 << (self.relations.len() - 1) };
            for condition in split_conjunction(filter.expression()) {
                let expr = numbered(condition, &|index| {
                    let column = &filter.column_indices()[index];
                    (if column.side == JoinSide::Left { &left } else { &right })[column.index]
                })?;
                let columns = collect_columns(&expr);
                let relations =
                    columns.iter().fold(owner, |set, column| set | self.relation_of(column.index()));
                self.conditions.push(Condition { expr, relations });
            }
        }
        Some(match join.join_type {
            Inner => [left, right].concat(),
            LeftSemi | LeftAnti => left,
            _ => right,
        })
    }
}
