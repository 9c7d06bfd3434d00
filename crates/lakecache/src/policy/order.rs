//! Entries in three lists, each in order of use: probation, protected and pinned.
//!
//! A new entry joins probation, and probation is evicted first. An entry that is pushed out of the protected list
//! returns to probation. With a protected limit of zero this is plain LRU. There is no index: callers find an
//! entry by the [`EntryId`] that `insert` returned.

/// What an entry counts for against the limits.
pub(crate) trait Weighted {
    /// Must not change while the entry is in an [`Order`].
    fn weight(&self) -> u64;
}

/// An entry's place in an [`Order`], valid until it is removed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct EntryId(u32);

impl EntryId {
    /// Names no entry, in tables where an `Option` would double the size.
    pub const NONE: Self = Self(NONE);
}

/// The part of the order that an entry is in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing {
    Probation,
    Protected,
    Pinned,
}

const NONE: u32 = u32::MAX;

struct Node<T> {
    entry: Option<T>,
    colder: u32,
    /// For a vacant node, the next vacant one.
    hotter: u32,
    standing: Standing,
}

#[derive(Clone, Copy)]
struct List {
    coldest: u32,
    hottest: u32,
    weight: u64,
}

pub(crate) struct Order<T> {
    nodes: Vec<Node<T>>,
    lists: [List; 3],
    vacant: u32,
    len: usize,
    protected_limit: u64,
}

impl<T: Weighted> Order<T> {
    /// A plain LRU, until a protected limit is set.
    pub fn new() -> Self {
        let lists = [List { coldest: NONE, hottest: NONE, weight: 0 }; 3];
        Self { nodes: Vec::new(), lists, vacant: NONE, len: 0, protected_limit: 0 }
    }

    pub fn set_protected_limit(&mut self, limit: u64) {
        self.protected_limit = limit;
        self.demote_excess();
    }

    /// Whether `weight` more would push nothing out of the protected list.
    pub fn can_protect(&self, weight: u64) -> bool {
        self.weight(Standing::Protected) + weight <= self.protected_limit
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn weight(&self, standing: Standing) -> u64 {
        self.lists[standing as usize].weight
    }

    /// Adds an entry at the hot end of probation.
    pub fn insert(&mut self, entry: T) -> EntryId {
        let node = Node { entry: Some(entry), colder: NONE, hotter: NONE, standing: Standing::Probation };
        let index = match self.vacant {
            NONE => {
                self.nodes.push(node);
                (self.nodes.len() - 1) as u32
            }
            index => {
                self.vacant = std::mem::replace(&mut self.nodes[index as usize], node).hotter;
                index
            }
        };
        self.len += 1;
        self.link(index, Standing::Probation);
        EntryId(index)
    }

    pub fn remove(&mut self, id: EntryId) -> T {
        self.unlink(id.0);
        let node = &mut self.nodes[id.0 as usize];
        node.hotter = std::mem::replace(&mut self.vacant, id.0);
        self.len -= 1;
        node.entry.take().expect("an id is valid until its entry is removed")
    }

    /// Moves an entry to the hot end of its list, or with `promote` to that of the protected list.
    pub fn touch(&mut self, id: EntryId, promote: bool) {
        match self.standing(id) {
            Standing::Pinned => {}
            Standing::Probation if promote && self.protected_limit > 0 => self.place(id, Standing::Protected),
            standing if self.lists[standing as usize].hottest == id.0 => {}
            standing => self.place(id, standing),
        }
    }

    /// Moves an entry to the hot end of a list.
    pub fn place(&mut self, id: EntryId, standing: Standing) {
        self.unlink(id.0);
        self.link(id.0, standing);
        self.demote_excess();
    }

    pub fn standing(&self, id: EntryId) -> Standing {
        self.nodes[id.0 as usize].standing
    }

    /// The entry to evict next. With probation empty, that is the one that would be demoted to it.
    pub fn victim(&self) -> Option<EntryId> {
        self.coldest_first(Standing::Probation).chain(self.coldest_first(Standing::Protected)).next()
    }

    pub fn coldest_first(&self, standing: Standing) -> impl Iterator<Item = EntryId> + '_ {
        let id = |index| (index != NONE).then_some(EntryId(index));
        let first = id(self.lists[standing as usize].coldest);
        std::iter::successors(first, move |last| id(self.nodes[last.0 as usize].hotter))
    }

    /// The next hotter entry in the same list.
    pub fn hotter(&self, id: EntryId) -> Option<EntryId> {
        Some(EntryId(self.nodes[id.0 as usize].hotter)).filter(|&hotter| hotter != EntryId::NONE)
    }

    /// The memory in use, which follows the peak number of entries.
    pub fn heap_bytes(&self) -> usize {
        size_of_val(&self.nodes[..])
    }

    fn demote_excess(&mut self) {
        while self.weight(Standing::Protected) > self.protected_limit {
            let coldest = self.lists[Standing::Protected as usize].coldest;
            self.unlink(coldest);
            self.link(coldest, Standing::Probation);
        }
    }

    fn link(&mut self, index: u32, standing: Standing) {
        let weight = self[EntryId(index)].weight();
        let list = &mut self.lists[standing as usize];
        list.weight += weight;
        let colder = std::mem::replace(&mut list.hottest, index);
        match colder {
            NONE => list.coldest = index,
            _ => self.nodes[colder as usize].hotter = index,
        }
        let node = &mut self.nodes[index as usize];
        node.colder = colder;
        node.hotter = NONE;
        node.standing = standing;
    }

    fn unlink(&mut self, index: u32) {
        let weight = self[EntryId(index)].weight();
        let Node { colder, hotter, standing, .. } = self.nodes[index as usize];
        let list = &mut self.lists[standing as usize];
        list.weight -= weight;
        match colder {
            NONE => list.coldest = hotter,
            _ => self.nodes[colder as usize].hotter = hotter,
        }
        match hotter {
            NONE => list.hottest = colder,
            _ => self.nodes[hotter as usize].colder = colder,
        }
    }
}

impl<T> std::ops::Index<EntryId> for Order<T> {
    type Output = T;

    fn index(&self, id: EntryId) -> &T {
        self.nodes[id.0 as usize].entry.as_ref().expect("an id is valid until its entry is removed")
    }
}

impl<T> std::ops::IndexMut<EntryId> for Order<T> {
    fn index_mut(&mut self, id: EntryId) -> &mut T {
        self.nodes[id.0 as usize].entry.as_mut().expect("an id is valid until its entry is removed")
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[derive(Debug, Clone, Copy, PartialEq)]
    struct Item(u32, u64);

    impl Weighted for Item {
        fn weight(&self) -> u64 {
            self.1
        }
    }

    /// The rules in the module's opening, on plain vectors.
    #[derive(Default)]
    struct Model([Vec<Item>; 3]);

    impl Model {
        fn take(&mut self, item: Item) -> usize {
            let list = self.0.iter().position(|list| list.contains(&item)).unwrap();
            self.0[list].retain(|other| *other != item);
            list
        }

        fn demote(&mut self, limit: u64) {
            while self.0[1].iter().map(Item::weight).sum::<u64>() > limit {
                let item = self.0[1].remove(0);
                self.0[0].push(item);
            }
        }
    }

    #[test]
    fn lru_and_slru_follow_their_model() {
        for seed in 0..200 {
            let mut rng = StdRng::seed_from_u64(seed);
            let mut limit = if seed % 2 == 0 { 0 } else { 65 };
            let mut order = Order::new();
            let mut model = Model::default();
            let mut live = Vec::new();
            order.set_protected_limit(limit);
            for step in 0..400 {
                match (rng.random_range(0..20), live.choose(&mut rng).copied()) {
                    (0..9, Some((id, item))) => {
                        let repeated = rng.random();
                        order.touch(id, repeated);
                        if !model.0[2].contains(&item) {
                            let list = model.take(item);
                            model.0[if repeated && limit > 0 { 1 } else { list }].push(item);
                        }
                    }
                    (9, Some((id, item))) => {
                        order.place(id, Standing::Pinned);
                        model.take(item);
                        model.0[2].push(item);
                    }
                    (10, _) if limit > 0 => {
                        limit = rng.random_range(1..100);
                        order.set_protected_limit(limit);
                    }
                    (11..15, _) => {
                        let expected = model.0[..2].iter().flatten().next().copied();
                        assert_eq!(order.victim().map(|id| order.remove(id)), expected, "seed {seed}");
                        expected.map(|item| model.take(item));
                        live.retain(|&(_, item)| Some(item) != expected);
                    }
                    _ => {
                        let item = Item(step, rng.random_range(1..20));
                        live.push((order.insert(item), item));
                        model.0[0].push(item);
                    }
                }
                model.demote(limit);
                for standing in [Standing::Probation, Standing::Protected, Standing::Pinned] {
                    let items: Vec<_> = order.coldest_first(standing).map(|id| order[id]).collect();
                    assert_eq!(items, model.0[standing as usize], "seed {seed}");
                    assert_eq!(order.weight(standing), items.iter().map(Item::weight).sum::<u64>());
                }
                assert_eq!(order.len(), live.len());
            }
        }
    }
}
