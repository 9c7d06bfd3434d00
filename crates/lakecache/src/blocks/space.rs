//! How much of each tier the tables take.

use std::collections::{BTreeMap, HashSet};

use crate::advice::report_prefix;
use crate::disk::DiskTier;
use crate::memory::MemoryTier;
use crate::settings::Settings;
use crate::version::{VersionKey, bucket_of};

/// What one table, or one prefix with a quota, takes on this node.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PrefixSpace {
    /// `bucket/folder/`: the prefix of a quota, or else the folder of a table, above its partitions.
    pub prefix: String,
    /// How many objects have blocks in a tier. Each version counts.
    pub objects: u64,
    /// What its blocks take on disk, with their checksums.
    pub disk_bytes: u64,
    /// The size of its blocks in memory. Most of those are on disk too.
    pub memory_bytes: u64,
    /// Its entry in `prefix_quotas`.
    pub quota_bytes: Option<u64>,
}

/// The largest first. A quota is listed even while nothing is cached under it.
pub(super) fn by_prefix(
    memory: &MemoryTier,
    disk: Option<&DiskTier>,
    settings: &Settings,
) -> Vec<PrefixSpace> {
    let quotas = settings.prefix_quotas();
    let disk_quota_bytes = disk.iter().flat_map(|disk| disk.status()).map(|disk| disk.quota_bytes).sum();
    let mut rows = BTreeMap::new();
    for rule in quotas.iter() {
        let quota_bytes = Some(rule.value.of(disk_quota_bytes));
        rows.insert(rule.path(), PrefixSpace { quota_bytes, ..PrefixSpace::default() });
    }
    let mut seen = HashSet::new();
    let mut add = |version: VersionKey, bucket: &str, key: &str, disk_bytes, memory_bytes| {
        let prefix = match quotas.find(bucket.as_bytes(), key.as_bytes()) {
            Some(rule) => rule.path(),
            None => format!("{bucket}/{}", report_prefix(key)),
        };
        let row = rows.entry(prefix).or_default();
        row.objects += u64::from(seen.insert(version));
        row.disk_bytes += disk_bytes;
        row.memory_bytes += memory_bytes;
    };
    if let Some(disk) = disk {
        disk.for_each_version(|version, bucket, key, bytes| add(version, bucket, key, bytes, 0));
    }
    for (version, bytes) in memory.bytes_by_version() {
        add(version.key, bucket_of(&version.name.store), &version.name.key, 0, bytes);
    }
    let mut rows: Vec<_> = rows.into_iter().map(|(prefix, row)| PrefixSpace { prefix, ..row }).collect();
    rows.sort_by_key(|row| std::cmp::Reverse((row.disk_bytes, row.memory_bytes)));
    rows
}
