//! What the origin holds: every write that each key has ever had.

use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;

use super::dice::{any_scale, below, one_in, pick};
use super::trace::note;
use crate::host::Instant;
use crate::version::mix;
use crate::{ErrorKind, ObjectInfo};

/// Those under `frozen/` are immutable paths, and those that end in a digit are small.
#[rustfmt::skip]
pub const KEYS: [&str; 12] = [
    "t/a", "frozen/x", "t/_last_checkpoint", "t/b", "frozen/y", "t/1",
    "frozen/1", "t/c", "t/2", "t/3", "frozen/2", "t/4",
];

/// Each content is cut from here, at a place of its own.
static NOISE: LazyLock<&[u8]> = LazyLock::new(|| {
    let mut noise = vec![0; 4 << 20];
    blake3::Hasher::new().finalize_xof().fill(&mut noise);
    noise.leak()
});

/// What the origin tells versions apart by.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Validators {
    Etags,
    VersionIds,
    Both,
    TimesOnly,
}

#[derive(Debug, Clone)]
pub struct Content {
    pub info: ObjectInfo,
    pub bytes: Bytes,
}

impl Content {
    /// No two writes have the same time.
    pub fn is_described_by(&self, info: &ObjectInfo) -> bool {
        let ours = &self.info;
        (ours.size, &ours.etag) == (info.size, &info.etag)
            && (ours.etag.is_some() || ours.last_modified == info.last_modified)
    }

    /// A listing has fewer fields than a reply.
    pub fn listed(&self) -> ObjectInfo {
        let version_id = self.info.version_id.clone().filter(|_| self.info.etag.is_none());
        ObjectInfo { version_id, headers: Vec::new(), ..self.info.clone() }
    }
}

#[derive(Debug)]
pub struct Write {
    /// `None` for a delete.
    pub content: Option<Content>,
    pub at: Instant,
}

#[derive(Debug, Default)]
pub struct Key {
    pub history: Vec<Write>,
    /// While access is denied, a number that no other denial has.
    pub denial: Option<u64>,
    /// When the cache was last given each kind of failure.
    failures: Vec<(ErrorKind, Instant)>,
}

impl Key {
    pub fn newest(&self) -> usize {
        self.history.len() - 1
    }

    pub fn current(&self) -> Option<&Content> {
        self.history[self.newest()].content.as_ref()
    }

    pub fn contents_from(&self, oldest: usize) -> impl Iterator<Item = (usize, &Content)> {
        let writes = self.history.iter().enumerate().skip(oldest);
        writes.filter_map(|(index, write)| Some((index, write.content.as_ref()?)))
    }

    pub fn note_failure(&mut self, kind: ErrorKind) {
        self.failures.retain(|&(other, _)| other != kind);
        self.failures.push((kind, Instant::now()));
    }

    pub fn has_failed_since(&self, kind: ErrorKind, since: Instant) -> bool {
        self.failures.iter().any(|&(other, at)| other == kind && at >= since)
    }
}

#[derive(Debug)]
pub struct Lake {
    pub keys: [Key; KEYS.len()],
    pub validators: Validators,
    /// Headers so large that the table of versions forgets objects.
    pub has_heavy_headers: bool,
    block_size: u64,
    writes: u64,
}

impl Lake {
    pub fn new(block_size: u64) -> Self {
        use Validators::*;
        let validators = pick(&[Etags, Etags, Etags, Etags, Both, Both, VersionIds, TimesOnly]);
        let keys = Default::default();
        let has_heavy_headers = one_in(12);
        let mut lake = Self { keys, validators, has_heavy_headers, block_size, writes: 0 };
        note(format_args!("{validators:?}, heavy headers: {has_heavy_headers}"));
        (0..KEYS.len()).for_each(|key| _ = lake.change(key));
        lake
    }

    /// Overwrites or deletes an object, and returns that write's place in its history.
    pub fn change(&mut self, key: usize) -> usize {
        let largest =
            if KEYS[key].ends_with(char::is_numeric) { 3000 } else { (4 * self.block_size).max(80 << 10) };
        let history = &self.keys[key].history;
        let earlier = |back: usize| history.iter().rev().nth(back).and_then(|write| write.content.clone());
        match (below(12), earlier(0), earlier(1)) {
            (0, Some(_), _) => self.record(key, None),
            // The same bytes get the same ETag again.
            (1, _, Some(earlier)) => self.record(key, Some((earlier.bytes, earlier.info.etag))),
            // Only the version check can tell these from their predecessor.
            (2..7, Some(last), _) => self.put(key, last.info.size),
            (7, ..) => self.put(key, any_scale(largest)),
            (8, ..) if largest > self.block_size => {
                self.put(key, self.block_size * (1 + below(2)) + below(2) * below(600))
            }
            _ => self.put(key, below(largest)),
        }
    }

    pub fn put(&mut self, key: usize, size: u64) -> usize {
        let start = (mix(0, self.writes + 1) % (NOISE.len() as u64 - size)) as usize;
        self.record(key, Some((Bytes::from_static(&NOISE[start..start + size as usize]), None)))
    }

    fn record(&mut self, key: usize, written: Option<(Bytes, Option<String>)>) -> usize {
        self.writes += 1;
        let number = self.writes;
        let validators = self.validators;
        let content = written.map(|(bytes, etag)| {
            let mut info = ObjectInfo::new(bytes.len() as u64);
            if matches!(validators, Validators::Etags | Validators::Both) {
                info.etag = etag.or_else(|| Some(format!("\"e{number}\"")));
            }
            if matches!(validators, Validators::VersionIds | Validators::Both) {
                info.version_id = Some(format!("v{number}"));
            }
            info.last_modified = Some(UNIX_EPOCH + Duration::from_secs(1_700_000_000 + number));
            info.headers.push(("content-type".into(), b"text/plain".to_vec()));
            if self.has_heavy_headers && one_in(3) {
                info.headers.push(("x-amz-meta-weight".into(), vec![b'w'; 70 << 10]));
            }
            Content { info, bytes }
        });
        let history = &mut self.keys[key].history;
        let summary = content.as_ref().map(|Content { info, .. }| (info.size, &info.etag));
        note(format_args!("{} #{} (write {number}) is {summary:?}", KEYS[key], history.len()));
        history.push(Write { content, at: Instant::now() });
        history.len() - 1
    }
}
