use lakecache::Counter;
use lakecache_testkit::{Fault, Gate, random_bytes};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::wire::read_until;
use super::*;

#[tokio::test]
async fn oversized_heads_and_documents_are_refused() {
    let (origin, node) = start(&[]).await;
    origin.put("lake/a", "data");
    let with_headers = |count, size| {
        (0..count).fold(node.call("GET", "/lake/a"), |call, index| {
            call.with(&format!("x-trace-{index}"), &"a".repeat(size))
        })
    };
    assert_eq!(with_headers(200, 250).send().await.status, 200);
    for call in [
        with_headers(1, 70 * KIB),
        with_headers(300, 1),
        node.call("GET", &format!("/lake/{}", "a".repeat(70 * KIB))),
    ] {
        assert!(matches!(call.send().await.status, 414 | 431));
    }
    for (method, target) in
        [("POST", "/lake?delete"), ("POST", "/lake/a?uploadId=1"), ("PUT", "/lake/a?tagging")]
    {
        let call = node.call(method, target).with("content-length", &(8 * MIB + 1).to_string());
        assert_eq!(call.send().await.outcome(), (400, "MaxMessageLengthExceeded"));
    }
    assert_eq!(origin.requests().len(), 1);
}

#[tokio::test]
async fn a_slow_client_gets_its_own_bytes_though_their_memory_has_been_reused() {
    let (origin, node) = start(&[("datacache_mem_size", "2M"), ("enable_prefetch", "false")]).await;
    let wanted = random_bytes(1, MIB);
    let other = random_bytes(2, 16 * MIB);
    origin.put("lake/wanted", wanted.clone());
    origin.put("lake/other", other.clone());
    node.get("/lake/wanted").await;
    let mut slow = node.call("GET", "/lake/wanted").open().await;
    read_until(&mut slow, "\r\n\r\n").await;
    assert!(node.cache.stats()[Counter::DataCacheReadMemBytes] > 0);
    assert!(node.get("/lake/other").await.body == other);
    let mut found = Vec::new();
    slow.read_to_end(&mut found).await.unwrap();
    assert!(found == wanted);
}

#[tokio::test]
async fn a_connection_too_many_is_told_to_slow_down() {
    let (_origin, node) = start(&[("max_connections", "2")]).await;
    let mut held = Vec::new();
    for _ in 0..2 {
        held.push(node.call("HEAD", "/lake").with("connection", "keep-alive").open().await);
        assert!(read_until(held.last_mut().unwrap(), "\r\n\r\n").await.starts_with("HTTP/1.1 200"));
    }
    assert_eq!(node.get("/lake").await.outcome(), (503, "SlowDown"));
    held.pop();
    node.wait_for_status("/lake", 200).await;
}

#[tokio::test]
async fn idle_and_slow_senders_are_cut_off() {
    let (origin, node) = start(&[("client_timeout_seconds", "0.3")]).await;
    let mut idle = TcpStream::connect(node.address).await.unwrap();
    assert_eq!(idle.read(&mut [0]).await.unwrap(), 0);

    // A header that never ends, however steadily it comes.
    let (reader, mut writer) = TcpStream::connect(node.address).await.unwrap().into_split();
    writer.write_all(b"GET /lake/a HTTP/1.1\r\nx-slow: ").await.unwrap();
    tokio::spawn(async move {
        while writer.write_all(b"a").await.is_ok() {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    });
    assert_eq!(Reply::read(reader).await.outcome(), (400, "RequestTimeout"));

    for length in [10, MIB] {
        let stalled = node.call("PUT", "/lake/a").body("half").with("content-length", &length.to_string());
        assert_eq!(stalled.send().await.outcome(), (400, "RequestTimeout"));
    }
    assert_eq!(origin.object("lake/a"), None);
}

#[tokio::test]
async fn a_stalled_reader_is_sent_little_and_loses_its_place() {
    let (origin, node) = start(&[("client_timeout_seconds", "0.3"), ("max_connections", "1")]).await;
    origin.put("lake/a", vec![0; 64 * MIB]);
    let stalled = node.call("GET", "/lake/a").open().await;
    stalled.peek(&mut [0]).await.unwrap();
    node.wait_for_status("/lake", 200).await;
    // What the cache handed over and the client never got is what the node was holding.
    let received = Reply::read(stalled).await.body.len();
    let served = node.cache.stats()[Counter::BytesRead] as usize;
    assert!(received < 64 * MIB && served - received <= 384 * KIB, "{received} of {served}");
    // A second request to the origin is earned once 2 MiB are taken.
    #[cfg(target_os = "linux")]
    assert!(served < 2 * MIB, "{served}");
}

#[tokio::test]
async fn a_slow_origin_is_not_taken_for_an_idle_client() {
    let (origin, node) = start(&[("client_timeout_seconds", "0.3")]).await;
    let gate = Gate::new();
    origin.put("lake/a", "data");
    origin.inject(Fault::Hold(gate.clone()));
    let waiting = node.call("GET", "/lake/a").open().await;
    gate.reached(1).await;
    assert_eq!(TcpStream::connect(node.address).await.unwrap().read(&mut [0]).await.unwrap(), 0);
    gate.open();
    assert_eq!(Reply::read(waiting).await.text(), "data");
}

#[tokio::test]
async fn pipelined_replies_outlast_a_full_socket() {
    let (origin, node) = start(&[]).await;
    let data = random_bytes(1, 16 * MIB + 5);
    origin.put("lake/a", data.clone());
    let mut client = TcpStream::connect(node.address).await.unwrap();
    client
        .write_all(&node.call("GET", "/lake/a").with("connection", "keep-alive").bytes().repeat(3))
        .await
        .unwrap();
    let mut body = vec![0; data.len()];
    for _ in 0..3 {
        read_until(&mut client, "\r\n\r\n").await;
        client.read_exact(&mut body).await.unwrap();
        assert!(body == data);
    }
}

#[tokio::test]
async fn stopping_closes_idle_connections_and_finishes_the_busy_ones() {
    let (origin, node) = start(&[]).await;
    let gate = Gate::new();
    origin.inject(Fault::Hold(gate.clone()).on("PUT"));
    let mut idle = TcpStream::connect(node.address).await.unwrap();
    let busy = node.call("PUT", "/lake/a").body("data").open().await;
    gate.reached(1).await;
    node.stop.send(()).unwrap();
    assert_eq!(idle.read(&mut [0]).await.unwrap(), 0);
    gate.open();
    assert_eq!(Reply::read(busy).await.status, 200);
    node.stopped.await.unwrap();
}

#[tokio::test]
async fn slow_readers_past_the_budget_get_their_bytes_from_the_cache_again() {
    // No piece fits an eighth of this budget.
    let (origin, node) = start(&[("max_inflight_bytes", "1M")]).await;
    let data = random_bytes(1, 12 * MIB + 5);
    origin.put("lake/a", data.clone());
    node.get("/lake/a").await;
    let served = node.cache.stats()[Counter::BytesRead];
    let read_slowly = async |start: usize| {
        let call = node.call("GET", "/lake/a").with("range", &format!("bytes={start}-"));
        let mut client = call.clone().with("connection", "keep-alive").open().await;
        client.write_all(&call.bytes()).await.unwrap();
        for _ in 0..2 {
            read_until(&mut client, "\r\n\r\n").await;
            let mut body = vec![0; data.len() - start];
            for part in body.chunks_mut(MIB) {
                tokio::time::sleep(std::time::Duration::from_millis(10)).await;
                client.read_exact(part).await.unwrap();
            }
            assert!(body == data[start..]);
        }
        2 * (data.len() - start) as u64
    };
    let read: u64 = futures::future::join_all([0, 7, 300_001].map(read_slowly)).await.iter().sum();
    assert_eq!(node.cache.stats()[Counter::BytesRead] - served, read, "a second read is not counted");
}
