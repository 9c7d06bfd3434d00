//! The signatures here are those of the worked examples in Amazon's S3 API reference.

use bytes::Bytes;

use super::*;
use crate::endpoint::clients::ClientConfig;
use crate::endpoint::upload::chunks::Decoder;

const HOST: &str = "http://examplebucket.s3.amazonaws.com";
const TIME: &str = "20130524T000000Z";
const CREDENTIAL: &str = "AKIAIOSFODNN7EXAMPLE/20130524/us-east-1/s3/aws4_request";
const PRESIGNED: &str = "/test.txt?X-Amz-Algorithm=AWS4-HMAC-SHA256\
    &X-Amz-Credential=AKIAIOSFODNN7EXAMPLE%2F20130524%2Fus-east-1%2Fs3%2Faws4_request\
    &X-Amz-Date=20130524T000000Z&X-Amz-Expires=86400&X-Amz-SignedHeaders=host\
    &X-Amz-Signature=aeeed9bbccd4d02ee5c0109b86d86835f995330da4c265957d157751f604d404";

type Headers<'a> = &'a [(&'a str, &'a str)];

fn verify_at(
    now: SystemTime,
    method: &str,
    url: &str,
    headers: Headers<'_>,
) -> Result<Option<ChunkSigner>, Code> {
    let secret = "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY".into();
    let clients =
        Clients::open(Some(ClientConfig::unrestricted("AKIAIOSFODNN7EXAMPLE".into(), secret)), None).unwrap();
    let check = || {
        let verified = verify(&clients, &mut S3Request::example(method, url, headers), now);
        verified.map(|verified| verified.signer).map_err(|error| error.code)
    };
    let derived = check();
    let cached = check();
    assert_eq!(derived.as_ref().err(), cached.as_ref().err());
    cached
}

fn after(seconds: i64) -> SystemTime {
    (chrono::DateTime::<chrono::Utc>::from(sigv4::parse_timestamp(TIME).unwrap())
        + chrono::TimeDelta::seconds(seconds))
    .into()
}

fn authorization(headers: Headers<'_>, signature: &str) -> String {
    let mut names: Vec<_> = headers.iter().map(|header| header.0).chain(["host", "x-amz-date"]).collect();
    names.sort_unstable();
    format!(
        "AWS4-HMAC-SHA256 Credential={CREDENTIAL},SignedHeaders={},Signature={signature}",
        names.join(";")
    )
}

fn verify_signed(
    method: &str,
    url: &str,
    headers: Headers<'_>,
    signature: &str,
) -> Result<Option<ChunkSigner>, Code> {
    let authorization = authorization(headers, signature);
    verify_at(
        after(0),
        method,
        url,
        &[headers, &[("x-amz-date", TIME), ("authorization", &authorization)]].concat(),
    )
}

const EMPTY: (&str, &str) = ("x-amz-content-sha256", sigv4::EMPTY_SHA256);
const RANGED_GET: &str = "f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41";

#[test]
fn the_published_header_signatures_pass() {
    let put = [
        ("date", "Fri, 24 May 2013 00:00:00 GMT"),
        ("x-amz-content-sha256", "44ce7dd67c959e0d3524ffac1771dfbba87d2b6b4b4e99e42034a8b803f8b072"),
        ("x-amz-storage-class", "REDUCED_REDUNDANCY"),
    ];
    for (method, path, headers, signature) in [
        ("GET", "/test.txt", &[("range", "bytes=0-9"), EMPTY][..], RANGED_GET),
        ("PUT", "/test$file.text", &put, "98ad721746da40c64f1a55b78f14c238d841ea1380cd77a1b5971af0ece108bd"),
        ("GET", "/?lifecycle", &[EMPTY], "fea454ca298b7da1c68078a5d1bdbfbbe0d65c699e0f91ac7a200a0136783543"),
        (
            "GET",
            "/?max-keys=2&prefix=J",
            &[EMPTY],
            "34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7",
        ),
    ] {
        assert_eq!(verify_signed(method, &format!("{HOST}{path}"), headers, signature).err(), None, "{path}");
    }
}

#[test]
fn a_change_to_anything_signed_is_refused() {
    let good = authorization(&[("range", ""), EMPTY], RANGED_GET);
    let refusal = |seconds, method, path: &str, range, authorization: &str, more: Headers<'_>| {
        let headers =
            [&[("range", range), EMPTY, ("x-amz-date", TIME), ("authorization", authorization)], more]
                .concat();
        verify_at(after(seconds), method, &format!("{HOST}{path}"), &headers).err()
    };
    let path = "/test.txt";
    let range = "bytes=0-9";
    let mismatch = Some(Code::SignatureDoesNotMatch);
    assert_eq!(refusal(900, "GET", path, range, &good, &[("user-agent", "any")]), None);
    assert_eq!(refusal(0, "DELETE", path, range, &good, &[]), mismatch);
    assert_eq!(refusal(0, "GET", "/other.txt", range, &good, &[]), mismatch);
    assert_eq!(refusal(0, "GET", "/test.txt?acl", range, &good, &[]), mismatch);
    assert_eq!(refusal(0, "GET", path, "bytes=0-99", &good, &[]), mismatch);
    assert_eq!(refusal(0, "GET", path, range, &good, &[("range", "bytes=9-")]), mismatch);
    assert_eq!(
        refusal(0, "GET", path, range, &good, &[("x-amz-acl", "public-read")]),
        Some(Code::AccessDenied)
    );
    for seconds in [-901, 901] {
        assert_eq!(refusal(seconds, "GET", path, range, &good, &[]), Some(Code::RequestTimeTooSkewed));
    }
    for (from, to, code) in [
        ("AKIA", "BKIA", Code::InvalidAccessKeyId),
        ("host;", "", Code::AccessDenied),
        ("host;", "host;range;", Code::AuthorizationHeaderMalformed),
        ("/s3/", "/sts/", Code::AuthorizationHeaderMalformed),
        ("/20130524/", "/20130523/", Code::AuthorizationHeaderMalformed),
        (CREDENTIAL, "", Code::AuthorizationHeaderMalformed),
        (RANGED_GET, "", Code::SignatureDoesNotMatch),
        ("AWS4-HMAC-SHA256", "Bearer", Code::InvalidRequest),
    ] {
        assert_eq!(refusal(0, "GET", path, range, &good.replace(from, to), &[]), Some(code), "{from}");
    }
}

#[test]
fn a_presigned_url_holds_for_its_time_and_its_request() {
    let refusal = |seconds, path: &str, headers| {
        verify_at(after(seconds), "GET", &format!("{HOST}{path}"), headers).err()
    };
    assert_eq!(refusal(86_400, PRESIGNED, &[("range", "bytes=1-")]), None);
    assert_eq!(refusal(86_401, PRESIGNED, &[]), Some(Code::AccessDenied));
    assert_eq!(refusal(-901, PRESIGNED, &[]), Some(Code::AccessDenied));
    assert_eq!(refusal(0, PRESIGNED, &[("x-amz-copy-source", "a/b")]), Some(Code::AccessDenied));
    assert_eq!(refusal(0, &format!("{PRESIGNED}&versionId=1"), &[]), Some(Code::SignatureDoesNotMatch));
    assert_eq!(refusal(0, &PRESIGNED.replace("86400", "86401"), &[]), Some(Code::SignatureDoesNotMatch));
    assert_eq!(
        refusal(0, &PRESIGNED.replace("86400", "604801"), &[]),
        Some(Code::AuthorizationQueryParametersError)
    );
    assert_eq!(refusal(0, "/test.txt", &[]), Some(Code::AccessDenied));
}

/// Decodes the examples' body of 65 KiB, after `edit` has had its way with it.
fn decode(
    signer: Option<ChunkSigner>,
    signatures: [&str; 3],
    trailer: &str,
    edit: (&str, &str),
) -> Result<(), Code> {
    let chunk = |length: usize, signature| {
        format!("{length:x};chunk-signature={signature}\r\n{}", "a".repeat(length))
    };
    let chunks = [chunk(65_536, signatures[0]), chunk(1024, signatures[1]), chunk(0, signatures[2])];
    let mut body = Bytes::from(format!("{}{trailer}\r\n", chunks.join("\r\n")).replacen(edit.0, edit.1, 1));
    let mut decoder = Decoder::new(Some(signer.expect("the chunks are signed")));
    while decoder.decode(&mut body).map_err(|error| error.code)?.is_some() {}
    decoder.finish(trailer.split_once(':').map(|(name, _)| name)).map(drop).map_err(|error| error.code)
}

#[test]
fn the_published_chunk_signatures_pass_and_changed_chunks_do_not() {
    let url = "http://s3.amazonaws.com/examplebucket/chunkObject.txt";
    let shared = [
        ("content-encoding", "aws-chunked"),
        ("x-amz-decoded-content-length", "66560"),
        ("x-amz-storage-class", "REDUCED_REDUNDANCY"),
    ];
    let plain = |edit| {
        let own =
            [("content-length", "66824"), ("x-amz-content-sha256", "STREAMING-AWS4-HMAC-SHA256-PAYLOAD")];
        let seed = "4f232c4386841ef735655705268965c44a0e4690baa4adea153f7db9fa80a0a9";
        let chunks = [
            "ad80c730a21e5b8d04586a2213dd63b9a0e99e0e2307b0ade35a65485a288648",
            "0055627c9e194cb4542bae2aa5492e3c1575bbb81b612b7d234b86a503ef5497",
            "b6c6ea8a5354eaf15b3cb7646744f4275b71ea724fed81ceb9323e279d449df9",
        ];
        decode(verify_signed("PUT", url, &[&shared[..], &own].concat(), seed).unwrap(), chunks, "", edit)
    };
    let with_trailer = |edit| {
        let own = [
            ("x-amz-content-sha256", "STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER"),
            ("x-amz-trailer", "x-amz-checksum-crc32c"),
        ];
        let seed = "106e2a8a18243abcf37539882f36619c00e2dfc72633413f02d3b74544bfeb8e";
        let chunks = [
            "b474d8862b1487a5145d686f57f013e54db672cee1c953b3010fb58501ef5aa2",
            "1c1344b170168f8e65b41376b44b20fe354e373826ccbbe2c1d40a8cae51e5c7",
            "2ca2aba2005185cf7159c6277faf83795951dd77a3a99e6e65d5c9f85863f992",
        ];
        let trailer = "x-amz-checksum-crc32c:sOO8/Q==\r\n\
            x-amz-trailer-signature:d81f82fc3505edab99d459891051a732e8730629a2e4a59689829ca17fe2e435\r\n";
        decode(verify_signed("PUT", url, &[&shared[..], &own].concat(), seed).unwrap(), chunks, trailer, edit)
    };
    assert_eq!((plain(("", "")), with_trailer(("", ""))), (Ok(()), Ok(())));
    for edit in [("aaaa", "aaab"), ("b6c6", "b6c7"), (";chunk-signature", ";other")] {
        assert_eq!(plain(edit), Err(Code::SignatureDoesNotMatch), "{edit:?}");
    }
    for edit in [("sOO8", "sOO9"), ("d81f", "d81e")] {
        assert_eq!(with_trailer(edit), Err(Code::SignatureDoesNotMatch), "{edit:?}");
    }
}

#[test]
fn version_2_has_a_clock_and_covers_what_the_origin_acts_on() {
    let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
    let object = "http://johnsmith.s3.amazonaws.com/photos/puppy.jpg";
    let url = format!(
        "{object}?AWSAccessKeyId=AKIAIOSFODNN7EXAMPLE&Signature=NpgCjnDzrM%2BWFzoENXmpNDUsSn8%3D&Expires=1175139620"
    );
    let refusal =
        |seconds, more: &str, headers| verify_at(at(seconds), "GET", &format!("{url}{more}"), headers).err();
    assert_eq!(refusal(1_175_139_620, "", &[]), None);
    assert_eq!(refusal(1_175_139_621, "", &[]), Some(Code::AccessDenied));
    assert_eq!(refusal(0, "&retention", &[]), Some(Code::AccessDenied));
    assert_eq!(refusal(0, "&acl", &[]), Some(Code::SignatureDoesNotMatch));
    assert_eq!(refusal(0, "&x-amz-acl=private", &[]), Some(Code::SignatureDoesNotMatch));
    assert_eq!(refusal(0, "", &[("x-amz-acl", "private")]), Some(Code::SignatureDoesNotMatch));

    let headers = [
        ("date", "Tue, 27 Mar 2007 19:36:42 +0000"),
        ("authorization", "AWS AKIAIOSFODNN7EXAMPLE:bWq2s1WEIj+Ydj0vQ697zp+IXMU="),
    ];
    assert_eq!(verify_at(at(1_175_024_202), "GET", object, &headers).err(), None);
    assert_eq!(
        verify_at(at(1_175_024_202 + 901), "GET", object, &headers).err(),
        Some(Code::RequestTimeTooSkewed)
    );
}
