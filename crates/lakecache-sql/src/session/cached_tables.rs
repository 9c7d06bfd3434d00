//! `SHOW CACHED TABLES` and `UNCACHE TABLE`.

use std::collections::BTreeMap;

use datafusion::error::Result;

use super::{Output, Session, catalogs};
use crate::error::{external, refuse};
use crate::scan::ScanContext;
use crate::statement::Name;
use crate::table::LakeTable;

pub(super) const COLUMNS: [&str; 5] = ["Table", "Prefix", "Files", "Disk_bytes", "Memory_bytes"];

/// The tables that this session may read, by their folder as the cache spells it: `bucket/key/`.
async fn tables_by_prefix(session: &Session) -> Result<BTreeMap<String, Vec<String>>> {
    let mut tables = BTreeMap::<_, Vec<_>>::new();
    let Some(catalog) = session.context.catalog(&session.shared.home) else { return Ok(tables) };
    for database_name in catalog.schema_names() {
        let Some(database) = catalog.schema(&database_name) else { continue };
        for name in database.table_names() {
            let table = database.table(&name).await?;
            let table = table.as_ref().and_then(|table| table.downcast_ref::<LakeTable>());
            if let Some(definition) = table.and_then(|table| table.source.definition.as_ref())
                && let Ok(root) = session.scans.reads().root(&definition.location).await
            {
                let prefix = root.cache_path(&definition.location.as_folder().key);
                tables.entry(prefix).or_default().push(format!("{database_name}.{name}"));
            }
        }
    }
    Ok(tables)
}

/// What each table takes on this node, the largest first.
pub(super) async fn rows(session: &Session) -> Result<Vec<Vec<Option<String>>>> {
    let tables = tables_by_prefix(session).await?;
    let cache = session.cache().clone();
    let folders = tokio::task::spawn_blocking(move || cache.space_by_prefix()).await.map_err(external)?;
    let mut totals = BTreeMap::<&str, [u64; 3]>::new();
    for folder in &folders {
        for (slash, _) in folder.prefix.match_indices('/') {
            if let Some((prefix, _)) = tables.get_key_value(&folder.prefix[..=slash]) {
                let [files, disk_bytes, memory_bytes] = totals.entry(prefix).or_default();
                *files += folder.objects;
                *disk_bytes += folder.disk_bytes;
                *memory_bytes += folder.memory_bytes;
            }
        }
    }
    let mut found: Vec<_> = totals
        .into_iter()
        .flat_map(|(prefix, counts)| tables[prefix].iter().map(move |table| (table, prefix, counts)))
        .collect();
    found.sort_by_key(|&(table, _, [_, disk_bytes, memory_bytes])| {
        (std::cmp::Reverse([disk_bytes, memory_bytes]), table)
    });
    let row = |(table, prefix, counts): (&String, &str, [u64; 3])| {
        [table.clone(), prefix.to_owned()]
            .into_iter()
            .chain(counts.map(|count| count.to_string()))
            .map(Some)
            .collect()
    };
    Ok(found.into_iter().map(row).collect())
}

/// Evicts all that is cached under the table's location, on every node.
pub(super) async fn uncache(session: &Session, name: &Name) -> Result<Output> {
    let name = session.table_name(name)?;
    let Some(table) = catalogs::registered(session, &name).await? else {
        refuse!("table '{name}' not found")
    };
    let Some(table) = table.downcast_ref::<LakeTable>() else {
        refuse!("{name} is not an external or a native table")
    };
    let state = session.statement_state(false);
    let location = table.pinned(&state).await?.snapshot(&state).await?.location()?;
    let root = ScanContext::of(&state)?.reads().root(&location).await?;
    let evicted = root.cached.evict(&location.key).await.map_err(external)?;
    if evicted.unreached_nodes > 0 {
        refuse!(
            "{} of the nodes did not answer, and may still have {name} cached: try again",
            evicted.unreached_nodes
        );
    }
    Output::of_rows(
        &["Files", "Bytes"],
        &[vec![Some(evicted.objects.to_string()), Some(evicted.bytes.to_string())]],
    )
}
