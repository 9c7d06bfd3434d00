//! `information_schema`: DataFusion's tables, and the nodes' settings and caches.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray, UInt64Array};
use datafusion::catalog::information_schema::InformationSchemaProvider;
use datafusion::catalog::{MemTable, SchemaProvider, TableProvider};
use datafusion::common::ResolvedTableReference;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use futures::future::join_all;
use lakecache::SettingInfo;
use lakecache::internal::NodeControl;
use lakecache::internal::peers::{NodeId, Report, ReportedSetting};
use serde_json::json;

use super::information_schema::{self, EMPTY_TABLES};
use super::{Output, Session, catalog_schema, catalogs};
use crate::error::{external, refuse};
use crate::storage::Access;

/// The `BE_ID` of a node that is in no cluster.
const LONE_NODE_ID: u64 = 10001;

const NODE_TABLES: [&str; 2] = ["be_configs", "be_datacache_metrics"];

/// A node that does not answer has `None`.
type Reports = BTreeMap<NodeId, Option<Report>>;

fn configs(reports: &Reports) -> Result<RecordBatch> {
    let mut rows = Vec::new();
    for (&node, report) in reports {
        rows.extend(report.iter().flat_map(|report| &report.settings).map(|setting| (node, setting)));
    }
    let settings = || rows.iter().map(|&(_, setting)| setting);
    let text = |field: fn(&ReportedSetting) -> &str| {
        Arc::new(StringArray::from_iter_values(settings().map(field))) as ArrayRef
    };
    Ok(RecordBatch::try_from_iter([
        ("BE_ID", Arc::new(UInt64Array::from_iter_values(rows.iter().map(|&(node, _)| node))) as ArrayRef),
        ("NAME", text(|setting| &setting.name)),
        ("VALUE", text(|setting| &setting.value)),
        ("TYPE", text(|setting| &setting.type_name)),
        ("DEFAULT", text(|setting| &setting.default)),
        ("MUTABLE", Arc::new(settings().map(|setting| Some(setting.mutable)).collect::<BooleanArray>())),
    ])?)
}

fn metrics(reports: &Reports) -> Result<RecordBatch> {
    let rows = || reports.values().map(Option::as_ref);
    let number = |field: fn(&Report) -> u64| {
        let value = |report: Option<&Report>| Some(i64::try_from(field(report?)).unwrap_or(i64::MAX));
        Arc::new(rows().map(value).collect::<Int64Array>()) as ArrayRef
    };
    let statuses = rows().map(|report| report.map_or("Unreachable", |report| &report.status));
    let spaces = |report: Option<&Report>| {
        let spaces = report?
            .directories
            .iter()
            .map(|disk| json!({ "path": disk.path, "quota_bytes": disk.quota_bytes }));
        Some(serde_json::Value::from_iter(spaces).to_string())
    };
    Ok(RecordBatch::try_from_iter([
        ("BE_ID", Arc::new(UInt64Array::from_iter_values(reports.keys().copied())) as ArrayRef),
        ("STATUS", Arc::new(StringArray::from_iter_values(statuses))),
        ("DISK_QUOTA_BYTES", number(|report| report.disk_quota_bytes)),
        ("DISK_USED_BYTES", number(|report| report.disk_used_bytes)),
        ("MEM_QUOTA_BYTES", number(|report| report.memory_quota_bytes)),
        ("MEM_USED_BYTES", number(|report| report.memory_used_bytes)),
        ("META_USED_BYTES", number(|report| report.disk_index_bytes)),
        ("DIR_SPACES", Arc::new(rows().map(spaces).collect::<StringArray>())),
    ])?)
}

/// This node's `BE_ID`.
pub(super) fn node_id(session: &Session) -> NodeId {
    session.cache().members().iter().find(|member| member.is_self).map_or(LONE_NODE_ID, |member| member.id)
}

pub(super) async fn node_reports(session: &Session) -> Reports {
    let others = NodeControl(session.cache()).reports_of_peers().await;
    others.into_iter().chain([(node_id(session), Some(NodeControl(session.cache()).report()))]).collect()
}

/// `be_configs` or `be_datacache_metrics`. These are also found without `information_schema`, unless a table has
/// their name.
pub(super) async fn node_table(session: &Session, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
    let batch = match name {
        "be_configs" => configs(&node_reports(session).await)?,
        "be_datacache_metrics" => metrics(&node_reports(session).await)?,
        _ => return Ok(None),
    };
    Ok(Some(Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?)))
}

fn datafusion_tables(session: &Session) -> InformationSchemaProvider {
    InformationSchemaProvider::new(Arc::clone(session.context.state_ref().read().catalog_list()))
}

pub(super) async fn system_table(
    session: &Session,
    state: &SessionState,
    reference: &ResolvedTableReference,
) -> Result<Option<Arc<dyn TableProvider>>> {
    let name = &*reference.table;
    if NODE_TABLES.contains(&name) {
        return node_table(session, name).await;
    } else if let Some((_, columns)) = EMPTY_TABLES.iter().find(|(own, _)| *own == name) {
        return information_schema::empty_table(columns).map(Some);
    }
    // Each external catalog has its own, so that one that is down does not stop queries on another's.
    let described = match catalogs::external_catalog(session, &reference.catalog) {
        Some(catalog) if matches!(name, "schemata" | "tables" | "columns") => {
            catalog_schema::copy(state, &reference.catalog, &catalog, name).await?
        }
        _ => {
            if name == "columns" {
                catalogs::open_tables(session, state).await;
            }
            Arc::clone(state.catalog_list())
        }
    };
    let table = match name {
        "columns" => Some(information_schema::columns(&*described).await?),
        _ => InformationSchemaProvider::new(described).table(name).await?,
    };
    table.map(|table| information_schema::with_constant_columns(name, table)).transpose()
}

pub(super) fn system_table_names(session: &Session) -> Vec<String> {
    let ours = NODE_TABLES.into_iter().chain(EMPTY_TABLES.map(|(name, _)| name));
    datafusion_tables(session).table_names().into_iter().chain(ours.map(String::from)).collect()
}

/// Changes a setting on one node, or on all. This node goes first, so an invalid value changes none.
pub(super) async fn update_config(
    session: &Session,
    name: &str,
    value: &str,
    node: Option<NodeId>,
) -> Result<Output> {
    let name = changeable_setting(session, name)?.name;
    let this = node_id(session);
    let members = session.cache().members().into_iter().map(|member| member.id);
    let others: Vec<_> = members.filter(|&id| id != this && node.is_none_or(|node| node == id)).collect();
    let mut changed = 0u64;
    match node {
        Some(node) if node != this && others.is_empty() => {
            refuse!("cannot update BE_ID {node}: this node is {this}, and be_datacache_metrics lists all")
        }
        Some(node) if node != this => {}
        _ => changed += set_on_node(session, name, Some(value)).map(|()| 1)?,
    }
    let changes: Vec<_> =
        others.iter().map(|&other| NodeControl(session.cache()).set_on_peer(other, name, value)).collect();
    let mut failures = Vec::new();
    for outcome in join_all(changes).await {
        match outcome {
            Ok(()) => changed += 1,
            Err(error) => failures.push(error.to_string()),
        }
    }
    if !failures.is_empty() {
        let nodes = changed as usize + failures.len();
        refuse!("{name} was changed on {changed} of {nodes} nodes: {}", failures.join("; "));
    }
    Ok(Output::Done { affected_rows: changed })
}

fn changeable_setting(session: &Session, name: &str) -> Result<SettingInfo> {
    let setting = session.cache().settings().describe(name).map_err(external)?;
    if session.scans.access == Access::Remote && matches!(setting.name, "read_only" | "allowed_buckets") {
        refuse!("access denied: {} limits remote clients, so only the admin API changes it", setting.name);
    }
    Ok(setting)
}

/// Changes a setting on this node. `None` restores the default.
pub(super) fn set_on_node(session: &Session, name: &str, value: Option<&str>) -> Result<()> {
    let setting = changeable_setting(session, name)?;
    session.cache().set(name, value.unwrap_or(setting.default)).map_err(external)
}
