//! Faults to inject, and which requests they apply to.

use std::sync::Arc;

use tokio::sync::watch;

use crate::LoggedRequest;

/// A fault to inject. By itself it applies to every request; its methods narrow that.
#[derive(Debug, Clone)]
pub enum Fault {
    /// Answer with this status and an S3 error, and do nothing else.
    Status(u16),
    /// Close the connection without acting or answering.
    Disconnect,
    /// Act, then close the connection without answering: a write of unknown outcome.
    LoseReply,
    /// Close the connection after this many bytes of an object.
    CutBody(u64),
    /// Wait at the gate before acting.
    Hold(Gate),
    /// Act, then wait at the gate before answering: a read answers with the version that it found.
    HoldReply(Gate),
    /// Wait at the gate after this many bytes of an object.
    HoldBody(u64, Gate),
    /// Answer a range with 200 and the whole object.
    IgnoreRange,
    /// Ignore `If-Match` and the other conditions of a read.
    IgnoreConditions,
    /// Leave the ETag out of the reply.
    NoEtag,
}

impl Fault {
    /// Only requests with this method.
    pub fn on(self, method: &str) -> Rule {
        Rule::from(self).on(method)
    }

    /// Only requests whose `bucket/key` starts so.
    pub fn under(self, prefix: &str) -> Rule {
        Rule::from(self).under(prefix)
    }

    /// Only the next `count` requests.
    pub fn times(self, count: u64) -> Rule {
        Rule::from(self).times(count)
    }
}

/// A fault and the requests that it applies to.
#[derive(Debug, Clone)]
pub struct Rule {
    fault: Fault,
    method: Option<String>,
    prefix: String,
    remaining: u64,
}

impl From<Fault> for Rule {
    fn from(fault: Fault) -> Self {
        Self { fault, method: None, prefix: String::new(), remaining: u64::MAX }
    }
}

impl Rule {
    /// Only requests with this method.
    pub fn on(self, method: &str) -> Self {
        Self { method: Some(method.into()), ..self }
    }

    /// Only requests whose `bucket/key` starts so.
    pub fn under(self, prefix: &str) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// Only the next `count` requests that match.
    pub fn times(self, count: u64) -> Self {
        Self { remaining: count, ..self }
    }

    pub(crate) fn apply_to(&mut self, request: &LoggedRequest) -> Option<Fault> {
        let method_matches = self.method.as_ref().is_none_or(|method| request.method == method.as_str());
        if !method_matches || !request.path.starts_with(&self.prefix) {
            return None;
        }
        self.remaining = self.remaining.checked_sub(1)?;
        Some(self.fault.clone())
    }
}

/// Holds requests until the test opens it. Clones are the same gate.
#[derive(Debug, Clone, Default)]
pub struct Gate(Arc<watch::Sender<GateState>>);

#[derive(Debug, Default)]
struct GateState {
    open: bool,
    arrivals: usize,
}

impl Gate {
    /// A closed gate.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets every request through, now and later.
    pub fn open(&self) {
        self.0.send_modify(|state| state.open = true);
    }

    /// Returns once `count` requests in all have reached the gate.
    pub async fn reached(&self, count: usize) {
        let _ = self.0.subscribe().wait_for(|state| state.arrivals >= count).await;
    }

    pub(crate) async fn pass(&self) {
        self.0.send_modify(|state| state.arrivals += 1);
        let _ = self.0.subscribe().wait_for(|state| state.open).await;
    }
}
