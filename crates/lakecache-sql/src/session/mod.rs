//! Runs statements: DataFusion's, and those of the cache.

mod analyze;
mod builder;
mod cache_select;
mod cached_tables;
mod catalog_schema;
mod catalogs;
mod client;
mod define;
mod distribute;
mod explain;
mod folding;
mod information_schema;
mod native;
mod output;
mod planner;
mod profile;
mod query;
mod set;
mod show;
mod system;
mod time_travel;
mod types;
mod view;

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};

use datafusion::common::ResolvedTableReference;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;
use futures::FutureExt;
use lakecache::{Cache, ErrorKind};
use parking_lot::{Mutex, RwLock};

pub use builder::SessionBuilder;
#[cfg(feature = "program")]
pub(crate) use client::{MAX_PACKET_BYTES, SERVER_VERSION};
pub use output::Output;
#[cfg(feature = "program")]
pub(crate) use query::result_columns;

use crate::catalog::Catalog;
use crate::cluster::{Distributor, WorkerLost};
use crate::error::{cache_error_kind, from_panic, refuse};
use crate::scan::ScanContext;
use crate::statement::{Name, Statement};
use crate::storage::{Access, Storage};
use crate::warehouse::Warehouse;

/// How often a statement is run again after it lost a worker.
const MAX_RERUNS: usize = 3;

/// What the sessions of one node have in common, beside DataFusion's catalogs.
struct NodeState {
    storage: Arc<Storage>,
    warehouse: Option<Warehouse>,
    /// The catalog in which tables are defined.
    home: String,
    distributor: OnceLock<Arc<dyn Distributor>>,
    catalogs: RwLock<BTreeMap<String, Arc<Catalog>>>,
    /// Held while a definition changes.
    defining: tokio::sync::Mutex<()>,
    /// Held while a table is replaced in one of DataFusion's catalogs.
    registering: Mutex<()>,
}

/// A DataFusion context with the cache inside, its variables, and the profile of its last query.
pub struct Session {
    shared: Arc<NodeState>,
    context: SessionContext,
    scans: ScanContext,
    client: Mutex<client::Client>,
    last_query: Mutex<Option<Arc<profile::QueryProfile>>>,
}

impl Session {
    /// Begins a session on `cache`.
    pub fn builder(cache: Cache) -> SessionBuilder {
        SessionBuilder::new(cache)
    }

    fn new(shared: Arc<NodeState>, context: SessionContext, scans: ScanContext) -> Self {
        Self { shared, context, scans, client: Mutex::default(), last_query: Mutex::default() }
    }

    /// Another session on the same tables. Its variables start from the node's settings.
    #[must_use]
    pub fn fork(&self) -> Self {
        self.fork_as(Access::Local)
    }

    fn fork_as(&self, access: Access) -> Self {
        let scans = ScanContext::new(Arc::clone(&self.shared.storage), access);
        let mut state = self.context.state();
        scans.clone().install(&mut state);
        Self::new(Arc::clone(&self.shared), SessionContext::new_with_state(state), scans)
    }

    #[cfg(feature = "program")]
    pub(crate) fn fork_for_client(&self, connection: u32, user: &str) -> Self {
        let session = self.fork_as(Access::Remote);
        *session.client.lock() = client::Client::new(connection, user);
        session
    }

    /// For this session and all that share its tables.
    #[cfg(feature = "program")]
    pub(crate) fn distribute_with(&self, distributor: Arc<dyn Distributor>) {
        self.shared.distributor.get_or_init(|| distributor);
    }

    #[cfg(feature = "program")]
    pub(crate) async fn use_database(&self, name: &Name) -> Result<Output> {
        catalogs::use_database(self, name).await
    }

    /// The context that the session runs in.
    pub fn context(&self) -> &SessionContext {
        &self.context
    }

    /// Runs one statement. As in MySQL, double quotes make strings, backticks quote names, and names ignore case.
    pub async fn sql(&self, sql: &str) -> Result<Output> {
        self.run(&Statement::parse(sql)?, sql).await
    }

    pub(crate) async fn run(&self, statement: &Statement, sql: &str) -> Result<Output> {
        let attempt = || AssertUnwindSafe(self.attempt(statement, sql).boxed()).catch_unwind();
        let mut has_relisted = false;
        let mut reruns = 0;
        loop {
            match attempt().await.map_err(from_panic)? {
                // A file has changed since it was listed. No row has left yet.
                Err(error)
                    if !has_relisted
                        && matches!(
                            cache_error_kind(&error),
                            Some(ErrorKind::VersionChanged | ErrorKind::NotFound)
                        ) =>
                {
                    self.shared.storage.listings.clear();
                    has_relisted = true;
                }
                Err(error) if reruns < MAX_RERUNS && WorkerLost::caused(&error) => reruns += 1,
                other => return other,
            }
        }
    }

    async fn attempt(&self, statement: &Statement, sql: &str) -> Result<Output> {
        match statement {
            Statement::Engine(parsed) => query::run(self, parsed, sql).boxed().await,
            &Statement::Explain { analyze, verbose, tree, ref statement } => {
                explain::run(self, statement, sql, explain::Style { analyze, verbose, tree }).boxed().await
            }
            Statement::CacheSelect { query, pin, verbose } => {
                cache_select::run(self, query, *pin, *verbose).boxed().await
            }
            Statement::Create(create) => define::create(self, create, sql).boxed().await,
            Statement::Drop { kind, name, if_exists } => {
                define::drop_object(self, *kind, name, *if_exists).boxed().await
            }
            Statement::Analyze(name) => analyze::run(self, name, sql).boxed().await,
            Statement::Refresh(name) => catalogs::refresh(self, name).boxed().await,
            Statement::Uncache(name) => cached_tables::uncache(self, name).boxed().await,
            Statement::Use(name) => catalogs::use_database(self, name).boxed().await,
            Statement::UseCatalog(name) => catalogs::use_catalog(self, name),
            Statement::Set(assignments) => set::run(self, assignments).boxed().await,
            Statement::UpdateConfig { name, value, node } => {
                system::update_config(self, name, value, *node).boxed().await
            }
            Statement::Show { what, filter } => show::run(self, what, filter.as_ref()).boxed().await,
            Statement::Transaction(step) => client::transaction(self, *step),
            Statement::Kill { .. } => refuse!("KILL works on the MySQL server's connections only"),
        }
    }

    fn cache(&self) -> &Cache {
        &self.shared.storage.cache
    }

    /// A copy of the context's state for one statement, in which its scans record themselves.
    fn statement_state(&self, is_select: bool) -> SessionState {
        let mut state = self.context.state();
        crate::dialect::register_kernels(&mut state);
        ScanContext {
            is_select,
            statement: Some(Arc::default()),
            scans: Some(Arc::default()),
            ..self.scans.clone()
        }
        .install(&mut state);
        state
    }

    /// The current catalog and database.
    pub(crate) fn scope(&self) -> (String, String) {
        let state = self.context.state_ref();
        let state = state.read();
        let options = &state.config_options().catalog;
        (options.default_catalog.clone(), options.default_schema.clone())
    }

    fn database_name(&self, name: &Name) -> Result<(String, String)> {
        match name.as_slice() {
            [database] => Ok((self.scope().0, database.clone())),
            [catalog, database] => Ok((catalog.clone(), database.clone())),
            _ => refuse!("{} is no name of a database: write [catalog.]database", name.join(".")),
        }
    }

    fn table_name(&self, name: &Name) -> Result<ResolvedTableReference> {
        let ((catalog, database), table) = match name.as_slice() {
            [table] => (self.scope(), table),
            [database @ .., table] if database.len() <= 2 => (self.database_name(&database.to_vec())?, table),
            _ => refuse!("{} is no name of a table: write [[catalog.]database.]table", name.join(".")),
        };
        Ok(ResolvedTableReference {
            catalog: catalog.into(),
            schema: database.into(),
            table: table.as_str().into(),
        })
    }
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Session").field("scope", &self.scope()).finish_non_exhaustive()
    }
}
