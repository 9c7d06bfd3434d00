//! A caller's listing: it gets the retries and time-outs of a read, and checks the versions that it shows.

use std::sync::Arc;

use futures::stream::{self, BoxStream, ReadyChunks, StreamExt, TryStreamExt};

use super::{Context, folder_check};
use crate::origin::Backoff;
use crate::version::ObjectName;
use crate::versions::{MAX_LISTING_BYTES, Moment, SavedListing};
use crate::{Counter, Error, ErrorKind, ObjectInfo, Result};

/// As many entries as S3 sends in one reply.
pub(super) const PAGE_ENTRIES: usize = 1000;

/// A part of a listing, in the form that its caller wants: one entry, or a whole reply.
pub trait ListingItem: Clone + Send + Sync + 'static {
    /// Whether one item can take any number of requests. `origin_timeout_seconds` then does not apply to it.
    const SPANS_PAGES: bool = false;

    /// The key and the current version of each object that it shows.
    fn objects(&self) -> Vec<(Arc<str>, ObjectInfo)>;

    /// Roughly the memory that it takes.
    fn size(&self) -> usize;
}

impl ListingItem for (String, ObjectInfo) {
    fn objects(&self) -> Vec<(Arc<str>, ObjectInfo)> {
        vec![(self.0.as_str().into(), self.1.clone())]
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.0.len() + self.1.heap_bytes()
    }
}

type Items<T> = BoxStream<'static, Result<T>>;

/// Every object under `prefix`, from the origin's own listing.
pub(crate) fn list_objects(context: &Arc<Context>, prefix: &str) -> Items<(String, ObjectInfo)> {
    let origin = context.origin.clone();
    let owned_prefix = prefix.to_owned();
    list(context, prefix, String::new(), move |after| match after {
        None => Some(origin.list(&owned_prefix)),
        Some(after) => origin.list_after(&owned_prefix, after),
    })
}

/// `send` makes one attempt. After a failure it is given the last key that was delivered, if there is one,
/// and returns `None` if it cannot resume there.
pub(crate) fn list<T: ListingItem>(
    context: &Arc<Context>,
    prefix: &str,
    request: String,
    send: impl Fn(Option<&str>) -> Option<Items<T>> + Send + 'static,
) -> Items<T> {
    let saves = !context.path.settings.load().serve_stale_seconds().is_zero() && !context.has_own_rights;
    let listing = Listing {
        context: context.clone(),
        prefix: context.origin.name_of(prefix),
        request,
        send: Box::new(send),
        attempt: None,
        backoff: context.origin.backoff(),
        first_sent: None,
        last_key: None,
        has_delivered: false,
        failure: None,
        to_save: saves.then(|| (Vec::new(), 0)),
    };
    let batches = stream::try_unfold(Some(listing), async |listing| {
        let Some(mut listing) = listing else { return Ok(None) };
        Ok::<_, Error>(match listing.next_batch().await {
            Ok(batch) => batch.map(|batch| (batch, Some(listing))),
            Err(error) => Some((listing.saved_after(error)?, None)),
        })
    });
    batches.map_ok(|batch| stream::iter(batch).map(Ok)).try_flatten().boxed()
}

#[allow(clippy::type_complexity)]
struct Listing<T> {
    context: Arc<Context>,
    prefix: ObjectName,
    request: String,
    send: Box<dyn Fn(Option<&str>) -> Option<Items<T>> + Send>,
    /// The reply that is being read, and when it was asked for.
    attempt: Option<(ReadyChunks<Items<T>>, Moment)>,
    backoff: Backoff,
    first_sent: Option<Moment>,
    last_key: Option<Arc<str>>,
    has_delivered: bool,
    /// An error that came together with items, and is handled after them.
    failure: Option<Error>,
    /// The items so far and their size, while they are few enough to save for an outage.
    to_save: Option<(Vec<T>, usize)>,
}

impl<T: ListingItem> Listing<T> {
    async fn next_batch(&mut self) -> Result<Option<Vec<T>>> {
        if self.first_sent.is_none() {
            let freshness = self.context.begin_listing();
            folder_check::check_access_under(&self.context, &self.prefix, freshness);
            if self.saved().is_some() {
                self.backoff = self.context.origin.backoff().without_waiting_out_throttling();
            }
            self.send(Error::new(ErrorKind::Unsupported, "this store cannot be listed"))?;
        } else {
            self.context.client.resume();
        }
        loop {
            let error = match self.receive().await {
                Ok(batch) => return Ok(batch),
                Err(error) => error,
            };
            self.context.origin.retry_after(error.clone(), &mut self.backoff).await?;
            self.send(error)?;
        }
    }

    /// Starts an attempt, or fails with `error` if the listing cannot be resumed.
    fn send(&mut self, error: Error) -> Result<()> {
        let can_resume = !self.has_delivered || self.last_key.is_some();
        let sent = Moment::now();
        let items = can_resume.then(|| (self.send)(self.last_key.as_deref())).flatten().ok_or(error)?;
        self.context.count(Counter::OriginRequests, 1);
        self.first_sent.get_or_insert(sent);
        self.attempt = Some((items.ready_chunks(PAGE_ENTRIES), sent));
        Ok(())
    }

    async fn receive(&mut self) -> Result<Option<Vec<T>>> {
        if let Some(error) = self.failure.take() {
            return Err(error);
        }
        let Some((chunks, sent)) = &mut self.attempt else { return Ok(None) };
        let sent = *sent;
        let next = async { Ok(chunks.next().await) };
        let chunk = if T::SPANS_PAGES {
            next.await?
        } else {
            self.context.origin.with_timeout(&self.prefix.key, next).await?
        };
        self.context.client.mark_active();
        let Some(chunk) = chunk else {
            self.save();
            return Ok(None);
        };
        let mut batch = Vec::new();
        for item in chunk {
            match item {
                Ok(item) => batch.push(item),
                Err(error) if batch.is_empty() => return Err(error),
                Err(error) => {
                    self.failure = Some(error);
                    break;
                }
            }
        }
        self.record(&batch, sent);
        Ok(Some(batch))
    }

    /// Records the listed versions before the caller sees them, so that the caller never reads an older one.
    fn record(&mut self, batch: &[T], sent: Moment) {
        let path = &self.context.path;
        let store = &self.prefix.store;
        let objects: Vec<_> = batch.iter().flat_map(T::objects).collect();
        for (key, info) in &objects {
            let name = ObjectName { store: store.clone(), key: key.clone() };
            path.versions.invalidate_unless(&name, |ours| ours.is_same_version(info));
        }
        self.last_key = objects.last().map(|(key, _)| key.clone());
        self.has_delivered = true;
        self.backoff.reset();
        path.listings.add_page(store, sent, objects);
        if let Some((items, bytes)) = &mut self.to_save {
            items.extend_from_slice(batch);
            *bytes += batch.iter().map(T::size).sum::<usize>();
        }
        self.to_save.take_if(|(_, bytes)| *bytes > MAX_LISTING_BYTES);
    }

    fn save(&mut self) {
        if let Some(((items, bytes), sent)) = self.to_save.take().zip(self.first_sent) {
            let prefix = self.prefix.clone();
            let request = self.request.clone();
            let bytes = bytes + prefix.key.len() + request.len();
            self.context.path.listings.save(SavedListing {
                prefix,
                request,
                sent,
                items: Arc::new(items),
                bytes,
            });
        }
    }

    fn saved(&self) -> Option<Arc<Vec<T>>> {
        self.to_save.as_ref()?;
        let saved =
            self.context.path.listings.saved(&self.prefix, &self.request, self.context.outage_freshness())?;
        saved.downcast().ok()
    }

    /// The saved reply, if `error` is an outage and nothing was delivered yet.
    fn saved_after(&self, error: Error) -> Result<Vec<T>> {
        if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::NotFound) {
            self.context.path.listings.drop_saved(&self.prefix);
        }
        let is_outage = error.kind() == ErrorKind::Unavailable && !self.has_delivered;
        let saved = is_outage.then(|| self.saved()).flatten().ok_or(error)?;
        self.context.count(Counter::StaleReads, 1);
        Ok(saved.to_vec())
    }
}
