//! Finds the current metadata file of an Iceberg table that is named by its folder.
//!
//! A table without a catalog commits by creating `vN.metadata.json`, so the highest is current, and
//! `version-hint.text` may lag behind it. A catalog's writers create `N-UUID.metadata.json` first and commit it
//! afterwards, so such a file may be one that the catalog rejected.

use datafusion::error::Result;

use crate::error::refuse;
use crate::storage::{Location, Reads};

/// The version in `v3.metadata.json` or `00003-UUID.metadata.json`, compressed or not.
fn version_of(name: &str) -> Option<u64> {
    let stem = name.strip_suffix(".gz").unwrap_or(name).strip_suffix(".metadata.json")?;
    stem.strip_prefix('v').unwrap_or(stem).split(['-', '.']).next()?.parse().ok()
}

pub(super) async fn metadata_file(reads: &Reads, table: &Location) -> Result<Location> {
    if table.key.ends_with(".json") || table.key.ends_with(".json.gz") {
        return Ok(table.clone());
    }
    let folder = table.join("metadata/")?;
    let listing = reads.list(&folder).await?;
    let names = listing.keys().filter_map(|key| key.strip_prefix(&folder.key));
    let mut files: Vec<_> = names.filter_map(|name| Some((version_of(name)?, name))).collect();
    files.sort_unstable();
    let Some(&(latest, latest_name)) = files.last() else {
        refuse!("there is no Iceberg table at {table}: it has no metadata/*.metadata.json");
    };
    let with_version = |version: u64| files.iter().filter(move |file| file.0 == version).map(|file| file.1);
    // Rivals for the last commit, or the first commits of a dropped table and of its successor.
    let mut rivals: Vec<_> = with_version(latest).collect();
    if rivals.len() == 1 && with_version(0).count() > 1 {
        rivals = with_version(0).collect();
    }

    let hint_file = folder.join("version-hint.text")?;
    if listing.contains_key(&hint_file.key) {
        let text = reads.read_text(&reads.find(&hint_file).await?).await?;
        let hint: String = text.trim().chars().take(256).collect();
        let is_hinted = |&&(version, name): &&(u64, &str)| match hint.parse::<u64>() {
            Ok(number) => number == version,
            Err(_) => name.strip_prefix(&hint).is_some_and(|rest| matches!(rest, "" | ".metadata.json")),
        };
        match files.iter().filter(is_hinted).collect::<Vec<_>>()[..] {
            // The hint is replaced in place, so it can be seen empty.
            [] if hint.is_empty() => {}
            [] => refuse!("{hint_file} names {hint:?}, and there is no such metadata file"),
            [&(version, name)] if version == latest => return folder.join(name),
            [&(_, name)] if !latest_name.starts_with('v') => rivals = vec![name, latest_name],
            _ => {}
        }
    }
    if rivals.len() > 1 {
        refuse!(
            "{folder} does not show which of {rivals:?} was committed: read the table through its catalog, or give \
             the current metadata file as the LOCATION"
        );
    }
    folder.join(latest_name)
}
