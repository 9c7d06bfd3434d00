//! The origin's health, as the node's own requests show it. A change is logged.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::counts::{RequestCount, RequestCounts};

/// S3 answers the odd request with a 500, and closes idle connections. That is not an outage.
const FAILURES_FOR_AN_OUTAGE: u32 = 3;
/// A request that is abandoned after this long, with no other answered meanwhile, has timed out.
const MIN_TIMEOUT: Duration = Duration::from_secs(5);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// Whether the node can use its origin.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OriginState {
    /// No request has ended yet.
    #[default]
    Unknown,
    /// The latest request was answered.
    Healthy,
    /// Connections fail or time out.
    Unreachable,
    /// Several requests in a row got a server error.
    Failing,
    /// The origin rejects the node's key, secret, token or clock.
    CredentialsRefused,
    /// The node's credentials cannot be loaded.
    CredentialsMissing,
}

impl OriginState {
    fn advice(self) -> Option<&'static str> {
        match self {
            Self::Unknown | Self::Healthy => None,
            Self::Unreachable => {
                Some("Check the origin's URL, that it is running, and any firewall or HTTPS_PROXY.")
            }
            Self::Failing => Some("The origin is overloaded or broken. Check its own status and logs."),
            Self::CredentialsRefused => {
                Some("Check the node's AWS credentials and its clock. The clients' keys are not at fault.")
            }
            Self::CredentialsMissing => Some("Check the node's AWS profile or role, or log in again."),
        }
    }
}

/// The origin, as the admin API shows it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct OriginReport {
    /// The service's URL.
    pub url: String,
    /// Where the node's credentials came from. `None` if requests go unsigned, or none has been sent.
    pub credentials: Option<String>,
    /// The state now.
    pub state: OriginState,
    /// What to do, unless the state is healthy or unknown.
    pub advice: Option<String>,
    /// The latest failure. It stays after the origin has recovered.
    pub last_error: Option<String>,
    /// How long ago that was.
    pub last_error_age_seconds: Option<f64>,
    /// Every request that the node has sent, retries included.
    pub requests: Vec<RequestCount>,
}

#[derive(Debug, Default)]
pub(super) struct Health {
    observed: Mutex<Observed>,
    requests: RequestCounts,
}

#[derive(Debug, Default)]
struct Observed {
    state: OriginState,
    failures_in_a_row: u32,
    last_answer: Option<Instant>,
    last_error: Option<(String, Instant)>,
    last_warning: Option<Instant>,
    is_outage_logged: bool,
}

impl Health {
    /// Counts a request. It counts as unanswered unless [`Attempt::answered`] is called.
    pub fn begin(&self, call: &'static str) -> Attempt<'_> {
        Attempt { health: self, call, started: Instant::now(), status: 0 }
    }

    /// Records a reply that shows the origin is up. One without a body cannot show that the credentials are valid.
    pub fn succeeded(&self, accepts_credentials: bool) {
        let mut observed = self.observed.lock();
        observed.failures_in_a_row = 0;
        if !accepts_credentials && observed.state == OriginState::CredentialsRefused {
            return;
        }
        observed.state = OriginState::Healthy;
        if std::mem::take(&mut observed.is_outage_logged) {
            tracing::info!("the origin works again");
        }
    }

    pub fn failed(&self, state: OriginState, error: String) {
        let mut observed = self.observed.lock();
        observed.failures_in_a_row = observed.failures_in_a_row.saturating_add(1);
        if state != OriginState::Failing || observed.failures_in_a_row >= FAILURES_FOR_AN_OUTAGE {
            observed.state = state;
            if observed.last_warning.is_none_or(|last| last.elapsed() > WARNING_INTERVAL) {
                observed.last_warning = Some(Instant::now());
                observed.is_outage_logged = true;
                tracing::warn!(error, advice = state.advice(), "cannot use the origin");
            }
        }
        observed.last_error = Some((error, Instant::now()));
    }

    pub fn report(&self, url: String, credentials: Option<&str>) -> OriginReport {
        let observed = self.observed.lock();
        OriginReport {
            url,
            credentials: credentials.map(str::to_owned),
            state: observed.state,
            advice: observed.state.advice().map(str::to_owned),
            last_error: observed.last_error.as_ref().map(|(error, _)| error.clone()),
            last_error_age_seconds: observed.last_error.as_ref().map(|(_, at)| at.elapsed().as_secs_f64()),
            requests: RequestCount::list(&self.requests),
        }
    }
}

/// A request that awaits its reply. Callers time out by dropping it.
pub(super) struct Attempt<'a> {
    health: &'a Health,
    call: &'static str,
    started: Instant,
    status: u16,
}

impl Attempt<'_> {
    pub fn answered(mut self, status: u16) {
        self.status = status;
        self.health.observed.lock().last_answer = Some(Instant::now());
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.health.requests.increment((self.call, self.status));
        let waited = self.started.elapsed();
        if waited >= MIN_TIMEOUT && self.health.observed.lock().last_answer < Some(self.started) {
            let error = format!("{} got no answer in {} seconds", self.call, waited.as_secs());
            self.health.failed(OriginState::Unreachable, error);
        }
    }
}
