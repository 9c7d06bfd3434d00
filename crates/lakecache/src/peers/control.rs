//! Seeing and changing the settings of other nodes.

use futures::future::join_all;

use super::{NodeId, Order, Outcome};
use crate::{Cache, Counter, Error, ErrorKind, Result};

/// How one node is set up, and how full it is.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Report {
    pub settings: Vec<ReportedSetting>,
    /// `Normal`, `Loading`, `Abnormal` or `Disabled`.
    pub status: String,
    pub disk_quota_bytes: u64,
    pub disk_used_bytes: u64,
    pub disk_index_bytes: u64,
    pub memory_quota_bytes: u64,
    pub memory_used_bytes: u64,
    pub directories: Vec<ReportedDirectory>,
}

/// All of it travels, since a node of another release may have other settings.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct ReportedSetting {
    pub name: String,
    pub value: String,
    pub type_name: String,
    pub default: String,
    pub mutable: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct ReportedDirectory {
    pub path: String,
    pub quota_bytes: u64,
}

#[doc(hidden)]
impl Cache {
    /// This node's.
    pub fn report(&self) -> Report {
        let (settings, stats, disks) = (self.settings(), self.stats(), self.disks());
        let status = match () {
            () if !settings.datacache_enable() => "Disabled",
            () if !self.is_ready() => "Loading",
            () if disks.iter().any(|disk| !disk.healthy) => "Abnormal",
            () => "Normal",
        };
        let settings = settings.list().into_iter().map(|setting| ReportedSetting {
            name: setting.name.to_owned(),
            value: setting.value,
            type_name: setting.type_name.to_owned(),
            default: setting.default.to_owned(),
            mutable: setting.mutable,
        });
        let directories = disks.iter().map(|disk| ReportedDirectory {
            path: disk.path.to_string_lossy().into_owned(),
            quota_bytes: disk.quota_bytes,
        });
        Report {
            settings: settings.collect(),
            status: status.to_owned(),
            disk_quota_bytes: stats[Counter::DiskQuotaBytes],
            disk_used_bytes: stats[Counter::DiskUsedBytes],
            disk_index_bytes: stats[Counter::DiskIndexBytes],
            memory_quota_bytes: stats[Counter::MemQuotaBytes],
            memory_used_bytes: stats[Counter::MemUsedBytes],
            directories: directories.collect(),
        }
    }

    /// Every other node's, if it answers.
    pub async fn reports_of_peers(&self) -> Vec<(NodeId, Option<Report>)> {
        let report = |node| async move {
            match self.order_peer(node, Order::Report).await {
                Some(Outcome::Report(report)) => (node, Some(report)),
                _ => (node, None),
            }
        };
        join_all(self.members().into_iter().filter(|node| !node.is_self).map(|node| report(node.id))).await
    }

    /// Like [`set`](Self::set), on another node.
    pub async fn set_on_peer(&self, node: NodeId, name: &str, value: &str) -> Result<()> {
        match self.order_peer(node, Order::Set { name: name.to_owned(), value: value.to_owned() }).await {
            Some(Outcome::Done) => Ok(()),
            Some(Outcome::Refused(why)) => {
                Err(Error::new(ErrorKind::InvalidSetting, format!("node {node} refused: {why}")))
            }
            _ => Err(Error::new(
                ErrorKind::Unavailable,
                format!("node {node} did not confirm: it cannot be reached, or runs an older release"),
            )),
        }
    }

    async fn order_peer(&self, node: NodeId, order: Order) -> Option<Outcome> {
        self.0.peers()?.order(node, order, self.settings().cluster_timeout_seconds()).await
    }
}
