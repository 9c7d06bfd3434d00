//! Turns a tree of joins back into a plan that has the columns of the one which it replaces.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::{JoinSide, JoinType, assert_or_internal_err, internal_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExprRef, conjunction_opt};
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::joins::{HashJoinExecBuilder, PartitionMode};
use datafusion::physical_plan::projection::ProjectionExec;

use super::Plan;
use super::graph::{Graph, RelationSet, Role, map_columns};
use super::order::Tree;

/// Decides whether the partitions of a join share one hash table.
pub(super) struct Partitioning<'a> {
    pub options: &'a ConfigOptions,
    pub is_distributed: bool,
}

impl Partitioning<'_> {
    fn mode(&self, build: &Tree, probe: &Tree) -> PartitionMode {
        let optimizer = &self.options.optimizer;
        let partitions = self.options.execution.target_partitions as f64;
        let is_small = build.rows < optimizer.hash_join_single_partition_threshold_rows as f64;
        // One thread builds a shared table while the others wait. The alternative is to copy both sides.
        let saves_copying = !self.is_distributed && build.rows * (partitions - 1.0) < probe.rows;
        let may_share = optimizer.hash_join_single_partition_threshold > 0;
        match partitions <= 1.0 || !optimizer.repartition_joins || (may_share && (is_small || saves_copying))
        {
            true => PartitionMode::CollectLeft,
            false => PartitionMode::Partitioned,
        }
    }
}

fn position(columns: &[usize], number: usize) -> Result<usize> {
    let index = columns.iter().position(|&own| own == number);
    index.ok_or_else(|| internal_datafusion_err!("a reordered join lost a column"))
}

/// A plan, and the graph's number for each of its columns.
struct Built {
    plan: Plan,
    columns: Vec<usize>,
    role: Role,
}

impl Built {
    fn column(&self, number: usize) -> Result<Column> {
        let index = position(&self.columns, number)?;
        Ok(Column::new(self.plan.schema().field(index).name(), index))
    }

    fn select(self, columns: &[usize], names: impl IntoIterator<Item = String>) -> Result<Plan> {
        let named = |(&number, name)| Ok((Arc::new(self.column(number)?) as PhysicalExprRef, name));
        let selected = columns.iter().zip(names).map(named).collect::<Result<Vec<_>>>()?;
        Ok(Arc::new(ProjectionExec::try_new(selected, self.plan)?))
    }
}

pub(super) fn plan(graph: Graph, tree: &Tree, schema: &Schema, partitioning: &Partitioning) -> Result<Plan> {
    let mut builder = Builder { names: unique_names(&graph), graph, partitioning };
    let joined = builder.build(tree)?;
    assert_or_internal_err!(builder.graph.conditions.is_empty(), "a reordered join lost a condition");
    joined.select(&builder.graph.output, schema.fields().iter().map(|field| field.name().clone()))
}

/// DataFusion moves filters through a join by the names of their columns, so no two may share one.
fn unique_names(graph: &Graph) -> Vec<String> {
    let mut taken = HashSet::new();
    let mut names = Vec::new();
    for relation in &graph.relations {
        for field in relation.plan.schema().fields() {
            let mut name = field.name().clone();
            while !taken.insert(name.clone()) {
                name = format!("{name}:{}", names.len());
            }
            names.push(name);
        }
    }
    names
}

/// It takes each key and condition out of the graph as it applies it.
struct Builder<'a> {
    graph: Graph,
    names: Vec<String>,
    partitioning: &'a Partitioning<'a>,
}

impl Builder<'_> {
    fn build(&mut self, tree: &Tree) -> Result<Built> {
        let Some([build, probe]) = tree.inputs.as_deref() else { return self.relation(tree.relations) };
        let left = self.build(build)?;
        let right = self.build(probe)?;
        let on = self.take_keys(tree.relations, &left, &right)?;
        let filter = self.take_conditions(tree.relations, &left, &right)?;
        let (join_type, joined) = match (left.role, right.role) {
            (Role::Semi, _) => (JoinType::RightSemi, right.columns),
            (Role::Anti, _) => (JoinType::RightAnti, right.columns),
            (_, Role::Semi) => (JoinType::LeftSemi, left.columns),
            (_, Role::Anti) => (JoinType::LeftAnti, left.columns),
            _ => (JoinType::Inner, [left.columns, right.columns].concat()),
        };
        let mut kept: Vec<_> = (0..joined.len()).filter(|&index| self.is_needed(joined[index])).collect();
        if kept.is_empty() {
            // One column carries the number of rows.
            kept.push(0);
        }
        let columns = kept.iter().map(|&index| joined[index]).collect();
        let join = HashJoinExecBuilder::new(left.plan, right.plan, on, join_type)
            .with_filter(filter)
            .with_projection(Some(kept))
            .with_partition_mode(self.partitioning.mode(build, probe));
        Ok(Built { plan: join.build_exec()?, columns, role: Role::Inner })
    }

    fn relation(&self, only: RelationSet) -> Result<Built> {
        let relation = &self.graph.relations[only.trailing_zeros() as usize];
        let names = &self.names[relation.columns.clone()];
        let columns: Vec<_> = relation.columns.clone().collect();
        let built = Built { plan: Arc::clone(&relation.plan), columns: columns.clone(), role: relation.role };
        if relation.plan.schema().fields().iter().map(|field| field.name()).eq(names) {
            return Ok(built);
        }
        Ok(Built { plan: built.select(&columns, names.iter().cloned())?, columns, role: relation.role })
    }

    fn is_needed(&self, column: usize) -> bool {
        let mut tested = self.graph.conditions.iter().flat_map(|condition| collect_columns(&condition.expr));
        self.graph.output.contains(&column)
            || self.graph.keys.iter().any(|key| key.columns.contains(&column))
            || tested.any(|tested| tested.index() == column)
    }

    fn take_keys(
        &mut self,
        joined: RelationSet,
        left: &Built,
        right: &Built,
    ) -> Result<Vec<(PhysicalExprRef, PhysicalExprRef)>> {
        let keys = self.graph.keys.extract_if(.., |key| key.relations & !joined == 0);
        keys.map(|mut key| {
            if !left.columns.contains(&key.columns[0]) {
                key.sides.reverse();
            }
            let on_left = map_columns(&key.sides[0], |number| left.column(number))?;
            Ok((on_left, map_columns(&key.sides[1], |number| right.column(number))?))
        })
        .collect()
    }

    fn take_conditions(
        &mut self,
        joined: RelationSet,
        left: &Built,
        right: &Built,
    ) -> Result<Option<JoinFilter>> {
        // A condition of an inner join must not end up in an anti join, which keeps the rows that fail it.
        let owner = [left, right].into_iter().find(|side| side.role != Role::Inner);
        let owner = owner.map_or(0, |side| self.graph.relation_of(side.columns[0]));
        let applies = |relations: RelationSet| relations & !joined == 0 && relations & owner == owner;
        let conditions = self.graph.conditions.extract_if(.., |condition| applies(condition.relations));
        let Some(test) = conjunction_opt(conditions.map(|condition| condition.expr)) else { return Ok(None) };
        let tested: BTreeSet<_> = collect_columns(&test).iter().map(Column::index).collect();
        // DataFusion expects the left side's columns first.
        let mut sources = Vec::new();
        let mut fields = Vec::new();
        let mut numbers = Vec::new();
        for (side, input) in [(JoinSide::Left, left), (JoinSide::Right, right)] {
            for (index, number) in
                input.columns.iter().enumerate().filter(|(_, number)| tested.contains(number))
            {
                sources.push(ColumnIndex { index, side });
                fields.push(input.plan.schema().field(index).clone());
                numbers.push(*number);
            }
        }
        let test =
            map_columns(&test, |number| Ok(Column::new(&self.names[number], position(&numbers, number)?)))?;
        Ok(Some(JoinFilter::new(test, sources, Arc::new(Schema::new(fields)))))
    }
}
