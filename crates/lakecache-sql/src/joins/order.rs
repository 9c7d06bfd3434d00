//! Finds the cheapest tree of joins, by dynamic programming over the sets of relations.

use std::collections::BTreeMap;

use super::estimate::{GUESSED_SHARE, kept_share, key_count};
use super::graph::{Graph, RelationSet, Role};

/// Costs are counted in lookups of a row. Putting a row into a hash table costs this much, and its bytes.
const BUILD_COST: f64 = 2.0;
const BYTE_COST: f64 = 1.0 / 32.0;

pub(super) struct Tree {
    pub relations: RelationSet,
    pub rows: f64,
    /// The build side and the probe side. `None` for a single relation.
    pub inputs: Option<Box<[Tree; 2]>>,
}

/// The best way that is known to join a set.
#[derive(Clone, Copy)]
struct Choice {
    cost: f64,
    build: RelationSet,
}

struct Search<'a> {
    graph: &'a Graph,
    /// The rows of a set are the product of the factors whose relations it contains.
    factors: Vec<(RelationSet, f64)>,
    /// For each semi and anti relation, all the relations that its conditions name.
    needs: BTreeMap<RelationSet, RelationSet>,
}

/// `None` if a key's number of values is unknown. A guess could turn a quick query into an endless one.
pub(super) fn cheapest(graph: &Graph) -> Option<Tree> {
    let search = Search::new(graph)?;
    let all: RelationSet = (1 << graph.relations.len()) - 1;
    let rows: Vec<_> = (0..=all).map(|set| search.rows(set)).collect();
    let build_costs: Vec<_> = (0..=all).map(|set| rows[set] * search.row_cost(set)).collect();
    let mut best = vec![None::<Choice>; all + 1];
    for set in 1..=all {
        if set.is_power_of_two() {
            best[set] = Some(Choice { cost: 0.0, build: 0 });
            continue;
        }
        let subsets =
            std::iter::successors(Some(set), |subset| Some((subset - 1) & set).filter(|&next| next > 0));
        let choices = subsets.filter_map(|build| {
            let probe = set ^ build;
            let cost = best[build]?.cost + best[probe]?.cost + build_costs[build] + rows[probe] + rows[set];
            search.can_join(build, probe).then_some(Choice { cost, build })
        });
        best[set] = choices.min_by(|one, other| one.cost.total_cmp(&other.cost));
    }
    tree(all, &best, &rows)
}

fn tree(relations: RelationSet, best: &[Option<Choice>], rows: &[f64]) -> Option<Tree> {
    let inputs = match best[relations]?.build {
        0 => None,
        build => Some(Box::new([tree(build, best, rows)?, tree(relations ^ build, best, rows)?])),
    };
    Some(Tree { relations, rows: rows[relations], inputs })
}

impl<'a> Search<'a> {
    fn new(graph: &'a Graph) -> Option<Self> {
        let keys_between = |belongs: &dyn Fn(RelationSet) -> bool| {
            let keys = graph.keys.iter().filter(|key| belongs(key.relations));
            // The columns of one relation come first in every pair, whichever way a key was written.
            key_count(keys.map(|key| {
                let [one, other] = key.columns;
                [graph.columns[one.min(other)], graph.columns[one.max(other)]]
            }))
        };
        let mut factors = Vec::new();
        let mut needs = BTreeMap::new();
        for (index, relation) in graph.relations.iter().enumerate() {
            let own: RelationSet = 1 << index;
            if relation.role == Role::Inner {
                factors.push((own, relation.rows));
                continue;
            }
            let keys = graph.keys.iter().map(|key| key.relations);
            let sets = keys.chain(graph.conditions.iter().map(|condition| condition.relations));
            needs.insert(own, sets.filter(|set| set & own != 0).fold(own, |all, set| all | set));
            let keys = keys_between(&|set| set & own != 0)?;
            factors.push((own, kept_share(relation.role == Role::Anti, relation.rows, keys)));
        }
        let is_inner = |set: &RelationSet| needs.keys().all(|own| set & own == 0);
        let mut pairs: Vec<_> = graph.keys.iter().map(|key| key.relations).filter(is_inner).collect();
        pairs.sort_unstable();
        pairs.dedup();
        for pair in pairs {
            factors.push((pair, 1.0 / keys_between(&|set| set == pair)?));
        }
        let conditions = graph.conditions.iter().map(|condition| condition.relations).filter(is_inner);
        factors.extend(conditions.map(|set| (set, GUESSED_SHARE)));
        Some(Self { graph, factors, needs })
    }

    fn rows(&self, set: RelationSet) -> f64 {
        if set.is_power_of_two() {
            return self.graph.relations[set.trailing_zeros() as usize].rows;
        }
        let factors = self.factors.iter().filter(|(relations, _)| relations & !set == 0);
        factors.map(|(_, factor)| factor).product::<f64>().max(1.0)
    }

    fn row_cost(&self, set: RelationSet) -> f64 {
        let relations = self.graph.relations.iter().enumerate().filter(|(index, _)| set >> index & 1 == 1);
        let columns = relations.flat_map(|(_, relation)| &self.graph.columns[relation.columns.clone()]);
        BUILD_COST + BYTE_COST * columns.map(|column| column.value_bytes).sum::<f64>()
    }

    /// Two sets need a key between them, and a semi or anti relation needs all that its conditions name.
    fn can_join(&self, one: RelationSet, other: RelationSet) -> bool {
        let has_key =
            self.graph.keys.iter().any(|key| key.relations & one != 0 && key.relations & other != 0);
        let is_served = |side| self.needs.get(side).is_none_or(|needs| needs & !(one | other) == 0);
        has_key && is_served(&one) && is_served(&other)
    }
}
