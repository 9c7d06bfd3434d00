//! Seeing and changing the settings of other nodes.

use futures::future::join_all;

use crate::peers::{Command, NodeId, Outcome, Report, ReportedDirectory, ReportedSetting};
use crate::{Cache, Counter, Error, ErrorKind, Result};

/// Reports on the nodes of a cache's cluster, and changes their settings.
#[derive(Debug, Clone, Copy)]
pub struct NodeControl<'a>(pub &'a Cache);

impl NodeControl<'_> {
    /// This node's report.
    pub fn report(self) -> Report {
        let settings = self.0.settings();
        let stats = self.0.stats();
        let disks = self.0.disks();
        let status = match () {
            () if !settings.datacache_enable() => "Disabled",
            () if !self.0.is_ready() => "Loading",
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

    /// Every other node's report, if it answers.
    pub async fn reports_of_peers(self) -> Vec<(NodeId, Option<Report>)> {
        let report = |node| async move {
            match self.send_to(node, Command::Report).await {
                Some(Outcome::Report(report)) => (node, Some(report)),
                _ => (node, None),
            }
        };
        join_all(self.0.members().into_iter().filter(|node| !node.is_self).map(|node| report(node.id))).await
    }

    /// Like [`Cache::set`], on another node.
    pub async fn set_on_peer(self, node: NodeId, name: &str, value: &str) -> Result<()> {
        match self.send_to(node, Command::Set { name: name.to_owned(), value: value.to_owned() }).await {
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

    async fn send_to(self, node: NodeId, command: Command) -> Option<Outcome> {
        self.0
            .path
            .fetcher
            .peers()?
            .send_command(node, command, self.0.settings().cluster_timeout_seconds())
            .await
    }
}
