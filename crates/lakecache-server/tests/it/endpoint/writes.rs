use std::sync::Arc;

use lakecache_testkit::{Fault, Gate};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::wire::read_until;
use super::*;

#[tokio::test]
async fn every_kind_of_write_shows_in_the_next_read() {
    let (origin, node) = start(&[("immutable_paths", "lake/*")]).await;
    let path = "/lake/a%20%26%20";
    let key = "a &amp; ";
    origin.put("lake/source", "copied");
    let then_reads = async |call: Call, expected: &str| {
        assert!(call.send().await.status < 300, "{expected}");
        let reply = node.get(path).await;
        assert_eq!(if reply.status == 200 { reply.text() } else { reply.element("Code") }, expected);
    };
    then_reads(node.call("PUT", path).body("first"), "first").await;
    then_reads(node.call("PUT", path).body(""), "").await;
    then_reads(node.call("PUT", path).with("x-amz-copy-source", "/lake/source"), "copied").await;
    let started = node.call("POST", &format!("{path}?uploads")).send().await;
    let upload = format!("{path}?uploadId={}", started.element("UploadId"));
    then_reads(node.call("PUT", &format!("{upload}&partNumber=1")).body("part"), "copied").await;
    assert_eq!(origin.requests().last().unwrap().method, "PUT", "a part changes nothing yet");
    then_reads(node.call("POST", &upload).body("<C><Part><PartNumber>1</PartNumber></Part></C>"), "part")
        .await;
    then_reads(node.call("DELETE", path), "NoSuchKey").await;
    then_reads(node.call("PUT", path).body("again"), "again").await;
    let batch =
        format!("<Delete><Object><Key>other</Key></Object><Object><Key>{key}</Key></Object></Delete>");
    then_reads(node.call("POST", "/lake?delete").body(batch), "NoSuchKey").await;
}

#[tokio::test]
async fn a_write_goes_on_with_its_headers_under_the_nodes_signature() {
    let (origin, node) = start_with(&[], EndpointOptions::default().with_keys(KEYS.0, KEYS.1)).await;
    let passed = [
        ("if-none-match", "*"),
        ("content-type", "text/csv"),
        ("x-amz-meta-a", "b  c"),
        ("x-amz-tagging", "a=b"),
    ];
    let dropped =
        [("x-amz-security-token", "the client's"), ("cookie", "a=b"), ("x-forwarded-for", "10.0.0.1")];
    let put =
        || node.call("PUT", "/lake/a").with_all(&passed).with_all(&dropped).body("data").signed(KEYS).send();
    assert!(put().await.header("etag").is_some());
    assert_eq!(put().await.outcome(), (412, "PreconditionFailed"));
    let request = &origin.requests()[0];
    assert!(passed.iter().all(|(name, value)| request.header(name) == Some(value)), "{request:?}");
    assert!(dropped.iter().all(|(name, _)| request.header(name).is_none()), "{request:?}");
    assert!(request.header("authorization").unwrap().contains("Credential=origin-key/"));
}

#[tokio::test]
async fn a_lost_conditional_write_reveals_the_winner() {
    let (origin, node) = start(&[]).await;
    let etag = origin.put("lake/a", "old");
    node.get("/lake/a").await;
    origin.put("lake/a", "winner");
    assert_eq!(node.call("PUT", "/lake/a").with("if-match", &etag).body("loser").send().await.status, 412);
    assert_eq!(node.get("/lake/a").await.text(), "winner");
}

#[tokio::test]
async fn a_write_of_unknown_outcome_is_not_repeated_and_may_land_late() {
    for fault in [Fault::LoseReply, Fault::Disconnect, Fault::Status(504)] {
        let (origin, node) = start(&[]).await;
        origin.put("lake/a", "old");
        node.get("/lake/a").await;
        origin.inject(fault.on("PUT"));
        assert!(node.call("PUT", "/lake/a").body("new").send().await.status >= 500);
        assert_eq!(origin.requests().iter().filter(|request| request.method == "PUT").count(), 1);
        assert_eq!(node.get("/lake/a").await.body, origin.object("lake/a").unwrap());
        origin.put("lake/a", "late");
        assert_eq!(node.get("/lake/a").await.text(), "late");
    }
}

#[tokio::test]
async fn a_write_whose_client_has_left_still_invalidates() {
    let (origin, node) = start(&[]).await;
    let gate = Gate::new();
    origin.put("lake/a", "old");
    node.get("/lake/a").await;
    origin.inject(Fault::HoldReply(gate.clone()).on("PUT"));
    let client = node.call("PUT", "/lake/a").body("new").open().await;
    gate.reached(1).await;
    drop(client);
    assert_eq!(node.get("/lake/a").await.text(), "new");
}

/// The origin answers 200 and a space at once, and `document` when the test lets it.
async fn complete_slowly(document: &'static str) -> (Node, Arc<Mutex<&'static str>>) {
    let object = Arc::new(Mutex::new("old"));
    let proceed = Arc::new(Notify::new());
    let shared = (object.clone(), proceed.clone());
    let url = scripted::origin(move |mut exchange| {
        let data = *shared.0.lock();
        let proceed = shared.1.clone();
        async move {
            if !exchange.head.starts_with("POST") {
                return exchange.answer(200, &format!("etag: \"{data}\"\r\n"), data).await;
            }
            exchange.write("HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n<?xml version=\"1.0\"?> ").await;
            proceed.notified().await;
            exchange.write(document).await;
        }
    });
    let node = Node::start(&url.await, &[], EndpointOptions::default()).await;
    let mut client = node.call("POST", "/lake/a?uploadId=1").body("<Parts/>").open().await;
    assert!(read_until(&mut client, "?> ").await.starts_with("HTTP/1.1 200"));
    assert_eq!(node.get("/lake/a").await.text(), "old");
    *object.lock() = "new";
    proceed.notify_one();
    read_until(&mut client, document).await;
    assert_eq!(node.get("/lake/a").await.text(), "new");
    (node, object)
}

#[tokio::test]
async fn a_slow_completion_keeps_the_client_waiting_and_ends_with_its_body() {
    let (node, object) = complete_slowly("<CompleteMultipartUploadResult/>").await;
    *object.lock() = "written elsewhere";
    assert_eq!(node.get("/lake/a").await.text(), "new", "the key is trusted again");
}

#[tokio::test]
async fn a_200_that_carries_an_error_leaves_the_outcome_unknown() {
    let (node, object) = complete_slowly("<Error><Code>InternalError</Code></Error>").await;
    *object.lock() = "late";
    assert_eq!(node.get("/lake/a").await.text(), "late");
}

#[tokio::test]
async fn other_calls_pass_with_their_query_body_and_answer() {
    let url = scripted::origin(async |exchange| {
        let echo =
            format!("{} {}", exchange.head.lines().next().unwrap(), String::from_utf8_lossy(&exchange.body));
        exchange.answer(202, "x-amz-request-id: 7\r\n", &echo).await;
    });
    let node = Node::start(&url.await, &[], EndpointOptions::default()).await;
    for (method, target, body) in [
        ("PUT", "/lake", "<CreateBucketConfiguration/>"),
        ("DELETE", "/lake", ""),
        ("GET", "/lake?versions=", ""),
        ("PUT", "/lake?versioning=", "<V/>"),
        ("PUT", "/lake/a?tagging=&versionId=a%2Bb", "<Tagging/>"),
        ("GET", "/lake/a?tagging=", ""),
        ("GET", "/lake/a?uploadId=1", ""),
        ("OPTIONS", "/lake/a", ""),
        ("GET", "/", ""),
    ] {
        let reply = node.call(method, target).body(body).send().await;
        assert_eq!((reply.status, reply.header("x-amz-request-id")), (202, Some("7")), "{method} {target}");
        assert_eq!(reply.text(), format!("{method} {target} HTTP/1.1 {body}"));
    }
}

#[tokio::test]
async fn what_the_node_cannot_follow_never_reaches_the_origin() {
    let (origin, node) = start(&[]).await;
    let many = format!("<Delete>{}</Delete>", "<Object><Key>a</Key></Object>".repeat(10_001));
    for (method, target, body, outcome) in [
        ("POST", "/lake?delete", "<Delete><Object><Key>a</Key>", (400, "MalformedXML")),
        ("POST", "/lake?delete", &many, (400, "MalformedXML")),
        ("POST", "/", "Action=AssumeRole", (405, "MethodNotAllowed")),
        ("PATCH", "/lake/a", "", (405, "MethodNotAllowed")),
    ] {
        assert_eq!(node.call(method, target).body(body).send().await.outcome(), outcome);
    }
    assert!(origin.requests().is_empty());
}

#[tokio::test]
async fn read_only_refuses_writes_and_changes_live() {
    let (origin, node) = start(&[("read_only", "true")]).await;
    for (method, target) in
        [("PUT", "/lake/a"), ("DELETE", "/lake/a"), ("POST", "/lake?delete&select"), ("PUT", "/pond")]
    {
        let reply = node.call(method, target).body("<Delete/>").send().await;
        assert_eq!(reply.outcome(), (403, "AccessDenied"));
        assert!(reply.text().contains("read_only"));
    }
    assert!(origin.requests().is_empty());
    assert_eq!(node.get("/lake").await.status, 200);
    node.cache.set("read_only", "false").unwrap();
    assert_eq!(node.call("PUT", "/lake/a").body("a").send().await.status, 200);
}
