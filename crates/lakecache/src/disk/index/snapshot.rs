//! Encoding a whole index a frame at a time, so that readers get its lock in between.
//!
//! Accesses are put off until the walk ends, which keeps the order still. Only the writer inserts, and
//! it is the one walking. What else changes meanwhile is in the journal, which follows the snapshot.

use super::{Index, block_record};
use crate::disk::objects::ObjectId;
use crate::policy::{EntryId, Standing};
use crate::version::BlockKey;

pub(super) const STANDINGS: [Standing; 3] = [Standing::Probation, Standing::Protected, Standing::Pinned];
const FRAME_BYTES: usize = 64 << 10;
/// Accesses past this many leave the order as it is.
const MAX_DEFERRED: usize = 1 << 16;

#[derive(Default)]
pub(super) struct Walk {
    next: Option<EntryId>,
    deferred: Vec<(BlockKey, bool)>,
}

impl Walk {
    pub fn defer(&mut self, key: BlockKey, repeated: bool) {
        if self.deferred.len() < MAX_DEFERRED {
            self.deferred.push((key, repeated));
        }
    }
}

/// How far a snapshot has come.
pub(in crate::disk) struct Cursor {
    object: ObjectId,
    standings: std::array::IntoIter<Standing, 3>,
}

impl Index {
    pub fn begin_snapshot(&mut self) -> Cursor {
        self.journal.reset();
        self.walk = Some(Walk::default());
        Cursor { object: 0, standings: STANDINGS.into_iter() }
    }

    /// The next records: objects, and then blocks from the coldest. Empty at the end.
    pub fn next_frame(&mut self, cursor: &mut Cursor) -> Vec<u8> {
        let mut out = Vec::new();
        let Some(walk) = &mut self.walk else { return out };
        while out.len() < FRAME_BYTES {
            if cursor.object < self.objects.id_limit() {
                if let Some(object) = self.objects.get(cursor.object) {
                    object.record().encode(&mut out);
                }
                cursor.object += 1;
            } else if let Some(id) = walk.next {
                block_record(&self.order, &self.objects, id).encode(&mut out);
                walk.next = self.order.hotter(id);
            } else if let Some(standing) = cursor.standings.next() {
                walk.next = self.order.coldest_first(standing).next();
            } else {
                break;
            }
        }
        out
    }

    pub fn end_snapshot(&mut self) {
        for (key, repeated) in self.walk.take().unwrap_or_default().deferred {
            if let Some(id) = self.find(key) {
                self.order.touch(id, repeated);
            }
        }
    }

    /// Keeps a walk valid when `id` leaves its place.
    pub(super) fn step_aside(&mut self, id: EntryId) {
        if let Some(walk) = self.walk.as_mut().filter(|walk| walk.next == Some(id)) {
            walk.next = self.order.hotter(id);
        }
    }
}
