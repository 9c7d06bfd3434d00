//! The session in which a worker runs a stage: the variables, options and rights of the client's own.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion_distributed::{
    BroadcastExec, DistributedExt, Worker, WorkerPlanRewriteEvent, WorkerPlanRewriteEventResponse,
    WorkerQueryContext,
};
use futures::future::BoxFuture;
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::Node;
use super::codec::Codec;
use super::failure::Failure;
use super::transport::Resolver;
use super::wrapper::{Role, Wrapper};
use crate::error::{describe, external, refuse};
use crate::scan::ScanContext;
use crate::storage::{Access, File, Location, Root};

const HEADER: HeaderName = HeaderName::from_static("lakecache-session");

/// The stores that a statement reads, and who asks.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Stores {
    is_remote: bool,
    /// For each root: its name in the cache, and the key of a file that the statement may read.
    roots: BTreeMap<String, (String, String)>,
}

impl Stores {
    pub fn of<'a>(files: impl Iterator<Item = &'a File>, access: Access) -> Self {
        let mut roots = BTreeMap::new();
        for File { root, location, .. } in files {
            roots
                .entry(location.root.clone())
                .or_insert_with(|| (root.cached.name().to_owned(), location.key.clone()));
        }
        Self { is_remote: access == Access::Remote, roots }
    }

    pub fn is_empty(&self) -> bool {
        self.roots.is_empty()
    }

    fn access(&self) -> Access {
        if self.is_remote { Access::Remote } else { Access::Local }
    }

    /// Opens them by this node's own flags and credentials, and under its own limits.
    pub async fn open(&self, node: &Node) -> Result<HashMap<String, Arc<Root>>> {
        let mut opened = HashMap::new();
        let unavailable = Failure::Unavailable(node.id());
        for (url, (name, key)) in &self.roots {
            let location = Location::new(url.clone(), key.clone())?;

            let root = node.storage.root(&location, self.access()).await;
            let root = root.map_err(|error| unavailable.because(describe(&error)))?;
            if root.cached.name() != name {
                return Err(
                    unavailable.because(format!("{url} is another store there, by --origin or --mount"))
                );
            }
            opened.insert(url.clone(), root);
        }
        Ok(opened)
    }
}

/// What a worker is told of the client's session.
#[derive(Serialize, Deserialize)]
struct Session {
    stores: Stores,
    variables: Vec<(String, String)>,
    /// DataFusion's, where they are not its defaults.
    options: Vec<(String, String)>,
}

pub(super) fn session_headers(state: &SessionState, stores: Stores) -> Result<HeaderMap> {
    let context = ScanContext::of(state)?;
    let variables = context.variables.applied_to(&context.storage.cache.settings()).list().into_iter();
    let variables =
        variables.filter(|setting| setting.per_read).map(|setting| (setting.name.to_owned(), setting.value));
    let options = state.config_options().entries().into_iter().zip(ConfigOptions::new().entries());
    let options = options
        .filter(|(own, default)| own.value != default.value)
        .filter_map(|(own, _)| Some((own.key, own.value?)));
    let session = Session { stores, variables: variables.collect(), options: options.collect() };
    let text = serde_json::to_string(&session).map_err(external)?;
    let value = HeaderValue::try_from(utf8_percent_encode(&text, NON_ALPHANUMERIC).to_string());
    Ok(HeaderMap::from_iter([(HEADER, value.map_err(external)?)]))
}

/// What the scans of a stage are decoded with.
pub(super) struct Scans {
    pub context: ScanContext,
    pub roots: HashMap<String, Arc<Root>>,
}

pub(super) fn new(node: Arc<Node>, base: SessionState) -> Worker {
    Worker::from_session_builder(move |query: WorkerQueryContext| {
        session(Arc::clone(&node), base.clone(), query)
    })
}

fn session(
    node: Arc<Node>,
    mut state: SessionState,
    WorkerQueryContext { mut builder, headers }: WorkerQueryContext,
) -> BoxFuture<'static, Result<SessionState>> {
    let mut config = builder.config().take().unwrap_or_default();
    Box::pin(async move {
        let Some(header) = headers.get(HEADER) else { refuse!("a stage came without its session") };
        let text: Vec<_> = percent_decode(header.as_bytes()).collect();
        let Session { stores, variables, options } = serde_json::from_slice(&text).map_err(external)?;
        let context = ScanContext::new(Arc::clone(&node.storage), stores.access());
        for (name, value) in &variables {
            context.variables.set(&node.storage.cache.settings(), name, Some(value))?;
        }
        for (name, value) in &options {
            config.options_mut().set(name, value)?;
        }
        config.set_extension(Arc::new(Scans { context, roots: stores.open(&node).await? }));
        config.set_distributed_user_codec(Codec(Arc::clone(&node)));
        config.set_distributed_channel_resolver(Resolver { node, starts: None });
        config.set_distributed_worker_plan_rewrite_handler(guard);
        *state.config_mut() = config;
        Ok(state)
    })
}

/// The engine replaces a shuffle or broadcast at a stage's top, so the guard goes under that.
fn guard(event: WorkerPlanRewriteEvent<'_>) -> Result<WorkerPlanRewriteEventResponse> {
    let plan = event.plan;
    Ok(WorkerPlanRewriteEventResponse::new(if plan.is::<RepartitionExec>() || plan.is::<BroadcastExec>() {
        let input = Wrapper::around(Arc::clone(plan.children()[0]), Role::Guard);
        plan.with_new_children(vec![input])?
    } else {
        Wrapper::around(plan, Role::Guard)
    }))
}
