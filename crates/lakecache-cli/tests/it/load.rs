//! Clients that read a [`Lake`] through a node and judge every byte, while one writer overwrites it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use rand::prelude::*;

use crate::lake::{Change, GENERATION, Lake, Object};
use crate::node::{Node, PATIENCE, eventually};

/// How the clients behave.
#[derive(Clone, Copy, Default)]
pub struct Habits {
    pub seed: u64,
    pub clients: u64,
    /// A client's mean pause between reads.
    pub pause: Duration,
    /// The writer's pause between overwrites.
    pub write_pause: Duration,
    /// Every so often, all clients read at the same moment.
    pub burst_every: Option<Duration>,
    /// The writer also sets these disk sizes at random, and pins objects.
    pub disk_sizes: &'static [&'static str],
    /// Whether the node may turn a client away with a 503.
    pub may_be_busy: bool,
}

#[derive(Debug, Default)]
pub struct Tally {
    pub reads: AtomicU64,
    pub bytes: AtomicU64,
    /// Reads that failed while their object was changing.
    pub overtaken: AtomicU64,
    pub turned_away: AtomicU64,
    pub writes: AtomicU64,
}

pub struct Load<'a> {
    lake: &'a Lake<'a>,
    habits: Habits,
    endpoint: String,
    admin: String,
    pub tally: Tally,
    /// From now on the node may be gone, which excuses any failure but no wrong byte.
    doomed: AtomicBool,
    stopped: AtomicBool,
    fault: Mutex<Option<String>>,
}

/// Ends the load, also when the test panics.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

impl<'a> Load<'a> {
    pub fn new(lake: &'a Lake<'a>, node: &Node, habits: Habits) -> Self {
        let endpoint = node.endpoint.clone();
        let admin = node.admin.clone();
        let (tally, doomed, stopped, fault) = Default::default();
        Self { lake, habits, endpoint, admin, tally, doomed, stopped, fault }
    }

    /// Keeps up the load while `meanwhile` runs. Panics if any read broke the rules.
    #[track_caller]
    pub fn during<T>(&self, meanwhile: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let result = thread::scope(|scope| {
            let _stop = Stop(&self.stopped);
            for client in 0..self.habits.clients {
                scope.spawn(move || self.read_on(client, started));
            }
            scope.spawn(|| self.write_on());
            meanwhile()
        });
        self.assert_no_fault();
        result
    }

    /// Reads every object whole, once.
    #[track_caller]
    pub fn read_everything(&self) {
        let mut client = Client::new(&self.endpoint);
        // A read that an overwrite cuts short tells the node, so the next one works.
        let mut read = |object| (0..2).any(|_| self.read(&mut client, object, None, Duration::ZERO));
        let unread = self.lake.objects.iter().find(|object| !read(object));
        self.assert_no_fault();
        assert_eq!(unread.map(|object| &object.path), None);
    }

    /// Waits until `count` more reads have succeeded.
    pub fn await_reads(&self, count: u64) {
        let goal = self.tally.reads.load(SeqCst) + count;
        eventually(|| self.has_stopped() || self.tally.reads.load(SeqCst) >= goal);
    }

    pub fn expect_death(&self) {
        self.doomed.store(true, SeqCst);
    }

    pub fn has_stopped(&self) -> bool {
        self.stopped.load(SeqCst)
    }

    #[track_caller]
    fn assert_no_fault(&self) {
        assert_eq!(*self.fault.lock().unwrap(), None, "with seed {}", self.habits.seed);
    }

    fn fail(&self, fault: String) {
        self.fault.lock().unwrap().get_or_insert(fault);
        self.stopped.store(true, SeqCst);
    }

    fn read_on(&self, number: u64, started: Instant) {
        let mut rng = StdRng::seed_from_u64(self.habits.seed << 16 | number);
        let mut client = Client::new(&self.endpoint);
        let objects = &self.lake.objects;
        let mut scan: Option<(&Object, Range<usize>)> = None;
        while !self.has_stopped() {
            // One read in two goes on where the last ended. A new one favours the first objects.
            let continued = scan.filter(|(object, last)| last.end < object.size && rng.random());
            let (object, start, length) = match continued {
                Some((object, last)) => (object, last.end, last.len()),
                None => {
                    let object = &objects[(rng.random::<f64>().powi(4) * objects.len() as f64) as usize];
                    (object, rng.random_range(0..object.size), rng.random_range(3.0..22_f64).exp2() as usize)
                }
            };
            let range = start..object.size.min(start + length);
            let whole = object.size < 4 << 20 && rng.random_ratio(1, 4);
            let stall = if rng.random_ratio(1, 50) { self.habits.pause } else { Duration::ZERO };
            self.read(&mut client, object, Some(range.clone()).filter(|_| !whole), stall);
            scan = Some((object, range));

            let to_burst =
                |every: Duration| every.mul_f64(1.0 - started.elapsed().div_duration_f64(every).fract());
            let pause = self.habits.pause.mul_f64(rng.random_range(0.0..2.0));
            thread::sleep(self.habits.burst_every.map_or(pause, |every| pause.min(to_burst(every))));
        }
    }

    /// The client waits for `stall` before it takes the body. False if the read failed.
    fn read(
        &self,
        client: &mut Client,
        object: &Object,
        range: Option<Range<usize>>,
        stall: Duration,
    ) -> bool {
        let oldest = object.oldest_allowed(Instant::now());
        let header = range.iter().map(|range| format!("Range: bytes={}-{}\r\n", range.start, range.end - 1));
        let head = client.send(&format!("GET /{}", object.path), &header.collect::<String>(), &[]);
        let range = range.unwrap_or(0..object.size);
        let busy = head.as_ref().is_ok_and(Head::is_busy);
        let judged = head.and_then(Head::successful).and_then(|head| {
            let allowed = oldest..=object.newest();
            let Some(generation) = head.generation.filter(|generation| allowed.contains(generation)) else {
                return Ok(Err(format!("generation {:?}, and not one of {allowed:?}", head.generation)));
            };
            thread::sleep(stall);
            let expected = &self.lake.bytes(object, generation)[range.clone()];
            let same = head.length == expected.len() && client.body_is(expected)?;
            Ok(same.then_some(()).ok_or(format!("other bytes than those of generation {generation}")))
        });
        match judged {
            Ok(Ok(())) => {
                self.tally.reads.fetch_add(1, SeqCst);
                self.tally.bytes.fetch_add(range.len() as u64, SeqCst);
                return true;
            }
            Ok(Err(wrong)) => self.fail(format!("{range:?} of {} gave {wrong}", object.path)),
            Err(_) if self.doomed.load(SeqCst) => thread::sleep(Duration::from_millis(5)),
            Err(_) if busy && self.habits.may_be_busy => _ = self.tally.turned_away.fetch_add(1, SeqCst),
            Err(_) if object.newest() > oldest => _ = self.tally.overtaken.fetch_add(1, SeqCst),
            Err(error) => self.fail(format!("{range:?} of the unchanged {} failed: {error}", object.path)),
        }
        client.stream = None;
        false
    }

    fn write_on(&self) {
        let mut rng = StdRng::seed_from_u64(!self.habits.seed);
        let Habits { disk_sizes, .. } = self.habits;
        let changing: Vec<_> =
            self.lake.objects.iter().filter(|object| object.change != Change::Never).collect();
        while !self.has_stopped() && !changing.is_empty() {
            let object = changing[(rng.random::<f64>().powi(2) * changing.len() as f64) as usize];
            let done = match disk_sizes.choose(&mut rng).filter(|_| rng.random_ratio(1, 5)) {
                None => self.overwrite(object),
                Some(size) if rng.random() => self.ask_admin("PUT /api/config/datacache_disk_size", size),
                Some(_) => {
                    let request = format!(r#"{{"location": "s3://{}", "pin_seconds": 2}}"#, object.path);
                    self.ask_admin("POST /api/warm", &request)
                }
            };
            if let Some(error) = done.err().filter(|_| !self.doomed.load(SeqCst)) {
                self.fail(format!("a change to {} failed: {error}", object.path));
            }
            thread::sleep(self.habits.write_pause);
        }
    }

    fn overwrite(&self, object: &Object) -> io::Result<()> {
        let generation = object.begin_write();
        if object.change == Change::ThroughNode {
            let line = format!("PUT /{}", object.path);
            let header = format!("{GENERATION}: {generation}\r\n");
            let head =
                Client::new(&self.endpoint).send(&line, &header, &self.lake.bytes(object, generation))?;
            if head.is_busy() && self.habits.may_be_busy {
                return Ok(());
            }
            head.successful()?;
        } else {
            self.lake.put(object, generation);
        }
        if object.change == Change::AtOriginThenEvicted {
            self.ask_admin("POST /api/evict", &format!(r#"{{"location": "s3://{}"}}"#, object.path))?;
        }
        object.end_write();
        self.tally.writes.fetch_add(1, SeqCst);
        Ok(())
    }

    fn ask_admin(&self, line: &str, body: &str) -> io::Result<()> {
        Client::new(&self.admin).send(line, "", body.as_bytes())?.successful().map(drop)
    }
}

/// HTTP/1.1 on a connection that is kept.
struct Client<'a> {
    address: &'a str,
    stream: Option<BufReader<TcpStream>>,
}

struct Head {
    status: u16,
    length: usize,
    generation: Option<usize>,
    closes: bool,
}

impl Head {
    fn successful(self) -> io::Result<Self> {
        if self.status < 300 { Ok(self) } else { Err(io::Error::other(format!("status {}", self.status))) }
    }

    /// Whether the connection was turned away.
    fn is_busy(&self) -> bool {
        self.status == 503 && self.closes
    }
}

impl<'a> Client<'a> {
    fn new(address: &'a str) -> Self {
        Self { address, stream: None }
    }

    fn send(&mut self, line: &str, headers: &str, body: &[u8]) -> io::Result<Head> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            None => {
                let stream = TcpStream::connect(self.address)?;
                stream.set_read_timeout(Some(PATIENCE))?;
                self.stream.insert(BufReader::with_capacity(64 << 10, stream))
            }
        };
        let head =
            format!("{line} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n{headers}\r\n", body.len());
        stream.get_mut().write_all(&[head.as_bytes(), body].concat())?;
        let mut lines = stream.by_ref().lines();
        let mut next_line = || lines.next().unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()));
        let status = next_line()?.get(9..12).and_then(|digits| digits.parse().ok());
        let status = status.ok_or(io::ErrorKind::InvalidData)?;
        let mut head = Head { status, length: 0, generation: None, closes: false };
        while let Some((name, value)) = next_line()?.split_once(": ") {
            match name {
                "content-length" => head.length = value.parse().map_err(io::Error::other)?,
                "connection" => head.closes = value == "close",
                GENERATION => head.generation = value.parse().ok(),
                _ => {}
            }
        }
        Ok(head)
    }

    /// Compares the body as it arrives, so that the start of one that breaks off is judged too.
    fn body_is(&mut self, mut expected: &[u8]) -> io::Result<bool> {
        let stream = self.stream.as_mut().expect("a request was sent");
        while !expected.is_empty() {
            let piece = stream.fill_buf()?;
            if piece.is_empty() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let Some(rest) = expected.strip_prefix(piece) else { return Ok(false) };
            stream.consume(expected.len() - rest.len());
            expected = rest;
        }
        Ok(true)
    }
}
