//! A cluster of one, two and four nodes, each with a rate-limited disk and link: its capacity and its hit throughput.
//!
//! The nodes are in one process, and speak the real protocol over loopback. The rates are low, so that the processor is no limit.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use lakecache::{Cache, Counter, Get, Settings, Store};
use lakecache_cluster::Cluster;
use rand::prelude::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::figures::{median, with_range};
use crate::model::{Link, ModelOrigin};

const OBJECT_BYTES: u64 = 256 << 10;
/// Each node's disk quota, in objects.
const DISK_OBJECTS: u64 = 512;
const READERS_PER_NODE: u64 = 16;
const SECRET: &str = "the secret of a benchmark";

#[derive(clap::Args)]
pub struct Args {
    /// The length of one measurement of throughput.
    #[arg(long, default_value_t = 2)]
    seconds: u64,
    /// How many there are for each size.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..))]
    rounds: u64,
    /// The rate of each disk, in MB/s.
    #[arg(long, default_value_t = 25.0)]
    disk_rate: f64,
    /// The rate at which each node sends to the others, in MB/s.
    #[arg(long, default_value_t = 40.0)]
    link_rate: f64,
}

struct Node {
    store: Store,
    disk: Arc<Link>,
    link: Arc<Link>,
    _cluster: Cluster,
    _relay: JoinSet<()>,
    _directory: tempfile::TempDir,
}

impl Node {
    /// Other nodes reach it at `relay`, which limits what it sends.
    async fn start(origin: &ModelOrigin, relay: TcpListener, seed: SocketAddr) -> Result<Self> {
        let directory = tempfile::tempdir()?;
        let address = TcpListener::bind("127.0.0.1:0").await?.local_addr()?;
        let settings = Settings::default()
            .with_directories([directory.path()])
            .with("datacache_disk_size", &(DISK_OBJECTS * OBJECT_BYTES).to_string())?
            .with("disable_storage_page_cache", "true")?
            .with("enable_datacache_io_adaptor", "false")?
            .with("enable_datacache_async_populate_mode", "false")?
            .with("enable_prefetch", "false")?
            .with("metadata_ttl_seconds", "3600")?
            .with("cluster_keep_copies", "false")?
            .with("cluster_listen", &address.to_string())?
            .with("cluster_advertise", &relay.local_addr()?.to_string())?
            .with("cluster_seeds", &seed.to_string())?;
        let disk = Arc::new(Link::default());
        let link = Arc::new(Link::default());
        let cache = Cache::builder(settings).disk_fault(disk.clone()).build()?;
        cache.ready().await;
        let mut tasks = JoinSet::new();
        tasks.spawn(relay_connections(relay, address, link.clone()));
        Ok(Self {
            store: cache.store("bench", Arc::new(origin.clone())),
            disk,
            link,
            _cluster: Cluster::join(&cache, SECRET).await?,
            _relay: tasks,
            _directory: directory,
        })
    }

    async fn read(&self, origin: &ModelOrigin, object: u64) -> Result<()> {
        let found = self.store.get(&object.to_string(), Get::default()).await?.body.bytes().await?;
        ensure!(origin.matches(object, &(0..OBJECT_BYTES), &found), "a read gave wrong bytes");
        Ok(())
    }
}

async fn relay_connections(listener: TcpListener, target: SocketAddr, link: Arc<Link>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        connections.spawn(relay(client, target, link.clone()));
    }
}

async fn relay(mut client: TcpStream, target: SocketAddr, link: Arc<Link>) -> std::io::Result<()> {
    let mut server = TcpStream::connect(target).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut requests, mut to_client) = client.split();
    let (mut replies, mut to_server) = server.split();
    let send_replies = async {
        let mut buffer = vec![0; OBJECT_BYTES as usize];
        while let length @ 1.. = replies.read(&mut buffer).await? {
            link.pass(length as u64).await;
            to_client.write_all(&buffer[..length]).await?;
        }
        Ok(())
    };
    tokio::select! {
        sent = tokio::io::copy(&mut requests, &mut to_server) => sent.map(drop),
        sent = send_replies => sent,
    }
}

pub async fn run(args: Args) -> Result<()> {
    println!("| Nodes | Capacity, MB | Of linear | Hits, MB/s | Of linear |\n|---|---|---|---|---|");
    let mut of_one_node = None;
    for count in [1, 2, 4] {
        let origin = ModelOrigin::new(count * DISK_OBJECTS * 3 / 2, OBJECT_BYTES);
        let nodes = start_cluster(&origin, count).await?;
        let rates = hit_rates(&args, &nodes, &origin).await?;
        let capacity = capacity(&nodes, &origin).await?;
        let rate = median(rates.clone());
        let (first_capacity, first_rate) = *of_one_node.get_or_insert((capacity, rate));
        println!(
            "| {count} | {capacity:.0} | {:.2} | {} | {:.2} |",
            capacity / first_capacity / count as f64,
            with_range(&rates, 1),
            rate / first_rate / count as f64
        );
    }
    Ok(())
}

async fn start_cluster(origin: &ModelOrigin, count: u64) -> Result<Vec<Node>> {
    let mut nodes = Vec::new();
    let mut seed = None;
    for _ in 0..count {
        let relay = TcpListener::bind("127.0.0.1:0").await?;
        let seed = *seed.get_or_insert(relay.local_addr()?);
        nodes.push(Node::start(origin, relay, seed).await?);
    }
    let started = Instant::now();
    let sees_all = |node: &Node| node.store.cache().members().len() == nodes.len();
    while !nodes.iter().all(sees_all) {
        ensure!(started.elapsed() < Duration::from_secs(30), "the nodes did not find each other");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(nodes)
}

/// Reads the first `objects` in order, through the nodes in turn, and returns the bytes that the origin sent.
async fn read_all(nodes: &[Node], origin: &ModelOrigin, objects: u64) -> Result<u64> {
    let before = origin_bytes(nodes);
    let reads = (0..objects).zip(nodes.iter().cycle()).map(|(object, node)| node.read(origin, object));
    stream::iter(reads).buffered(4).try_collect::<()>().await?;
    Ok(origin_bytes(nodes) - before)
}

fn origin_bytes(nodes: &[Node]) -> u64 {
    nodes.iter().map(|node| node.store.cache().stats()[Counter::OriginBytes]).sum()
}

/// The MB a second of random reads through all nodes, of data that fills three quarters of the disks.
async fn hit_rates(args: &Args, nodes: &[Node], origin: &ModelOrigin) -> Result<Vec<f64>> {
    let objects = origin.objects / 2;
    read_all(nodes, origin, objects).await?;
    let fetched = origin_bytes(nodes);
    for node in nodes {
        node.disk.limit(Duration::from_millis(1), args.disk_rate);
        node.link.limit(Duration::ZERO, args.link_rate);
    }
    let mut rates = Vec::new();
    for round in 0..args.rounds {
        let started = Instant::now();
        let seeds = 0..READERS_PER_NODE * nodes.len() as u64;
        let readers = seeds.zip(nodes.iter().cycle()).map(|(seed, node)| async move {
            let mut random = SmallRng::seed_from_u64(round << 32 | seed);
            let mut bytes = 0;
            loop {
                node.read(origin, random.random_range(0..objects)).await?;
                if started.elapsed().as_secs() >= args.seconds {
                    return anyhow::Ok(bytes);
                }
                bytes += OBJECT_BYTES;
            }
        });
        rates.push(try_join_all(readers).await?.iter().sum::<u64>() as f64 / 1e6 / args.seconds as f64);
    }
    ensure!(origin_bytes(nodes) == fetched, "some reads were not hits");
    for node in nodes {
        node.disk.lift_limit();
        node.link.lift_limit();
    }
    Ok(rates)
}

/// The MB that hit in a loop over one and a half times the size of the disks.
async fn capacity(nodes: &[Node], origin: &ModelOrigin) -> Result<f64> {
    read_all(nodes, origin, origin.objects).await?;
    let missed = read_all(nodes, origin, origin.objects).await?;
    Ok((origin.objects * OBJECT_BYTES - missed) as f64 / 1e6)
}
