//! Time-outs, and bounded retries with backoff, around calls to the origin.

use std::time::Duration;

use crate::version::ObjectName;
use crate::{Counter, Error, ErrorKind, Result, Store, chance};

const FIRST_PAUSE_MILLIS: u64 = 50;
const LONGEST_PAUSE_MILLIS: u64 = 2000;

pub(super) struct Retry {
    timeout: Duration,
    max_retries: u64,
    failures: u64,
}

impl Retry {
    pub fn new(store: &Store) -> Self {
        let settings = store.shared().settings.load();
        Self {
            timeout: settings.origin_timeout_seconds(),
            max_retries: settings.origin_max_retries(),
            failures: 0,
        }
    }

    pub fn forbid(&mut self) {
        self.max_retries = 0;
    }

    /// The origin sent new bytes, so earlier failures no longer count. The bytes still to come bound this.
    pub fn progressed(&mut self) {
        self.failures = 0;
    }

    /// Waits for one step of the origin's answer.
    pub async fn timed<T>(&self, name: &ObjectName, step: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::time::timeout(self.timeout, step).await.unwrap_or_else(|_| {
            let message =
                format!("the origin sent nothing of {name} for {:?} (origin_timeout_seconds)", self.timeout);
            Err(Error::new(ErrorKind::Unavailable, message))
        })
    }

    /// Pauses before another attempt, or gives `error` back if there is to be none.
    pub async fn after(&mut self, store: &Store, error: Error) -> Result<()> {
        if error.kind() != ErrorKind::Unavailable || self.failures >= self.max_retries {
            return Err(error);
        }
        tracing::debug!(%error, "retrying");
        let pause = (FIRST_PAUSE_MILLIS << self.failures.min(16)).min(LONGEST_PAUSE_MILLIS);
        self.failures += 1;
        tokio::time::sleep(Duration::from_millis(pause / 2 + chance::below(pause))).await;
        store.count(Counter::OriginRetries, 1);
        Ok(())
    }
}
