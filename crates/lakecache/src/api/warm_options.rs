//! The options of a warm-up.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::{Object, Result, Warmed};

/// Picks the parts of an object to warm. `lakecache-parquet` has one for columns.
#[async_trait]
pub trait WarmSelector: Send + Sync + 'static {
    /// The ranges of `object` to load.
    async fn ranges(&self, object: &Object) -> Result<Vec<Range<u64>>>;
}

type Progress = Arc<dyn Fn(&Warmed) + Send + Sync>;

/// How to warm a prefix.
#[derive(Clone, Default)]
#[must_use]
pub struct WarmOptions {
    pub(super) pin: Option<Duration>,
    pub(super) selector: Option<Arc<dyn WarmSelector>>,
    pub(super) progress: Option<Progress>,
}

impl WarmOptions {
    /// Protects the blocks from eviction for this long, across restarts, for up to half of the disk quota.
    pub fn with_pin(self, duration: Duration) -> Self {
        Self { pin: Some(duration), ..self }
    }

    /// Loads only what `selector` picks of each object.
    pub fn with_selector(self, selector: Arc<dyn WarmSelector>) -> Self {
        Self { selector: Some(selector), ..self }
    }

    /// Calls `progress` with the figures so far, each time they change.
    pub fn with_progress(self, progress: impl Fn(&Warmed) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Arc::new(progress)), ..self }
    }
}

impl fmt::Debug for WarmOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WarmOptions").field("pin", &self.pin).finish_non_exhaustive()
    }
}
