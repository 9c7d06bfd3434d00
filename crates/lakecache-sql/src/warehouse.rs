//! The warehouse's file of definitions: plain DDL, one statement for each catalog, database, table and view.
//!
//! A change reads the file afresh and writes it conditionally, where the store can, so that it drops neither
//! another process's definitions nor a statement that we cannot parse.

use std::sync::Arc;

use datafusion::error::Result;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};

use crate::error::{external, refuse};
use crate::statement::{Kind, Name, Script, Statement};
use crate::storage::{Access, DEFINITIONS, Location, Storage, cannot_read};

const HEADER: &str = "-- The definitions of this warehouse. lakecache-sql reads them when it starts.\n";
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
        Ok((Script::new(text).statements().map(String::from).collect(), PutMode::Update(version)))
    }

    pub async fn definitions(&self) -> Result<Vec<String>> {
        let store = self.storage.root(&self.file, Access::Local).await?.direct.writer().await?;
        Ok(self.read(&*store).await?.0)
    }

    /// Returns whether the file had such a definition.
    pub async fn apply(&self, change: Change<'_>) -> Result<bool> {
        let store = self.storage.writable_root(&self.file, Access::Local).await?.direct.writer().await?;
        let path = self.file.path()?;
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
            let text: String = statements.iter().flat_map(|sql| [sql, ";\n"]).collect();
            let text = object_store::PutPayload::from(format!("{HEADER}{text}"));
            let written = match store.put_opts(&path, text.clone(), mode.into()).await {
                Err(Error::NotImplemented { .. } | Error::NotSupported { .. }) => {
                    store.put(&path, text).await
                }
                other => other,
            };
            match written {
                Ok(_) => return Ok(found.is_some()),
                Err(Error::Precondition { .. } | Error::AlreadyExists { .. }) => {}
                Err(error) => return Err(external(error).context(format!("cannot write {}", self.file))),
            }
        }
        refuse!("cannot write {}: other processes keep changing it", self.file)
    }
}
