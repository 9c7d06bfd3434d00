use base64::prelude::{BASE64_STANDARD, Engine};
use lakecache_testkit::random_bytes;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::wire::read_until;
use super::*;

/// On both sides of the size from which a body streams, and of the node's own chunk size.
const SIZES: [usize; 6] = [0, 1000, 256 * KIB, 256 * KIB + 1, 2 * MIB, 2 * MIB + 7];

pub fn crc32(data: &[u8]) -> String {
    BASE64_STANDARD.encode(crc_fast::crc32_iso_hdlc(data).to_be_bytes())
}

fn sha256(data: &[u8]) -> String {
    ring::digest::digest(&ring::digest::SHA256, data)
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// As pyarrow sends it.
pub fn chunked(call: Call, data: &[u8], checksum: &str) -> Call {
    let chunk = |chunk: &[u8]| [format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat();
    let mut body = data.chunks(70_001).map(chunk).collect::<Vec<_>>().concat();
    body.extend(format!("0\r\nx-amz-checksum-crc32:{checksum}\r\n\r\n").bytes());
    call.body(body).with_all(&[
        ("content-encoding", "aws-chunked"),
        ("x-amz-content-sha256", "STREAMING-UNSIGNED-PAYLOAD-TRAILER"),
        ("x-amz-decoded-content-length", &data.len().to_string()),
        ("x-amz-trailer", "x-amz-checksum-crc32"),
    ])
}

#[tokio::test]
async fn each_form_of_upload_stores_the_data() {
    let (origin, node) = start(&[]).await;
    for size in SIZES {
        let data = random_bytes(size as u64, size);
        let put = || node.call("PUT", "/lake/a");
        for call in [
            put().body(&data),
            put().body(&data).with("x-amz-content-sha256", &sha256(&data)),
            put().body(&data).with("x-amz-checksum-crc32", &crc32(&data)),
            chunked(put(), &data, &crc32(&data)),
        ] {
            origin.delete("lake/a");
            assert_eq!(call.send().await.outcome(), (200, ""), "{size}");
            assert!(origin.object("lake/a").unwrap() == data, "{size}");
        }
    }
}

#[tokio::test]
async fn a_trailers_checksum_and_the_objects_own_encoding_reach_the_origin() {
    let url = scripted::origin(async |exchange| {
        let seen = exchange.head.clone()
            + &String::from_utf8_lossy(&exchange.body[exchange.body.len().saturating_sub(60)..]);
        exchange.answer(200, "", &seen).await;
    });
    let node = Node::start(&url.await, &[], EndpointOptions::default()).await;
    for (size, encoding, separator) in [(10, "gzip", ": "), (MIB, "gzip,aws-chunked", ":")] {
        let data = vec![b'a'; size];
        let call = chunked(node.call("PUT", "/lake/a"), &data, &crc32(&data))
            .with("content-encoding", "aws-chunked, gzip");
        let seen = call.send().await;
        assert!(seen.text().contains(&format!("\r\ncontent-encoding: {encoding}\r\n")), "{}", seen.text());
        assert!(
            seen.text().contains(&format!("\r\nx-amz-checksum-crc32{separator}{}\r\n", crc32(&data))),
            "{}",
            seen.text()
        );
    }
}

/// The test origin checks nothing, so each refusal here is the node's.
#[tokio::test]
async fn a_broken_upload_stores_nothing() {
    let (origin, node) = start(&[]).await;
    origin.put("lake/a", "old");
    for size in SIZES {
        let data = random_bytes(size as u64, size);
        let put = || node.call("PUT", "/lake/a");
        let declaring = |length: usize| {
            chunked(put(), &data, &crc32(&data)).with("x-amz-decoded-content-length", &length.to_string())
        };
        let mut calls = vec![
            (put().body(&data).with("x-amz-content-sha256", &sha256(b"other")), "XAmzContentSHA256Mismatch"),
            (put().body(&data).with("x-amz-checksum-crc32", &crc32(b"other")), "BadDigest"),
            (chunked(put(), &data, &crc32(b"other")), "BadDigest"),
            (
                chunked(put(), &data, &crc32(&data)).with("x-amz-trailer", "x-amz-checksum-sha1"),
                "MalformedTrailerError",
            ),
            (declaring(size + 1), "IncompleteBody"),
        ];
        calls.extend(size.checked_sub(1).map(|length| (declaring(length), "IncompleteBody")));
        for (call, code) in calls {
            assert_eq!(call.send().await.outcome(), (400, code), "{size}");
            assert_eq!(origin.object("lake/a").unwrap(), "old", "{size} {code}");
        }
        let mut cut = put().body(&data).with("content-length", &(size + 1).to_string()).open().await;
        cut.shutdown().await.unwrap();
        let _ = cut.read_to_end(&mut Vec::new()).await;
        assert_eq!(node.get("/lake/a").await.text(), "old", "{size}");
    }
}

#[tokio::test]
async fn a_signed_chunk_with_a_wrong_signature_stores_nothing() {
    let (origin, node) = start_with(&[], EndpointOptions::default().with_keys(KEYS.0, KEYS.1)).await;
    let signature = "0".repeat(64);
    let body = format!(
        "{MIB:x};chunk-signature={signature}\r\n{}\r\n0;chunk-signature={signature}\r\n\r\n",
        "a".repeat(MIB)
    );
    let call = node.call("PUT", "/lake/a").with_all(&[
        ("content-length", &body.len().to_string()),
        ("expect", "100-continue"),
        ("x-amz-decoded-content-length", &MIB.to_string()),
    ]);
    let mut client = call.signed_as(KEYS, "STREAMING-AWS4-HMAC-SHA256-PAYLOAD").open().await;
    let leave = read_until(&mut client, "\r\n\r\n").await;
    assert!(leave.starts_with("HTTP/1.1 100"), "the request's own signature is good: {leave}");
    client.write_all(body.as_bytes()).await.unwrap();
    let reply = read_until(&mut client, "</Error>").await;
    assert!(reply.starts_with("HTTP/1.1 403") && reply.contains("SignatureDoesNotMatch"), "{reply}");
    assert_eq!(origin.object("lake/a"), None);
}

#[tokio::test]
async fn the_client_is_told_to_continue_only_once_it_is_allowed_to() {
    let (origin, node) = start(&[("allowed_buckets", "lake")]).await;
    let put =
        |target| node.call("PUT", target).with_all(&[("expect", "100-continue"), ("content-length", "4")]);
    assert_eq!(put("/pond/a").send().await.status, 403);
    let mut client = put("/lake/a").open().await;
    assert!(read_until(&mut client, "\r\n\r\n").await.starts_with("HTTP/1.1 100"));
    client.write_all(b"data").await.unwrap();
    assert_eq!(Reply::read(client).await.status, 200);
    assert_eq!(origin.object("lake/a").unwrap(), "data");
}

#[tokio::test]
async fn a_body_of_unknown_length_must_be_small() {
    let (origin, node) = start(&[]).await;
    for (size, outcome) in [(5, (200, "")), (300 * KIB, (411, "MissingContentLength"))] {
        let mut client = node.call("PUT", "/lake/a").with("transfer-encoding", "chunked").open().await;
        client.write_all(format!("{size:x}\r\n{}\r\n0\r\n\r\n", "a".repeat(size)).as_bytes()).await.unwrap();
        assert_eq!(Reply::read(client).await.outcome(), outcome);
        assert_eq!(origin.object("lake/a").unwrap(), "aaaaa");
    }
}

/// Client and origin take turns, a piece at a time, which could not end if the node gathered the body.
#[tokio::test]
async fn an_upload_streams_in_step_with_the_origin() {
    let origin = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let node =
        Node::start(&format!("http://{}", origin.local_addr().unwrap()), &[], EndpointOptions::default())
            .await;
    let mut client = node.call("PUT", "/lake/a").with("content-length", &(64 * MIB).to_string()).open().await;
    let mut server = loop {
        let mut server = origin.accept().await.unwrap().0;
        if read_until(&mut server, "\r\n\r\n").await.starts_with("PUT") {
            break server;
        }
        server.write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n").await.unwrap();
    };
    let piece = random_bytes(1, 128 * KIB);
    let mut received = vec![0; 128 * KIB];
    for _ in 0..512 {
        tokio::try_join!(client.write_all(&piece), server.read_exact(&mut received)).unwrap();
        assert!(received == piece);
    }
    server.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n").await.unwrap();
    assert_eq!(Reply::read(client).await.status, 200);
}
