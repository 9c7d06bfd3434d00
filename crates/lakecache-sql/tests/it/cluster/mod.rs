//! Clusters of real `lakecache-sql` processes.

mod answers;
mod control;
mod losses;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::lake::{Lake, wide};
use crate::process::{Running, Site};

const SECRET: &str = "a secret that the nodes share";
const PATIENCE: Duration = Duration::from_secs(600);

/// Time-outs are long, so that a busy machine does not look like a dead node.
const FLAGS: &str = "--set cluster_timeout_seconds=600 --set origin_timeout_seconds=600 \
    --set metadata_ttl_seconds=3600 --set datacache_block_size=16K --set datacache_mem_size=128M \
    --set enable_datacache_io_adaptor=false";

const DEFINE: &str = "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 's3://lake/t/'";
const DAYS: usize = 9;

/// With the table `t`, whose files are too many for two nodes of three.
async fn lake() -> Lake {
    let lake = Lake::new().await;
    (1..=DAYS).for_each(|day| lake.put(&format!("t/day={day}/a"), wide()));
    lake
}

fn eventually(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never held");
        std::thread::sleep(Duration::from_millis(200));
    }
}

/// A MySQL session.
struct Client(BufReader<TcpStream>);

impl Client {
    fn connect(address: &str) -> Self {
        let mut client = Self(BufReader::new(TcpStream::connect(address).unwrap()));
        client.0.get_ref().set_read_timeout(Some(PATIENCE)).unwrap();
        client.receive().unwrap();
        client.write(1, &[&0x8200u32.to_le_bytes()[..], &[0; 28], b"root\0\0"].concat());
        client.receive().unwrap();
        client
    }

    fn write(&mut self, sequence: u8, payload: &[u8]) {
        let header = (payload.len() as u32 | u32::from(sequence) << 24).to_le_bytes();
        self.0.get_mut().write_all(&[&header[..], payload].concat()).unwrap();
    }

    fn receive(&mut self) -> Result<Vec<u8>, String> {
        let mut header = [0; 4];
        self.0.read_exact(&mut header).unwrap();
        let mut payload = vec![0; u32::from_le_bytes(header) as usize & 0xff_ffff];
        self.0.read_exact(&mut payload).unwrap();
        if payload[0] == 0xff { Err(String::from_utf8_lossy(&payload[9..]).into()) } else { Ok(payload) }
    }

    fn send(&mut self, sql: &str) {
        self.write(0, &[b"\x03", sql.as_bytes()].concat());
    }

    /// Whether rows follow.
    fn begin_result(&mut self) -> Result<bool, String> {
        let has_rows = self.receive()?[0] != 0;
        while has_rows && self.receive()?[0] != 0xfe {}
        Ok(has_rows)
    }

    /// Its values, separated by commas.
    fn next_row(&mut self) -> Result<Option<String>, String> {
        let (row, mut values) = (self.receive()?, Vec::new());
        let mut rest = &row[..];
        while !rest.is_empty() {
            let value;
            (value, rest) = match rest {
                [0xfe, ..] => return Ok(None),
                [0xfb, rest @ ..] => (&b"NULL"[..], rest),
                [0xfc, low, high, rest @ ..] => rest.split_at(u16::from_le_bytes([*low, *high]).into()),
                _ => rest[1..].split_at(rest[0].into()),
            };
            values.push(String::from_utf8_lossy(value));
        }
        Ok(Some(values.join(",")))
    }

    fn remaining_rows(&mut self) -> Result<Vec<String>, String> {
        std::iter::from_fn(|| self.next_row().transpose()).collect()
    }

    fn result(&mut self) -> Result<Vec<String>, String> {
        if self.begin_result()? { self.remaining_rows() } else { Ok(Vec::new()) }
    }

    fn rows(&mut self, sql: &str) -> Vec<String> {
        self.send(sql);
        self.result().unwrap_or_else(|error| panic!("{sql} failed: {error}"))
    }

    fn assert_refused(&mut self, sql: &str, cause: &str) {
        self.send(sql);
        let outcome = self.result();
        assert!(outcome.as_ref().is_err_and(|error| error.contains(cause)), "{sql} gave {outcome:?}");
    }

    fn define(&mut self, name: &str, kind: &str, options: &str) {
        self.rows(&format!(
            "CREATE EXTERNAL TABLE {name} STORED AS {kind} LOCATION 's3://lake/{name}/' {options}"
        ));
    }

    /// The nodes that `SHOW PROFILE` or `EXPLAIN VERBOSE` names for any scan.
    fn nodes_of(&mut self, sql: &str) -> BTreeSet<u64> {
        let lines = self.rows(sql);
        let lists = lines.iter().filter_map(|line| line.trim().strip_prefix("nodes="));
        lists.flat_map(|list| serde_json::from_str::<Vec<u64>>(list).unwrap()).collect()
    }

    fn readers(&mut self) -> BTreeSet<u64> {
        self.nodes_of("SHOW PROFILE")
    }
}

struct Node {
    process: Running,
    log: mpsc::Receiver<Value>,
    /// The fields of what it logged while it started.
    facts: BTreeMap<String, Value>,
}

impl Node {
    fn start(command: &mut Command) -> Self {
        command.args(["--admin-listen", "127.0.0.1:0", "--mysql-listen", "127.0.0.1:0"]);
        let mut process =
            Running(command.env("LAKECACHE_LOG_FORMAT", "json").stderr(Stdio::piped()).spawn().unwrap());
        let (lines, (sender, log)) =
            (BufReader::new(process.0.stderr.take().unwrap()).lines(), mpsc::channel());
        std::thread::spawn(move || {
            for line in lines.map_while(Result::ok) {
                eprintln!("{line}");
                let _ = sender.send(serde_json::from_str::<Value>(&line).unwrap_or_default());
            }
        });
        let mut facts = BTreeMap::new();
        while !facts.contains_key("mysql") {
            let entry = log.recv_timeout(PATIENCE).expect("the node did not start");
            if entry["message"] == "listening" || entry["message"] == "joined the cluster" {
                facts.extend(entry.as_object().unwrap().clone());
            }
        }
        Self { process, log, facts }
    }

    fn id(&self) -> u64 {
        self.facts["id"].as_u64().unwrap()
    }

    fn address(&self, name: &str) -> &str {
        self.facts[name].as_str().unwrap().trim_start_matches("http://")
    }

    fn await_log(&self, text: &str) {
        while !self.log.recv_timeout(PATIENCE).unwrap().to_string().contains(text) {}
    }

    fn client(&self) -> Client {
        Client::connect(self.address("mysql"))
    }

    fn admin(&self, request: &str, body: &str) -> String {
        let mut stream = TcpStream::connect(self.address("admin")).unwrap();
        let headers = format!("Host: {}\r\nContent-Length: {}", self.address("admin"), body.len());
        stream.write_all(format!("{request} HTTP/1.0\r\n{headers}\r\n\r\n{body}").as_bytes()).unwrap();
        let reply = std::io::read_to_string(stream).unwrap();
        assert!(reply.contains(" 200 "), "{reply}");
        reply.split_once("\r\n\r\n").unwrap().1.to_owned()
    }

    fn counter(&self, name: &str) -> u64 {
        self.admin("POST /api/flush", "");
        serde_json::from_str::<Value>(&self.admin("GET /api/stats", "")).unwrap()[name].as_u64().unwrap()
    }
}

struct Cluster {
    /// The first is the coordinator.
    nodes: Vec<Node>,
    site: Site,
    origin: String,
}

impl Cluster {
    fn new(lake: &Lake) -> Self {
        Self { nodes: Vec::new(), site: Site::new(), origin: lake.origin.url() }
    }

    /// A program that is in no cluster, with a cache directory of this name.
    fn program(&self, directory: &str, flags: &str) -> Command {
        let mut command = self.site.program(&["--origin", &self.origin, "--cache-dir", directory]);
        command
            .args(FLAGS.split_whitespace().chain(flags.split_whitespace()))
            .env("AWS_ENDPOINT_URL", &self.origin);
        command
    }

    fn member(&self, directory: &str, flags: &str) -> Command {
        let seed = self.nodes.first().map_or("", |seed| seed.address("address"));
        let flags = format!("--set cluster_listen=127.0.0.1:0 --set cluster_seeds={seed} {flags}");
        let mut command = self.program(directory, &flags);
        command.env("LAKECACHE_CLUSTER_SECRET", SECRET);
        command
    }

    /// Starts a node for each set of flags, and returns a session on the first once all agree.
    fn start(&mut self, flags: &[&str]) -> Client {
        for flags in flags {
            self.nodes.push(Node::start(&mut self.member(&self.nodes.len().to_string(), flags)));
        }
        for node in &self.nodes {
            eventually(|| node.counter("ClusterNodes") == self.nodes.len() as u64);
        }
        let mut client = self.nodes[0].client();
        client.rows(DEFINE);
        eventually(|| client.nodes_of("EXPLAIN VERBOSE SELECT sum(id) FROM t").len() >= 2);
        client
    }

    async fn of_three(flags: &str) -> (Lake, Self, Client) {
        let lake = lake().await;
        let mut cluster = Self::new(&lake);
        let mut client = cluster.start(&[flags; 3]);
        cluster.await_workers(&mut client, &[0, 1, 2]);
        (lake, cluster, client)
    }

    fn ids(&self, numbers: &[usize]) -> BTreeSet<u64> {
        numbers.iter().map(|&number| self.nodes[number].id()).collect()
    }

    fn await_workers(&self, client: &mut Client, numbers: &[usize]) {
        eventually(|| client.nodes_of("EXPLAIN VERBOSE SELECT sum(id) FROM t") == self.ids(numbers));
    }

    /// What `work` adds to these counters on each node.
    fn count<const N: usize>(&self, names: [&str; N], work: impl FnOnce()) -> [Vec<u64>; N] {
        let read = || names.map(|name| self.nodes.iter().map(|node| node.counter(name)).collect::<Vec<_>>());
        let before = read();
        work();
        let after = read();
        std::array::from_fn(|index| {
            after[index].iter().zip(&before[index]).map(|(after, before)| after - before).collect()
        })
    }
}

fn sum(counts: &[u64]) -> u64 {
    counts.iter().sum()
}
