//! What is uploaded through the endpoint is cached.

use lakecache::Counter;
use lakecache_testkit::{Fault, random_bytes};

use super::uploads::{chunked, crc32};
use super::*;

/// Whether a read of `lake/a`, which must give what the origin has, fetched nothing.
async fn is_cached(origin: &TestOrigin, node: &Node) -> bool {
    node.cache.flush().await;
    let before = origin.bytes_sent();
    assert!(node.get("/lake/a").await.body == origin.object("lake/a").unwrap());
    origin.bytes_sent() == before
}

struct Multipart<'a> {
    node: &'a Node,
    target: String,
}

impl<'a> Multipart<'a> {
    async fn create(node: &'a Node, headers: Pairs<'_>) -> Self {
        let reply = node.call("POST", "/lake/a?uploads").with_all(headers).send().await;
        Self { node, target: format!("/lake/a?uploadId={}", reply.element("UploadId")) }
    }

    /// Sends a part through `node`, and returns its element for the last call.
    async fn part_through(&self, node: &Node, number: u32, data: &[u8]) -> String {
        let reply = node.call("PUT", &format!("{}&partNumber={number}", self.target)).body(data).send().await;
        let etag = reply.header("etag").unwrap().replace('"', "&quot;");
        format!("<Part><ETag>{etag}</ETag><PartNumber>{number}</PartNumber></Part>")
    }

    async fn part(&self, number: u32, length: usize) -> String {
        self.part_through(self.node, number, &random_bytes(length as u64, length)).await
    }

    async fn complete(&self, parts: &[String]) -> u16 {
        let document = format!("<CompleteMultipartUpload>{}</CompleteMultipartUpload>", parts.concat());
        self.node.call("POST", &self.target).body(document).send().await.status
    }
}

#[tokio::test]
async fn a_put_is_cached_without_its_framing_and_read_with_its_headers() {
    let (origin, node) = start(&[]).await;
    for size in [1, 256 * KIB, 2 * MIB + 7] {
        for is_chunked in [false, true] {
            let data = random_bytes(is_chunked.into(), size);
            let put = node.call("PUT", "/lake/a").with("x-amz-meta-owner", "sales");
            let put = if is_chunked { chunked(put, &data, &crc32(&data)) } else { put.body(&data) };
            assert_eq!(put.send().await.status, 200);
            assert!(is_cached(&origin, &node).await, "{size}");
            assert_eq!(node.get("/lake/a").await.header("x-amz-meta-owner"), Some("sales"));
        }
    }
}

#[tokio::test]
async fn parts_may_come_in_any_order_twice_or_be_left_out() {
    let (origin, node) = start(&[]).await;
    let upload = Multipart::create(&node, &[]).await;
    let third = upload.part(3, 1000).await;
    upload.part(1, MIB).await;
    upload.part(4, 10).await;
    let second = upload.part(2, 2 * MIB).await;
    let first = upload.part(1, MIB + 7).await;
    assert_eq!(upload.complete(&[first, second, third]).await, 200);
    assert!(is_cached(&origin, &node).await);
}

#[tokio::test]
async fn a_part_that_was_replaced_elsewhere_keeps_the_upload_out() {
    let (origin, node) = start(&[]).await;
    let other = Node::start(&origin.url(), &[], EndpointOptions::default()).await;
    let upload = Multipart::create(&node, &[]).await;
    upload.part(1, 1000).await;
    let replaced = upload.part_through(&other, 1, &[7; 1000]).await;
    assert_eq!(upload.complete(&[replaced]).await, 200);
    assert!(!is_cached(&origin, &node).await);
}

#[tokio::test]
async fn uploads_that_a_get_might_not_return_are_not_cached() {
    let (origin, node) = start(&[]).await;
    origin.put("lake/source", "copied");
    for header in [
        ("x-amz-server-side-encryption-customer-key", "a2V5"),
        ("x-amz-write-offset-bytes", "0"),
        ("x-amz-copy-source", "lake/source"),
        ("x-amz-storage-class", "GLACIER"),
        ("x-oss-symlink-target", "source"),
        ("content-encoding", "gzip"),
    ] {
        assert_eq!(node.call("PUT", "/lake/a").with_all(&[header]).body("sixsix").send().await.status, 200);
        let upload = Multipart::create(&node, &[header]).await;
        assert_eq!(upload.complete(&[upload.part(1, 10).await]).await, 200);
        assert_eq!(node.cache.stats()[Counter::DataCacheWriteBytes], 0, "{header:?}");
    }
    node.call("PUT", "/lake/a?tagging").body("<Tagging/>").send().await;
    assert_eq!(node.cache.stats()[Counter::DataCacheWriteBytes], 0);
}

#[tokio::test]
async fn refused_aborted_and_abandoned_uploads_leave_nothing() {
    let (origin, node) = start(&[]).await;
    let staged_mib = || node.cache.stats()[Counter::MemUsedBytes] >> 20;
    for fault in [Fault::Status(403), Fault::LoseReply] {
        origin.inject(fault.on("PUT").times(1));
        assert_ne!(node.call("PUT", "/lake/a").body(vec![1; MIB]).send().await.status, 200);
        assert_eq!(staged_mib(), 0);
    }
    let mut uploads = Vec::new();
    for _ in 0..3 {
        let upload = Multipart::create(&node, &[]).await;
        uploads.push((upload.part(1, MIB).await, upload));
    }
    assert_eq!(staged_mib(), 3);
    node.call("DELETE", &uploads[0].1.target).send().await;
    assert_eq!(staged_mib(), 2);
    origin.inject(Fault::Status(412).on("POST").times(1));
    assert_eq!(uploads[1].1.complete(std::slice::from_ref(&uploads[1].0)).await, 412);
    assert_eq!(staged_mib(), 1);
    tokio::time::pause();
    tokio::time::sleep(std::time::Duration::from_secs(400)).await;
    assert_eq!(staged_mib(), 0);
    assert_eq!(node.cache.stats()[Counter::DataCacheWriteBytes], 0);
}

#[tokio::test]
async fn an_upload_past_the_limit_frees_its_parts_and_is_a_counted_skip() {
    let (origin, node) = start(&[("datacache_mem_size", "5M")]).await;
    let upload = Multipart::create(&node, &[]).await;
    let mut parts = Vec::new();
    for number in 1..=4 {
        parts.push(upload.part(number, MIB).await);
    }
    assert!(node.cache.stats()[Counter::MemUsedBytes] < MIB as u64);
    assert_eq!(upload.complete(&parts).await, 200);
    assert_eq!(node.cache.stats()[Counter::DataCacheSkipWriteBytes], 4 * MIB as u64);
    assert!(!is_cached(&origin, &node).await);
}
