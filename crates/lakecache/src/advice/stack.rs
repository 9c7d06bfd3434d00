//! An LRU stack that gives each access's reuse distance in bytes, in logarithmic time.
//!
//! Each access takes the next slot, and a Fenwick tree sums the sizes in the live slots. When the
//! slots run out the live ones are packed to the front.

use hashbrown::HashMap;

use crate::usage::Pass;

#[derive(Clone, Copy)]
pub(super) struct Block {
    pub hash: u64,
    /// Never zero in a live slot.
    pub size: u32,
    /// When it was last read, in the curve's half-lives.
    pub epoch: u32,
    pub pass: Pass,
}

/// What the stack knew of a block that is read again.
pub(super) struct Reuse {
    /// The size of the blocks that were read in between.
    pub bytes_above: u64,
    pub previous: Pass,
}

pub(super) struct Stack {
    slots: Vec<Block>,
    slot_of: HashMap<u64, u32>,
    /// Node `i` sums the `i & -i` slots that end with slot `i - 1`.
    tree: Vec<u64>,
    bytes: u64,
}

impl Stack {
    /// The caller keeps it to about `blocks` blocks.
    pub fn new(blocks: usize) -> Self {
        Self { slots: Vec::new(), slot_of: HashMap::new(), tree: vec![0; 2 * blocks + 2], bytes: 0 }
    }

    pub fn len(&self) -> usize {
        self.slot_of.len()
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Moves a block to the top. `None` if it is new.
    pub fn access(&mut self, block: Block) -> Option<Reuse> {
        if let Some(top) = self.slots.last_mut().filter(|top| top.hash == block.hash) {
            return Some(Reuse { bytes_above: 0, previous: std::mem::replace(top, block).pass });
        }
        if self.slots.len() + 1 == self.tree.len() {
            self.retain(|_| true);
        }
        let reuse = self.slot_of.insert(block.hash, self.slots.len() as u32).map(|slot| {
            let size = std::mem::take(&mut self.slots[slot as usize].size);
            self.add(slot as usize, -i64::from(size));
            let bytes_above = self.bytes - self.bytes_before(slot as usize);
            Reuse { bytes_above, previous: self.slots[slot as usize].pass }
        });
        self.push(block);
        reuse
    }

    /// Keeps the blocks that pass, in their order.
    pub fn retain(&mut self, keep: impl Fn(&Block) -> bool) {
        self.slots.retain(|block| block.size > 0 && keep(block));
        self.slot_of.clear();
        self.slot_of.extend(self.slots.iter().zip(0..).map(|(block, slot)| (block.hash, slot)));
        self.bytes = self.slots.iter().map(|block| u64::from(block.size)).sum();
        self.tree.fill(0);
        for node in 1..self.tree.len() {
            self.tree[node] += self.slots.get(node - 1).map_or(0, |block| u64::from(block.size));
            let sum = self.tree[node];
            if let Some(parent) = self.tree.get_mut(node + (node & node.wrapping_neg())) {
                *parent += sum;
            }
        }
    }

    fn push(&mut self, block: Block) {
        self.add(self.slots.len(), i64::from(block.size));
        self.slots.push(block);
    }

    fn add(&mut self, slot: usize, bytes: i64) {
        self.bytes = self.bytes.wrapping_add_signed(bytes);
        let mut node = slot + 1;
        while let Some(sum) = self.tree.get_mut(node) {
            *sum = sum.wrapping_add_signed(bytes);
            node += node & node.wrapping_neg();
        }
    }

    fn bytes_before(&self, slot: usize) -> u64 {
        let nodes = std::iter::successors(Some(slot), |node| Some(node & node.wrapping_sub(1)));
        nodes.take_while(|&node| node > 0).map(|node| self.tree[node]).sum()
    }
}
