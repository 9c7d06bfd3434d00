//! The JSON that the admin API and the `lakecache` program exchange. `docs/operations.md` describes it.
#![allow(missing_docs)]

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use lakecache::{Counter, SettingInfo, Stats};
use serde::{Deserialize, Serialize};

pub use crate::counts::RequestCount;
pub use crate::endpoint::{BypassCause, ClientReport, EndpointReport};
pub use crate::s3::{OriginReport, OriginState};

/// `GET /api/traffic`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Traffic {
    /// `None` if the node has only mounts.
    pub origin: Option<OriginReport>,
    /// `None` if the program has no S3 endpoint.
    pub endpoint: Option<EndpointReport>,
    /// Every reason, including those that have not occurred.
    pub bypasses: Vec<Bypass>,
}

impl Traffic {
    /// The clients' requests that got a server error. A 501 says only that the call is not offered.
    pub(super) fn failed_requests(&self) -> u64 {
        let requests = self.endpoint.iter().flat_map(|endpoint| &endpoint.requests);
        requests.filter(|row| row.status >= 500 && row.status != 501).map(|row| row.count).sum()
    }
}

/// How many reads bypassed the cache for one reason.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Bypass {
    pub reason: String,
    /// One sentence for a person.
    pub meaning: String,
    pub count: u64,
}

impl Bypass {
    pub(super) fn list(stats: &Stats) -> Vec<Self> {
        let bypass = |(counter, count): (Counter, u64)| {
            let reason = match counter {
                Counter::DataCacheSkipReadCounter => "io_adaptor".to_owned(),
                _ => counter.name().strip_prefix("Bypass")?.to_ascii_lowercase(),
            };
            Some(Self { reason, meaning: counter.meaning().to_owned(), count })
        };
        stats.iter().filter_map(bypass).collect()
    }
}

/// `GET /api/health`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Health {
    /// `Serving`, or the state of the first problem.
    pub state: String,
    /// The worst first.
    pub problems: Vec<Problem>,
}

impl Health {
    pub const SERVING: &str = "Serving";
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Problem {
    pub severity: Severity,
    /// A few words.
    pub state: String,
    pub detail: String,
    /// What to do.
    pub advice: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Reads fail.
    Error,
    /// The node works, but not as it should.
    Warning,
    /// A state that is meant, or passes.
    Notice,
}

/// `GET /api/space`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Space {
    pub disk_quota_bytes: u64,
    /// The largest first.
    pub prefixes: Vec<PrefixSpace>,
    /// The sum of those that the list has no room for.
    pub others: Option<PrefixSpace>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct PrefixSpace {
    pub prefix: String,
    pub objects: u64,
    pub disk_bytes: u64,
    pub memory_bytes: u64,
    pub quota_bytes: Option<u64>,
}

pub(super) fn counters(stats: &Stats) -> BTreeMap<&'static str, u64> {
    stats.iter().map(|(counter, value)| (counter.name(), value)).collect()
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Setting {
    pub name: String,
    pub value: String,
    pub default: String,
    #[serde(rename = "type")]
    pub type_name: String,
    pub mutable: bool,
    pub meaning: String,
}

impl From<SettingInfo> for Setting {
    fn from(row: SettingInfo) -> Self {
        Self {
            name: row.name.into(),
            value: row.value,
            default: row.default.into(),
            type_name: row.type_name.into(),
            mutable: row.mutable,
            meaning: row.meaning.into(),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Advice {
    pub verdict: Verdict,
    pub curve: Vec<CurvePoint>,
    pub working_set_bytes: u64,
    pub enough_bytes: u64,
    pub sample_rate: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    NotEnoughReads,
    TooSmall,
    LargeEnough,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct CurvePoint {
    pub capacity_bytes: u64,
    pub hit_ratio: f64,
}

impl From<lakecache::Advice> for Advice {
    fn from(advice: lakecache::Advice) -> Self {
        let point = |point: &lakecache::CurvePoint| CurvePoint {
            capacity_bytes: point.capacity_bytes,
            hit_ratio: point.hit_ratio,
        };
        Self {
            verdict: match advice.verdict {
                lakecache::Verdict::TooSmall => Verdict::TooSmall,
                lakecache::Verdict::LargeEnough => Verdict::LargeEnough,
                _ => Verdict::NotEnoughReads,
            },
            curve: advice.curve.iter().map(point).collect(),
            working_set_bytes: advice.working_set_bytes,
            enough_bytes: advice.enough_bytes,
            sample_rate: advice.sample_rate,
        }
    }
}

/// `s3://BUCKET/PREFIX`. The prefix is the start of raw keys: nothing in it is decoded.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Location {
    pub bucket: String,
    pub prefix: String,
}

impl Location {
    pub(super) fn has_wildcard(&self) -> bool {
        self.prefix.contains(['*', '?', '[', '{'])
    }

    /// The message for a location that matches no object.
    pub fn no_object(&self) -> String {
        let hint =
            if self.has_wildcard() { ". A prefix is the start of a key, and takes no wildcard" } else { "" };
        format!("there is no object under {self}{hint}")
    }
}

impl FromStr for Location {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_s3 = |scheme: &str| ["s3", "s3a"].iter().any(|known| known.eq_ignore_ascii_case(scheme));
        let path = text.split_once("://").filter(|(scheme, _)| is_s3(scheme)).map_or("", |(_, path)| path);
        match path.split_once('/').unwrap_or((path, "")) {
            ("", _) => Err(format!("expected s3://BUCKET/PREFIX, not {text:?}")),
            (bucket, prefix) => Ok(Self { bucket: bucket.to_owned(), prefix: prefix.to_owned() }),
        }
    }
}

impl TryFrom<String> for Location {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Location> for String {
    fn from(location: Location) -> Self {
        location.to_string()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "s3://{}/{}", self.bucket, self.prefix)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WarmRequest {
    pub location: Location,
    /// Empty for whole objects.
    #[serde(default)]
    pub columns: Vec<String>,
    pub pin_seconds: Option<f64>,
}

/// One line of a warm's reply. The last has `done` or `error`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct WarmProgress {
    pub objects: u64,
    pub total_bytes: u64,
    pub cached_bytes: u64,
    pub fetched_bytes: u64,
    pub pinned_bytes: u64,
    pub unstored_bytes: u64,
    pub done: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl From<&lakecache::Warmed> for WarmProgress {
    fn from(warmed: &lakecache::Warmed) -> Self {
        Self {
            objects: warmed.objects,
            total_bytes: warmed.total_bytes,
            cached_bytes: warmed.cached_bytes,
            fetched_bytes: warmed.fetched_bytes,
            pinned_bytes: warmed.pinned_bytes,
            unstored_bytes: warmed.unstored_bytes,
            done: false,
            error: None,
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EvictRequest {
    pub location: Location,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Evicted {
    pub objects: u64,
    pub bytes: u64,
    pub unreached_nodes: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Drained {
    pub sent_bytes: u64,
    pub present_bytes: u64,
    pub lost_bytes: u64,
}
