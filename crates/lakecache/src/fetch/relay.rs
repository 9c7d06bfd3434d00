//! One reply for all the parts of a read, from an origin that ignores ranges.
//!
//! Such an origin sends the object from its start for each part, so traffic would be quadratic in its size.
//! A part that gets such a reply offers the unread rest here.
//! The next part waits for that instead of sending a request, and then passes it on.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::oneshot;

use super::reply::OpenReply;
use crate::host::Mutex;
use crate::tasks::Tasks;
use crate::version::VersionKey;

/// Each offer can keep a connection open.
const MAX_OFFERS: usize = 32;
/// How long a reply waits for the next part.
const OFFER_LIFETIME: Duration = Duration::from_secs(10);

/// A version, and the offset that a reply of it will have reached.
type Place = (VersionKey, u64);
pub(super) type Offer = oneshot::Receiver<OpenReply>;

#[derive(Default)]
pub(super) struct Relay(Arc<Mutex<BTreeMap<Place, Offer>>>);

impl Relay {
    /// The offer that has the least to skip before `offset`.
    pub(super) fn take(&self, version: VersionKey, offset: u64) -> Option<Offer> {
        let mut offers = self.0.lock();
        let nearest = *offers.range((version, 0)..=(version, offset)).next_back()?.0;
        offers.remove(&nearest)
    }

    pub(super) fn offer(&self, version: VersionKey, offset: u64) -> Option<Promise> {
        let place = (version, offset);
        let mut offers = self.0.lock();
        (offers.len() < MAX_OFFERS && !offers.contains_key(&place)).then(|| {
            let (sender, offer) = oneshot::channel();
            offers.insert(place, offer);
            Promise { sender, registration: Registration(Arc::downgrade(&self.0), place) }
        })
    }
}

/// If it is dropped unfulfilled, the next part sends a request of its own.
pub(super) struct Promise {
    sender: oneshot::Sender<OpenReply>,
    registration: Registration,
}

impl Promise {
    pub fn fulfil(self, rest: OpenReply, tasks: &Tasks) {
        let Self { sender, registration } = self;
        let _ = sender.send(rest);
        tasks.spawn_detached(async move {
            tokio::time::sleep(OFFER_LIFETIME).await;
            drop(registration);
        });
    }
}

/// Withdraws an offer that nobody has taken.
struct Registration(Weak<Mutex<BTreeMap<Place, Offer>>>, Place);

impl Drop for Registration {
    fn drop(&mut self) {
        let _offer = self.0.upgrade().and_then(|offers| offers.lock().remove(&self.1));
    }
}
