//! The endpoint over real sockets, before a test origin.

mod access;
mod clients;
mod deployments;
mod fill_on_write;
mod forms;
mod fuzz;
mod limits;
mod origin_connections;
mod reads;
mod scripted;
mod updates;
mod uploads;
mod vendors;
mod wire;
mod writes;

use std::net::SocketAddr;

use lakecache::{Cache, Settings};
use lakecache_server::{Buckets, Endpoint, EndpointOptions, S3Service};
use lakecache_testkit::TestOrigin;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use wire::{Call, Reply};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const KEYS: (&str, &str) = ("client-key", "client-secret");

type Pairs<'a> = &'a [(&'a str, &'a str)];

/// A running endpoint, which stops when this is dropped. It trusts a version for an hour, so that
/// whatever a test sees change was invalidated and has not merely expired.
struct Node {
    address: SocketAddr,
    cache: Cache,
    stop: oneshot::Sender<()>,
    stopped: JoinHandle<()>,
}

fn buckets(origin_url: &str, settings: Pairs<'_>) -> (Cache, Buckets) {
    let defaults =
        [("datacache_mem_size", "128M"), ("metadata_ttl_seconds", "3600"), ("origin_timeout_seconds", "600")];
    let settings = defaults
        .iter()
        .chain(settings)
        .try_fold(Settings::default(), |all, (name, value)| all.with(name, value));
    let cache = Cache::new(settings.unwrap()).unwrap();
    let service = S3Service::with_keys(origin_url, "us-east-1", "origin-key", "origin-secret").unwrap();
    (cache.clone(), Buckets::new(cache, Some(service), Vec::new()).unwrap())
}

impl Node {
    async fn wait_for_status(&self, path: &str, status: u16) {
        for _ in 0..3000 {
            if self.get(path).await.status == status {
                return;
            }
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
        panic!("{path} never gave {status}");
    }

    async fn start(origin_url: &str, settings: Pairs<'_>, options: EndpointOptions) -> Self {
        let (cache, buckets) = buckets(origin_url, settings);
        let endpoint = Endpoint::bind(([127, 0, 0, 1], 0).into(), buckets, options).await.unwrap();
        let address = endpoint.local_addr();
        let (stop, stopping) = oneshot::channel();
        Self { address, cache, stop, stopped: tokio::spawn(endpoint.serve(async { _ = stopping.await })) }
    }

    fn call(&self, method: &str, target: &str) -> Call {
        Call::new(self.address, method, target)
    }

    async fn get(&self, target: &str) -> Reply {
        self.call("GET", target).send().await
    }
}

/// An origin with the bucket `lake`, and a node without client keys.
async fn start(settings: Pairs<'_>) -> (TestOrigin, Node) {
    start_with(settings, EndpointOptions::default()).await
}

async fn start_with(settings: Pairs<'_>, options: EndpointOptions) -> (TestOrigin, Node) {
    let origin = TestOrigin::start();
    origin.create_bucket("lake");
    let node = Node::start(&origin.url(), settings, options).await;
    (origin, node)
}
