//! The blocks under each of the `prefix_quotas`.
//!
//! Each quota is a cache within the cache, with an eviction order of its own over the same blocks. So a prefix that
//! reaches its quota evicts its own blocks, by the same policy. Blocks under no quota cost nothing here.

use hashbrown::HashMap;

use crate::disk::record::Name;
use crate::host::Hasher;
use crate::policy::{EntryId, Policy, Standing, Weighted};
use crate::settings::types::PrefixRules;
use crate::settings::{EvictionPolicy, Size};

pub(super) struct Member {
    /// The block's id in the index.
    block: EntryId,
    bytes: u32,
}

impl Weighted for Member {
    fn weight(&self) -> u64 {
        self.bytes.into()
    }
}

struct Quota {
    policy: Policy<Member>,
    limit_bytes: u64,
}

impl Quota {
    fn bytes(&self, standing: Standing) -> u64 {
        self.policy.order().weight(standing)
    }

    fn excess_block(&self) -> Option<EntryId> {
        let used =
            self.bytes(Standing::Probation) + self.bytes(Standing::Protected) + self.bytes(Standing::Pinned);
        if used <= self.limit_bytes {
            return None;
        }
        let order = self.policy.order();
        let victim = order.victim().or_else(|| order.coldest_first(Standing::Pinned).next())?;
        Some(self.policy[victim].block)
    }
}

#[derive(Default)]
pub(super) struct Quotas {
    rules: PrefixRules<Size>,
    /// One for each rule.
    quotas: Vec<Quota>,
    /// For a block's id in the index, its quota and its id there.
    members: HashMap<EntryId, (u32, EntryId), Hasher>,
}

impl Quotas {
    /// The quotas have no limit until [`set_limits`](Self::set_limits).
    pub fn new(rules: PrefixRules<Size>, kind: EvictionPolicy) -> Self {
        let quotas =
            rules.iter().map(|_| Quota { policy: Policy::new(kind), limit_bytes: u64::MAX }).collect();
        Self { rules, quotas, members: HashMap::default() }
    }

    pub fn rules(&self) -> &PrefixRules<Size> {
        &self.rules
    }

    /// Gives this drive its share of each quota.
    pub fn set_limits(&mut self, drive_quota_bytes: u64, drives: u64) {
        for (rule, quota) in self.rules.iter().zip(&mut self.quotas) {
            quota.limit_bytes = rule.value.of(drive_quota_bytes.saturating_mul(drives)) / drives.max(1);
            quota.policy.set_capacity(quota.limit_bytes.saturating_sub(quota.bytes(Standing::Pinned)));
        }
    }

    /// Whether a block of `bytes` fits in its quota once the others that are not pinned are evicted.
    pub fn admits(&self, name: Name<'_>, bytes: u64) -> bool {
        let quota = self.position(name).map(|position| &self.quotas[position]);
        quota.is_none_or(|quota| quota.bytes(Standing::Pinned) + bytes <= quota.limit_bytes)
    }

    pub fn add(&mut self, block: EntryId, name: Name<'_>, bytes: u64, hash: u64) {
        if let Some(position) = self.position(name) {
            let member = self.quotas[position].policy.insert(Member { block, bytes: bytes as u32 }, hash);
            self.members.insert(block, (position as u32, member));
        }
    }

    pub fn remove(&mut self, block: EntryId) {
        if let Some((position, member)) = self.members.remove(&block) {
            self.quotas[position as usize].policy.remove(member);
        }
    }

    /// The policy of a block's quota, and the block's id in it.
    pub fn member(&mut self, block: EntryId) -> Option<(&mut Policy<Member>, EntryId)> {
        let &(position, member) = self.members.get(&block)?;
        Some((&mut self.quotas[position as usize].policy, member))
    }

    /// The next block to evict from a prefix that is over its quota. Pinned blocks go last.
    pub fn excess_block(&self) -> Option<EntryId> {
        self.quotas.iter().find_map(Quota::excess_block)
    }

    pub fn heap_bytes(&self) -> usize {
        self.members.allocation_size()
            + self.quotas.iter().map(|quota| quota.policy.heap_bytes()).sum::<usize>()
    }

    fn position(&self, name: Name<'_>) -> Option<usize> {
        if self.rules.is_empty() { None } else { self.rules.position(name.bucket().as_bytes(), name.key) }
    }
}
