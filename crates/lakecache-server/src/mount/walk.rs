//! One listing in S3's order, from stores that list pages of keys and from those that list a folder.

use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use lakecache::{ObjectInfo, Result};

use super::keys;

/// An object, or a folder, which has no description and whose key ends with a slash.
#[derive(Debug)]
pub(super) struct Entry {
    pub key: String,
    pub info: Option<ObjectInfo>,
}

impl Entry {
    /// The key without a folder's slash.
    pub fn name(&self) -> &str {
        self.key.strip_suffix('/').filter(|_| self.info.is_none()).unwrap_or(&self.key)
    }
}

#[derive(Debug, Clone)]
pub(super) struct PageRequest {
    pub prefix: String,
    pub after: String,
    pub token: Option<String>,
    /// A store that cannot list recursively in order ignores this, and returns folders.
    pub recursive: bool,
}

impl PageRequest {
    /// Whether this key belongs in the listing, or is a folder that may contain such keys.
    pub fn wants(&self, key: &str) -> bool {
        let holds_after =
            key.ends_with('/') && self.after.starts_with(key) && (self.recursive || self.after != key);
        key.starts_with(&self.prefix) && (*key > *self.after || holds_after)
    }

    /// The prefix up to its last slash.
    pub fn folder(&self) -> &str {
        self.prefix.rfind('/').map_or("", |slash| &self.prefix[..=slash])
    }
}

/// Entries in any order, which may include unwanted ones. Later pages sort after them.
#[derive(Default)]
pub(super) struct Page {
    pub entries: Vec<Entry>,
    pub token: Option<String>,
}

#[async_trait]
pub(super) trait Lister: Send + Sync + 'static {
    async fn page(&self, request: &PageRequest) -> Result<Page>;
}

/// What is left to visit, with the next step last.
enum Step {
    Fetch(PageRequest),
    Give(Entry),
}

pub(super) fn walk(
    lister: Arc<dyn Lister>,
    prefix: String,
    after: String,
    recursive: bool,
) -> BoxStream<'static, Result<Entry>> {
    let steps = vec![Step::Fetch(PageRequest { prefix, after, token: None, recursive })];
    stream::try_unfold((lister, steps), |(lister, mut steps)| async move {
        loop {
            match steps.pop() {
                None => return Ok(None),
                Some(Step::Give(entry)) => return Ok(Some((entry, (lister, steps)))),
                Some(Step::Fetch(request)) => plan(&mut steps, lister.page(&request).await?, &request),
            }
        }
    })
    .boxed()
}

fn plan(steps: &mut Vec<Step>, mut page: Page, request: &PageRequest) {
    if page.token.is_some() {
        steps.push(Step::Fetch(PageRequest { token: page.token, ..request.clone() }));
    }
    page.entries.retain(|entry| request.wants(&entry.key) && keys::is_plain(entry.name()));
    page.entries.sort_unstable_by(|a, b| b.key.cmp(&a.key));
    for entry in page.entries {
        if entry.info.is_some() || (!request.recursive && entry.key != request.prefix) {
            steps.push(Step::Give(entry));
        } else if entry.key != request.prefix {
            steps.push(Step::Fetch(PageRequest { prefix: entry.key, token: None, ..request.clone() }));
        }
    }
}

/// The objects among `entries`, as an origin lists them.
pub(super) fn objects(
    entries: BoxStream<'static, Result<Entry>>,
) -> BoxStream<'static, Result<(String, ObjectInfo)>> {
    entries.try_filter_map(|entry| std::future::ready(Ok(entry.info.map(|info| (entry.key, info))))).boxed()
}
