//! The access log: one line of JSON for each request.
//!
//! A thread of its own writes it, so a slow disk delays no request. Lines that do not fit its queue are
//! dropped and counted. The file is opened for each batch, so it can be rotated with no signal.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::JoinHandle;

use lakecache::{Error, ErrorKind, Result};
use serde::Serialize;

const MAX_QUEUED_LINES: usize = 8192;
/// S3's limit on a key. Longer text is cut, which bounds the queue's memory.
const MAX_TEXT_BYTES: usize = 1024;

/// It never holds the query, which can have a signature.
#[derive(Serialize)]
pub(super) struct Line {
    /// When the request arrived, in RFC 3339.
    pub time: String,
    pub client: Option<String>,
    pub address: SocketAddr,
    pub call: &'static str,
    pub bucket: String,
    pub key: String,
    pub range: Option<String>,
    pub status: u16,
    pub bytes: u64,
    pub milliseconds: f64,
    /// `hit`, `partial`, `miss` or `bypass`, for a read of an object.
    pub cache: Option<&'static str>,
}

pub(super) fn clip(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned()
}

pub(super) struct AccessLog {
    /// `None` only while it is dropped.
    writer: Option<(SyncSender<Line>, JoinHandle<()>)>,
    dropped: Arc<AtomicU64>,
}

impl AccessLog {
    /// `path` may be `-`, for standard output.
    pub fn open(path: &str) -> Result<Self> {
        let failed = |error| {
            Error::new(ErrorKind::InvalidSetting, format!("cannot write access_log_path {path}: {error}"))
        };
        append(path, &[]).map_err(failed)?;
        let (queue, lines) = mpsc::sync_channel(MAX_QUEUED_LINES);
        let dropped = Arc::<AtomicU64>::default();
        let write = {
            let path = path.to_owned();
            let dropped = dropped.clone();
            move || write_lines(&path, &lines, &dropped)
        };
        let thread = std::thread::Builder::new().name("access-log".into()).spawn(write).map_err(failed)?;
        Ok(Self { writer: Some((queue, thread)), dropped })
    }

    pub fn write(&self, line: Line) {
        if self.writer.as_ref().is_none_or(|(queue, _)| queue.try_send(line).is_err()) {
            self.dropped.fetch_add(1, Relaxed);
        }
    }

    pub fn dropped_lines(&self) -> u64 {
        self.dropped.load(Relaxed)
    }
}

impl Drop for AccessLog {
    /// Waits for the queued lines.
    fn drop(&mut self) {
        if let Some((queue, thread)) = self.writer.take() {
            drop(queue);
            let _ = thread.join();
        }
    }
}

fn write_lines(path: &str, lines: &Receiver<Line>, dropped: &AtomicU64) {
    let mut is_failing = false;
    while let Ok(first) = lines.recv() {
        let mut batch = Vec::new();
        let mut count = 0;
        for line in [first].into_iter().chain(lines.try_iter().take(MAX_QUEUED_LINES)) {
            serde_json::to_writer(&mut batch, &line).expect("a line has only text keys");
            batch.push(b'\n');
            count += 1;
        }
        let outcome = append(path, &batch);
        if let Err(error) = &outcome {
            dropped.fetch_add(count, Relaxed);
            if !is_failing {
                tracing::warn!(path, %error, "cannot write the access log");
            }
        }
        is_failing = outcome.is_err();
    }
}

fn append(path: &str, bytes: &[u8]) -> io::Result<()> {
    if path == "-" {
        return io::stdout().write_all(bytes);
    }
    let mut file: File = OpenOptions::new().create(true).append(true).mode(0o640).open(path)?;
    file.write_all(bytes)
}
