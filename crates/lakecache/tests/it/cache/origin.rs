//! An origin in memory that logs its requests, with a set latency and injected faults.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use lakecache::{ByteRange, Error, ErrorKind, ObjectInfo, Origin, OriginReply, OriginRequest, Result};
use parking_lot::{Mutex, MutexGuard};

const CHUNK: usize = 50_000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    Fail(ErrorKind),
    Hang,
    Throttle,
    /// The body ends, or stalls for ever, half way.
    Cut,
    Stall,
    IgnoreRange,
    IgnoreRangeAndCut,
    WrongRange,
}

#[derive(Debug, Default)]
pub struct State {
    /// Every version of every key, oldest first.
    objects: BTreeMap<String, Vec<(ObjectInfo, Bytes)>>,
    writes: u64,
    log: Vec<String>,
    /// Before a reply's headers. The reply is chosen first, as if it were slow to come back.
    pub latency: Duration,
    pub pause_per_chunk: Duration,
    /// One for each of the next requests.
    pub faults: VecDeque<Option<Fault>>,
    /// For every request, once `faults` is empty.
    pub standing_fault: Option<Fault>,
    pub ignores_preconditions: bool,
    pub omits_etags: bool,
    pub keeps_versions: bool,
    pub sent: u64,
    /// For every listing. The other faults spare those.
    pub list_fault: Option<ErrorKind>,
    /// How many entries of listings were taken.
    pub listed: u64,
}

#[derive(Debug, Clone, Default)]
pub struct MockOrigin(Arc<Mutex<State>>);

impl MockOrigin {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    /// Writes a new version, of bytes that no other version has.
    pub fn put(&self, key: &str, size: u64) -> Bytes {
        let mut state = self.state();
        state.writes += 1;
        let mut data = vec![0; size as usize];
        blake3::Hasher::new().update(&state.writes.to_le_bytes()).finalize_xof().fill(&mut data);
        let mut info = ObjectInfo::new(size);
        info.etag = (!state.omits_etags).then(|| format!("\"e{}\"", state.writes));
        info.version_id = state.keeps_versions.then(|| format!("v{}", state.writes));
        info.last_modified = Some(UNIX_EPOCH + Duration::from_secs(1_700_000_000 + state.writes));
        let data = Bytes::from(data);
        state.objects.entry(key.into()).or_default().push((info, data.clone()));
        data
    }

    pub fn delete(&self, key: &str) {
        self.state().objects.remove(key);
    }

    pub fn info(&self, key: &str) -> ObjectInfo {
        self.history(key).pop().unwrap().0
    }

    pub fn history(&self, key: &str) -> Vec<(ObjectInfo, Bytes)> {
        self.state().objects[key].clone()
    }

    pub fn set_header(&self, key: &str, name: &str, value: &str) {
        self.state().objects.get_mut(key).unwrap().last_mut().unwrap().0.headers =
            vec![(name.into(), value.into())];
    }

    pub fn inject(&self, faults: impl IntoIterator<Item = Fault>) {
        self.state().faults.extend(faults.into_iter().map(Some));
    }

    pub fn take_log(&self) -> Vec<String> {
        std::mem::take(&mut self.state().log)
    }

    pub fn take_sent(&self) -> u64 {
        std::mem::take(&mut self.state().sent)
    }

    async fn answer(
        &self,
        line: String,
        key: &str,
        id: Option<&str>,
    ) -> Result<(ObjectInfo, Bytes, Option<Fault>)> {
        let (latency, fault, found) = {
            let mut state = self.state();
            state.log.push(line);
            let fault = state.faults.pop_front().unwrap_or(state.standing_fault);
            let mut versions = state.objects.get(key).into_iter().flatten();
            (
                state.latency,
                fault,
                versions.rfind(|(info, _)| id.is_none() || info.version_id.as_deref() == id).cloned(),
            )
        };
        pause(latency).await;
        match (fault, found) {
            (Some(Fault::Hang), _) => std::future::pending().await,
            (Some(Fault::Fail(kind)), _) => Err(Error::new(kind, "an injected fault")),
            (Some(Fault::Throttle), _) => {
                Err(Error::new(ErrorKind::Unavailable, "slow down").with_throttling(true))
            }
            (_, None) => Err(Error::new(ErrorKind::NotFound, "no such key")),
            (_, Some((info, data))) => Ok((info, data, fault)),
        }
    }
}

async fn pause(duration: Duration) {
    if duration.is_zero() { tokio::task::yield_now().await } else { tokio::time::sleep(duration).await }
}

#[async_trait]
impl Origin for MockOrigin {
    async fn get(&self, request: OriginRequest<'_>) -> Result<OriginReply> {
        let line = match &request.range {
            Some(ByteRange::Bounded(range)) => format!("GET {range:?}"),
            Some(range) => format!("GET {range:?}"),
            None => "GET".into(),
        };
        let (info, data, fault) = self.answer(line, request.key, request.version_id).await?;
        if request.if_match.is_some_and(|etag| Some(etag) != info.etag.as_deref())
            && !self.state().ignores_preconditions
        {
            return Err(Error::new(ErrorKind::VersionChanged, "precondition failed"));
        }
        let mut range = match request
            .range
            .filter(|_| !matches!(fault, Some(Fault::IgnoreRange | Fault::IgnoreRangeAndCut)))
        {
            Some(range) => {
                range.resolve(info.size).ok_or(Error::new(ErrorKind::InvalidRange, "invalid range"))?
            }
            None => 0..info.size,
        };
        range.start += u64::from(fault == Some(Fault::WrongRange) && !range.is_empty());
        let mut data = super::part(&data, range.clone());
        if matches!(fault, Some(Fault::Cut | Fault::IgnoreRangeAndCut | Fault::Stall)) {
            data.truncate(data.len() / 2);
        }
        let state = self.0.clone();
        let chunks = stream::iter((0..data.len()).step_by(CHUNK)).then(move |at| {
            let state = state.clone();
            let chunk = data.slice(at..data.len().min(at + CHUNK));
            async move {
                let duration = state.lock().pause_per_chunk;
                pause(duration).await;
                state.lock().sent += chunk.len() as u64;
                Ok(chunk)
            }
        });
        let body = if fault == Some(Fault::Stall) {
            chunks.chain(stream::pending()).boxed()
        } else {
            chunks.boxed()
        };
        Ok(OriginReply { info, range, body })
    }

    async fn head(&self, key: &str, version_id: Option<&str>) -> Result<ObjectInfo> {
        Ok(self.answer("HEAD".into(), key, version_id).await?.0)
    }

    fn list(&self, prefix: &str) -> BoxStream<'static, Result<(String, ObjectInfo)>> {
        let keys: Vec<_> =
            self.state().objects.keys().filter(|key| key.starts_with(prefix)).cloned().collect();
        let listed = |key: String| {
            let mut info = self.info(&key);
            info.version_id = None;
            info.headers = Vec::new();
            Ok((key, info))
        };
        let mut entries: Vec<_> = keys.into_iter().map(listed).collect();
        let mut state = self.state();
        state.log.push(format!("LIST {prefix}"));
        if let Some(kind) = state.list_fault {
            entries = vec![Err(Error::new(kind, "an injected fault"))];
        }
        let shared = self.0.clone();
        let entries = stream::iter(entries).inspect(move |_| shared.lock().listed += 1);
        stream::once(pause(state.latency)).filter_map(async |()| None).chain(entries).boxed()
    }
}
