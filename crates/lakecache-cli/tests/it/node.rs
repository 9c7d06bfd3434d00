//! A `lakecache serve` process before a test origin.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use lakecache_testkit::TestOrigin;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(300);

pub fn number_from_env(variable: &str, default: u64) -> u64 {
    let number = |text: String| text.parse().unwrap_or_else(|_| panic!("{variable} must be a whole number"));
    std::env::var(variable).map_or(default, number)
}

/// An origin, and a home directory of the test's own.
pub struct Site {
    pub origin: TestOrigin,
    pub home: TempDir,
}

impl Site {
    pub fn new() -> Self {
        let origin = TestOrigin::start();
        origin.create_bucket("lake");
        Self { origin, home: TempDir::new().unwrap() }
    }

    /// The program, with no variable but explicit keys and a loopback endpoint. `LAKECACHE_TEST_PROGRAM` may
    /// give the absolute path of another build.
    pub fn program(&self) -> Command {
        let program = std::env::var_os("LAKECACHE_TEST_PROGRAM");
        let mut command = Command::new(program.unwrap_or(env!("CARGO_BIN_EXE_lakecache").into()));
        command.env_clear().current_dir(self.home.path()).env("HOME", self.home.path()).stdin(Stdio::null());
        command.env("AWS_ENDPOINT_URL", self.origin.url()).envs([
            ("AWS_ACCESS_KEY_ID", "origin-key"),
            ("AWS_SECRET_ACCESS_KEY", "origin-secret"),
            ("AWS_REGION", "us-east-1"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            // It would be one more request, at a time that depends on the load.
            ("LAKECACHE_ENABLE_ORIGIN_PROBE", "false"),
            ("LAKECACHE_SHUTDOWN_DELAY_SECONDS", "0"),
        ]);
        command
    }

    /// `serve` on free ports, with a small disk tier. `flags` are split at spaces, and override those.
    pub fn serve(&self, flags: &str) -> Command {
        let mut command = self.program();
        command.args(["serve", "--origin", &self.origin.url(), "--set", "datacache_disk_size=64M"]);
        for listener in ["--listen", "--admin-listen"].into_iter().filter(|flag| !flags.contains(flag)) {
            command.args([listener, "127.0.0.1:0"]);
        }
        command.args(flags.split_whitespace());
        command
    }

    pub fn start(&self, flags: &str) -> Node {
        Node::start(&mut self.serve(flags))
    }

    /// The report of `lakecache check`, whose exit status must agree with it.
    pub fn check(&self, directory: &str) -> Value {
        let Output { status, stdout, stderr } =
            self.program().args(["check", "--json", directory]).output().unwrap();
        let report: Value =
            serde_json::from_slice(&stdout).unwrap_or_else(|_| panic!("{}", stderr.escape_ascii()));
        assert_eq!(status.success(), report["damage"].as_array().unwrap().is_empty(), "{report}");
        report
    }

    /// A command aimed at `node`. `words` are split at spaces.
    pub fn ask(&self, node: &Node, words: &str) -> Command {
        let mut command = self.program();
        command.args(words.split_whitespace()).args(["--admin", &node.admin]);
        command
    }
}

/// Runs a command that must succeed. Returns its standard output and standard error.
#[track_caller]
pub fn succeeds(command: &mut Command) -> (String, String) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(status.success(), "{stderr}");
    (stdout, stderr)
}

/// Runs a command that must fail, print no result, and say each of `parts`. Returns what it said.
#[track_caller]
pub fn fails(command: &mut Command, parts: &[&str]) -> String {
    let mut process = Process(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
    let status = process.wait();
    let said = std::io::read_to_string(process.0.stderr.take().unwrap()).unwrap();
    assert!(matches!(status.code(), Some(1 | 2)), "{status}: {said}");
    assert_eq!(std::io::read_to_string(process.0.stdout.take().unwrap()).unwrap(), "");
    assert!(parts.iter().all(|part| said.contains(part)), "{said} lacks one of {parts:?}");
    said
}

#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never held");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A child that is killed when dropped.
pub struct Process(pub Child);

impl Process {
    pub fn wait(&mut self) -> ExitStatus {
        eventually(|| self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Node {
    process: Process,
    lines: Receiver<String>,
    /// The log so far.
    pub log: Vec<Value>,
    pub endpoint: String,
    pub admin: String,
}

pub struct Reply {
    pub status: u16,
    pub head: String,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

impl Node {
    /// Starts it and waits until it is ready.
    pub fn start(command: &mut Command) -> Self {
        let mut process =
            Process(command.env("LAKECACHE_LOG_FORMAT", "json").stderr(Stdio::piped()).spawn().unwrap());
        let log = BufReader::new(process.0.stderr.take().unwrap());
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || log.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        let mut node =
            Self { process, lines, log: Vec::new(), endpoint: String::new(), admin: String::new() };
        let listening = node.logged("listening");
        [node.endpoint, node.admin] =
            ["endpoint", "admin"].map(|name| listening[name].as_str().unwrap().replace("http://", ""));
        node.logged("ready");
        node
    }

    /// Waits for a log entry whose message begins with `start`. Every line must be JSON.
    pub fn logged(&mut self, start: &str) -> Value {
        loop {
            let wanted =
                |entry: &&Value| entry["message"].as_str().is_some_and(|text| text.starts_with(start));
            if let Some(entry) = self.log.iter().find(wanted) {
                return entry.clone();
            }
            let line = self
                .lines
                .recv_timeout(PATIENCE)
                .unwrap_or_else(|_| panic!("no {start:?} in {:?}", self.log));
            self.log.push(serde_json::from_str(&line).unwrap_or_else(|_| panic!("not JSON: {line}")));
        }
    }

    /// A figure such as `VmRSS`, from the Linux kernel.
    pub fn memory_bytes(&self, name: &str) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.0.id())).unwrap();
        let mut words = status.split_whitespace().skip_while(|word| word.strip_suffix(':') != Some(name));
        words.nth(1).unwrap().parse::<usize>().unwrap() << 10
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process.0), signal).unwrap();
    }

    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.process.wait()
    }

    /// `line` is a method and a path.
    pub fn request(&self, line: &str, headers: &[&str], body: &str) -> Reply {
        exchange(&self.admin, line, headers, body)
    }

    pub fn get(&self, path: &str) -> Reply {
        self.request(&format!("GET {path}"), &[], "")
    }

    /// Reads a whole object of the bucket `lake` through the endpoint.
    pub fn read(&self, key: &str) -> Vec<u8> {
        let reply = exchange(&self.endpoint, &format!("GET /lake/{key}"), &[], "");
        assert_eq!(reply.status, 200, "{}", reply.text());
        reply.body
    }

    /// The counters, once all fetches and fills have ended.
    pub fn stats(&self) -> BTreeMap<String, u64> {
        assert_eq!(self.request("POST /api/flush", &[], "").status, 200);
        serde_json::from_slice(&self.get("/api/stats").body).unwrap()
    }

    pub fn setting(&self, name: &str) -> Value {
        self.get(&format!("/api/config/{name}")).json()["value"].clone()
    }
}

/// HTTP/1.0, so that a reply is never chunked and ends with its connection.
pub fn send(address: &str, line: &str, headers: &[&str], body: &str) -> TcpStream {
    let mut request = format!("{line} HTTP/1.0\r\nContent-Length: {}\r\n", body.len());
    if !headers.iter().any(|header| header.starts_with("Host:")) {
        request += &format!("Host: {address}\r\n");
    }
    request.extend(headers.iter().flat_map(|header| [header, "\r\n"]).chain(["\r\n", body]));
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    stream
}

pub fn exchange(address: &str, line: &str, headers: &[&str], body: &str) -> Reply {
    let mut stream = send(address, line, headers, body);
    let mut reply = Vec::new();
    // A refusal of a body that was not read may end in a reset, after the reply.
    let _ = stream.read_to_end(&mut reply);
    let body = reply.split_off(reply.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4);
    let head = String::from_utf8(reply).unwrap();
    Reply { status: head[9..12].parse().unwrap(), head, body }
}
