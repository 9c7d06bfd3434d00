//! Evicting a prefix.

use std::collections::{HashMap, HashSet};

use crate::peers::{Order, Outcome};
use crate::{Result, Store};

/// What an eviction removed. In a cluster, each node's copies count.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Evicted {
    /// Object versions that had blocks in a tier.
    pub objects: u64,
    /// Their bytes, counted once however many tiers had them.
    pub bytes: u64,
    /// Nodes of the cluster that did not confirm, and may still have them.
    pub unreached_nodes: u64,
}

impl Store {
    /// Removes every object under `prefix` from every tier, pinned or not. That is durable on return.
    pub async fn evict(&self, prefix: &str) -> Result<Evicted> {
        let order = || Order::Evict { store: self.name().to_owned(), prefix: prefix.to_owned() };
        let (here, elsewhere) = futures::join!(self.evict_here(prefix), self.order_all(order));
        let mut evicted = here?;
        for outcome in elsewhere {
            match outcome {
                Some(Outcome::Evicted(theirs)) => {
                    evicted.objects += theirs.objects;
                    evicted.bytes += theirs.bytes;
                }
                _ => evicted.unreached_nodes += 1,
            }
        }
        Ok(evicted)
    }

    async fn evict_here(&self, prefix: &str) -> Result<Evicted> {
        let (shared, store) = (self.shared(), self.name());
        shared.versions.remove_under(store, prefix);
        shared.flights.evict_where(|version| version.name.is_under(store, prefix));
        let mut blocks = HashMap::new();
        // The disk first, since its hits move up to memory.
        let on_disk = match &shared.disk {
            Some(disk) => disk.evict(store, prefix).await,
            None => Ok(Vec::new()),
        };
        blocks.extend(shared.memory.remove_where(|version| version.name.is_under(store, prefix)));
        blocks.extend(on_disk?);
        let objects = blocks.keys().map(|block| block.version).collect::<HashSet<_>>().len() as u64;
        Ok(Evicted { objects, bytes: blocks.into_values().map(u64::from).sum(), unreached_nodes: 0 })
    }
}
