//! The failures that a coordinator acts on. An error loses its type between nodes, but keeps its contexts,
//! so the kind travels as one.

use std::error::Error;

use datafusion::error::DataFusionError;
use lakecache::ErrorKind;
use lakecache::internal::peers::NodeId;
use serde::{Deserialize, Serialize};

use crate::error::{cache_error_kind, describe};

/// No other context starts like this.
const MARK: &str = "\0failure ";

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) enum Failure {
    /// `by` cannot reach `node`.
    Lost {
        node: NodeId,
        by: NodeId,
    },
    /// The node cannot or may not read the query's stores.
    Unavailable(NodeId),
    Changed,
    Deleted,
}

impl Failure {
    pub fn because(self, cause: String) -> DataFusionError {
        let kind = serde_json::to_string(&self).expect("it is plain data");
        DataFusionError::Execution(cause).context(format!("{MARK}{kind}"))
    }

    pub fn of(error: &DataFusionError) -> Option<(Self, String)> {
        let first: &(dyn Error + 'static) = error;
        std::iter::successors(Some(first), |&error| error.source()).find_map(|error| {
            let DataFusionError::Context(context, cause) = error.downcast_ref()? else { return None };
            Some((serde_json::from_str(context.strip_prefix(MARK)?).ok()?, describe(cause)))
        })
    }
}

/// The engine gives a task's plan ten seconds to arrive, and says only in words that it did not.
pub(super) fn is_late(error: &DataFusionError) -> bool {
    Failure::of(error).is_none() && describe(error).starts_with("Worker::execute_task timed-out")
}

/// A stage's error, as its worker sends it.
pub(super) fn outgoing(error: DataFusionError) -> DataFusionError {
    if let Some((failure, cause)) = Failure::of(&error) {
        return failure.because(cause);
    }
    match cache_error_kind(&error) {
        Some(ErrorKind::VersionChanged) => Failure::Changed.because(describe(&error)),
        Some(ErrorKind::NotFound) => Failure::Deleted.because(describe(&error)),
        _ => DataFusionError::Execution(describe(&error)),
    }
}
