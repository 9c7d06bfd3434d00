//! `CachedStore` around object_store's real clients, whose failures it must read rightly. The core crate
//! has no HTTP client to try that with.

use std::time::Duration;

use lakecache::{Cache, CachedStore, ErrorKind, Settings};
use lakecache_testkit::{Fault, Gate, TestOrigin, random_bytes};
use object_store::aws::AmazonS3Builder;
use object_store::http::HttpBuilder;
use object_store::{BackoffConfig, ClientOptions, ObjectStoreExt, RetryConfig};

const SIZE: u64 = 1 << 20;

/// As S3 and as plain HTTP. The client repeats a request this often, and the cache once.
fn stores(origin: &TestOrigin, max_retries: usize) -> [CachedStore; 2] {
    let backoff = BackoffConfig { init_backoff: Duration::from_millis(1), ..BackoffConfig::default() };
    let retry = RetryConfig { max_retries, backoff, ..RetryConfig::default() };
    let options = ClientOptions::new().with_allow_http(true);
    let s3 = AmazonS3Builder::new()
        .with_endpoint(origin.url())
        .with_bucket_name("lake")
        .with_region("us-east-1")
        .with_access_key_id("key")
        .with_secret_access_key("secret")
        .with_client_options(options.clone())
        .with_retry(retry.clone());
    let http =
        HttpBuilder::new().with_url(origin.url() + "/lake").with_client_options(options).with_retry(retry);
    let cache = Cache::new(
        Settings::default()
            .with("origin_max_retries", "1")
            .and_then(|it| it.with("origin_throttle_seconds", "0"))
            .unwrap(),
    )
    .unwrap();
    [
        CachedStore::new(&cache, "s3", s3.build().unwrap()),
        CachedStore::new(&cache, "http", http.build().unwrap()),
    ]
}

#[tokio::test]
async fn each_status_has_its_kind_whatever_the_key_says() {
    use ErrorKind::*;
    let origin = TestOrigin::start();
    let key = "Server returned non-2xx status code: 403";
    origin.put(&format!("lake/{key}"), "data");
    #[rustfmt::skip]
    let kinds = [
        (301, Origin), (400, Origin), (401, PermissionDenied), (403, PermissionDenied), (404, NotFound),
        (408, Unavailable), (412, VersionChanged), (429, Unavailable), (500, Unavailable), (501, Unsupported),
        (503, Unavailable),
    ];
    for (status, kind) in kinds {
        for store in stores(&origin, 0) {
            origin.heal();
            let object = store.open(&key.into()).await.unwrap();
            origin.inject(Fault::Status(status));
            assert_eq!(object.read(0..4).await.unwrap_err().kind(), kind, "{status} from {store}");
        }
    }
}

#[tokio::test]
async fn a_body_that_is_cut_where_ranges_are_ignored_is_not_continued_with_its_own_start() {
    let origin = TestOrigin::start();
    let data = random_bytes(1, SIZE as usize);
    origin.put("lake/a", data.clone());
    for store in stores(&origin, 3) {
        origin.heal();
        origin.inject(Fault::IgnoreRange);
        // The first reply is turned down for ignoring its range.
        origin.inject(Fault::CutBody(300_000).times(2));
        assert!(store.get_range(&"a".into(), 0..SIZE).await.unwrap() == data, "wrong bytes from {store}");
    }
}

#[tokio::test]
async fn an_overwrite_that_the_client_meets_when_it_resumes_is_a_changed_version() {
    let origin = TestOrigin::start();
    for store in stores(&origin, 3) {
        origin.put("lake/a", random_bytes(1, SIZE as usize));
        let object = store.open(&"a".into()).await.unwrap();
        let gate = Gate::new();
        origin.inject(Fault::HoldReply(gate.clone()).times(1));
        origin.inject(Fault::CutBody(300_000).times(1));
        let overwrite = async {
            gate.reached(1).await;
            origin.put("lake/a", random_bytes(2, SIZE as usize));
            gate.open();
        };
        let (read, ()) = tokio::join!(object.read(0..SIZE), overwrite);
        assert_eq!(read.unwrap_err().kind(), ErrorKind::VersionChanged, "{store}");
    }
}
