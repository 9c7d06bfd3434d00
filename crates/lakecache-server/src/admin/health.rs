//! What is wrong with a node, and what to do about it. The status page, `lakecache stats` and the metrics show this.

use std::time::Duration;

use lakecache::Cache;

use super::Node;
use super::messages::{Health, OriginReport, OriginState, Problem, Severity, Traffic};

/// Nodes that start together find each other well within this time.
const TIME_TO_FIND_PEERS: Duration = Duration::from_secs(15);
const FAILURE_WINDOW: Duration = Duration::from_secs(60);

pub(super) fn check(node: &Node, traffic: &Traffic) -> Health {
    let mut problems = Vec::new();
    problems.extend(lifecycle(node));
    problems.extend(traffic.origin.as_ref().and_then(origin).or_else(|| failed_requests(node, traffic)));
    problems.extend(tiers(&node.cache));
    problems.extend(cluster(node));
    if let Some(error) = traffic.endpoint.as_ref().and_then(|endpoint| endpoint.clients_error.as_ref()) {
        let advice = "Correct the file. Its last good version is in force meanwhile.";
        problems.push(problem(Severity::Warning, "Bad clients file", error, advice));
    }
    problems.sort_by_key(|problem| problem.severity);
    let state = problems.first().map_or(Health::SERVING, |worst| &worst.state).to_owned();
    Health { state, problems }
}

fn problem(severity: Severity, state: &str, detail: impl Into<String>, advice: &str) -> Problem {
    Problem { severity, state: state.to_owned(), detail: detail.into(), advice: advice.to_owned() }
}

fn lifecycle(node: &Node) -> Option<Problem> {
    let (state, detail, advice) = if node.is_stopping() {
        ("Stopping", "The node was told to stop, and serves for a moment longer.", "Send clients elsewhere.")
    } else if node.cache.members().iter().any(|member| member.is_self && member.draining) {
        (
            "Draining",
            "The node has given up its share of the cluster's data, and still serves its own clients.",
            "Stop it once `lakecache drain` has ended. A restart makes it take its share again.",
        )
    } else if !node.cache.is_ready() {
        ("Loading the disk index", "What is on disk is a miss until the index is loaded.", "Wait for it.")
    } else {
        return None;
    };
    Some(problem(Severity::Notice, state, detail, advice))
}

fn origin(origin: &OriginReport) -> Option<Problem> {
    let state = match origin.state {
        OriginState::Unknown | OriginState::Healthy => return None,
        OriginState::Unreachable => "Origin unreachable",
        OriginState::Failing => "Origin failing",
        OriginState::CredentialsRefused => "Origin refuses the node's credentials",
        OriginState::CredentialsMissing => "No credentials for the origin",
    };
    let age = Duration::from_secs(origin.last_error_age_seconds.unwrap_or(0.0) as u64);
    let detail = format!(
        "The last error from {}, {} ago: {}",
        origin.url,
        humantime::format_duration(age),
        origin.last_error.as_deref().unwrap_or_default(),
    );
    Some(problem(Severity::Error, state, detail, origin.advice.as_deref().unwrap_or_default()))
}

/// This shows what the origin's state does not: a broken mount, too many clients, or an outage that has just ended.
fn failed_requests(node: &Node, traffic: &Traffic) -> Option<Problem> {
    let since = node.started.elapsed().saturating_sub(FAILURE_WINDOW);
    let failed = traffic.failed_requests().saturating_sub(node.history.lock().failed_requests_at(since));
    let detail = format!("In the last minute, {failed} of the clients' requests got a server error.");
    let advice =
        "The error that a client got names the cause. Check the origin, the mounts and max_connections.";
    (failed > 0).then(|| problem(Severity::Warning, "Requests failed", detail, advice))
}

fn tiers(cache: &Cache) -> Vec<Problem> {
    let settings = cache.settings();
    let disks = cache.disks();
    if !settings.datacache_enable() || (disks.is_empty() && settings.disable_storage_page_cache()) {
        let detail = "Both tiers are off, so every read goes to the origin.";
        let advice = "See datacache_enable, disable_storage_page_cache and block_cache_enable.";
        return vec![problem(Severity::Warning, "Not caching", detail, advice)];
    }
    let mut problems = Vec::new();
    for disk in disks {
        let path = disk.path.display();
        if !disk.healthy {
            let detail = format!("{path} failed or hung, and what it holds is a miss.");
            let advice = "The node's log has the cause. The directory is used again once it works.";
            problems.push(problem(Severity::Warning, "A disk is out", detail, advice));
        } else if disk.quota_bytes == 0 && cache.is_ready() {
            let detail = format!("The quota of {path} is 0, so nothing is stored there.");
            let advice = "Free space on its file system, or set datacache_disk_size.";
            problems.push(problem(Severity::Warning, "A disk has no room", detail, advice));
        }
    }
    problems
}

fn cluster(node: &Node) -> Option<Problem> {
    let members = node.cache.members();
    let lost = node.cache.lost_members();
    let silent = members.iter().filter(|member| member.avoided && !member.draining).chain(&lost);
    let addresses: Vec<_> = silent.map(|member| member.address.to_string()).collect();
    if !addresses.is_empty() {
        let detail = format!("No answer from {}. What it held is fetched again.", addresses.join(", "));
        let advice =
            "Start it again, or check the network to it. If it is gone for good, this clears in an hour.";
        return Some(problem(Severity::Warning, "A peer is not answering", detail, advice));
    }
    let seeds = node.cache.settings().get("cluster_seeds").unwrap_or_default();
    let is_alone = members.len() == 1 && !seeds.is_empty() && node.started.elapsed() > TIME_TO_FIND_PEERS;
    let detail = format!("The node sees no other through its seeds, {seeds}.");
    let advice = "If others run, check the seeds, the network and that all have the same cluster secret.";
    is_alone.then(|| problem(Severity::Notice, "No peers", detail, advice))
}
