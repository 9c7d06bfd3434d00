use lakecache::Counter;
use lakecache_testkit::{Fault, Gate, random_bytes};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::*;

#[tokio::test]
async fn every_range_and_condition_is_answered_as_the_origin_does_cold_and_warm() {
    let (origin, node) = start(&[("datacache_block_size", "4K")]).await;
    let past = "Mon, 01 Jan 2001 00:00:00 GMT";
    let future = "Fri, 01 Jan 2100 00:00:00 GMT";
    let ranges = [
        "",
        "0-0",
        "0-",
        "-1",
        "-0",
        "-99999",
        "4095-4096",
        "4096-",
        "9000-99999",
        "99999-",
        "5-2",
        "0-1,3-4",
    ];
    let mut count = 0;
    for (size, range) in [0, 1, 4096, 9001].into_iter().flat_map(|size| ranges.map(|range| (size, range))) {
        for (method, name, value) in [
            ("GET", "accept", "*/*"),
            ("HEAD", "accept", "*/*"),
            ("GET", "if-match", "own"),
            ("GET", "if-match", "\"other\""),
            ("GET", "if-none-match", "own"),
            ("HEAD", "if-none-match", "\"other\""),
            ("GET", "if-modified-since", past),
            ("GET", "if-modified-since", future),
            ("GET", "if-unmodified-since", past),
        ] {
            count += 1;
            let path = format!("/lake/{count}");
            let etag = origin.put(&format!("lake/{count}"), random_bytes(count, size));
            let headers =
                [("range", &*format!("bytes={range}")), (name, if value == "own" { &etag } else { value })];
            let direct = Call::new(origin.addr(), method, &path).with_all(&headers).send().await;
            for _ in 0..2 {
                let reply = node.call(method, &path).with_all(&headers).send().await;
                let what = (size, method, headers);
                assert_eq!(reply.outcome(), direct.outcome(), "{what:?}");
                for name in ["content-range", "etag", "last-modified"] {
                    assert_eq!(reply.header(name), direct.header(name), "{what:?}");
                }
                if direct.status < 300 {
                    assert_eq!(reply.header("content-length"), direct.header("content-length"), "{what:?}");
                    assert!(reply.body == direct.body, "{what:?}");
                }
            }
        }
    }
}

#[tokio::test]
async fn a_cold_read_is_one_request_with_if_match_too_and_a_warm_one_none() {
    let (origin, node) = start(&[]).await;
    let data = random_bytes(1, 3 * MIB);
    let expected = 3 * MIB - 8..;
    let etag = origin.put("lake/a", data.clone());
    for requests in [1, 0] {
        let call = node.call("GET", "/lake/a?x-id=GetObject").with("x-amz-checksum-mode", "ENABLED");
        assert_eq!(
            call.with_all(&[("range", "bytes=-8"), ("if-match", &etag)]).send().await.body,
            data[expected.clone()]
        );
        node.cache.flush().await;
        assert_eq!(origin.take_requests().len(), requests);
    }
}

#[tokio::test]
async fn keys_reach_the_origin_as_they_are() {
    let (origin, node) = start(&[]).await;
    for key in [
        "a",
        "a/",
        "/a",
        "a//b",
        "a/../b",
        "./a",
        "a b",
        "a+b",
        "a%2Fb",
        "d=é 00%3A00/✓",
        "a?b#c&d",
        "a\r\nb",
    ] {
        origin.put(&format!("lake/{key}"), key);
        assert_eq!(
            node.get(&format!("/lake/{}", utf8_percent_encode(key, NON_ALPHANUMERIC))).await.text(),
            key
        );
    }
    assert_eq!(node.get("/lake/a+b").await.text(), "a+b");
    assert_eq!(node.get("/lake/%ff").await.outcome(), (400, "InvalidURI"));
    assert_eq!(node.get("/la%2Fke/a").await.outcome(), (400, "InvalidBucketName"));
    assert_eq!(node.get("//a").await.outcome(), (400, "InvalidBucketName"));
}

#[tokio::test]
async fn an_objects_headers_survive_a_hit_and_can_be_overridden() {
    let (origin, node) = start(&[]).await;
    let own = [("content-type", "text/csv"), ("content-encoding", "gzip"), ("x-amz-meta-owner", "sales")];
    origin.put_with_headers("lake/a", "data", &[&own[..], &[("x-amz-checksum-crc32", "AAAAAA==")]].concat());
    for method in ["GET", "GET", "HEAD"] {
        let reply = node.call(method, "/lake/a").with("range", "bytes=1-").send().await;
        assert!(own.iter().all(|(name, value)| reply.header(name) == Some(value)), "{reply:?}");
        assert_eq!(reply.header("x-amz-checksum-crc32"), None);
    }
    let reply = node
        .get("/lake/a?response-content-type=text%2Fplain&response-content-disposition=attachment%3B+x")
        .await;
    assert_eq!(
        (reply.header("content-type"), reply.header("content-disposition")),
        (Some("text/plain"), Some("attachment; x"))
    );
    assert_eq!(
        node.get("/lake/a?response-expires=a%0D%0Aset-cookie:b").await.outcome(),
        (400, "InvalidArgument")
    );
    assert_eq!(origin.requests().len(), 1);
    let described = node.call("HEAD", "/lake/a").with("x-amz-checksum-mode", "ENABLED").send().await;
    assert_eq!(described.header("x-amz-checksum-crc32"), Some("AAAAAA=="));
}

#[tokio::test]
async fn a_named_version_is_cached_until_it_is_deleted() {
    let (origin, node) = start(&[]).await;
    origin.enable_versioning();
    origin.put("lake/a", "old");
    let id = origin.version_id("lake/a").unwrap();
    origin.put("lake/a", "new");
    let old = format!("/lake/a?versionId={id}");
    for _ in 0..2 {
        let reply = node.get(&old).await;
        assert_eq!((reply.text(), reply.header("x-amz-version-id")), ("old", Some(&*id)));
        assert_eq!(node.get("/lake/a").await.text(), "new");
    }
    assert_eq!(origin.requests().len(), 2);
    assert_eq!(node.call("DELETE", &old).send().await.status, 204);
    assert_eq!(node.get(&old).await.status, 404);
}

#[tokio::test]
async fn a_stale_if_range_gets_the_whole_new_object() {
    let (origin, node) = start(&[]).await;
    let old = origin.put("lake/a", "old");
    let new = origin.put("lake/a", "newer");
    for (etag, status, text) in [(&old, 200, "newer"), (&new, 206, "er")] {
        let reply =
            node.call("GET", "/lake/a").with_all(&[("range", "bytes=3-"), ("if-range", etag)]).send().await;
        assert_eq!((reply.status, reply.text()), (status, text));
    }
}

#[tokio::test]
async fn the_origins_errors_are_passed_on() {
    let (origin, node) = start(&[("metadata_ttl_seconds", "0"), ("origin_max_retries", "0")]).await;
    origin.put("lake/a", "data");
    assert_eq!(node.get("/lake/none").await.outcome(), (404, "NoSuchKey"));
    assert_eq!(node.get("/pond/a").await.outcome(), (404, "NoSuchBucket"));
    assert_eq!(node.get("/lake/a").await.status, 200);
    origin.inject(Fault::Status(403));
    assert_eq!(node.get("/lake/a").await.outcome(), (403, "AccessDenied"));
    assert_eq!(node.get("/lake?list-type=2").await.outcome(), (403, "AccessDenied"));
    drop(origin);
    for target in ["/lake/a", "/lake?list-type=2"] {
        let reply = node.get(target).await;
        assert_eq!(reply.outcome(), (503, "ServiceUnavailable"));
        assert!(reply.element("Message").contains("/lake"), "{}", reply.text());
    }
}

#[tokio::test]
async fn a_stale_version_covers_an_outage_but_not_a_refusal() {
    let (origin, node) =
        start(&[("metadata_ttl_seconds", "0"), ("serve_stale_seconds", "3600"), ("origin_max_retries", "0")])
            .await;
    origin.put("lake/a", "data");
    node.get("/lake/a").await;
    origin.inject(Fault::Status(503));
    assert_eq!(node.get("/lake/a").await.text(), "data");
    origin.heal();
    origin.inject(Fault::Status(403));
    // During an outage the origin is asked in the background, so its refusal shows a moment later.
    node.wait_for_status("/lake/a", 403).await;
    origin.heal();
    origin.inject(Fault::Status(503));
    assert_eq!(node.get("/lake/a").await.status, 503);
}

#[tokio::test]
async fn an_overwrite_in_mid_reply_cuts_it_and_a_retry_works() {
    let (origin, node) = start(&[("enable_prefetch", "false")]).await;
    let gate = Gate::new();
    let new = random_bytes(2, MIB);
    let old = random_bytes(1, MIB);
    origin.put("lake/a", old.clone());
    origin.inject(Fault::HoldBody(300_000, gate.clone()).times(1));
    origin.inject(Fault::CutBody(300_000).times(1));
    let mut stream = node.call("GET", "/lake/a").open().await;
    stream.peek(&mut [0]).await.unwrap();
    gate.reached(1).await;
    origin.put("lake/a", new.clone());
    gate.open();
    let reply = Reply::read(&mut stream).await;
    assert!(reply.body.len() < MIB && old.starts_with(&reply.body));
    assert!(node.get("/lake/a").await.body == new);
}

#[tokio::test]
async fn what_only_the_origin_can_answer_bypasses_the_cache_and_is_counted() {
    let (origin, node) = start(&[]).await;
    origin.put("lake/a", "data");
    node.get("/lake/a").await;
    for (target, name, counter, total) in [
        ("/lake/a", "x-amz-server-side-encryption-customer-key", Counter::BypassEncrypted, 1),
        ("/lake/a", "x-amz-request-payer", Counter::BypassRequested, 1),
        ("/lake/a?partNumber=1", "x-amz-other", Counter::BypassRequested, 2),
    ] {
        origin.take_requests();
        assert_eq!(node.call("GET", target).with(name, "value").send().await.text(), "data");
        let [request] = &origin.requests()[..] else { panic!("{target} {name}") };
        assert_eq!((&*request.target, request.header(name)), (target, Some("value")));
        assert_eq!(node.cache.stats()[counter], total);
    }
    assert_eq!(node.cache.stats()[Counter::BytesRead], 16);
}

#[tokio::test]
async fn requester_pays_reads_are_cached_and_only_they_accept_the_charges() {
    const PAYER: &str = "x-amz-request-payer";
    let (origin, node) = start(&[]).await;
    origin.put("lake/a", "data");
    origin.put("lake/b", "other");
    for _ in 0..3 {
        assert_eq!(node.call("GET", "/lake/a").with(PAYER, "requester").send().await.text(), "data");
    }
    assert!(origin.take_requests().iter().all(|request| request.header(PAYER) == Some("requester")));
    let counters = [Counter::OriginBytes, Counter::DataCacheReadBytes, Counter::BypassRequested];
    assert_eq!(counters.map(|counter| node.cache.stats()[counter]), [4, 8, 0]);

    assert_eq!(node.get("/lake/b").await.text(), "other");
    assert!(origin.take_requests().iter().all(|request| request.header(PAYER).is_none()));
    node.call("PUT", "/lake/a").body("new").send().await;
    assert_eq!(node.call("GET", "/lake/a").with(PAYER, "requester").send().await.text(), "new");
}

#[tokio::test]
async fn a_listing_passes_unchanged_and_invalidates_what_it_shows_to_be_newer() {
    let (origin, node) = start(&[]).await;
    // Enough entries that the listing arrives in many pieces.
    let keys: Vec<_> = (0..200).map(|index| format!("{index} &+%41{}", "é".repeat(300))).collect();
    let path = |key: &str| format!("/lake/{}", utf8_percent_encode(key, NON_ALPHANUMERIC));
    origin.put("lake/same", "same");
    node.get("/lake/same").await;
    for listing in ["/lake", "/lake?list-type=2&encoding-type=url", "/lake/?prefix="] {
        keys.iter().for_each(|key| drop(origin.put(&format!("lake/{key}"), listing)));
        let direct = Call::new(origin.addr(), "GET", listing).send().await;
        assert!(node.get(listing).await.body == direct.body);
        for key in &keys {
            assert_eq!(node.get(&path(key)).await.text(), listing);
        }
    }
    origin.take_requests();
    node.get("/lake/same").await;
    assert!(origin.requests().is_empty());
}
