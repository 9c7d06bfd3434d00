//! The profile of a session's last query.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use datafusion::error::Result;
use datafusion::execution::SessionState;

use super::{Output, Session, distribute};
use crate::error::refuse;
use crate::scan::{ScanContext, ScanProfile};
use crate::units;

const MAX_SHOWN_SQL: usize = 200;

pub(super) struct QueryProfile {
    sql: String,
    started: Instant,
    elapsed: OnceLock<Duration>,
    scans: Vec<Arc<ScanProfile>>,
}

impl QueryProfile {
    pub fn begin(sql: &str) -> Self {
        let sql =
            sql[..sql.floor_char_boundary(MAX_SHOWN_SQL)].split_whitespace().collect::<Vec<_>>().join(" ");
        Self { sql, started: Instant::now(), elapsed: OnceLock::new(), scans: Vec::new() }
    }

    pub fn finish(&self) {
        self.elapsed.get_or_init(|| self.started.elapsed());
    }
}

pub(super) fn scans_of(state: &SessionState) -> Result<Vec<Arc<ScanProfile>>> {
    Ok(ScanContext::of(state)?.scans.as_ref().map(|scans| scans.lock().clone()).unwrap_or_default())
}

pub(super) fn describe_scans(scans: &[Arc<ScanProfile>], with_counters: bool) -> Vec<String> {
    let mut lines = Vec::new();
    for (number, scan) in scans.iter().enumerate() {
        let counters = if with_counters { scan.counters() } else { Vec::new() };
        lines.push(format!("Scan {}:", number + 1));
        lines.extend(scan.summary().into_iter().chain(counters).map(|line| format!("  {line}")));
    }
    lines
}

/// A statement that reads no table, such as those that clients send by themselves, leaves the last profile.
pub(super) fn remember(
    session: &Session,
    state: &SessionState,
    profile: QueryProfile,
) -> Result<Arc<QueryProfile>> {
    let profile = Arc::new(QueryProfile { scans: scans_of(state)?, ..profile });
    if !profile.scans.is_empty() {
        *session.last_query.lock() = Some(Arc::clone(&profile));
    }
    Ok(profile)
}

pub(super) async fn show(session: &Session) -> Result<Output> {
    let Some(profile) = session.last_query.lock().clone() else {
        refuse!("there is no profile: no statement of this session has read a table yet");
    };
    distribute::wait_for_counters(session, &profile.scans).await;
    let elapsed = profile.elapsed.get().map_or("not finished".to_owned(), |&elapsed| units::time(elapsed));
    let head = [format!("Query: {}", profile.sql), format!("Total: {elapsed}")];
    Output::of_lines("Profile", head.into_iter().chain(describe_scans(&profile.scans, true)))
}
