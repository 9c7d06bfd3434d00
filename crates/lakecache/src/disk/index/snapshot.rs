//! Encoding a whole index a frame at a time, so that readers get its lock in between.
//!
//! Accesses are deferred until the walk ends, so the order stays fixed. Only the writer inserts, and it is walking.
//! Any other change goes to the journal, which is appended after the snapshot.

use super::{Index, block_record};
use crate::disk::objects::ObjectId;
use crate::policy::{EntryId, Standing};
use crate::usage::Access;
use crate::version::BlockKey;

pub(super) const STANDINGS: [Standing; 3] = [Standing::Probation, Standing::Protected, Standing::Pinned];
const FRAME_BYTES: usize = 64 << 10;
/// Further accesses during one snapshot are dropped.
const MAX_DEFERRED: usize = 1 << 16;

#[derive(Default)]
pub(super) struct Walk {
    pub next: Option<EntryId>,
    /// `None` stands for a warm-up.
    deferred: Vec<(BlockKey, Option<Access>)>,
}

impl Walk {
    pub fn defer(&mut self, key: BlockKey, access: Option<Access>) {
        if self.deferred.len() < MAX_DEFERRED {
            self.deferred.push((key, access));
        }
    }
}

/// How far a snapshot has come.
pub(in crate::disk) struct Snapshot {
    object: ObjectId,
    standings: std::array::IntoIter<Standing, 3>,
}

impl Snapshot {
    pub fn begin(index: &mut Index) -> Self {
        index.journal.reset();
        index.walk = Some(Walk::default());
        Self { object: 0, standings: STANDINGS.into_iter() }
    }

    /// The next records: objects, and then blocks from the coldest. Empty at the end.
    pub fn next_frame(&mut self, index: &mut Index) -> Vec<u8> {
        let mut out = Vec::new();
        let Some(walk) = &mut index.walk else { return out };
        while out.len() < FRAME_BYTES {
            if self.object < index.objects.id_limit() {
                if let Some(object) = index.objects.get(self.object) {
                    object.record().encode(&mut out);
                    object.cached_at_record().inspect(|record| record.encode(&mut out));
                }
                self.object += 1;
            } else if let Some(id) = walk.next {
                block_record(&index.policy, &index.objects, id).encode(&mut out);
                walk.next = index.policy.order().hotter(id);
            } else if let Some(standing) = self.standings.next() {
                walk.next = index.policy.order().coldest_first(standing).next();
            } else {
                break;
            }
        }
        out
    }

    pub fn finish(self, index: &mut Index) {
        for (key, access) in index.walk.take().unwrap_or_default().deferred {
            match (index.find(key), access) {
                (Some(id), Some(access)) => index.record(id, access),
                (Some(id), None) => index.expect_reads(id),
                (None, _) => {}
            }
        }
    }
}
