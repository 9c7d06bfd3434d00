//! Which files under a Hive table's location hold its rows.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt};
use percent_encoding::percent_decode_str;

use super::commit::Committed;
use super::paths;
use crate::error::{external, refuse};
use crate::storage::{File, Listing, Location, Reads, Root, cannot_read};

/// The folder in which Spark's streaming file sink logs the files of each batch that it commits.
const STREAM_LOG: &str = "_spark_metadata/";
const CONCURRENT_LOG_FILES: usize = 16;

/// The table's files at one moment.
pub(crate) struct Files {
    root: Arc<Root>,
    pub location: Location,
    listing: Arc<Listing>,
    /// For each folder that a Spark stream writes, the names of the files that it has committed.
    streams: HashMap<String, HashSet<String>>,
}

impl Files {
    pub async fn list(reads: &Reads, location: &Location, committed: &Committed) -> Result<Self> {
        let listing = match location.is_folder() {
            true => committed.list(reads, location).await?,
            false => Arc::new(Listing::from([(location.key.clone(), reads.find(location).await?.info)])),
        };
        let mut inside = listing.keys().filter_map(|key| key.strip_prefix(&location.key));
        if let Some(format) = inside.find_map(paths::foreign_format) {
            refuse!("{location} holds a table of another format, {format}");
        }
        let root = reads.root(location).await?;
        let mut files = Self { root, location: location.clone(), listing, streams: HashMap::new() };
        files.streams = files.read_stream_logs(reads).await?;
        Ok(files)
    }

    /// The files of a location that may be a file or a folder.
    pub async fn find(reads: &Reads, location: &Location, committed: &Committed) -> Result<Self> {
        let folder = location.as_folder();
        let file = if location.is_folder() { None } else { reads.try_find(location).await? };
        let Some(File { info, .. }) = file else { return Self::list(reads, &folder, committed).await };
        // Some stores show a folder as an empty file, and web servers as a page.
        let is_page =
            |(name, value): &(String, Vec<u8>)| name == "content-type" && value.starts_with(b"text/html");
        if info.size == 0 || info.headers.iter().any(is_page) {
            match Self::list(reads, &folder, committed).await {
                Ok(folder) if folder.listing.is_empty() => {}
                Err(_) if info.size == 0 => {}
                folder => return folder,
            }
        }
        Self::list(reads, location, committed).await
    }

    fn file(&self, key: &str) -> File {
        let location = Location { root: self.location.root.clone(), key: key.to_owned() };
        File { root: Arc::clone(&self.root), location, info: self.listing[key].clone() }
    }

    async fn read_stream_logs(&self, reads: &Reads) -> Result<HashMap<String, HashSet<String>>> {
        let mut logs = HashMap::<&str, BTreeMap<u64, &str>>::new();
        for key in self.listing.keys().filter(|_| self.location.is_folder()) {
            let Some((folder, name)) = key.split_once(STREAM_LOG) else { continue };
            if folder.starts_with(&self.location.key) && (folder.is_empty() || folder.ends_with('/')) {
                let batches = logs.entry(folder).or_default();
                batches.extend(
                    name.trim_end_matches(".compact").parse().ok().map(|batch: u64| (batch, key.as_str())),
                );
            }
        }
        let mut streams = HashMap::new();
        for (folder, batches) in logs {
            // A compacted log file repeats all earlier ones.
            let keys: Vec<_> = batches.into_values().collect();
            let first = keys.iter().rposition(|key| key.ends_with(".compact")).unwrap_or(0);
            let files: Vec<_> = keys[first..].iter().map(|key| self.file(key)).collect();
            let names = futures::stream::iter(files).map(|file| committed_names(reads, file));
            let names: Vec<_> = names.buffered(CONCURRENT_LOG_FILES).try_concat().await?;
            streams.insert(folder.to_owned(), names.into_iter().collect());
        }
        Ok(streams)
    }

    pub fn has_stream_log(&self) -> bool {
        self.streams.contains_key(&self.location.key)
    }

    /// False if nothing at all is at the location, as when it is mistyped.
    pub async fn exists(&self) -> bool {
        match self.root.direct.directory() {
            _ if !self.listing.is_empty() || self.location.key.is_empty() => true,
            Some(directory) => {
                tokio::fs::try_exists(directory.join(&self.location.key)).await.unwrap_or(false)
            }
            None => false,
        }
    }

    /// The key of each data file, and its path inside the folder.
    fn keys(&self) -> impl Iterator<Item = (&str, &str)> {
        self.listing.iter().filter_map(|(key, info)| {
            let relative = key.strip_prefix(&self.location.key)?;
            let name = key.rsplit('/').next()?;
            let is_committed =
                self.streams.iter().all(|(folder, names)| !key.starts_with(folder) || names.contains(name));
            let is_data =
                !self.location.is_folder() || (info.size > 0 && paths::is_data(relative) && is_committed);
            is_data.then_some((key.as_str(), relative))
        })
    }

    /// Each data file, with its path inside the folder.
    pub fn iter(&self) -> impl Iterator<Item = (&str, File)> {
        self.keys().map(|(key, relative)| (relative, self.file(key)))
    }

    /// The names in the `name=value` folders of the first file that has the most, or `None` if there are no files.
    pub fn partition_names(&self) -> Option<Vec<String>> {
        let paths = self.keys().map(|(_, relative)| relative);
        let deepest = paths.min_by_key(|path| std::cmp::Reverse(paths::partition_folders(path).count()))?;
        Some(paths::partition_folders(deepest).map(|(name, _)| name).collect())
    }
}

/// The names of the files in one file of a stream's log: a version, and then one JSON object a line. The paths there
/// are absolute, and stale once the folder is moved, but Spark's file names are unique.
async fn committed_names(reads: &Reads, file: File) -> Result<Vec<String>> {
    #[derive(serde::Deserialize)]
    struct Entry {
        path: String,
    }
    let text = reads.read_text(&file).await?;
    let mut lines = text.lines();
    if lines.next() != Some("v1") {
        refuse!("cannot read {}: it is not version 1 of Spark's log of a stream", file.location);
    }
    let name = |line: &str| {
        let entry: Entry =
            serde_json::from_str(line).map_err(|error| cannot_read(&file.location, external(error)))?;
        Ok(percent_decode_str(entry.path.rsplit('/').next().unwrap_or_default())
            .decode_utf8_lossy()
            .into_owned())
    };
    lines.map(name).collect()
}
