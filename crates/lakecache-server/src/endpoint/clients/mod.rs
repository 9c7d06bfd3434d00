//! The node's clients: their keys, rights and counters.
//!
//! They come from the environment's one key pair and from the file `clients_path`. Every request checks whether
//! that file has changed, so a removed key stops at once. While the file is malformed, the last good one holds.

mod file;
mod rights;

use std::collections::HashMap;
use std::io::Read;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use lakecache::{Error, ErrorKind, Result};
use parking_lot::Mutex;

use super::error::{Code, S3Result};
use crate::file_stamp::FileStamp;
use crate::s3::sigv4::SigningKey;
use crate::s3::{OriginIdentity, S3Service};
pub(super) use file::ClientConfig;
pub(super) use rights::Grants;

const MAX_FILE_BYTES: u64 = 8 << 20;
/// File timestamps are coarse, so two changes within this time may leave the same stamp.
const STAMP_RESOLUTION: Duration = Duration::from_millis(20);

pub(super) struct Client {
    pub config: ClientConfig,
    /// Signing keys for the scopes of recent valid signatures. Deriving one costs several signature checks.
    pub signing_keys: ArcSwap<Vec<Arc<SigningKey>>>,
    /// They stay with the client's name when its key or rights change.
    pub counters: Arc<ClientCounters>,
    /// Made at its first use.
    own_service: OnceLock<Result<S3Service>>,
}

impl Client {
    /// The origin with this client's own credentials, or `None` if it uses the node's.
    pub fn own_service(&self, node: &S3Service) -> Result<Option<&S3Service>> {
        let ClientConfig { name, identity, .. } = &self.config;
        if identity.is_the_node() {
            return Ok(None);
        }
        let service = self.own_service.get_or_init(|| node.as_client(name, identity.clone()));
        service.as_ref().map(Some).map_err(Error::clone)
    }
}

#[derive(Default)]
pub(super) struct ClientCounters {
    pub requests: AtomicU64,
    pub denied: AtomicU64,
    pub sent_bytes: AtomicU64,
}

impl ClientConfig {
    /// The client of the environment's key pair, which may do everything.
    pub fn unrestricted(access_key_id: String, secret: String) -> Self {
        let name = "default".to_owned();
        Self {
            name,
            access_key_id,
            secret,
            read: Grants::everything(),
            write: Grants::everything(),
            identity: OriginIdentity::default(),
        }
    }
}

pub(super) struct Clients {
    from_env: Option<ClientConfig>,
    path: Option<String>,
    loaded: ArcSwap<Loaded>,
    /// Held while the file is read.
    reading: Mutex<()>,
    have_had_own_credentials: AtomicBool,
}

#[derive(Clone, Default)]
struct Loaded {
    by_key: Arc<HashMap<String, Arc<Client>>>,
    stamp: FileStamp,
    /// When that stamp was first seen, until the file has been read again `STAMP_RESOLUTION` later.
    unconfirmed_since: Option<Instant>,
    error: Option<String>,
}

impl Clients {
    pub fn open(from_env: Option<ClientConfig>, path: Option<&str>) -> Result<Self> {
        let path = path.map(str::to_owned);
        let clients = Self {
            from_env,
            path,
            loaded: ArcSwap::default(),
            reading: Mutex::default(),
            have_had_own_credentials: false.into(),
        };
        let stamp = clients.path.as_ref().map(FileStamp::of).unwrap_or_default();
        let by_key =
            clients.read(&HashMap::new()).map_err(|error| Error::new(ErrorKind::InvalidSetting, error))?;
        let unconfirmed_since = Some(Instant::now());
        clients.loaded.store(Arc::new(Loaded {
            by_key: Arc::new(by_key),
            stamp,
            unconfirmed_since,
            error: None,
        }));
        Ok(clients)
    }

    pub fn find(&self, access_key_id: &str) -> S3Result<Arc<Client>> {
        self.refresh();
        let client = self.loaded.load().by_key.get(access_key_id).cloned();
        client.ok_or_else(|| {
            Code::InvalidAccessKeyId.because("the access key is not that of a client of this node")
        })
    }

    /// Whether any client has had a profile or a role since the node started.
    pub fn have_had_own_credentials(&self) -> bool {
        self.have_had_own_credentials.load(SeqCst)
    }

    pub fn all(&self) -> Vec<Arc<Client>> {
        self.refresh();
        self.loaded.load().by_key.values().cloned().collect()
    }

    /// Why the file's current contents were rejected, if they were.
    pub fn error(&self) -> Option<String> {
        self.loaded.load().error.clone()
    }

    /// Reads the file again if it has changed.
    pub fn refresh(&self) {
        let Some(path) = &self.path else { return };
        let is_current = |loaded: &Loaded, stamp| loaded.stamp == stamp && loaded.unconfirmed_since.is_none();
        if is_current(&self.loaded.load(), FileStamp::of(path)) {
            return;
        }
        let _reading = self.reading.lock();
        let old = self.loaded.load_full();
        let stamp = FileStamp::of(path);
        if is_current(&old, stamp) {
            return;
        }
        let unconfirmed_since = match old.stamp == stamp {
            true => old.unconfirmed_since.filter(|since| since.elapsed() < STAMP_RESOLUTION),
            false => Some(Instant::now()),
        };
        let mut new = Loaded { by_key: old.by_key.clone(), stamp, unconfirmed_since, error: None };
        match self.read(&old.by_key) {
            Ok(by_key) => new.by_key = Arc::new(by_key),
            Err(error) => new.error = Some(error),
        }
        match &new.error {
            None if old.stamp != stamp => {
                tracing::info!(path, clients = new.by_key.len(), "read the clients file")
            }
            Some(error) if new.error != old.error => {
                tracing::warn!(error, "keeping the clients as they were")
            }
            _ => {}
        }
        self.loaded.store(Arc::new(new));
    }

    /// The clients by access key. Those in `old` keep their state.
    fn read(&self, old: &HashMap<String, Arc<Client>>) -> Result<HashMap<String, Arc<Client>>, String> {
        let mut configs = match &self.path {
            Some(path) => file::parse(&read_file(path)?, self.from_env.as_ref())
                .map_err(|error| format!("clients_path {path}, {error}"))?,
            None => Vec::new(),
        };
        configs.extend(self.from_env.clone());
        self.have_had_own_credentials
            .fetch_or(configs.iter().any(|config| !config.identity.is_the_node()), SeqCst);
        let old_by_name: HashMap<_, _> = old.values().map(|client| (&client.config.name, client)).collect();
        let mut by_key = HashMap::new();
        for config in configs {
            let client = match old_by_name.get(&config.name) {
                Some(&old) if old.config == config => old.clone(),
                old => {
                    let counters = old.map(|old| old.counters.clone()).unwrap_or_default();
                    Arc::new(Client {
                        config,
                        signing_keys: ArcSwap::default(),
                        counters,
                        own_service: OnceLock::new(),
                    })
                }
            };
            by_key.insert(client.config.access_key_id.clone(), client);
        }
        Ok(by_key)
    }
}

fn read_file(path: &str) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read clients_path {path}: {error}"))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(format!("clients_path {path} is larger than {MAX_FILE_BYTES} bytes"));
    }
    Ok(bytes)
}
