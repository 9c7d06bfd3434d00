//! Other vendors' headers and habits.

use lakecache::Counter;

use super::*;

const CONDITIONS: [(&str, &str); 5] = [
    ("x-goog-if-generation-match", "0"),
    ("x-oss-forbid-overwrite", "true"),
    ("x-cos-forbid-overwrite", "true"),
    ("cf-copy-destination-if-none-match", "*"),
    ("some-future-condition", "1"),
];

#[tokio::test]
async fn a_condition_reaches_the_origin_and_is_signed_if_the_client_signed_it() {
    let (origin, node) = start_with(&[], EndpointOptions::default().with_keys(KEYS.0, KEYS.1)).await;
    for (name, value) in CONDITIONS {
        let put = || node.call("PUT", "/lake/a").body("data");
        for (call, is_signed) in [
            (put().with(name, value).signed(KEYS), true),
            (put().with(name, value).presigned(KEYS), true),
            (put().presigned(KEYS).with(name, value), false),
        ] {
            assert_eq!(call.send().await.status, 200);
            let request = &origin.take_requests()[0];
            assert_eq!(request.header(name), Some(value));
            assert_eq!(request.header("authorization").unwrap().contains(name), is_signed, "{name}");
        }
    }
}

#[tokio::test]
async fn no_header_reaches_what_the_node_would_refuse() {
    let options = EndpointOptions::default().with_keys(KEYS.0, KEYS.1);
    let (origin, node) = start_with(&[("allowed_buckets", "lake")], options).await;
    let put = || node.call("PUT", "/lake/a");
    for (call, status) in [
        (put().with("x-goog-copy-source", "secret/a").signed(KEYS), 403),
        (put().presigned(KEYS).with("x-oss-copy-source", "/lake/b"), 403),
        (node.call("GET", "/lake/a").with("x-http-method-override", "DELETE").signed(KEYS), 400),
    ] {
        assert_eq!(call.send().await.status, status);
    }
    assert!(origin.requests().is_empty());
}

#[tokio::test]
async fn a_read_with_an_unknown_header_goes_past_the_cache() {
    let (origin, node) = start(&[]).await;
    origin.put("lake/a", "data");
    node.get("/lake/a").await;
    origin.take_requests();
    for name in ["traceparent", "x-request-id", "amz-sdk-invocation-id", "x-b3-traceid", "accept"] {
        assert_eq!(node.call("GET", "/lake/a").with(name, "1").send().await.text(), "data");
    }
    assert!(origin.requests().is_empty());
    for name in ["x-goog-if-generation-match", "x-goog-encryption-key", "x-minio-extract", "x-amz-future"] {
        node.call("GET", "/lake/a").with(name, "1").send().await;
        assert_eq!(origin.take_requests()[0].header(name), Some("1"));
    }
    assert_eq!(node.cache.stats()[Counter::BypassRequested], 4);
}

#[tokio::test]
async fn a_hit_has_the_generation_that_a_conditional_write_needs() {
    let headers = "etag: \"e\"\r\nx-goog-generation: 7\r\nx-goog-meta-a: b\r\nx-guploader-uploadid: 1\r\n";
    let url = scripted::origin(async move |exchange| exchange.answer(200, headers, "data").await);
    let node = Node::start(&url.await, &[], EndpointOptions::default()).await;
    node.get("/lake/a").await;
    let hit = node.get("/lake/a").await;
    let found = ["x-goog-generation", "x-goog-meta-a", "x-guploader-uploadid"].map(|name| hit.header(name));
    assert_eq!(found, [Some("7"), Some("b"), None]);
}

#[tokio::test]
async fn an_object_that_gcs_decompresses_is_passed_through() {
    let url = scripted::origin(async |mut exchange| {
        let stored = "etag: W/\"e\"\r\nx-goog-stored-content-encoding: gzip\r\n";
        if exchange.head.contains("accept-encoding: gzip") {
            return exchange.answer(200, &format!("{stored}content-encoding: gzip\r\n"), "packed").await;
        }
        let body = if exchange.head.starts_with("GET") { "unpacked" } else { "" };
        exchange.write(&format!("HTTP/1.1 200 OK\r\n{stored}connection: close\r\n\r\n{body}")).await;
    });
    let node = Node::start(&url.await, &[], EndpointOptions::default()).await;
    assert!(node.get("/lake/a").await.text().contains("\r\nunpacked\r\n"));
    assert_eq!(node.call("GET", "/lake/a").with("accept-encoding", "gzip").send().await.text(), "packed");
    assert_eq!(node.call("HEAD", "/lake/a").send().await.status, 200);
}

#[tokio::test]
async fn a_cached_object_that_is_gone_gets_the_origins_own_error() {
    for (target, code) in [("/lake/a", "NoSuchBucket"), ("/lake/a?versionId=v1", "NoSuchVersion")] {
        let is_gone = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(false));
        let seen = is_gone.clone();
        let url = scripted::origin(move |exchange| {
            let is_gone = seen.load(std::sync::atomic::Ordering::Relaxed);
            async move {
                match is_gone {
                    true => exchange.answer(404, "", &format!("<Error><Code>{code}</Code></Error>")).await,
                    false => exchange.answer(200, "etag: \"e\"\r\nx-amz-version-id: v1\r\n", "data").await,
                }
            }
        });
        let node =
            Node::start(&url.await, &[("metadata_ttl_seconds", "0")], EndpointOptions::default()).await;
        assert_eq!(node.get(target).await.text(), "data");
        is_gone.store(true, std::sync::atomic::Ordering::Relaxed);
        assert_eq!(node.get(target).await.outcome(), (404, code));
    }
}

#[tokio::test]
async fn a_service_can_live_under_a_path() {
    let url = scripted::origin(async |exchange| {
        let line = exchange.head.lines().next().unwrap().to_owned();
        exchange.answer(200, "", &line).await;
    });
    let node =
        Node::start(&url.await, &[("origin_base_path", "storage/s3/")], EndpointOptions::default()).await;
    assert_eq!(node.call("PUT", "/lake/a").send().await.text(), "PUT /storage/s3/lake/a HTTP/1.1");
}
