//! Reads by key: each finds the object's version, and bypasses the cache where it must.

use std::ops::Range;
use std::sync::Arc;

use super::lookup::resolve_with;
use super::{Body, Context, Get, Object, Resolved, resolve};
use crate::fetch::Download;
use crate::versions::Freshness;
use crate::{Counter, ErrorKind, ObjectInfo, Result};

/// How often a read starts again because the object changed before its first byte was sent.
pub(super) const MAX_RESTARTS: u32 = 4;

/// One range of one version.
#[derive(Debug)]
pub struct Reply {
    /// The version that was read.
    pub object: Object,
    /// The bytes that the request selects in it.
    pub range: Range<u64>,
    /// Those bytes.
    pub body: Body,
}

pub(crate) async fn get(context: &Arc<Context>, key: &str, get: Get<'_>) -> Result<Reply> {
    if let Some(reason) = context.bypass(key) {
        return Box::pin(pass_through(context, key, &get, reason, None)).await;
    }
    let freshness = context.begin_read(key, (true, &get.range));
    let mut restarts = 0;
    loop {
        let Resolved { version, flights, download } =
            resolve_with(context, key, &get, true, freshness).await?;
        let object = Object::new(context.clone(), version, get.version_id);
        if let Some(reason) = object.bypass {
            return Box::pin(pass_through(context, key, &get, reason, download)).await;
        }
        let range = get.select(&object.version)?;
        match Body::started(&object, range.clone(), flights).await {
            Err(error) if error.kind() == ErrorKind::VersionChanged && restarts < MAX_RESTARTS => {
                restarts += 1
            }
            // The object keeps changing. A single direct request always returns one version.
            Err(error) if error.kind() == ErrorKind::VersionChanged => {
                return Box::pin(pass_through(context, key, &get, Counter::BypassChanging, None)).await;
            }
            body => {
                let in_scan = matches!(freshness, Freshness::Scan { .. }).then(|| context.client.clone());
                in_scan.iter().for_each(|client| client.mark_active());
                return Ok(Reply { object, range, body: body?.with_client(in_scan) });
            }
        }
    }
}

pub(crate) async fn head(context: &Arc<Context>, key: &str, get: Get<'_>) -> Result<Object> {
    let version = match context.bypass(key) {
        Some(_) => Box::pin(context.head_at_origin(&context.origin.name_of(key), get.version_id)).await?,
        None => resolve(context, key, &get, false).await?.version,
    };
    Ok(Object::new(context.clone(), version, get.version_id))
}

pub(crate) fn open_listed(context: &Arc<Context>, key: &str, info: ObjectInfo) -> Object {
    let mut object = Object::new(context.clone(), context.version_of(key, info), None);
    if object.bypass.is_none() && context.path.versions.note_opened(&object.version) {
        // A listing does not show that read access is back, so the read must go to the origin.
        object.bypass = Some(Counter::BypassRefused);
    }
    object
}

/// Bypasses the cache with a single reply of the origin: `open`, if that has all the bytes, or a new one.
pub(super) async fn open_direct(
    context: &Arc<Context>,
    key: &str,
    get: &Get<'_>,
    reason: Counter,
    open: Option<Box<Download>>,
) -> Result<(Object, Range<u64>, Download)> {
    context.count(reason, 1);
    let covers =
        |download: &Download| get.select(download.version()).is_ok_and(|range| download.covers(&range));
    let mut download = match open.filter(|download| covers(download)) {
        Some(download) => *download,
        None => {
            context.get_at_origin(&context.origin.name_of(key), get.version_id, get.range.clone()).await?
        }
    };
    let range = get.select(download.version())?;
    download.set_range(range.clone());
    let object = Object::new(context.clone(), download.version().clone(), get.version_id);
    Ok((object, range, download))
}

async fn pass_through(
    context: &Arc<Context>,
    key: &str,
    get: &Get<'_>,
    reason: Counter,
    open: Option<Box<Download>>,
) -> Result<Reply> {
    let (object, range, download) = open_direct(context, key, get, reason, open).await?;
    Ok(Reply { object, range, body: Body::direct(download, true) })
}
