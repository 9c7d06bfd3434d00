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
use lakecache::peers::stripe_bytes;
use lakecache_cluster::services::{Provider, Providers};

use super::codec::{as_file_scan, can_send};
use super::splits::{Portion, deal};
use super::wrapper::{Role, Wrapper};
use super::{Node, operators};
use crate::cluster::Plan;
use crate::scan::{FileScan, ScanFile};
use crate::storage::File;

pub(super) struct Placement {
    this: Provider,
    /// The node of each task, in the stages that have several.
    team: BTreeSet<Provider>,
    /// By the id of the scan's profile.
    scans: HashMap<u64, BTreeMap<Provider, Portion>>,
    /// Whether no scan has splits on two nodes.
    is_narrow: bool,
}

struct Placer<'a> {
    node: &'a Node,
    workers: Providers,
    context: &'a TaskContext,
    scans: HashMap<u64, BTreeMap<Provider, Portion>>,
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
            return Ok(Wrapper::around(Arc::clone(plan), Role::Resident));
        }
        let inputs = plan.children().into_iter().map(|input| self.visit(input, operators::gathers(plan)));
        operators::unfold(with_new_children_if_necessary(Arc::clone(plan), inputs.collect::<Result<_>>()?)?)
    }

    fn place(&mut self, scan: &FileScan) -> bool {
        let config = scan.settled();
        // A scan with a limit is soon done, and on every node would read that much on each.
        let stays = config.limit.is_some()
            || config.preserve_order
            || !config.output_ordering.is_empty()
            || files_of(&config.file_groups).any(|file| self.node.own_roots.contains(&file.location.root));
        if stays || !can_send(scan, self.context) {
            return false;
        }
        let stripe_bytes = stripe_bytes(self.node.storage.cache.settings().datacache_block_size());
        let portions = deal(config, &self.workers, stripe_bytes);
        !portions.is_empty() && self.scans.insert(scan.profile.id, portions).is_none()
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
    /// Also readies the plan for the engine. `None` if this node would get all the work.
    pub fn of(plan: &Plan, node: &Node, context: &TaskContext) -> Result<Option<(Self, Plan)>> {
        let mut placer = Placer { node, workers: node.workers(), context, scans: HashMap::new() };
        let (plan, scans, this) = (placer.visit(plan, true)?, placer.scans, node.services.this());
        let mut team: BTreeSet<_> = scans.values().flat_map(BTreeMap::keys).copied().collect();
        // The engine leaves a plan whose stages all have one task to the coordinator.
        if team.len() == 1 {
            team.insert(this);
        }
        let is_narrow = scans.values().all(|portions| portions.len() == 1);
        Ok((team.len() > 1).then_some((Self { this, team, scans, is_narrow }, plan)))
    }

    pub fn team_size(&self) -> usize {
        self.team.len()
    }

    pub fn files(&self) -> impl Iterator<Item = &File> {
        self.scans.values().flat_map(BTreeMap::values).flat_map(|portion| files_of(&portion.partitions))
    }

    fn portions<'a>(&'a self, leaf: &'a Plan) -> Option<(&'a FileScan, &'a BTreeMap<Provider, Portion>)> {
        let scan = as_file_scan(leaf.downcast_ref().map_or(leaf, DistributedLeafExec::original))?;
        Some((scan, self.scans.get(&scan.profile.id)?))
    }

    pub fn tasks(&self, plan: &Plan) -> Option<DesiredTaskCountEventResponse> {
        match self.portions(plan) {
            Some((_, portions)) if portions.len() > 1 || self.is_narrow => {
                Some(DesiredTaskCountEventResponse::desired(self.team.len()))
            }
            Some(_) => Some(DesiredTaskCountEventResponse::desired(1)),
            None => operators::needs_all_rows(plan).then(|| DesiredTaskCountEventResponse::maximum(1)),
        }
    }

    /// A leaf with a variant for each node of the team.
    pub fn spread(&self, leaf: &Plan) -> Option<Result<Plan>> {
        let (scan, portions) = self.portions(leaf)?;
        let mut template = scan.settled().clone();
        template.file_groups.fill_with(FileGroup::default);
        let variant = |node: &Provider| {
            let mut config = template.clone();
            if let Some(portion) = portions.get(node) {
                config.file_groups.clone_from(&portion.partitions);
            }
            DataSourceExec::from_data_source(scan.with_config(config)) as Plan
        };
        Some(
            DistributedLeafExec::try_new(Arc::clone(leaf), self.team.iter().map(variant))
                .map(|leaf| Arc::new(leaf) as _),
        )
    }

    /// A lone task goes to the node that owns most of what it reads, unless part of it must stay here.
    pub fn route(&self, stage: &Plan, tasks: usize) -> Vec<Provider> {
        if tasks > 1 {
            return self.team.iter().copied().collect();
        }
        let (mut owned, mut stays) = (BTreeMap::<Provider, u64>::new(), false);
        leaves(stage, &mut |leaf| {
            stays |= Wrapper::is_resident(leaf);
            for (node, portion) in self.portions(leaf).into_iter().flat_map(|(_, portions)| portions) {
                *owned.entry(*node).or_default() += portion.bytes;
            }
        });
        let owner = owned.into_iter().max_by_key(|&(_, bytes)| bytes).filter(|_| !stays);
        vec![owner.map_or(self.this, |(node, _)| node)]
    }

    /// Tells the profiles of a stage's scans who reads for them.
    pub fn record(&self, stage: &Plan, tasks: usize) {
        let route = self.route(stage, tasks);
        leaves(stage, &mut |leaf| {
            let Some((scan, portions)) = self.portions(leaf) else { return };
            let readers = route.iter().filter(|node| tasks == 1 || portions.contains_key(node));
            scan.profile.coordinator.get_or_init(|| self.this.id);
            scan.profile.workers.lock().extend(readers.map(|node| (node.id, None)));
        });
    }
}
