//! What a coordinator asks of workers outside a query: one line of JSON each way, on a stream of its own.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io;
use std::sync::Arc;

use futures::future::join_all;
use lakecache_cluster::services::Provider;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::runtime::Handle;

use super::worker::Stores;
use super::{Node, service};
use crate::scan::ScanProfile;

const SERVICE: &str = "control";
const MAX_LINE_BYTES: u64 = 16 << 20;
/// How many of the scans that it ran a worker remembers.
const MAX_REMEMBERED_SCANS: usize = 4096;

#[derive(Serialize, Deserialize)]
enum Request {
    Counts(Vec<u64>),
    Open(Stores),
}

/// The counts of each scan that was asked for and is remembered.
type Response = HashMap<u64, Vec<u64>>;

/// The scans that a worker ran last. Fills go on after a query, so their counters are read only on request.
#[derive(Default)]
pub(super) struct RecentScans(Mutex<VecDeque<Arc<ScanProfile>>>);

impl RecentScans {
    pub fn add(&self, scan: Arc<ScanProfile>) {
        let mut scans = self.0.lock();
        scans.truncate(MAX_REMEMBERED_SCANS - 1);
        scans.push_front(scan);
    }

    fn counts(&self, ids: &[u64]) -> Response {
        let scans: Vec<_> = self.0.lock().iter().filter(|scan| ids.contains(&scan.id)).cloned().collect();
        scans.iter().map(|scan| (scan.id, scan.own_counts())).collect()
    }
}

async fn send(stream: &mut BufReader<DuplexStream>, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    stream.write_all(&line).await
}

async fn receive<T: DeserializeOwned>(stream: &mut BufReader<DuplexStream>) -> io::Result<T> {
    let mut line = Vec::new();
    stream.take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await?;
    Ok(serde_json::from_slice(&line)?)
}

pub(super) fn serve(node: &Arc<Node>, io: &Handle) {
    let mut streams = node.services.listen(&service(SERVICE));
    let node = Arc::clone(node);
    io.spawn(async move {
        while let Some(stream) = streams.recv().await {
            tokio::spawn(answer(Arc::clone(&node), BufReader::new(stream)));
        }
    });
}

async fn answer(node: Arc<Node>, mut stream: BufReader<DuplexStream>) -> io::Result<()> {
    let answer = match receive(&mut stream).await? {
        Request::Counts(ids) => {
            node.storage.cache.flush().await;
            node.recent_scans.counts(&ids)
        }
        Request::Open(stores) => {
            // Then the coordinator loads this node's stripes itself.
            if let Err(error) = stores.open(&node).await {
                tracing::debug!(%error, "cannot open a coordinator's stores");
            }
            Response::new()
        }
    };
    send(&mut stream, &answer).await?;
    // The coordinator closes the stream, so that the answer is not lost with the connection.
    stream.fill_buf().await.map(drop)
}

async fn ask(node: &Node, worker: Provider, request: &Request) -> io::Result<Response> {
    let mut stream = BufReader::new(node.services.connect(worker, &service(SERVICE)).await?);
    send(&mut stream, request).await?;
    receive(&mut stream).await
}

pub(super) async fn gather(node: &Node, scans: &[Arc<ScanProfile>]) {
    let wanted: BTreeSet<_> = scans.iter().flat_map(|scan| scan.workers()).collect();
    let request = &Request::Counts(scans.iter().map(|scan| scan.id).collect());
    let members = node.storage.cache.members().into_iter().filter(|member| wanted.contains(&member.id));
    let asks = members.map(|member| async move {
        let worker = Provider { id: member.id, address: member.address };
        let mut answer = ask(node, worker, request).await.unwrap_or_default();
        for scan in scans {
            if let Some(counts) = answer.remove(&scan.id) {
                scan.workers.lock().insert(worker.id, Some(counts));
            }
        }
    });
    join_all(asks.collect::<Vec<_>>()).await;
}

pub(super) async fn open_stores(node: &Node, stores: Stores) {
    if !stores.is_empty() {
        let request = Request::Open(stores);
        let asks: Vec<_> = node.workers().iter().map(|worker| ask(node, worker, &request)).collect();
        join_all(asks).await;
    }
}
