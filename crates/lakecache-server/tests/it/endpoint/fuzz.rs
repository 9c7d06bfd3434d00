//! Malformed requests over a socket, through every step from the head to the origin and the mounts.

use lakecache_fuzz::{Fuzzer, fuzz};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;

/// The method and the target, a line for each header, an empty line and the body.
const SAMPLES: [&str; 9] = [
    "GET /lake/a?response-content-type=a%2Fb\nrange: bytes=4000-5000\nif-none-match: \"x\"\n\n",
    "HEAD /lake/a\nrange: bytes=-10\nx-amz-checksum-mode: ENABLED\n\n",
    "GET /lake?list-type=2&prefix=a&encoding-type=url\n\n",
    "GET /files?list-type=2&prefix=d/&delimiter=/&max-keys=1&continuation-token=ZC9h\n\n",
    "GET /files/d/b\nrange: bytes=1-\n\n",
    "PUT /lake/b\nx-amz-copy-source: /lake/a\n\n",
    "PUT /lake/c\nx-amz-content-sha256: STREAMING-UNSIGNED-PAYLOAD-TRAILER\ncontent-encoding: gzip, aws-chunked\n\
     x-amz-decoded-content-length: 9\nx-amz-trailer: x-amz-checksum-crc32\n\n\
     9\r\n123456789\r\n0\r\nx-amz-checksum-crc32:y/Q5Jg==\r\n\r\n",
    "POST /lake?delete\n\n<Delete><Object><Key>b</Key></Object></Delete>",
    "DELETE /lake/c?versionId=1\n\n",
];

/// Frames a mutant as HTTP, with the length that its body has.
fn on_the_wire(input: &[u8]) -> Vec<u8> {
    let head_bytes = input.windows(2).position(|pair| pair == b"\n\n").unwrap_or(input.len());
    let (mut lines, body) = (input[..head_bytes].split(|&byte| byte == b'\n'), input.get(head_bytes + 2..));
    let body = body.unwrap_or_default();
    let ours =
        format!(" HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\ncontent-length: {}\r\n", body.len());
    let first = [lines.next().unwrap_or_default(), ours.as_bytes()];
    first
        .into_iter()
        .chain(lines.flat_map(|line| [line, b"\r\n"]))
        .chain([b"\r\n", body])
        .collect::<Vec<_>>()
        .concat()
}

#[test]
fn any_request_gets_an_answer_that_is_no_internal_error() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (origin, files) = (TestOrigin::start(), tempfile::tempdir().unwrap());
    std::fs::create_dir(files.path().join("d")).unwrap();
    ["d/a", "d/b", "d/c"].iter().for_each(|key| std::fs::write(files.path().join(key), "text").unwrap());
    let address = runtime.block_on(async {
        let cache = Cache::new(Settings::default().with("datacache_block_size", "4K").unwrap()).unwrap();
        let service = S3Service::with_keys(&origin.url(), "us-east-1", "id", "secret").unwrap();
        let mount = format!("files={}", files.path().display()).parse().unwrap();
        let buckets = Buckets::new(cache, Some(service), vec![mount]).unwrap();
        let endpoint =
            Endpoint::bind(([127, 0, 0, 1], 0).into(), buckets, EndpointOptions::default()).await.unwrap();
        let address = endpoint.local_addr();
        tokio::spawn(endpoint.serve(std::future::pending()));
        address
    });
    let words =
        "% %2F %00 .. // & = ? , ; PUT POST DELETE &uploads &uploadId=1 &partNumber=1 &versionId= &marker=";
    // A small upload's buffer is made at its declared length, of up to 256 KiB.
    let fuzzer = Fuzzer::new(SAMPLES).words(words).rounds(500).allowance(MIB);
    fuzz!(fuzzer, |input| {
        origin.put("lake/a", vec![7; 9000]);
        origin.take_requests();
        let reply = runtime.block_on(async {
            let (mut stream, mut reply) = (TcpStream::connect(address).await.unwrap(), Vec::new());
            stream.write_all(&on_the_wire(input)).await.unwrap();
            stream.read_to_end(&mut reply).await.unwrap();
            reply
        });
        assert!(reply.starts_with(b"HTTP/1.") && &reply[9..12] != b"500", "{}", reply.escape_ascii());
        reply[9] == b'2'
    });
}
