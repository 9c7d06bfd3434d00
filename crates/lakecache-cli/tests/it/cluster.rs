//! Clusters of real processes.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use bytes::Bytes;
use lakecache_testkit::random_bytes;
use rustix::process::Signal;

use crate::node::{Node, Site, eventually, exchange, fails, succeeds};

const SECRET: &str = "a secret that the nodes share";
const OBJECTS: usize = 48;
const SIZE: usize = 300_000;

/// Time-outs are long, so that a busy machine does not look like a dead peer. Prefetch is off, since how far
/// it gets ahead of a reader depends on the load.
const FLAGS: &str = "--set cluster_listen=127.0.0.1:0 --set cluster_timeout_seconds=120 --set metadata_ttl_seconds=3600 \
    --set enable_datacache_async_populate_mode=false --set enable_datacache_io_adaptor=false --set enable_prefetch=false";

struct Lake {
    site: Site,
    objects: Vec<(String, Bytes)>,
    seed: String,
    flags: String,
}

impl Lake {
    fn new(flags: &str) -> Self {
        let objects: Vec<_> =
            (0..OBJECTS).map(|index| (format!("t/{index}"), random_bytes(index as u64, SIZE))).collect();
        let site = Site::new();
        objects.iter().for_each(|(key, data)| _ = site.origin.put(&format!("lake/{key}"), data.clone()));
        Self { site, objects, seed: String::new(), flags: flags.to_owned() }
    }

    fn start(&mut self, directory: usize, secret: &str, flags: &str) -> Node {
        let flags = format!(
            "{FLAGS} --cache-dir {directory} --set cluster_seeds={} {} {flags}",
            self.seed, self.flags
        );
        let mut node = Node::start(self.site.serve(&flags).env("LAKECACHE_CLUSTER_SECRET", secret));
        if self.seed.is_empty() {
            let address = node.logged("joined the cluster")["address"].clone();
            self.seed = address.as_str().unwrap().replace("127.0.0.1", "localhost");
        }
        node
    }

    fn nodes(&mut self, directories: std::ops::Range<usize>) -> Vec<Node> {
        directories.map(|directory| self.start(directory, SECRET, "")).collect()
    }

    fn cluster(flags: &str) -> (Self, Vec<Node>) {
        let mut lake = Self::new(flags);
        let nodes = lake.nodes(0..3);
        agree(&nodes, 3);
        (lake, nodes)
    }

    /// The share of the objects that the origin sent while `work` ran.
    fn origin_share(&self, work: impl FnOnce()) -> f64 {
        let before = self.site.origin.bytes_sent();
        work();
        (self.site.origin.bytes_sent() - before) as f64
            / self.objects.iter().map(|(_, data)| data.len()).sum::<usize>() as f64
    }

    fn read_all(&self, node: &Node) -> f64 {
        self.origin_share(|| {
            self.objects.iter().for_each(|(key, data)| assert!(node.read(key) == *data, "{key}"))
        })
    }
}

fn agree<'a>(nodes: impl IntoIterator<Item = &'a Node>, count: u64) {
    nodes.into_iter().for_each(|node| eventually(|| node.stats()["ClusterNodes"] == count));
}

fn total(nodes: &[Node], counter: &str) -> u64 {
    nodes.iter().map(|node| node.stats()[counter]).sum()
}

#[test]
fn the_cluster_fetches_each_byte_once_and_without_copies_stores_it_once() {
    let (mut lake, nodes) =
        Lake::cluster("--set cluster_keep_copies=false --set disable_storage_page_cache=true");
    lake.objects.push(("striped".into(), random_bytes(99, 17 << 20)));
    lake.site.origin.put("lake/striped", lake.objects[OBJECTS].1.clone());
    assert_eq!(lake.read_all(&nodes[0]), 1.0);
    assert_eq!(total(&nodes, "DataCacheReadPeerBytes"), 0, "a peer's miss is a miss");
    assert_eq!(nodes[1..].iter().map(|node| lake.read_all(node)).collect::<Vec<_>>(), [0.0, 0.0]);
    let bytes = (OBJECTS * SIZE + (17 << 20)) as u64;
    assert_eq!(total(&nodes, "DataCacheWriteBytes"), bytes);
    assert_eq!((total(&nodes, "BytesRead"), total(&nodes, "RemoteReadBytes")), (3 * bytes, bytes));
    assert_eq!(total(&nodes, "PeerServedBytes"), 2 * bytes);
    assert!(total(&nodes, "DataCacheReadPeerCounter") > 0 && total(&nodes, "DataCacheReadPeerTimer") > 0);
    assert_eq!(nodes[0].get("/api/status").json()["members"].as_array().unwrap().len(), 3);
}

#[test]
fn a_write_through_one_node_is_cached_on_its_owners() {
    let (lake, nodes) =
        Lake::cluster("--set cluster_keep_copies=false --set disable_storage_page_cache=true");
    let text = "written ".repeat(50_000);
    let keys: Vec<_> = (0..8).map(|number| format!("written-{number}")).collect();
    for key in &keys {
        assert_eq!(exchange(&nodes[0].endpoint, &format!("PUT /lake/{key}"), &[], &text).status, 200);
    }
    eventually(|| total(&nodes, "DataCacheWriteBytes") == (keys.len() * text.len()) as u64);
    for node in &nodes {
        keys.iter().for_each(|key| assert!(node.read(key) == text.as_bytes()));
    }
    assert_eq!(lake.site.origin.bytes_sent(), 0);
}

/// The share of the warm bytes that is fetched again on the way from 3 nodes to 6, and back.
fn scale_under_load(flags: &str) -> [f64; 2] {
    let flags = format!("--set cluster_keep_copies=false --set disable_storage_page_cache=true {flags}");
    let (mut lake, old) = Lake::cluster(&flags);
    old.iter().for_each(|node| _ = lake.read_all(node));
    let objects = lake.objects.clone();
    let endpoint = old[0].endpoint.clone();
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for (key, data) in objects.iter().cycle().take(100_000).take_while(|_| !done.load(Relaxed)) {
                assert!(
                    crate::node::exchange(&endpoint, &format!("GET /lake/{key}"), &[], "").body == *data,
                    "{key}"
                );
            }
        });
        let before = lake.site.origin.bytes_sent();
        let mut new = lake.nodes(3..6);
        agree(old.iter().chain(&new), 6);
        lake.read_all(&new[2]);
        let growing = (lake.site.origin.bytes_sent() - before) as f64 / (OBJECTS * SIZE) as f64;
        // Objects that only a newcomer's clients have asked for, so that the drain has something to save.
        for index in 0..OBJECTS {
            lake.objects.push((format!("late/{index}"), random_bytes(100 + index as u64, SIZE)));
            lake.site.origin.put(&format!("lake/late/{index}"), lake.objects[OBJECTS + index].1.clone());
            new[2].read(&format!("late/{index}"));
        }
        let shrinking = lake.origin_share(|| {
            while let Some(mut node) = new.pop() {
                if !flags.contains("sharing=false") {
                    assert!(succeeds(&mut lake.site.ask(&node, "drain")).0.contains("can be stopped"));
                }
                assert!(node.stop(Signal::TERM).success());
                agree(old.iter().chain(&new), 3 + new.len() as u64);
            }
            lake.read_all(&old[1]);
        });
        done.store(true, Relaxed);
        [growing, shrinking]
    })
}

/// `docs/cluster.md` has these figures. Run it with `--nocapture` to see them.
#[test]
fn growing_and_draining_under_load_fetches_nothing_again() {
    let shared = scale_under_load("");
    let alone = scale_under_load("--set enable_datacache_sharing=false");
    println!("fetched again going to 6 nodes, and back to 3: {shared:.3?} with sharing, {alone:.3?} without");
    assert!(shared.iter().sum::<f64>() <= 0.02, "{shared:?}");
    assert!(alone.iter().all(|&share| share >= 0.5), "{alone:?}");
}

#[test]
fn a_write_a_warm_and_an_evict_through_one_node_reach_all() {
    let (mut lake, nodes) = Lake::cluster("");
    let warming =
        lake.origin_share(|| drop(succeeds(&mut lake.site.ask(&nodes[0], "warm s3://lake/t/ --pin 1h"))));
    // The listing is the rest.
    assert!((1.0..1.01).contains(&warming), "{warming}");
    let pinned = |node: &Node| node.get("/api/status").json()["disks"][0]["pinned_bytes"].as_u64().unwrap();
    assert!(nodes.iter().all(|node| pinned(node) > 0));
    assert_eq!(nodes.iter().map(|node| lake.read_all(node)).sum::<f64>(), 0.0);

    assert_eq!(crate::node::exchange(&nodes[1].endpoint, "PUT /lake/t/0", &[], "new").status, 200);
    assert!(nodes.iter().all(|node| node.read("t/0") == b"new"));
    lake.objects.remove(0);
    succeeds(&mut lake.site.ask(&nodes[2], "evict s3://lake/t/"));
    assert!(nodes.iter().all(|node| pinned(node) == 0));
    assert_eq!(lake.read_all(&nodes[0]), 1.0);
}

#[test]
fn a_dead_or_frozen_peer_fails_no_read_and_is_used_again_when_it_is_back() {
    let (lake, mut nodes) =
        Lake::cluster("--set cluster_keep_copies=false --set disable_storage_page_cache=true");
    lake.read_all(&nodes[0]);
    nodes[0].request("PUT /api/config/cluster_timeout_seconds", &[], "1");
    nodes[1].stop(Signal::KILL);
    nodes[2].signal(Signal::STOP);
    assert!(lake.read_all(&nodes[0]) > 0.0);
    nodes[0].request("PUT /api/config/cluster_timeout_seconds", &[], "120");
    nodes[2].signal(Signal::CONT);
    eventually(|| {
        let status = nodes[0].get("/api/status").json();
        let members = status["members"].as_array().unwrap();
        let live: Vec<_> = members.iter().filter(|member| member["lost"] == false).collect();
        live.len() == 2 && live.iter().all(|member| member["avoided"] == false)
    });
    succeeds(&mut lake.site.ask(&nodes[0], "evict s3://lake"));
    let before = nodes[2].stats()["PeerServedBytes"];
    lake.read_all(&nodes[0]);
    assert!(nodes[2].stats()["PeerServedBytes"] > before);
}

/// A port mapping in front of a node. It records what passes, and drops it while it is cut.
#[derive(Clone)]
struct Mapping {
    address: SocketAddr,
    node: Arc<OnceLock<SocketAddr>>,
    is_cut: Arc<AtomicBool>,
    recorded: Arc<Mutex<Vec<u8>>>,
}

impl Mapping {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let mapping =
            Self { address, node: Arc::default(), is_cut: Arc::default(), recorded: Arc::default() };
        let shared = mapping.clone();
        std::thread::spawn(move || {
            for outer in listener.incoming().flatten() {
                let Ok(inner) = TcpStream::connect(shared.node.wait()) else { return };
                for (from, to) in [(&outer, &inner), (&inner, &outer)] {
                    let from = from.try_clone().unwrap();
                    let to = to.try_clone().unwrap();
                    let shared = shared.clone();
                    std::thread::spawn(move || shared.relay(from, to));
                }
            }
        });
        mapping
    }

    fn relay(&self, mut from: TcpStream, mut to: TcpStream) {
        let mut bytes = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut bytes)
            && (self.is_cut.load(Relaxed) || to.write_all(&bytes[..length]).is_ok())
        {
            self.recorded.lock().unwrap().extend(&bytes[..length]);
        }
        let _ = to.shutdown(Shutdown::Both);
    }
}

#[test]
fn neither_data_nor_keys_nor_gossip_cross_the_network_in_the_clear() {
    let mut lake = Lake::new("");
    for (key, data) in &mut lake.objects {
        *data = "private row ".repeat(1000).into();
        lake.site.origin.put(&format!("lake/{key}"), data.clone());
    }
    let mapping = Mapping::start();
    let near = lake.start(0, SECRET, "");
    let mut far = lake.start(1, SECRET, &format!("--set cluster_advertise={}", mapping.address));
    mapping.node.set(far.logged("joined the cluster")["bound"].as_str().unwrap().parse().unwrap()).unwrap();
    agree([&near, &far], 2);
    lake.read_all(&near);
    let from_peer = far.stats()["PeerServedBytes"];
    let recorded = mapping.recorded.lock().unwrap().clone();
    assert!(from_peer > 0 && recorded.len() as u64 > from_peer / 2);
    let text = String::from_utf8_lossy(&recorded);
    let id = far.logged("joined the cluster")["id"].to_string();
    for private in ["private row", &format!("{}/lake", lake.site.origin.addr()), &id] {
        assert!(!text.contains(private), "{private}");
    }
}

#[test]
fn a_peer_that_gossips_but_is_cut_off_costs_one_timeout_and_catches_up_when_it_is_back() {
    let mut lake = Lake::new("--set cluster_keep_copies=false --set disable_storage_page_cache=true");
    let mapping = Mapping::start();
    let near = lake.start(0, SECRET, "");
    let mut far = lake.start(1, SECRET, &format!("--set cluster_advertise={}", mapping.address));
    mapping.node.set(far.logged("joined the cluster")["bound"].as_str().unwrap().parse().unwrap()).unwrap();
    agree([&near, &far], 2);
    assert_eq!([lake.read_all(&near), lake.read_all(&far)], [1.0, 0.0]);
    let avoided = || {
        let status = near.get("/api/status").json();
        let members = status["members"].as_array().unwrap();
        (members.len(), members.iter().filter(|member| member["avoided"] == true).count())
    };

    near.request("PUT /api/config/cluster_timeout_seconds", &[], "1");
    mapping.is_cut.store(true, Relaxed);
    assert!(lake.read_all(&near) > 0.0);
    eventually(|| avoided() == (2, 1));
    // With this time-out, a request that still went to the peer would outlast the test's patience.
    near.request("PUT /api/config/cluster_timeout_seconds", &[], "3600");
    lake.read_all(&near);
    for (key, data) in &mut lake.objects {
        assert_eq!(
            crate::node::exchange(&near.endpoint, &format!("PUT /lake/{key}"), &[], "new").status,
            200
        );
        *data = Bytes::from("new");
    }

    mapping.is_cut.store(false, Relaxed);
    eventually(|| avoided() == (2, 0));
    lake.objects.iter().for_each(|(key, data)| eventually(|| far.read(key) == *data));
}

#[test]
fn strangers_are_refused_and_a_node_keeps_its_id() {
    let mut lake = Lake::new("");
    let mut first = lake.start(0, SECRET, "");
    let resized = lake.start(1, SECRET, "--set datacache_block_size=1M");
    first.logged("refused a node, because it has another datacache_block_size");
    let stranger = lake.start(2, "some other secret altogether", "");
    let mut member = lake.start(3, SECRET, "");
    agree([&first, &member], 2);
    lake.read_all(&first);
    // A hedged request can fetch an object twice.
    assert!(lake.read_all(&resized) >= 1.0 && lake.read_all(&stranger) >= 1.0);
    assert_eq!(lake.read_all(&member), 0.0);

    let id = member.logged("joined the cluster")["id"].clone();
    assert!(member.stop(Signal::TERM).success());
    assert_eq!(lake.start(3, SECRET, "").logged("joined the cluster")["id"], id);
    assert!(!format!("{:?}", first.log).contains(SECRET));
    fails(&mut lake.site.ask(&stranger, "drain"), &["no other node"]);
    fails(&mut lake.site.serve(FLAGS), &["LAKECACHE_CLUSTER_SECRET"]);
    fails(lake.site.serve(FLAGS).env("LAKECACHE_CLUSTER_SECRET", "short"), &["16 bytes"]);
    fails(
        lake.site.serve(&format!("{FLAGS} --set cluster_seeds=host")).env("LAKECACHE_CLUSTER_SECRET", SECRET),
        &["cluster_seeds"],
    );
}

#[test]
fn nodes_can_require_certificates_as_well() {
    let mut lake = Lake::new("--set cluster_tls_path=.");
    let issued = rcgen::generate_simple_self_signed(["lakecache".to_owned()]).unwrap();
    for (name, pem) in [
        ("ca.crt", issued.cert.pem()),
        ("tls.crt", issued.cert.pem()),
        ("tls.key", issued.signing_key.serialize_pem()),
    ] {
        std::fs::write(lake.site.home.path().join(name), pem).unwrap();
    }
    let nodes = lake.nodes(0..2);
    agree(&nodes, 2);
    assert_eq!([lake.read_all(&nodes[0]), lake.read_all(&nodes[1])], [1.0, 0.0]);
}
