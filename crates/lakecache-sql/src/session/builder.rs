//! Puts the cache into a DataFusion context.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionContext;
use lakecache::Cache;
use object_store::ObjectStore;
use tokio::runtime::Handle;

use super::{NodeState, Session, catalogs, define};
use crate::scan::{ScanContext, WriteAwarePlanner};
use crate::storage::{Access, Resolver, Storage};
use crate::table::{KINDS, TableFactory};
use crate::warehouse::Warehouse;

/// Names the stores that a [`Session`] reads. Local paths need no store.
#[must_use]
pub struct SessionBuilder {
    cache: Cache,
    stores: Vec<(String, Arc<dyn ObjectStore>)>,
    resolver: Option<Box<dyn Resolver>>,
    io: Option<Handle>,
}

impl SessionBuilder {
    pub(super) fn new(cache: Cache) -> Self {
        Self { cache, stores: Vec::new(), resolver: None, io: None }
    }

    /// Serves the locations under `url`, which is a scheme and a bucket such as `s3://lake`. Give the plain
    /// store, not a `CachedStore`. The URL is also the store's name in the cache.
    pub fn with_store(mut self, url: impl Into<String>, store: Arc<dyn ObjectStore>) -> Self {
        self.stores.push((url.into(), store));
        self
    }

    /// Lists folders on this runtime. If queries keep yours busy, give it and the cache
    /// ([`CacheBuilder::runtime`](lakecache::CacheBuilder::runtime)) a second one.
    pub fn with_io_runtime(mut self, runtime: Handle) -> Self {
        self.io = Some(runtime);
        self
    }

    #[cfg(feature = "program")]
    pub(crate) fn with_resolver(mut self, resolver: impl Resolver + 'static) -> Self {
        self.resolver = Some(Box::new(resolver));
        self
    }

    /// Makes `context`'s external tables from now on read through the cache. Its functions, rules, planner
    /// and existing tables stay. If the `warehouse` setting is set, the tables defined there are added.
    pub async fn attach(self, context: &SessionContext) -> Result<Session> {
        let session = self.attach_unopened(context).await?;
        catalogs::open_tables(&session, &session.context.state()).await;
        Ok(session)
    }

    /// The warehouse's tables are first looked at when a statement of the session names them.
    pub(crate) async fn attach_unopened(self, context: &SessionContext) -> Result<Session> {
        let storage = Arc::new(Storage::new(self.cache, self.stores, self.resolver, self.io)?);
        let old = context.state();
        let planner = WriteAwarePlanner(Arc::clone(old.query_planner()));
        let id = old.session_id().to_owned();
        let home = old.config_options().catalog.default_catalog.clone();
        let builder = SessionStateBuilder::new_from_existing(old).with_session_id(id);
        let mut state = builder.with_query_planner(Arc::new(planner)).build();
        for kind in KINDS {
            state.table_factories_mut().insert(kind.to_owned(), Arc::new(TableFactory));
        }
        let warehouse = Warehouse::new(&storage)?;
        let shared = NodeState {
            storage,
            warehouse,
            home,
            distributor: Default::default(),
            catalogs: Default::default(),
            defining: Default::default(),
            registering: Default::default(),
        };
        let scans = ScanContext::new(Arc::clone(&shared.storage), Access::Local);
        scans.clone().install(&mut state);
        *context.state_ref().write() = state;
        let session = Session::new(Arc::new(shared), context.clone(), scans);
        define::load_definitions(&session).await?;
        Ok(session)
    }
}

impl std::fmt::Debug for SessionBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let stores: Vec<_> = self.stores.iter().map(|(url, _)| url).collect();
        f.debug_struct("SessionBuilder").field("stores", &stores).finish_non_exhaustive()
    }
}
