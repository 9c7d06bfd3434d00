//! Makes the files of one statement count together, or not at all.
//!
//! Their names begin with the statement's id. Before the first of several appears, a marker with that id does, and
//! scans skip those files while it is there. Removing it commits them. So neither a crash nor a store that refuses
//! the cleaning up leaves rows in the table.

use std::sync::Arc;

use datafusion::error::Result;
use object_store::ObjectStoreExt;

use crate::storage::{Listing, Location, Root, Storage};

const MARKER: &str = "_unfinished-";
const EXPLANATION: &str = "The files whose names begin with the id in this file's name are from a statement \
    that has not finished. If it is no longer running, delete them, and then this file.\n";

/// The statements whose files do not count.
pub(super) fn unfinished(listing: &Listing) -> Vec<String> {
    let markers = listing.iter().filter(|(_, info)| info.size > 0);
    let ids = markers.filter_map(|(key, _)| key.rsplit('/').next()?.strip_prefix(MARKER));
    ids.map(|id| format!("{id}-")).collect()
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
    pub async fn undo(&mut self, was_finishing: bool) -> Result<()> {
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
