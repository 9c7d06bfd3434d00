//! Checks the cached files of one folder together, so that a scan does not wait a round trip for each.
//!
//! A listing that was sent during the scan is the check, whether the client sent it or we did.
//! Where no listing can serve, the HEADs of the files that will probably be read next are sent ahead.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::{StreamExt, TryStreamExt};
use tokio::time::Instant;

use super::listing::PAGE_ENTRIES;
use super::{Context, check};
use crate::version::ObjectName;
use crate::versions::{FAULT_PERIOD, Freshness, Listed, Page, Pending, REFUSAL_PERIOD, Validity};
use crate::{Counter, ErrorKind};

/// A folder with more pages than this is checked by HEADs.
const MAX_PAGES: u32 = 10;

/// How many HEADs are sent ahead of a read.
const HEADS_AHEAD: usize = 32;

/// A read waits for our listing for this many times the origin's latency, and at least the minimum.
const LISTING_WAIT_FACTOR: u32 = 8;
const MIN_LISTING_WAIT: Duration = Duration::from_millis(100);

/// Tries to confirm the cached version of a file without a check of its own. It may wait for a round trip.
pub(super) async fn confirm(context: &Arc<Context>, name: &ObjectName, freshness: Freshness) {
    let Freshness::Scan { since, .. } = freshness else { return };
    let path = &context.path;
    path.folders.lock().note_check_needed(name, since);
    if !path.folders.lock().folder_of(name).trusts_listings() {
        return send_heads_ahead(context, name, None, freshness);
    }
    let mut page = fresh_page(context, name, freshness);
    let is_page_young =
        page.as_ref().is_some_and(|page| freshness.judge(page.sent, Instant::now()) == Validity::Fresh);
    let listing = if is_page_young { None } else { list_if_it_pays(context, name, freshness) };
    if page.is_none() && listing.is_none() {
        return send_heads_ahead(context, name, None, freshness);
    }

    // The access check runs beside the listing. If it is of this very file, it is that file's check too.
    let Some(access) = check_access(context, name, freshness) else { return };
    let is_allowed = *access.outcome.wait().await;
    let found = path.versions.get(&name.store, &name.key, None, freshness);
    if !is_allowed || found.is_some_and(|found| found.validity.is_fresh()) {
        return;
    }
    if let Some(listing) = listing.filter(|_| page.is_none()) {
        let limit = (context.origin.expected_latency() * LISTING_WAIT_FACTOR).max(MIN_LISTING_WAIT);
        let _ = tokio::time::timeout(limit, listing.outcome.wait()).await;
        page = fresh_page(context, name, freshness);
    }
    if let Some(page) = page
        && confirm_from(context, name, &page, &access) == Listed::HeadersUnknown
    {
        send_heads_ahead(context, name, Some(&page), freshness);
    }
}

/// Renews a file's check in the background, by listing. False if it needs a HEAD of its own.
pub(super) fn renew(context: &Arc<Context>, name: &ObjectName, freshness: Freshness) -> bool {
    let Freshness::Scan { since, .. } = freshness else { return false };
    context.path.folders.lock().note_check_needed(name, since);
    let Some(page) = context.path.listings.page_with(&name.store, &name.key) else { return false };
    let is_page_young = freshness.judge(page.sent, Instant::now()) == Validity::Fresh;
    let has_listing = is_page_young || list_if_it_pays(context, name, freshness).is_some();
    // The file is confirmed from the new listing once its present check has expired.
    has_listing && check_access(context, name, freshness).is_some()
}

/// A client is about to list `prefix`. The access checks that its scan will need can run meanwhile.
pub(super) fn check_access_under(context: &Arc<Context>, prefix: &ObjectName, freshness: Freshness) {
    if matches!(freshness, Freshness::Scan { .. }) {
        let files = context.path.folders.lock().files_to_check_access(prefix);
        files.iter().for_each(|file| drop(check_access(context, file, freshness)));
    }
}

fn fresh_page(context: &Context, name: &ObjectName, freshness: Freshness) -> Option<Arc<Page>> {
    let page = context.path.listings.page_with(&name.store, &name.key)?;
    freshness.judge(page.sent, Instant::now()).is_fresh().then_some(page)
}

fn confirm_from(context: &Context, name: &ObjectName, page: &Page, access: &Pending) -> Listed {
    let path = &context.path;
    let trusts_listings = path.folders.lock().folder_of(name).trusts_listings();
    let Some(info) = page.get(&name.key).filter(|_| trusts_listings) else { return Listed::NotConfirmed };
    let listed = path.versions.confirm_listed(name, info, page.sent, access.sent);
    if listed == Listed::Confirmed {
        path.folders.lock().folder_of(name).note_listing_used();
    }
    listed
}

/// The access check to rely on. If one is due, it is sent for this file.
fn check_access(context: &Arc<Context>, name: &ObjectName, freshness: Freshness) -> Option<Pending> {
    let plan = context.path.folders.lock().folder_of(name).plan_access_check(freshness);
    if let Some(access) = plan.to_send {
        let answer = check::sent_after(context, name, access.sent);
        let outcome = FailsIfDropped(access);
        context.path.tasks.spawn(async move { outcome.set(matches!(answer.wait().await, Some(Ok(_)))) });
    }
    plan.usable
}

/// The listing of our own to rely on. If one is due, it is sent.
fn list_if_it_pays(context: &Arc<Context>, name: &ObjectName, freshness: Freshness) -> Option<Pending> {
    let plan = context.path.folders.lock().folder_of(name).plan_listing(freshness);
    if let Some(listing) = &plan.to_send {
        context.path.tasks.spawn(list_folder(context.clone(), name.clone(), listing.clone(), 1));
    }
    plan.usable.filter(|usable| !usable.outcome.initialized()).or(plan.to_send)
}

/// Lists the table folder of `file`, with one attempt, for `min_pages` or as many as files have needed a check.
/// If that does not reach the file, the folder is not listed again for a while.
pub(super) fn list_folder(
    context: Arc<Context>,
    file: ObjectName,
    listing: Pending,
    min_pages: u32,
) -> impl Future<Output = ()> {
    let sent = listing.sent;
    let outcome = FailsIfDropped(listing);
    async move {
        let path = &context.path;
        let folder = file.table_folder();
        let mut pages = context.origin.list(&folder.key).try_chunks(PAGE_ENTRIES);
        let mut has_file = false;
        for number in 1..=MAX_PAGES {
            context.count(Counter::OriginRequests, 1);
            let page = async { pages.next().await.transpose().map_err(|failure| failure.1) };
            let page = match context.origin.with_timeout(&folder.key, page).await {
                Ok(page) => page.unwrap_or_default(),
                Err(error) => {
                    tracing::debug!(%folder, %error, "cannot list the folder, so each of its files is checked alone");
                    let period =
                        if error.kind() == ErrorKind::Unavailable { FAULT_PERIOD } else { REFUSAL_PERIOD };
                    return path.folders.lock().folder_of(&file).stop_listing(period);
                }
            };
            has_file |= page.iter().any(|(key, _)| **key == *file.key);
            let is_last = page.len() < PAGE_ENTRIES;
            path.listings.add_page(
                &file.store,
                sent,
                page.into_iter().map(|(key, info)| (key.into(), info)).collect(),
            );
            outcome.set(true);
            if is_last {
                return;
            }
            let is_enough = || path.folders.lock().folder_of(&file).files_in_scan().max(min_pages) <= number;
            if is_enough() {
                // A scan that goes on needs another file within a round trip or two.
                tokio::time::sleep(context.origin.expected_latency() * 2).await;
            }
            match (is_enough(), has_file) {
                (true, true) => return,
                (true, false) => return path.folders.lock().folder_of(&file).stop_listing(FAULT_PERIOD),
                (false, _) => {}
            }
        }
        path.folders.lock().folder_of(&file).stop_listing(REFUSAL_PERIOD);
    }
}

/// Checks the cached files that follow this one: in `page`, or else as they did in the last scan.
fn send_heads_ahead(context: &Arc<Context>, name: &ObjectName, page: Option<&Page>, freshness: Freshness) {
    let path = &context.path;
    let mut folders = path.folders.lock();
    let count = (folders.folder_of(name).files_in_scan() as usize * 4).saturating_sub(4).min(HEADS_AHEAD);
    let keys = match page {
        Some(page) => {
            page.starting_at(&name.key).iter().skip(1).take(count).map(|(key, _)| key.clone()).collect()
        }
        None => folders.successors(name, count),
    };
    drop(folders);
    for key in keys {
        let next = ObjectName { store: name.store.clone(), key };
        path.versions.load_from_disk(&next, freshness);
        let found = path.versions.get(&next.store, &next.key, None, freshness);
        if found
            .is_some_and(|found| !found.validity.is_fresh() && (page.is_none() || !found.are_headers_known))
        {
            check::in_background(context, &next, None);
        }
    }
}

/// So that no reader waits for ever if the task is dropped.
struct FailsIfDropped(Pending);

impl FailsIfDropped {
    fn set(&self, succeeded: bool) {
        let _ = self.0.outcome.set(succeeded);
    }
}

impl Drop for FailsIfDropped {
    fn drop(&mut self) {
        self.set(false);
    }
}
