//! Which node owns a stripe, and which did before. No I/O, and time is passed in.
//!
//! Each node gets a score for each stripe, from a hash of both, and the best owns it (rendezvous
//! hashing). The scores of the others do not change when a node comes or goes, so the ranking also tells
//! who owned the stripe before, to a node that has only just joined and remembers nothing.

use std::cmp::Reverse;
use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use lakecache::internal::peers::NodeId;

/// How many caches one miss may ask. The chain grows with the logarithm of the nodes that joined.
const MAX_EARLIER_OWNERS: usize = 8;

/// A node is assigned work until it has this multiple of its fair share.
const MAX_IMBALANCE: f64 = 1.25;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Node {
    pub id: NodeId,
    pub address: SocketAddr,
    pub weight: u32,
    /// When it started, by its own clock, or when it came back after an absence, by ours.
    pub since: SystemTime,
    pub draining: bool,
    /// The services that it offers besides cache reads.
    pub services: Vec<String>,
}

impl Node {
    pub fn offers(&self, service: &str) -> bool {
        self.services.iter().any(|offered| offered == service)
    }
}

/// The hash of a stripe's name. The version is no part of it, so an overwrite moves nothing.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Stripe(u64);

impl Stripe {
    pub fn new(store: &str, key: &str, number: u64) -> Self {
        let mut hash = blake3::Hasher::new();
        hash.update(&number.to_le_bytes()).update(&(store.len() as u64).to_le_bytes());
        let mut bits = [0; 8];
        hash.update(store.as_bytes()).update(key.as_bytes()).finalize_xof().fill(&mut bits);
        Self(u64::from_le_bytes(bits))
    }

    /// An exponential draw with the node's weight as its rate. The lowest wins, in proportion to the weight.
    fn score(self, node: &Node) -> f64 {
        let mut bits = self.0.wrapping_add(node.id.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        let uniform = (((bits ^ (bits >> 31)) >> 11) + 1) as f64 / (1u64 << 53) as f64;
        -uniform.ln() / f64::from(node.weight)
    }
}

/// Gives each stripe's work, of so many bytes, to the best node for the stripe that still has room.
///
/// It is deterministic, so work that overflows to another node finds its cached copy there on the next run.
pub(crate) fn assign<'a>(nodes: &'a [Node], work: &[(Stripe, u64)]) -> Vec<&'a Node> {
    let Some(first) = nodes.first() else { return Vec::new() };
    let bytes: f64 = work.iter().map(|&(_, bytes)| bytes.max(1) as f64).sum();
    let weights: f64 = nodes.iter().map(|node| f64::from(node.weight)).sum();
    let mut rooms: Vec<_> =
        nodes.iter().map(|node| (node, MAX_IMBALANCE * bytes * f64::from(node.weight) / weights)).collect();
    // The largest first, so that it is the small ones that leave their owners.
    let mut order: Vec<_> = (0..work.len()).collect();
    order.sort_by_key(|&index| (Reverse(work[index].1), work[index].0.0));
    let mut chosen = vec![first; work.len()];
    for index in order {
        let (stripe, bytes) = work[index];
        let open = rooms.iter_mut().filter(|(_, room)| *room > 0.0).map(|open| (stripe.score(open.0), open));
        if let Some((_, (node, room))) = open.min_by(|a, b| a.0.total_cmp(&b.0)) {
            chosen[index] = *node;
            *room -= bytes.max(1) as f64;
        }
    }
    chosen
}

/// The cluster as one node sees it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct View {
    /// By id, with this node among them.
    nodes: Vec<Node>,
    this: usize,
}

impl View {
    pub fn new(this: Node, mut nodes: Vec<Node>) -> Self {
        nodes.retain(|node| node.id != this.id);
        nodes.sort_unstable_by_key(|node| node.id);
        let place = nodes.partition_point(|node| node.id < this.id);
        nodes.insert(place, this);
        Self { nodes, this: place }
    }

    pub fn this(&self) -> &Node {
        &self.nodes[self.this]
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn find(&self, id: NodeId) -> Option<&Node> {
        self.nodes.binary_search_by_key(&id, |node| node.id).ok().map(|place| &self.nodes[place])
    }

    pub fn owner(&self, stripe: Stripe) -> Option<&Node> {
        let scored = self.nodes.iter().filter(|node| !node.draining).map(|node| (stripe.score(node), node));
        scored.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, node)| node)
    }

    /// Every node, best first.
    fn ranking(&self, stripe: Stripe) -> Vec<&Node> {
        let mut scored: Vec<_> = self.nodes.iter().map(|node| (stripe.score(node), node)).collect();
        scored.sort_by(|a, b| a.0.total_cmp(&b.0));
        scored.into_iter().map(|(_, node)| node).collect()
    }

    /// The other nodes that owned the stripe at some time in the last `period`, latest first.
    ///
    /// A node owned it if it was there before all that outrank it, and those came within the period. A
    /// draining node owned it if none that was there before outranks it.
    pub fn earlier_owners(&self, stripe: Stripe, now: SystemTime, period: Duration) -> Vec<&Node> {
        let is_recent = |since| !period.is_zero() && now.duration_since(since).unwrap_or_default() < period;
        if period.is_zero() || !self.nodes.iter().any(|node| node.draining || is_recent(node.since)) {
            return Vec::new();
        }
        let mut owners = Vec::new();
        let mut outranked_since = None;
        for node in self.ranking(stripe) {
            if outranked_since.is_some_and(|since| !is_recent(since)) || owners.len() == MAX_EARLIER_OWNERS {
                break;
            }
            if outranked_since.is_none_or(|since| node.since <= since) {
                owners.extend(Some(node).filter(|node| node.id != self.this().id));
                outranked_since = if node.draining { outranked_since } else { Some(node.since) };
            }
        }
        owners
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use rand::prelude::*;

    use super::*;

    const PERIOD: Duration = Duration::from_secs(600);

    fn at(seconds: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
    }

    fn nodes(rng: &mut StdRng, count: usize, since: u64) -> Vec<Node> {
        let address = SocketAddr::from(([127, 0, 0, 1], 1));
        let node = |_| {
            let id = rng.random_range(1..1_000_000_000_000);
            Node { id, address, weight: 100, since: at(since), draining: false, services: Vec::new() }
        };
        (0..count).map(node).collect()
    }

    fn view(nodes: &[Node]) -> View {
        View::new(nodes[0].clone(), nodes.to_vec())
    }

    fn owners(nodes: &[Node], stripes: u64) -> Vec<NodeId> {
        let view = view(nodes);
        (0..stripes).map(|number| view.owner(Stripe::new("s3://lake", "a", number)).unwrap().id).collect()
    }

    #[test]
    fn a_node_owns_in_proportion_to_its_weight() {
        let mut nodes = nodes(&mut StdRng::seed_from_u64(1), 3, 0);
        nodes[0].weight = 200;
        let owned = owners(&nodes, 10_000).into_iter().filter(|&id| id == nodes[0].id).count();
        assert!((4800..5200).contains(&owned), "{owned}");
    }

    #[test]
    fn work_goes_to_its_owners_until_one_has_a_quarter_more_than_its_share() {
        let mut nodes = nodes(&mut StdRng::seed_from_u64(4), 10, 0);
        nodes[0].weight = 300;
        let owners = owners(&nodes, 6000);
        let work = |number: usize| (Stripe::new("s3://lake", "a", number as u64), 1000);
        let even = assign(&nodes, &(0..6000).map(work).collect::<Vec<_>>());
        assert!(even.iter().map(|node| node.id).eq(owners.iter().copied()));

        let skewed: Vec<_> = (0..6000).filter(|&at| owners[at] == nodes[0].id).take(960).map(work).collect();
        let chosen = assign(&nodes, &skewed);
        let load = |node: &Node| chosen.iter().filter(|taker| taker.id == node.id).count();
        assert_eq!(load(&nodes[0]), 300);
        assert!(nodes[1..].iter().all(|node| load(node) <= 100));
        let backwards: Vec<_> = skewed.iter().copied().rev().collect();
        assert!(assign(&nodes, &backwards).iter().eq(chosen.iter().rev()));
    }

    /// `docs/cluster.md` has these figures. Run it with `--nocapture` to see them.
    #[test]
    fn a_thousand_nodes_are_balanced_and_a_change_moves_only_its_share() {
        const STRIPES: u64 = 100_000;
        let all = nodes(&mut StdRng::seed_from_u64(2), 1010, 0);
        let before = owners(&all[..1000], STRIPES);
        let mut loads = HashMap::<_, f64>::new();
        before.iter().for_each(|id| *loads.entry(id).or_default() += 1000.0 / STRIPES as f64);
        let spread = (loads.values().map(|load| (load - 1.0).powi(2)).sum::<f64>() / 1000.0).sqrt();
        let busiest = loads.values().copied().fold(0.0, f64::max);
        println!("1000 nodes, {STRIPES} stripes: load spread {spread:.3} of the mean, busiest {busiest:.2}x");
        // Chance alone gives a spread of 0.1 at a hundred stripes a node.
        assert!(loads.len() == 1000 && spread < 0.11 && busiest < 1.5);

        let after = owners(&all, STRIPES);
        let moved: Vec<_> = before.iter().zip(&after).filter(|(before, after)| before != after).collect();
        let share = moved.len() as f64 / STRIPES as f64;
        println!("10 more nodes move {:.2}% of the stripes; the least possible is 0.99%", 100.0 * share);
        assert!((0.009..0.011).contains(&share));
        assert!(moved.iter().all(|(_, after)| all[1000..].iter().any(|node| node.id == **after)));
    }

    #[test]
    fn a_newcomer_finds_every_owner_of_the_period_with_no_memory_of_them() {
        let mut rng = StdRng::seed_from_u64(3);
        let mut all = nodes(&mut rng, 5, 0);
        let mut history = vec![owners(&all, 500)];
        for since in [1000, 1001, 1002, 1200, 1201] {
            all.extend(nodes(&mut rng, 1, since));
            history.push(owners(&all, 500));
        }
        all[1].draining = true;
        for (number, owner) in (0..).zip(owners(&all, 500)) {
            let view = View::new(all.iter().find(|node| node.id == owner).unwrap().clone(), all.clone());
            let stripe = Stripe::new("s3://lake", "a", number);
            let asked: Vec<_> =
                view.earlier_owners(stripe, at(1300), PERIOD).iter().map(|node| node.id).collect();
            assert!(
                history
                    .iter()
                    .map(|owners| owners[number as usize])
                    .all(|old| old == owner || asked.contains(&old))
            );
            assert!(!asked.contains(&owner));
            assert!(view.earlier_owners(stripe, at(2000), PERIOD).iter().all(|node| node.draining));
        }
    }
}
