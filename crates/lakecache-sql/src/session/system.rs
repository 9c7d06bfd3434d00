//! `information_schema`: DataFusion's tables, and the node's settings and cache.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray, UInt64Array};
use datafusion::catalog::information_schema::InformationSchemaProvider;
use datafusion::catalog::{MemTable, SchemaProvider, TableProvider};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use lakecache::{Cache, Counter, SettingInfo};
use serde_json::json;

use super::{Output, Session};
use crate::error::{external, refuse};
use crate::storage::Access;

/// The `BE_ID` of a node that is in no cluster.
pub(super) const LONE_NODE_ID: u64 = 10001;

const NODE_TABLES: [&str; 2] = ["be_configs", "be_datacache_metrics"];

fn configs(cache: &Cache, node: u64) -> Result<RecordBatch> {
    let settings = cache.settings().list();
    let text = |field: fn(&SettingInfo) -> &str| {
        Arc::new(StringArray::from_iter_values(settings.iter().map(field))) as ArrayRef
    };
    Ok(RecordBatch::try_from_iter([
        ("BE_ID", Arc::new(UInt64Array::from_value(node, settings.len())) as ArrayRef),
        ("NAME", text(|setting| setting.name)),
        ("VALUE", text(|setting| &setting.value)),
        ("TYPE", text(|setting| setting.type_name)),
        ("DEFAULT", text(|setting| setting.default)),
        ("MUTABLE", Arc::new(settings.iter().map(|setting| Some(setting.mutable)).collect::<BooleanArray>())),
    ])?)
}

fn metrics(cache: &Cache, node: u64) -> Result<RecordBatch> {
    let (stats, disks) = (cache.stats(), cache.disks());
    let status = match () {
        () if !cache.settings().datacache_enable() => "Disabled",
        () if !cache.is_ready() => "Loading",
        () if disks.iter().any(|disk| !disk.healthy) => "Abnormal",
        () => "Normal",
    };
    let spaces = disks
        .iter()
        .map(|disk| json!({ "path": disk.path.to_string_lossy(), "quota_bytes": disk.quota_bytes }));
    let number = |value: u64| {
        Arc::new(Int64Array::from_value(i64::try_from(value).unwrap_or(i64::MAX), 1)) as ArrayRef
    };
    let text = |value: &str| Arc::new(StringArray::from(vec![value])) as ArrayRef;
    Ok(RecordBatch::try_from_iter([
        ("BE_ID", Arc::new(UInt64Array::from_value(node, 1)) as ArrayRef),
        ("STATUS", text(status)),
        ("DISK_QUOTA_BYTES", number(stats[Counter::DiskQuotaBytes])),
        ("DISK_USED_BYTES", number(stats[Counter::DiskUsedBytes])),
        ("MEM_QUOTA_BYTES", number(stats[Counter::MemQuotaBytes])),
        ("MEM_USED_BYTES", number(stats[Counter::MemUsedBytes])),
        ("META_USED_BYTES", number(stats[Counter::DiskIndexBytes])),
        ("DIR_SPACES", text(&serde_json::Value::from_iter(spaces).to_string())),
    ])?)
}

impl Session {
    /// These are also found without `information_schema`, unless a table has their name.
    pub(super) fn node_table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let batch = match name {
            "be_configs" => configs(self.cache(), self.shared.node_id)?,
            "be_datacache_metrics" => metrics(self.cache(), self.shared.node_id)?,
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?)))
    }

    fn information_schema(&self) -> InformationSchemaProvider {
        InformationSchemaProvider::new(Arc::clone(self.context.state_ref().read().catalog_list()))
    }

    pub(super) async fn system_table(
        &self,
        state: &SessionState,
        name: &str,
    ) -> Result<Option<Arc<dyn TableProvider>>> {
        if NODE_TABLES.contains(&name) {
            return self.node_table(name);
        } else if name == "columns" {
            self.open_tables(state).await;
        }
        self.information_schema().table(name).await
    }

    pub(super) fn system_table_names(&self) -> Vec<String> {
        [self.information_schema().table_names(), NODE_TABLES.map(String::from).to_vec()].concat()
    }

    pub(super) fn update_config(&self, name: &str, value: &str, node: Option<u64>) -> Result<Output> {
        if let Some(other) = node.filter(|&node| node != self.shared.node_id) {
            refuse!("cannot update BE_ID {other}: this node is {}", self.shared.node_id);
        }
        self.set_on_node(name, Some(value))?;
        Ok(Output::Done { affected_rows: 1 })
    }

    /// `None` is the default.
    pub(super) fn set_on_node(&self, name: &str, value: Option<&str>) -> Result<()> {
        let setting = self.cache().settings().describe(name).map_err(external)?;
        if self.scans.access == Access::Remote && matches!(setting.name, "read_only" | "allowed_buckets") {
            refuse!(
                "access denied: {} limits remote clients, so only the admin API changes it",
                setting.name
            );
        }
        self.cache().set(name, value.unwrap_or(setting.default)).map_err(external)
    }
}
