//! Malformed messages, and what a cache does with those that make sense.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use futures::TryStreamExt;
use lakecache::internal::peers::{PeerBytes, PeerObject, PeerReply};
use lakecache::object_store::ObjectStoreExt;
use lakecache::object_store::memory::InMemory;
use lakecache::{Cache, Counter, ObjectStoreOrigin, Settings, Warmed};
use lakecache_fuzz::{Fuzzer, fuzz};

use super::*;

const SIZE: u64 = 10_000;

fn version() -> ObjectInfo {
    let mut version = ObjectInfo::new(SIZE);
    (version.etag, version.last_modified) = (Some("0".into()), Some(UNIX_EPOCH + Duration::new(5, 7)));
    version.headers.push(("content-type".into(), vec![0xff, 0]));
    version
}

fn requests() -> Vec<Vec<u8>> {
    let object = || PeerObject { store: "s".into(), key: "k".into(), version_id: None };
    let read = |version, cache_only| {
        let (populate, async_populate) = (true, false);
        Request::Read(PeerRead {
            object: object(),
            version,
            range: 4000..9000,
            cache_only,
            populate,
            async_populate,
        })
    };
    let commands = [
        Command::Changed { object: object(), outcome_known: true },
        Command::Evict { store: "s".into(), prefix: "other".into() },
        Command::Warm { object: object(), version: version(), range: 0..SIZE, pin: None },
        Command::Keep {
            object: object(),
            version: version(),
            number: 2,
            pinned_until: Some(UNIX_EPOCH),
            data: None,
        },
    ];
    let reads = [read(Some(version()), false), read(None, false), read(Some(version()), true)];
    reads.into_iter().chain(commands.map(Request::Command)).map(|request| encode(&request).unwrap()).collect()
}

#[test]
fn any_message_is_refused_or_means_exactly_what_it_says() {
    let replies = [
        Reply::Missing { until: 7 },
        Reply::Bytes { version: version(), range: 3..9, misses: vec![0..4, 8..9] },
        Reply::Outcome(Outcome::Warmed(Warmed::default())),
    ];
    let fuzzer =
        Fuzzer::new(requests().into_iter().chain(replies.iter().map(|reply| encode(reply).unwrap())))
            .rounds(20_000);
    fuzz!(fuzzer, |frame| {
        let request = decode::<Request>(frame).ok();
        let reply = decode::<Reply>(frame).ok();
        assert!(request.iter().all(|sent| decode::<Request>(&encode(sent).unwrap()).unwrap() == *sent));
        assert!(reply.iter().all(|sent| decode::<Reply>(&encode(sent).unwrap()).unwrap() == *sent));
        request.is_some() || reply.is_some()
    });
}

#[test]
fn any_range_or_version_that_a_peer_names_gets_the_right_bytes_or_none() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let (origin, data) = (Arc::new(InMemory::new()), Bytes::from_iter((0..SIZE).map(|at| (at % 251) as u8)));
    runtime.block_on(origin.put(&"k".into(), data.clone().into())).unwrap();
    let settings = Settings::default().with("datacache_block_size", "4K").unwrap();
    let cache = Cache::new(settings.with("datacache_mem_size", "1M").unwrap()).unwrap();
    let _store = cache.store("s", Arc::new(ObjectStoreOrigin::new(origin)));
    let answer = async |request| match request {
        Request::Ping | Request::Open(_) | Request::Gossip { .. } => true,
        Request::Command(command) => cache.peer_server().execute(command).await.is_ok(),
        Request::Read(read) => match cache.peer_server().read(read).await {
            Ok(PeerReply::Bytes(PeerBytes { reply, .. })) => {
                let Ok(pieces) = reply.body.try_collect::<Vec<_>>().await else { return false };
                assert!(pieces.concat() == data[reply.range.start as usize..reply.range.end as usize]);
                true
            }
            reply => reply.is_ok(),
        },
    };
    // A large read starts flights for a window of blocks, which `max_inflight_bytes` bounds.
    let fuzzer = Fuzzer::new(requests()).allowance(8 << 20);
    fuzz!(fuzzer, |frame| {
        let answered = decode(frame).is_ok_and(|request| runtime.block_on(answer(request)));
        runtime.block_on(cache.flush());
        assert_eq!(cache.stats()[Counter::InflightBytes], 0);
        answered
    });
}
