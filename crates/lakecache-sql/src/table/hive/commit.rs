//! Makes the files of one statement count together, or not at all.
//!
//! Their names begin with the statement's id. Before the first of several appears, a marker with that id does, and
//! scans skip those files while it is there. Removing it commits them. So neither a crash nor a store that refuses
//! the cleaning up leaves rows in the table.
//!
//! A listing is not atomic: one that overlaps a statement can miss both its marker and some of its files. So a
//! statement's files count only once a listing that began after its commit has shown them.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::error::Result;
use object_store::ObjectStoreExt;
use parking_lot::Mutex;

use crate::storage::{Listing, Location, Reads, Root, Storage};

const MARKER: &str = "_unfinished-";
const EXPLANATION: &str = "The files whose names begin with the id in this file's name are from a statement \
    that has not finished. If it is no longer running, delete them, and then this file.\n";

/// The id of the statement that wrote this file, if one of ours did.
fn statement_of(key: &str) -> Option<u64> {
    let (stem, _) = key.rsplit('/').next()?.split_once('.')?;
    let (id, number) = stem.split_once('-')?;
    u64::from_str_radix(id, 16).ok().filter(|_| id.len() == 16 && number.parse::<u64>().is_ok())
}

/// The number of files of each statement that has no marker in the listing.
fn unmarked_statements(listing: &Listing) -> HashMap<u64, usize> {
    let mut counts = HashMap::new();
    for id in listing.keys().filter_map(|key| statement_of(key)) {
        *counts.entry(id).or_default() += 1;
    }
    for (key, _) in listing.iter().filter(|(_, info)| info.size > 0) {
        let id = key.rsplit('/').next().and_then(|name| name.strip_prefix(MARKER));
        if let Some(id) = id.and_then(|id| u64::from_str_radix(id, 16).ok()) {
            counts.remove(&id);
        }
    }
    counts
}

/// The statements of one folder that are known to be committed, each with its number of files.
#[derive(Default)]
pub(crate) struct Committed(Mutex<HashMap<u64, usize>>);

impl Committed {
    /// Lists the folder, with all of a statement's files or none.
    pub async fn list(&self, reads: &Reads, folder: &Location) -> Result<Arc<Listing>> {
        let mut listing = reads.list(folder).await?;
        let mut statements = unmarked_statements(&listing);
        let are_known = {
            let known = self.0.lock();
            statements.iter().all(|(id, files)| known.get(id) == Some(files))
        };
        if !are_known {
            // A file was seen, so its marker was made before. If that is gone by the end of a second listing, the
            // statement has ended, and a third listing is complete.
            let second = unmarked_statements(&*reads.list_again(folder).await?);
            listing = reads.list_again(folder).await?;
            let mut third = unmarked_statements(&listing);
            third.retain(|id, _| statements.contains_key(id) && second.contains_key(id));
            statements = third;
            self.0.lock().clone_from(&statements);
        }
        let counts = |key: &String| statement_of(key).is_none_or(|id| statements.contains_key(&id));
        if !listing.keys().all(counts) {
            Arc::make_mut(&mut listing).retain(|key, _| counts(key));
        }
        Ok(listing)
    }
}

pub(super) struct Commit {
    storage: Arc<Storage>,
    root: Arc<Root>,
    folder: Location,
    id: String,
    /// Set once it may exist.
    marker: Option<Location>,
    added: Vec<Location>,
}

impl Commit {
    pub fn new(storage: Arc<Storage>, root: Arc<Root>, folder: Location) -> Self {
        let id = format!("{:016x}", rand::random::<u64>());
        Self { storage, root, folder, id, marker: None, added: Vec::new() }
    }

    pub fn file_name(&self, number: u64, extension: &str) -> String {
        format!("{}-{number}.{extension}", self.id)
    }

    /// Call before `file` can appear. A statement's only file needs no marker.
    pub async fn add(&mut self, file: Location, is_last: bool) -> Result<()> {
        if self.marker.is_none() && !is_last {
            let marker = self.folder.join(&format!("{MARKER}{}", self.id))?;
            self.root.direct.check_writable(&marker)?;
            self.marker = Some(marker.clone());
            self.put(&marker, EXPLANATION).await?;
        }
        self.added.push(file);
        Ok(())
    }

    async fn put(&self, marker: &Location, text: &'static str) -> Result<()> {
        let put = async {
            self.root.direct.writer().await?.put(&marker.path()?, text.into()).await?;
            Ok(())
        };
        self.storage.write(&self.root, marker, put).await
    }

    pub async fn finish(&mut self) -> Result<()> {
        let Some(marker) = &self.marker else { return Ok(()) };
        match self.storage.delete(&self.root, std::slice::from_ref(marker)).await {
            Ok(()) => self.root.make_durable(marker).await,
            // Whoever may write but not delete empties it.
            Err(_) => self.put(marker, "").await,
        }
    }

    /// An error says what stays behind.
    pub async fn roll_back(&mut self, was_finishing: bool) -> Result<()> {
        let is_hidden = match &self.marker {
            Some(marker) => !was_finishing || self.put(marker, EXPLANATION).await.is_ok(),
            None => false,
        };
        if let Err(error) = self.storage.delete(&self.root, &self.added).await {
            let effect = if is_hidden { "scans skip" } else { "may add rows" };
            return Err(error.context(format!(
                "it leaves files named {}-* under {}, which {effect}",
                self.id, self.folder
            )));
        }
        // One that stays hides nothing.
        let _ = self.storage.delete(&self.root, self.marker.as_slice()).await;
        Ok(())
    }
}
