//! Storing a block that has arrived. Nothing here waits, and nothing here can fail a read.

use std::sync::Arc;

use bytes::Bytes;
use tokio::time::Instant;

use super::{Flight, Keep, Need};
use crate::disk::{Fill, FillOutcome};
use crate::usage::Usage;
use crate::{Counter, Store};

/// Offers a block to the tiers, and settles its flight once they are done with it.
pub(super) fn store_block(store: &Store, flight: &Arc<Flight>, data: Bytes, usage: Usage, keep: Keep) {
    let (shared, tally) = (store.shared(), store.0.tally.clone());
    let (length, arrived) = (data.len() as u64, Instant::now());
    let count = move |outcome| {
        let (bytes, blocks) = match outcome {
            FillOutcome::Stored => {
                tally.add(Counter::DataCacheWriteTimer, arrived.elapsed().as_nanos() as u64);
                (Counter::DataCacheWriteBytes, Counter::DataCacheWriteCounter)
            }
            FillOutcome::AlreadyStored => return,
            FillOutcome::Dropped => (Counter::DataCacheSkipWriteBytes, Counter::DataCacheSkipWriteCounter),
            FillOutcome::Failed => (Counter::DataCacheWriteFailBytes, Counter::DataCacheWriteFailCounter),
        };
        tally.add(bytes, length);
        tally.add(blocks, 1);
    };

    let for_memory = keep.in_memory && shared.memory.is_enabled();
    let in_memory = for_memory
        && shared.memory.insert(&flight.version, flight.number, data.clone(), usage.pass).is_some();
    if in_memory {
        count(FillOutcome::Stored);
    }

    let Some(disk) = shared.disk.as_ref().filter(|_| keep.on_disk) else {
        if for_memory && !in_memory {
            count(FillOutcome::Dropped);
        }
        return flight.settle();
    };
    let share = shared.budget.try_reserve(length, Need::Fill);
    if share.is_none() && !keep.awaited {
        count(FillOutcome::Dropped);
        return flight.settle();
    }
    let (version, number, flight) = (flight.version.clone(), flight.number, flight.clone());
    let done = Box::new(move |outcome| {
        if !(in_memory && matches!(outcome, FillOutcome::Stored)) {
            count(outcome);
        }
        drop(share);
        flight.settle();
    });
    disk.fill(Fill { version, number, data, usage, done });
}
