//! Finds the data files of the partitions that a scan reads.

use std::collections::HashMap;

use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt};

use crate::error::refuse;
use crate::scan::Share;
use crate::storage::{File, LOCAL, Location, Reads};
use crate::table::{Committed, Files};

const CONCURRENT_LISTINGS: usize = 32;
/// With fewer partitions, a listing of each costs no more time than one of the whole table.
const MIN_PARTITIONS_FOR_ONE_LISTING: usize = CONCURRENT_LISTINGS;

/// The files at each of `locations`, in the same order.
pub(super) async fn data_files(
    reads: &Reads,
    table: &Location,
    locations: Vec<Location>,
    partitions: Share,
) -> Result<Vec<Vec<File>>> {
    let mut listed = HashMap::new();
    if partitions.read >= MIN_PARTITIONS_FOR_ONE_LISTING && 2 * partitions.read >= partitions.total {
        // If the table's folder cannot be listed as a whole, its partitions still may be.
        listed = by_partition_folder(reads, table).await.unwrap_or_default();
    }
    let list = |location: Location| {
        let known = listed.remove(&location.as_folder());
        async move {
            match known {
                Some(files) => Ok(files),
                None => files_at(reads, &location).await,
            }
        }
    };
    let lists: Vec<_> = locations.into_iter().map(list).collect();
    futures::stream::iter(lists).buffered(CONCURRENT_LISTINGS).try_collect().await
}

/// The files under each of the table's folders that holds some directly, and whose path is all `name=value`.
async fn by_partition_folder(reads: &Reads, table: &Location) -> Result<HashMap<Location, Vec<File>>> {
    let all = Files::list(reads, &table.as_folder(), &Committed::default()).await?;
    let mut folders = HashMap::<_, Vec<_>>::new();
    for (relative, file) in all.iter() {
        if relative.rsplit_once('/').is_some_and(|(path, _)| path.split('/').all(|name| name.contains('='))) {
            folders.entry(file.location.parent()).or_default();
        }
    }
    for (relative, file) in all.iter() {
        for (slash, _) in relative.match_indices('/') {
            if let Some(files) = folders.get_mut(&table.join(&relative[..=slash])?) {
                files.push(file.clone());
            }
        }
    }
    Ok(folders)
}

async fn files_at(reads: &Reads, location: &Location) -> Result<Vec<File>> {
    let folder = Files::list(reads, &location.as_folder(), &Committed::default()).await?;
    if folder.exists().await {
        return Ok(folder.iter().map(|(_, file)| file).collect());
    }
    // Glue's crawlers also register single files.
    let file = if location.is_folder() { None } else { reads.try_find(location).await? };
    if file.is_none() && location.root == LOCAL {
        refuse!("there is nothing at {location} on this machine, although the catalog names it");
    }
    Ok(file.into_iter().filter(|file| file.info.size > 0).collect())
}
