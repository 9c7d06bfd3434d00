//! The warehouse's file of definitions: plain DDL, one statement for each catalog, database, table and view.
//!
//! A change reads the file afresh and writes it conditionally, or under a lock in a directory, so that it drops
//! neither another process's definitions nor a statement that we cannot parse.

use std::sync::Arc;

use datafusion::error::Result;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, PutPayload, UpdateVersion};

use crate::error::{external, refuse};
use crate::statement::{Kind, Name, Script, Statement};
use crate::storage::{Access, DEFINITIONS, Location, Root, Storage, cannot_read, lock_folder};

const HEADER: &str = "-- The definitions of this warehouse. lakecache-sql reads them when it starts.\n";
/// Begins a line of the header. A file without one has format 1.
const FORMAT_LINE: &str = "-- Format: ";
const FORMAT: u64 = 1;
const MAX_BYTES: u64 = 64 << 20;
const ATTEMPTS: usize = 5;

pub(crate) struct Warehouse {
    storage: Arc<Storage>,
    pub folder: Location,
    pub file: Location,
}

/// A change to one definition.
pub(crate) struct Change<'a> {
    pub kind: Kind,
    pub name: &'a Name,
    /// `None` removes it.
    pub sql: Option<&'a str>,
    pub may_exist: bool,
}

impl Change<'_> {
    fn concerns(&self, sql: &str) -> bool {
        // Tables and views share their names.
        let space = |kind| if kind == Kind::View { Kind::Table } else { kind };
        matches!(Statement::parse(sql), Ok(Statement::Create(create))
            if create.name == *self.name && space(create.object.kind()) == space(self.kind))
    }
}

impl Warehouse {
    pub fn new(storage: &Arc<Storage>) -> Result<Option<Self>> {
        let Some(folder) = storage.warehouse.clone() else { return Ok(None) };
        Ok(Some(Self { storage: Arc::clone(storage), file: folder.join(DEFINITIONS)?, folder }))
    }

    async fn read(&self, store: &dyn ObjectStore) -> Result<(Vec<String>, PutMode)> {
        let reply = match store.get(&self.file.path()?).await {
            Err(Error::NotFound { .. }) => return Ok((Vec::new(), PutMode::Create)),
            other => other.map_err(|error| cannot_read(&self.file, external(error)))?,
        };
        if reply.meta.size > MAX_BYTES {
            refuse!("{} is larger than {MAX_BYTES} bytes", self.file);
        }
        let version = UpdateVersion { e_tag: reply.meta.e_tag.clone(), version: reply.meta.version.clone() };
        let bytes = reply.bytes().await.map_err(|error| cannot_read(&self.file, external(error)))?;
        let text = str::from_utf8(&bytes).map_err(|error| cannot_read(&self.file, external(error)))?;
        let text = text.trim_start_matches('\u{feff}');
        let mut header = text.lines().take_while(|line| line.starts_with("--"));
        if let Some(format) = header.find_map(|line| line.strip_prefix(FORMAT_LINE)).map(str::trim)
            && !format.parse().is_ok_and(|format: u64| format <= FORMAT)
        {
            refuse!(
                "the warehouse {} has format {format}, and this version reads format {FORMAT}: use a newer \
                 lakecache-sql. Nothing was changed",
                self.folder
            );
        }
        Ok((Script::new(text).statements().map(String::from).collect(), PutMode::Update(version)))
    }

    /// A text that reads back as these statements, and no others.
    fn encode(&self, statements: &[String]) -> Result<PutPayload> {
        let mut text = format!("{HEADER}{FORMAT_LINE}{FORMAT}\n");
        for (number, sql) in statements.iter().enumerate() {
            // One that was edited by hand may end in a comment.
            let endings = [format!("{sql};\n"), format!("{sql}\n;\n")];
            match endings.iter().find(|ended| Script::new(ended).ended == [sql.as_str()]) {
                Some(ended) => text += ended,
                None => refuse!(
                    "cannot write {}: statement {} has a quote or a comment that does not end",
                    self.file,
                    number + 1
                ),
            }
        }
        if text.len() as u64 > MAX_BYTES {
            refuse!("cannot write {}: the definitions would take more than {MAX_BYTES} bytes", self.file);
        }
        Ok(text.into())
    }

    pub async fn definitions(&self) -> Result<Vec<String>> {
        let store = self.storage.root(&self.file, Access::Local).await?.direct.writer().await?;
        Ok(self.read(&*store).await?.0)
    }

    /// False if the file is no longer the one that `mode` names.
    async fn write(&self, root: &Root, text: PutPayload, mode: PutMode) -> Result<bool> {
        let store = root.direct.writer().await?;
        let path = self.file.path()?;
        if root.direct.directory().is_some() {
            // A power cut must find the old file or the new one, whole.
            let draft = self.folder.join(&format!("{DEFINITIONS}.new"))?;
            store.put(&draft.path()?, text).await?;
            root.make_durable(&draft).await?;
            store.rename(&draft.path()?, &path).await?;
            return root.make_durable(&self.file).await.map(|()| true);
        }
        let written = match store.put_opts(&path, text.clone(), mode.into()).await {
            Err(Error::NotImplemented { .. } | Error::NotSupported { .. }) => store.put(&path, text).await,
            other => other,
        };
        match written {
            Ok(_) => Ok(true),
            Err(Error::Precondition { .. } | Error::AlreadyExists { .. }) => Ok(false),
            Err(error) => Err(external(error)),
        }
    }

    /// Returns whether the file had such a definition.
    pub async fn apply(&self, change: Change<'_>) -> Result<bool> {
        let root = self.storage.writable_root(&self.file, Access::Local).await?;
        let store = root.direct.writer().await?;
        let cannot_write = format!("cannot write {}", self.file);
        let _locked = match root.direct.directory() {
            Some(directory) => {
                let locked = lock_folder(directory.join(&self.folder.key)).await;
                Some(locked.map_err(|error| external(error).context(&cannot_write))?)
            }
            None => None,
        };
        for _ in 0..ATTEMPTS {
            let (mut statements, mode) = self.read(&*store).await?;
            let found = statements.iter().position(|sql| change.concerns(sql));
            match (found, change.sql) {
                (None, None) => return Ok(false),
                (None, Some(sql)) => statements.push(sql.to_owned()),
                (Some(found), None) => drop(statements.remove(found)),
                (Some(found), Some(sql)) if change.may_exist || statements[found] == sql => {
                    statements[found] = sql.to_owned()
                }
                (Some(_), Some(_)) => refuse!(
                    "{} is defined in {} already, by another process or in a form that did not load: restart, or drop it",
                    change.name.join("."),
                    self.file
                ),
            }
            let written = self.write(&root, self.encode(&statements)?, mode).await;
            if written.map_err(|error| error.context(&cannot_write))? {
                return Ok(found.is_some());
            }
        }
        refuse!("{cannot_write}: other processes keep changing it")
    }
}
