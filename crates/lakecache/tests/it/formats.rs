//! The stored format is a promise: `tests/formats/<N>` is a directory that format N wrote, and it opens whole.
//!
//! Those directories never change. `docs/reliability.md` says how to add the next one.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use lakecache::{
    Cache, Counter, Error, ErrorKind, Get, ObjectInfo, Origin, OriginReply, OriginRequest, Result, Settings,
    Store, WarmOptions, check_directory,
};

/// In the snapshot: an inline block, four packed classes, and two aligned slots of which one is half empty.
const FIRST_RUN: [(&str, u64); 7] = [
    ("evicted", 33_000),
    ("inline/é", 512),
    ("packed/513", 513),
    ("packed/5000", 5000),
    ("overwritten", 700),
    ("pinned/early", 3000),
    ("aligned", 65_536 + 33_000),
];
/// In the journal, with an eviction that leaves a hole, and an overwrite.
const SECOND_RUN: [(&str, u64); 3] = [("inline/late", 1), ("packed/late", 5001), ("pinned/late", 1000)];

fn objects() -> impl Iterator<Item = (&'static str, u64)> {
    FIRST_RUN.into_iter().chain(SECOND_RUN)
}

/// It repeats every 251 bytes, so it compresses well and no two chunks are alike.
fn data(size: u64) -> Bytes {
    (size..2 * size).map(|at| (at % 251) as u8).collect()
}

fn info(size: u64) -> ObjectInfo {
    let mut info = ObjectInfo::new(size);
    // One object has no ETag, and is known by its version id.
    info.etag = (size != 5000).then(|| format!("\"{size}\""));
    info.version_id = Some(format!("v{size}"));
    info.last_modified = Some(UNIX_EPOCH + Duration::new(1_700_000_000, 7));
    info.headers = vec![("content-type".into(), b"text/\xff".into())];
    info
}

/// Serves the objects, or is out of reach.
#[derive(Debug)]
struct Source {
    reachable: bool,
}

#[async_trait]
impl Origin for Source {
    async fn get(&self, request: OriginRequest<'_>) -> Result<OriginReply> {
        let info = self.head(request.key, None).await?;
        let range = 0..info.size;
        let body = stream::iter([Ok(data(info.size))]).boxed();
        Ok(OriginReply { info, range, body })
    }

    async fn head(&self, key: &str, _: Option<&str>) -> Result<ObjectInfo> {
        let found = objects().find(|&(name, _)| self.reachable && name == key);
        found.map(|(_, size)| info(size)).ok_or_else(|| Error::new(ErrorKind::Origin, "out of reach"))
    }

    fn list(&self, prefix: &str) -> BoxStream<'static, Result<(String, ObjectInfo)>> {
        let listed = objects().filter(|(key, _)| key.starts_with(prefix));
        stream::iter(listed.map(|(key, size)| Ok((key.to_owned(), info(size)))).collect::<Vec<_>>()).boxed()
    }
}

async fn open(directory: &Path, reachable: bool) -> (Cache, Store) {
    let mut settings = Settings::default().with_directories([directory]);
    for (name, value) in [
        ("datacache_disk_size", "16M"),
        ("datacache_block_size", "64K"),
        ("disable_storage_page_cache", "true"),
        ("immutable_paths", "*"),
    ] {
        settings.set(name, value).unwrap();
    }
    let cache = Cache::new(settings).unwrap();
    cache.ready().await;
    (cache.clone(), cache.store("origin.test/lake", Arc::new(Source { reachable })))
}

async fn read(store: &Store, key: &str) -> Result<(ObjectInfo, Bytes)> {
    let object = store.head(key, Get::default()).await?;
    Ok((object.info().clone(), object.read(0..object.size()).await?))
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        fs::write(to.join(entry.file_name()), fs::read(entry.path()).unwrap()).unwrap();
    }
}

/// Writes the sample with today's code, and leaves it in `to` as a kill would.
async fn write_sample(to: &Path) {
    let directory = tempfile::tempdir().unwrap();
    let fill = async |objects: &[(&str, u64)]| {
        let (cache, store) = open(directory.path(), true).await;
        for &(key, _) in objects {
            for _ in 0..1 + usize::from(key.starts_with("packed")) {
                read(&store, key).await.unwrap();
                cache.flush().await;
            }
            if key.starts_with("pinned") {
                store.warm(key, WarmOptions::default().with_pin(Duration::MAX)).await.unwrap();
            }
        }
        (cache, store)
    };
    fill(&FIRST_RUN).await.0.close().await;
    let (cache, store) = fill(&SECOND_RUN).await;
    store.evict("evicted").await.unwrap();
    store.begin_write("overwritten").finish().await;
    cache.flush().await;
    copy(directory.path(), to);
}

async fn assert_opens_whole(sample: &Path) {
    let kept = || objects().filter(|&(key, _)| key != "evicted");
    let directory = tempfile::tempdir().unwrap();
    copy(sample, directory.path());
    // The second start is from whatever today's code made of it.
    for _ in 0..2 {
        let checked = check_directory(directory.path(), |_, _| {}).unwrap();
        let total = checked.total();
        assert_eq!(checked.damage, [], "{sample:?}");
        assert_eq!((total.objects, total.blocks, total.pinned_bytes), (9, 10, 4000), "{sample:?}");
        assert_eq!(total.bytes, kept().map(|(_, size)| size).sum::<u64>());

        let (cache, store) = open(directory.path(), false).await;
        for (key, size) in kept().filter(|&(key, _)| key != "overwritten") {
            assert!(read(&store, key).await.unwrap() == (info(size), data(size)), "{key} in {sample:?}");
        }
        assert_eq!((cache.stats()[Counter::OriginRequests], cache.disks()[0].pinned_bytes), (0, 3076 + 1028));
        for key in ["evicted", "overwritten"] {
            assert!(read(&store, key).await.is_err(), "{key} in {sample:?} was served unasked");
        }
        cache.close().await;
    }
}

fn samples() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats")
}

#[tokio::test]
async fn the_sample_of_every_format_opens_whole() {
    let fresh = tempfile::tempdir().unwrap();
    write_sample(fresh.path()).await;
    assert_opens_whole(fresh.path()).await;
    let newest = check_directory(fresh.path(), |_, _| {}).unwrap().format.unwrap();
    for format in 1..=newest {
        let sample = samples().join(format.to_string());
        if format == newest && !sample.exists() && std::env::var_os("LAKECACHE_TEST_ADD_FORMAT").is_some() {
            copy(fresh.path(), &sample);
        }
        assert!(sample.exists(), "format {format} has no sample: run with LAKECACHE_TEST_ADD_FORMAT=1");
        assert_opens_whole(&sample).await;
    }
}
