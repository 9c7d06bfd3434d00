use std::ops::Range;

use lakecache::{Cache, Counter, ErrorKind, PopulateMode, ReadOptions, WarmOptions};
use object_store::path::Path;
use object_store::{Error, GetOptions, GetRange, ObjectStore, ObjectStoreExt};
use rand::{Rng, SeedableRng};

use super::{BLOCK, CachedStore, Inner, cached, object_store, read, settings, write};

fn slices(data: &[u8], ranges: &[Range<u64>]) -> Vec<Vec<u8>> {
    ranges
        .iter()
        .map(|range| data[range.start as usize..data.len().min(range.end as usize)].to_vec())
        .collect()
}

async fn suffix(store: &CachedStore, key: &str, length: u64) -> bytes::Bytes {
    let options = GetOptions::new().with_range(Some(GetRange::Suffix(length)));
    store.get_opts(&key.into(), options).await.unwrap().bytes().await.unwrap()
}

#[tokio::test]
async fn a_cold_read_is_one_request_and_a_warm_one_none() {
    let (store, inner) = cached();
    let data = write(&inner, "a", 1, 10 * BLOCK).await;
    for expected in [&["GET bytes=4096-12287"][..], &[]] {
        assert_eq!(store.get_range(&"a".into(), 5000..9000).await.unwrap(), data.slice(5000..9000));
        assert_eq!(store.head(&"a".into()).await.unwrap(), inner.objects.head(&"a".into()).await.unwrap());
        assert_eq!(inner.take_reads(), expected);
    }
}

#[tokio::test]
async fn every_range_form_gives_what_the_inner_store_gives() {
    let (store, inner) = cached();
    let mut random = rand::rngs::StdRng::seed_from_u64(7);
    for round in 0..400 {
        let size = [0, 1, BLOCK, 3 * BLOCK + 5][round % 4];
        let key = Path::from(format!("object-{}", round / 3 * 4 + round % 4));
        write(&store, key.as_ref(), size, size).await;
        for _ in 0..2 {
            let mut offset =
                || [0, 1, size, size + 1, random.random_range(0..=size)][random.random_range(0..5)];
            let forms = [
                GetRange::Bounded(offset()..offset()),
                GetRange::Offset(offset()),
                GetRange::Suffix(offset()),
            ];
            let options = GetOptions::new().with_range(Some(forms[random.random_range(0..3)].clone()));
            let outcome = async |store: &dyn ObjectStore| {
                let result = store.get_opts(&key, options.clone()).await.ok()?;
                Some((result.meta.clone(), result.range.clone(), result.bytes().await.unwrap()))
            };
            assert_eq!(outcome(&store).await, outcome(&inner).await, "{:?} of {size}", options.range);
        }
    }
}

#[tokio::test]
async fn a_condition_that_fails_fetches_no_body() {
    let (store, inner) = cached();
    write(&inner, "a", 1, BLOCK).await;
    let etag = inner.objects.head(&"a".into()).await.unwrap().e_tag;
    let result = store.get_opts(&"a".into(), GetOptions::new().with_if_none_match(etag)).await;
    assert!(matches!(result, Err(Error::NotModified { .. })));
    assert_eq!(inner.take_reads(), ["HEAD"]);
}

#[tokio::test]
async fn naming_a_newer_etag_revalidates() {
    let (store, inner) = cached();
    write(&inner, "a", 1, BLOCK).await;
    read(&store, "a").await.unwrap();
    let new = write(&inner, "a", 2, BLOCK).await;
    let options = GetOptions::new().with_if_match(inner.head(&"a".into()).await.unwrap().e_tag);
    assert_eq!(store.get_opts(&"a".into(), options).await.unwrap().bytes().await.unwrap(), new);
}

#[tokio::test]
async fn neighbouring_ranges_share_a_request_and_only_they_count_as_read() {
    let ranges = [9000..9100, 10..20, 15..5000, 7..7, 20 * BLOCK - 3..99 * BLOCK];
    for options in [
        ReadOptions::default(),
        ReadOptions::default().with_populate_mode(PopulateMode::Never),
        ReadOptions::default().with_scan_datacache(false),
    ] {
        let (store, inner) = cached();
        let store = store.scoped(options);
        let data = write(&inner, "a", 1, 20 * BLOCK).await;
        assert_eq!(store.get_ranges(&"a".into(), &ranges).await.unwrap(), slices(&data, &ranges));
        assert_eq!(inner.take_reads().len(), 2, "one request for each span, and no HEAD");
        assert_eq!(store.stats()[Counter::DataCacheReadBytes], 0);
        assert_eq!(store.stats()[Counter::BytesRead], 100 + 10 + 4985 + 3);
        assert!(store.get_ranges(&"a".into(), &[0..1, 20 * BLOCK..21 * BLOCK]).await.is_err());
    }
}

#[tokio::test]
async fn ranges_never_mix_a_cached_version_with_the_next() {
    let (store, inner) = cached();
    write(&inner, "a", 1, 20 * BLOCK).await;
    store.get_range(&"a".into(), 0..10).await.unwrap();
    let new = write(&inner, "a", 2, 20 * BLOCK).await;
    let ranges = [0..10, 10 * BLOCK..11 * BLOCK];
    assert_eq!(store.get_ranges(&"a".into(), &ranges).await.unwrap(), slices(&new, &ranges));
}

#[tokio::test]
async fn stores_without_suffix_ranges_or_any_ranges_are_read_and_cached() {
    for no_ranges in [false, true] {
        let (store, inner) = cached();
        inner.quirks.lock().no_suffix_ranges = true;
        inner.quirks.lock().no_ranges = no_ranges;
        let data = write(&inner, "a", 1, 10 * BLOCK).await;
        for is_cold in [true, false] {
            assert_eq!(suffix(&store, "a", 5).await, data[data.len() - 5..]);
            assert_eq!(store.get_range(&"a".into(), 5000..5005).await.unwrap(), data[5000..5005]);
            assert_eq!(inner.take_reads().is_empty(), !is_cold);
        }
    }
}

#[tokio::test]
async fn an_object_without_an_etag_passes_through() {
    let (store, inner) = cached();
    inner.quirks.lock().no_etags = true;
    for seed in 0..2 {
        let data = write(&inner, "a", seed, BLOCK).await;
        assert_eq!(read(&store, "a").await.unwrap(), data);
    }
    assert_eq!(store.stats()[Counter::BypassUnversioned], 2);
}

#[tokio::test]
async fn errors_keep_their_variant() {
    let (store, inner) = cached();
    assert!(matches!(read(&store, "a").await, Err(Error::NotFound { path, .. }) if path == "a"));
    inner.quirks.lock().unauthenticated = true;
    assert!(matches!(read(&store, "a").await, Err(Error::Unauthenticated { .. })));
}

#[tokio::test]
async fn stores_share_blocks_only_under_one_name() {
    let cache = Cache::new(settings()).unwrap();
    let one = Inner::new();
    let other = Inner::new();
    // Both get the same ETag and size, so only the name tells them apart.
    let data = [write(&one, "a", 1, BLOCK).await, write(&other, "a", 2, BLOCK).await];
    assert_eq!(read(&CachedStore::new(&cache, "one", one.clone()), "a").await.unwrap(), data[0]);
    assert_eq!(read(&CachedStore::new(&cache, "other", other), "a").await.unwrap(), data[1]);
    assert_eq!(read(&CachedStore::new(&cache, "one", one.clone()), "a").await.unwrap(), data[0]);
    assert_eq!(one.take_reads().len(), 1);
}

#[tokio::test]
async fn a_scoped_handle_has_its_own_options_and_counters() {
    let (store, inner) = cached();
    write(&inner, "a", 1, BLOCK).await;
    let never = store.scoped(ReadOptions::default().with_populate_mode(PopulateMode::Never));
    let usual = store.scoped(ReadOptions::default());
    for handle in [&never, &never, &usual, &usual] {
        read(handle, "a").await.unwrap();
    }
    let served = |store: &CachedStore| {
        [Counter::RemoteReadBytes, Counter::DataCacheReadBytes].map(|c| store.stats()[c])
    };
    assert_eq!([&never, &usual, &store].map(served), [[2 * BLOCK, 0], [BLOCK, BLOCK], [3 * BLOCK, BLOCK]]);
}

#[tokio::test]
async fn an_open_object_keeps_its_version() {
    let (store, inner) = cached();
    let old = write(&inner, "a", 1, 4 * BLOCK).await;
    let listed = store.open_listed(&inner.objects.head(&"a".into()).await.unwrap());
    assert_eq!(listed.read(0..10).await.unwrap(), old[..10]);
    let object = store.open(&"a".into()).await.unwrap();
    write(&store, "a", 2, 4 * BLOCK).await;
    assert_eq!(object.read(3 * BLOCK..4 * BLOCK).await.unwrap_err().kind(), ErrorKind::VersionChanged);
}

#[tokio::test]
async fn warming_and_evicting_take_a_text_prefix() {
    let (store, inner) = cached();
    let keys = ["t/day=1.csv", "t/day=1/a", "t/day=10/b/c", "t/day=2/a", "u"];
    for key in keys {
        write(&inner, key, 1, BLOCK).await;
    }
    let cached_keys = async || {
        let store = store.scoped(ReadOptions::default().with_populate_mode(PopulateMode::Never));
        let mut cached = Vec::new();
        for key in keys {
            inner.take_reads();
            read(&store, key).await.unwrap();
            cached.extend(inner.take_reads().iter().all(|read| read == "HEAD").then_some(key));
        }
        cached
    };
    assert_eq!(store.warm("t/day=1", WarmOptions::default()).await.unwrap().fetched_bytes, 3 * BLOCK);
    assert_eq!(cached_keys().await, keys[..3]);
    assert_eq!(store.evict("t/day=1/").await.unwrap().objects, 1);
    assert_eq!(cached_keys().await, [keys[0], keys[2]]);
    assert_eq!(store.warm("", WarmOptions::default()).await.unwrap().objects, 5);
}
