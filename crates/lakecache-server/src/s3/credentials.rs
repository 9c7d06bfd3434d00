//! Keeps credentials for the origin fresh.
//!
//! They are renewed in the background well before they expire, so a request waits only for the first
//! ones, and a provider's brief outage costs nothing while the old ones last. They are also loaded again
//! when a profile's file changes, and when the origin rejects them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arc_swap::ArcSwapOption;
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use lakecache::{Error, ErrorKind, Result};

use crate::file_stamp::FileStamp;

/// Credentials are renewed this long before they expire, or half-way if they live less than twice that.
const RENEWAL_MARGIN: Duration = Duration::from_secs(300);
/// How often the provider is asked again when it gave no credentials.
const RECHECK: Duration = Duration::from_secs(60);
/// The least time between two calls of the provider.
const MIN_RELOAD_INTERVAL: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(super) struct CredentialCache {
    provider: SharedCredentialsProvider,
    /// The files that the provider may read.
    files: Vec<PathBuf>,
    current: ArcSwapOption<Loaded>,
    /// Held while the provider runs.
    loading: Arc<tokio::sync::Mutex<()>>,
}

/// Times are the wall clock's, which runs on while a laptop sleeps.
#[derive(Debug)]
struct Loaded {
    /// `Ok(None)`: the machine has none, and requests go unsigned.
    outcome: Result<Option<Credentials>>,
    stamps: Vec<FileStamp>,
    at: SystemTime,
    renew_at: Option<SystemTime>,
    expires_at: Option<SystemTime>,
}

impl Loaded {
    fn is_due(&self) -> bool {
        self.renew_at.is_some_and(|time| time <= SystemTime::now())
    }

    fn is_usable(&self) -> bool {
        self.expires_at.is_none_or(|time| SystemTime::now() < time)
    }
}

impl CredentialCache {
    pub fn new(provider: SharedCredentialsProvider, files: Vec<PathBuf>) -> Arc<Self> {
        Arc::new(Self { provider, files, current: ArcSwapOption::empty(), loading: Arc::default() })
    }

    pub async fn get(self: &Arc<Self>) -> Result<Option<Credentials>> {
        let stamps = self.stamps();
        let is_current = |loaded: &Loaded| loaded.is_usable() && loaded.stamps == stamps;
        if let Some(loaded) = self.current.load_full().filter(|loaded| is_current(loaded)) {
            if loaded.is_due()
                && let Ok(lock) = self.loading.clone().try_lock_owned()
            {
                let cache = self.clone();
                tokio::spawn(async move { (cache.load(Loaded::is_due).await, lock) });
            }
            return loaded.outcome.clone();
        }
        let _lock = self.loading.lock().await;
        self.load(|loaded| !is_current(loaded)).await
    }

    /// The credentials last loaded, without asking the provider.
    pub fn latest(&self) -> Option<Credentials> {
        self.current.load_full()?.outcome.clone().ok()?
    }

    fn stamps(&self) -> Vec<FileStamp> {
        self.files.iter().map(FileStamp::of).collect()
    }

    /// Asks the provider again, because the origin rejected the credentials.
    pub async fn renew(&self) {
        let _lock = self.loading.lock().await;
        let _ = self.load(|loaded| !loaded.at.elapsed().is_ok_and(|age| age < MIN_RELOAD_INTERVAL)).await;
    }

    /// Asks the provider, unless another task did while this one waited for the lock.
    async fn load(&self, still_needed: impl Fn(&Loaded) -> bool) -> Result<Option<Credentials>> {
        let old = self.current.load_full();
        if let Some(loaded) = old.as_ref().filter(|loaded| !still_needed(loaded)) {
            return loaded.outcome.clone();
        }
        let stamps = self.stamps();
        let answer = tokio::time::timeout(TIMEOUT, self.provider.provide_credentials()).await;
        let answer = answer.unwrap_or_else(|_| Err(CredentialsError::provider_timed_out(TIMEOUT)));
        let at = SystemTime::now();
        let never_had_any = old.as_ref().is_none_or(|old| matches!(old.outcome, Ok(None)));
        let loaded = match answer {
            Ok(credentials) => {
                let left = |expiry: SystemTime| expiry.duration_since(at).unwrap_or_default();
                let life = credentials.expiry().map(|expiry| left(expiry).max(MIN_RELOAD_INTERVAL));
                let renew_at = life.map(|life| at + life - RENEWAL_MARGIN.min(life / 2));
                Loaded {
                    outcome: Ok(Some(credentials)),
                    stamps,
                    at,
                    renew_at,
                    expires_at: life.map(|life| at + life),
                }
            }
            Err(CredentialsError::CredentialsNotLoaded(_)) if never_had_any => {
                if old.is_none() {
                    tracing::warn!("no AWS credentials were found, so only public buckets can be read");
                }
                Loaded { outcome: Ok(None), stamps, at, renew_at: Some(at + RECHECK), expires_at: None }
            }
            Err(error) => {
                let message = format!("cannot load credentials for the origin: {}", super::causes(&error));
                tracing::warn!("{message}");
                let (outcome, expires_at) = match old.filter(|old| old.is_usable()) {
                    Some(old) => (old.outcome.clone(), old.expires_at),
                    None => {
                        (Err(Error::new(ErrorKind::Unavailable, message)), Some(at + MIN_RELOAD_INTERVAL))
                    }
                };
                Loaded { outcome, stamps, at, renew_at: Some(at + 10 * MIN_RELOAD_INTERVAL), expires_at }
            }
        };
        let outcome = loaded.outcome.clone();
        self.current.store(Some(Arc::new(loaded)));
        outcome
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use aws_credential_types::credential_fn::provide_credentials_fn;
    use parking_lot::Mutex;

    use super::*;

    type Answer = Result<Credentials, CredentialsError>;

    fn lasting(id: &str, minutes: u64) -> Answer {
        Ok(Credentials::new(
            id,
            "s",
            None,
            Some(SystemTime::now() + Duration::from_secs(60 * minutes)),
            "test",
        ))
    }

    /// Panics if it is asked more often than it has answers.
    fn cache<const N: usize>(answers: [Answer; N]) -> Arc<CredentialCache> {
        let answers = Mutex::new(VecDeque::from(answers));
        let next = move || std::future::ready(answers.lock().pop_front().unwrap());
        CredentialCache::new(SharedCredentialsProvider::new(provide_credentials_fn(next)), Vec::new())
    }

    /// The key's id, as if `seconds` had passed since any renewal under way had ended.
    async fn id_after(cache: &Arc<CredentialCache>, seconds: u64) -> Result<Option<String>> {
        drop(cache.loading.lock().await);
        let earlier = |time| time - Duration::from_secs(seconds);
        let aged = |old: Arc<Loaded>| Loaded {
            outcome: old.outcome.clone(),
            stamps: Vec::new(),
            at: earlier(old.at),
            renew_at: old.renew_at.map(earlier),
            expires_at: old.expires_at.map(earlier),
        };
        cache.current.store(cache.current.load_full().map(aged).map(Arc::new));
        Ok(cache.get().await?.map(|credentials| credentials.access_key_id().to_owned()))
    }

    #[tokio::test]
    async fn renewal_comes_before_expiry_and_outlasts_a_fault() {
        let cache =
            cache([lasting("a", 60), Err(CredentialsError::provider_error("down")), lasting("b", 60)]);
        for (seconds, id) in [(0, "a"), (50 * 60, "a"), (6 * 60, "a"), (10, "a"), (0, "b")] {
            assert_eq!(id_after(&cache, seconds).await.unwrap().unwrap(), id);
        }
    }

    #[tokio::test]
    async fn lost_credentials_are_an_error_and_not_an_anonymous_request() {
        let cache = cache([lasting("a", 60), Err(CredentialsError::not_loaded("gone")), lasting("b", 60)]);
        id_after(&cache, 0).await.unwrap();
        assert!(id_after(&cache, 2 * 3600).await.unwrap_err().to_string().contains("gone"));
        assert_eq!(id_after(&cache, 1).await.unwrap().unwrap(), "b");
    }

    #[tokio::test]
    async fn a_machine_without_credentials_is_anonymous_until_it_gets_some() {
        let cache = cache([Err(CredentialsError::not_loaded("none")), lasting("a", 60)]);
        assert_eq!(id_after(&cache, 0).await.unwrap(), None);
        assert_eq!(id_after(&cache, 60).await.unwrap(), None);
        assert_eq!(id_after(&cache, 0).await.unwrap().unwrap(), "a");
    }
}
