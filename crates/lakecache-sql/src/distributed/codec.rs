//! Serialises our plan nodes for the workers.
//!
//! ```text
//! scan       1 | length 8 | what datafusion-proto leaves out, as JSON | DataFusion's file scan, as protobuf
//! local leaf 2 | ticket 8
//! ```
//!
//! datafusion-proto drops a file's version and its access plan, so that deleted rows would come back.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use bytes::{Buf, BufMut};
use datafusion::common::internal_err;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::physical_plan::parquet::{ParquetAccessPlan, RowGroupAccess};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::parquet::arrow::arrow_reader::RowSelector;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::bytes::{physical_plan_from_bytes, physical_plan_to_bytes};
use datafusion_proto::physical_plan::PhysicalExtensionCodec;
use lakecache::ObjectInfo;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Node;
use super::worker::Scans;
use super::wrapper::Wrapper;
use crate::cluster::Plan;
use crate::error::external;
#[cfg(feature = "orc")]
use crate::scan::OrcSource;
use crate::scan::{ColumnMap, Decision, FileScan, ScanFile, ScanProfile};
use crate::storage::{File, Location};
use crate::text::TextFormat;

const SCAN: u8 = 1;
const LOCAL_LEAF: u8 = 2;

/// The parts of plans that this node has sent to itself, for as long as their queries last.
pub(super) type LocalLeaves = Mutex<HashMap<u64, Weak<dyn ExecutionPlan>>>;

#[derive(Serialize, Deserialize)]
struct Details {
    id: u64,
    table: String,
    decision: Decision,
    columns: ColumnMap,
    text: Option<TextFormat>,
    /// If so, DataFusion's scan names Parquet in its place.
    #[serde(default)]
    is_orc: bool,
    /// In the order of the scan's files.
    splits: Vec<Split>,
}

#[derive(Serialize, Deserialize)]
struct Split {
    root: String,
    key: String,
    etag: Option<String>,
    version_id: Option<String>,
    last_modified: Option<SystemTime>,
    #[serde(rename = "is_parquet")]
    has_row_groups: bool,
    rows: Option<Rows>,
}

/// Bounds what a count from the wire allocates. Parquet numbers row groups in 16 bits.
const MAX_ROW_GROUPS: usize = 1 << 20;

/// An access plan.
#[derive(Serialize, Deserialize)]
struct Rows {
    row_groups: usize,
    /// Those that are read, each whole or as runs of rows. A negative run is skipped.
    read: Vec<(usize, Option<Vec<i64>>)>,
}

impl Rows {
    fn of(plan: &ParquetAccessPlan) -> Self {
        let run = |run: &RowSelector| if run.skip { -(run.row_count as i64) } else { run.row_count as i64 };
        let read = plan.inner().iter().enumerate().filter_map(|(index, access)| match access {
            RowGroupAccess::Skip => None,
            RowGroupAccess::Scan => Some((index, None)),
            RowGroupAccess::Selection(runs) => Some((index, Some(runs.iter().map(run).collect()))),
        });
        Self { row_groups: plan.len(), read: read.collect() }
    }

    fn into_plan(self) -> Result<ParquetAccessPlan> {
        if self.row_groups > MAX_ROW_GROUPS || self.read.iter().any(|(index, _)| *index >= self.row_groups) {
            return internal_err!("a split has too many row groups, or names one that it lacks");
        }
        let run = |run: i64| RowSelector { row_count: run.unsigned_abs() as usize, skip: run < 0 };
        let mut plan = ParquetAccessPlan::new_none(self.row_groups);
        for (index, runs) in self.read {
            let some = |runs: Vec<i64>| RowGroupAccess::Selection(runs.into_iter().map(run).collect());
            plan.set(index, runs.map_or(RowGroupAccess::Scan, some));
        }
        Ok(plan)
    }
}

impl Split {
    fn of(split: &PartitionedFile) -> Result<Self> {
        let Some(ScanFile { file: File { location, info, .. }, row_groups }) = split.extension() else {
            return internal_err!("{} lost its version", split.path());
        };
        Ok(Self {
            root: location.root.clone(),
            key: location.key.clone(),
            etag: info.etag.clone(),
            version_id: info.version_id.clone(),
            last_modified: info.last_modified,
            has_row_groups: row_groups.is_some(),
            rows: split.extension().map(Rows::of),
        })
    }

    fn restore(self, split: &mut PartitionedFile, node: &Node, scans: &Scans) -> Result<()> {
        let location = Location::new(self.root, self.key)?;
        node.check(&location, scans.context.access)?;
        let Some(root) = scans.roots.get(&location.root).cloned() else {
            return internal_err!("the store of {location} was not opened");
        };
        let mut info = ObjectInfo::new(split.object_meta.size);
        (info.etag, info.version_id, info.last_modified) = (self.etag, self.version_id, self.last_modified);
        // The coordinator has turned byte ranges into row groups, so their offsets are of no more use.
        let row_groups = self.has_row_groups.then(Arc::default);
        split.extensions.insert(ScanFile { file: File { root, location, info }, row_groups });
        if let Some(rows) = self.rows {
            split.extensions.insert(rows.into_plan()?);
        }
        Ok(())
    }
}

/// The scan with a file source that datafusion-proto knows.
fn portable_config(scan: &FileScan) -> Result<FileScanConfig> {
    let config = scan.final_config().clone();
    #[cfg(feature = "orc")]
    if let Some(source) = config.file_source.downcast_ref::<OrcSource>() {
        let mut portable = config.clone();
        portable.file_source = source.to_portable()?;
        return Ok(portable);
    }
    Ok(config)
}

fn encode_scan(scan: &FileScan, out: &mut Vec<u8>) -> Result<()> {
    let config = portable_config(scan)?;
    let details = Details {
        id: scan.profile.id,
        table: scan.profile.table.clone(),
        decision: scan.profile.decision,
        columns: ColumnMap::clone(&scan.columns),
        text: scan.text.as_deref().cloned(),
        is_orc: scan.final_config().file_source.file_type() == "orc",
        splits: config
            .file_groups
            .iter()
            .flat_map(|group| group.iter())
            .map(Split::of)
            .collect::<Result<_>>()?,
    };
    let details = serde_json::to_vec(&details).map_err(external)?;
    out.put_u8(SCAN);
    out.put_u64_le(details.len() as u64);
    out.put_slice(&details);
    out.put_slice(&physical_plan_to_bytes(DataSourceExec::from_data_source(config))?);
    Ok(())
}

fn decode_config(encoded: &[u8], context: &TaskContext) -> Result<FileScanConfig> {
    let plan = physical_plan_from_bytes(encoded, context)?;
    match plan.downcast_ref::<DataSourceExec>().and_then(|plan| plan.data_source().downcast_ref()) {
        Some(config) => Ok(FileScanConfig::clone(config)),
        None => internal_err!("a scan arrived as {}", plan.name()),
    }
}

/// Whether the scan's expressions and options can be sent.
pub(super) fn can_send(scan: &FileScan, context: &TaskContext) -> bool {
    let Ok(mut config) = portable_config(scan) else { return false };
    config.file_groups.clear();
    physical_plan_to_bytes(DataSourceExec::from_data_source(config))
        .is_ok_and(|encoded| decode_config(&encoded, context).is_ok())
}

fn decode_scan(details: &[u8], config: &[u8], node: &Node, context: &TaskContext) -> Result<Plan> {
    let Some(scans) = context.session_config().get_extension::<Scans>() else {
        return internal_err!("a scan arrived outside a worker");
    };
    let details: Details = serde_json::from_slice(details).map_err(external)?;
    let mut config = decode_config(config, context)?;
    match details.is_orc {
        false => {}
        #[cfg(feature = "orc")]
        true => config.file_source = Arc::new(OrcSource::from_portable(&*config.file_source)),
        #[cfg(not(feature = "orc"))]
        true => return internal_err!("this node's build lacks the cargo feature \"orc\""),
    }
    let columns = Arc::new(details.columns);
    config.expr_adapter_factory = Some(Arc::clone(&columns) as _);
    let mut splits = details.splits.into_iter();
    for group in &mut config.file_groups {
        for (index, split) in (0..group.len()).zip(&mut splits) {
            split.restore(&mut group[index], node, &scans)?;
        }
    }
    let profile =
        Arc::new(ScanProfile::new(details.id, details.table, details.decision, scans.context.reads()));
    node.recent_scans.add(Arc::clone(&profile));
    Ok(DataSourceExec::from_data_source(FileScan::new(config, columns, details.text.map(Arc::new), profile)))
}

pub(super) fn as_file_scan(plan: &Plan) -> Option<&FileScan> {
    plan.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()
}

pub(super) struct Codec(pub Arc<Node>);

impl PhysicalExtensionCodec for Codec {
    fn try_encode(&self, plan: Plan, out: &mut Vec<u8>) -> Result<()> {
        if let Some(scan) = as_file_scan(&plan) {
            return encode_scan(scan, out);
        } else if !Wrapper::is_local_leaf(&plan) {
            return internal_err!("{} cannot be sent to a worker", plan.name());
        }
        let ticket = rand::random();
        let mut local_leaves = self.0.local_leaves.lock();
        if local_leaves.len() == local_leaves.capacity() {
            local_leaves.retain(|_, leaf| leaf.strong_count() > 0);
        }
        local_leaves.insert(ticket, Arc::downgrade(&plan));
        out.put_u8(LOCAL_LEAF);
        out.put_u64_le(ticket);
        Ok(())
    }

    fn try_decode(&self, mut input: &[u8], _: &[Plan], context: &TaskContext) -> Result<Plan> {
        match (input.try_get_u8(), input.try_get_u64_le()) {
            (Ok(SCAN), Ok(length)) if length <= input.len() as u64 => {
                let (details, config) = input.split_at(length as usize);
                decode_scan(details, config, &self.0, context)
            }
            (Ok(LOCAL_LEAF), Ok(ticket)) => {
                match self.0.local_leaves.lock().remove(&ticket).and_then(|plan| plan.upgrade()) {
                    Some(plan) => Ok(plan),
                    None => internal_err!("a stage arrived after its query had ended"),
                }
            }
            _ => internal_err!("a stage has a leaf that cannot be decoded"),
        }
    }
}

impl fmt::Debug for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Codec")
    }
}
