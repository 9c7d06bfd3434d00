//! Which nodes run what. A stage has either one task, or one on each node that has a split of the query.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::datasource::physical_plan::FileGroup;
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::with_new_children_if_necessary;
use datafusion_distributed::{DesiredTaskCountEventResponse, DistributedLeafExec, NetworkBoundaryExt};
use lakecache::internal::peers::stripe_bytes;
use lakecache_cluster::services::{Provider, Providers};

use super::codec::{as_file_scan, can_send};
use super::splits::{Assignment, assign};
use super::wrapper::{Role, Wrapper};
use super::{Node, operators};
use crate::cluster::Plan;
use crate::scan::{FileScan, ScanFile};
use crate::storage::File;

pub(super) struct Placement {
    this: Provider,
    /// The node of each task, in the stages that have several.
    nodes: BTreeSet<Provider>,
    /// By the id of the scan's profile.
    scans: HashMap<u64, BTreeMap<Provider, Assignment>>,
    /// Whether no scan has splits on two nodes.
    is_narrow: bool,
}

struct Placer<'a> {
    node: &'a Node,
    workers: Providers,
    context: &'a TaskContext,
    scans: HashMap<u64, BTreeMap<Provider, Assignment>>,
}

fn files_of(partitions: &[FileGroup]) -> impl Iterator<Item = &File> {
    partitions.iter().flat_map(FileGroup::iter).filter_map(|split| Some(&split.extension::<ScanFile>()?.file))
}

impl Placer<'_> {
    fn visit(&mut self, plan: &Plan, is_gathered: bool) -> Result<Plan> {
        if as_file_scan(plan).is_some_and(|scan| self.place(scan)) {
            // The engine makes no stage of a bare leaf.
            return Ok(if is_gathered {
                Arc::new(CooperativeExec::new(Arc::clone(plan)))
            } else {
                Arc::clone(plan)
            });
        } else if !operators::is_portable(plan) {
            return Ok(Wrapper::around(Arc::clone(plan), Role::LocalLeaf));
        }
        let inputs = plan.children().into_iter().map(|input| self.visit(input, operators::gathers(plan)));
        operators::split_join(with_new_children_if_necessary(
            Arc::clone(plan),
            inputs.collect::<Result<_>>()?,
        )?)
    }

    fn place(&mut self, scan: &FileScan) -> bool {
        let config = scan.final_config();
        // A scan with a limit is soon done, and on every node would read that much on each.
        let stays = config.limit.is_some()
            || config.preserve_order
            || !config.output_ordering.is_empty()
            || files_of(&config.file_groups)
                .any(|file| file.root.is_private || self.node.own_roots.contains(&file.location.root));
        if stays || !can_send(scan, self.context) {
            return false;
        }
        let stripe_bytes = stripe_bytes(self.node.storage.cache.settings().datacache_block_size());
        let assignments = assign(config, &self.workers, stripe_bytes);
        !assignments.is_empty() && self.scans.insert(scan.profile.id, assignments).is_none()
    }
}

/// Calls `visit` with each leaf of one stage.
fn leaves<'a>(stage: &'a Plan, visit: &mut impl FnMut(&'a Plan)) {
    match stage.children() {
        _ if stage.is_network_boundary() => {}
        inputs if inputs.is_empty() => visit(stage),
        inputs => inputs.into_iter().for_each(|input| leaves(input, visit)),
    }
}

impl Placement {
    /// Also prepares the plan for the engine. `None` if this node would get all the work.
    pub fn of(plan: &Plan, node: &Node, context: &TaskContext) -> Result<Option<(Self, Plan)>> {
        let mut placer = Placer { node, workers: node.workers(), context, scans: HashMap::new() };
        let plan = placer.visit(plan, true)?;
        let scans = placer.scans;
        let this = node.services.this();
        let mut nodes: BTreeSet<_> = scans.values().flat_map(BTreeMap::keys).copied().collect();
        // The engine leaves a plan whose stages all have one task to the coordinator.
        if nodes.len() == 1 {
            nodes.insert(this);
        }
        let is_narrow = scans.values().all(|assignments| assignments.len() == 1);
        Ok((nodes.len() > 1).then_some((Self { this, nodes, scans, is_narrow }, plan)))
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    pub fn files(&self) -> impl Iterator<Item = &File> {
        self.scans.values().flat_map(BTreeMap::values).flat_map(|assignment| files_of(&assignment.partitions))
    }

    fn assignments<'a>(
        &'a self,
        leaf: &'a Plan,
    ) -> Option<(&'a FileScan, &'a BTreeMap<Provider, Assignment>)> {
        let scan = as_file_scan(leaf.downcast_ref().map_or(leaf, DistributedLeafExec::original))?;
        Some((scan, self.scans.get(&scan.profile.id)?))
    }

    pub fn tasks(&self, plan: &Plan) -> Option<DesiredTaskCountEventResponse> {
        match self.assignments(plan) {
            Some((_, assignments)) if assignments.len() > 1 || self.is_narrow => {
                Some(DesiredTaskCountEventResponse::desired(self.nodes.len()))
            }
            Some(_) => Some(DesiredTaskCountEventResponse::desired(1)),
            None => operators::needs_all_rows(plan).then(|| DesiredTaskCountEventResponse::maximum(1)),
        }
    }

    /// A leaf with a variant for each of the nodes.
    pub fn spread(&self, leaf: &Plan) -> Option<Result<Plan>> {
        let (scan, assignments) = self.assignments(leaf)?;
        let mut template = scan.final_config().clone();
        template.file_groups.fill_with(FileGroup::default);
        let variant = |node: &Provider| {
            let mut config = template.clone();
            if let Some(assignment) = assignments.get(node) {
                config.file_groups.clone_from(&assignment.partitions);
            }
            DataSourceExec::from_data_source(scan.with_config(config)) as Plan
        };
        Some(
            DistributedLeafExec::try_new(Arc::clone(leaf), self.nodes.iter().map(variant))
                .map(|leaf| Arc::new(leaf) as _),
        )
    }

    /// A single task goes to the node that owns most of what it reads, unless part of it must stay here.
    pub fn route(&self, stage: &Plan, tasks: usize) -> Vec<Provider> {
        if tasks > 1 {
            return self.nodes.iter().copied().collect();
        }
        let mut owned = BTreeMap::<Provider, u64>::new();
        let mut stays = false;
        leaves(stage, &mut |leaf| {
            stays |= Wrapper::is_local_leaf(leaf);
            for (node, assignment) in
                self.assignments(leaf).into_iter().flat_map(|(_, assignments)| assignments)
            {
                *owned.entry(*node).or_default() += assignment.bytes;
            }
        });
        let owner = owned.into_iter().max_by_key(|&(_, bytes)| bytes).filter(|_| !stays);
        vec![owner.map_or(self.this, |(node, _)| node)]
    }

    /// Tells the profiles of a stage's scans who reads for them.
    pub fn record(&self, stage: &Plan, tasks: usize) {
        let route = self.route(stage, tasks);
        leaves(stage, &mut |leaf| {
            let Some((scan, assignments)) = self.assignments(leaf) else { return };
            let readers = route.iter().filter(|node| tasks == 1 || assignments.contains_key(node));
            scan.profile.coordinator.get_or_init(|| self.this.id);
            scan.profile.workers.lock().extend(readers.map(|node| (node.id, None)));
        });
    }
}
