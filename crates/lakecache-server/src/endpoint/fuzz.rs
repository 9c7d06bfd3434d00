//! Malformed requests: URIs, signatures, ranges and conditions, chunked bodies and XML.

use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use bytes::Bytes;
use http::Request;
use lakecache::ObjectInfo;
use lakecache_fuzz::{Fuzzer, fuzz};

use super::auth;
use super::clients::{ClientConfig, Clients};
use super::conditions::{Conditions, Verdict};
use super::request::{S3Request, parse_source};
use super::upload::chunks::Decoder;
use crate::s3::uri::{Query, decode_path, encode_path};
use crate::s3::{sigv4, xml};

const WORDS: &str = "% %2F %ff %00 + & = ? // .. ; , - * W/ bytes= host; x-amz-date x-amz-meta-a: &versionId= \
                     &X-Amz-Acl= &Expires= .localhost [::1] \n";

/// A line with the method and the target, and then a line for each header.
fn request(text: &[u8]) -> Option<S3Request> {
    let mut lines = text.split(|&byte| byte == b'\n');
    let (method, target) = str::from_utf8(lines.next()?).ok()?.split_once(' ')?;
    let mut request = Request::builder().method(method).uri(target);
    for line in lines {
        let (name, value) = line.split_at(line.iter().position(|&byte| byte == b':')?);
        request = request.header(name, value[1..].trim_ascii());
    }
    S3Request::parse(request.body(()).ok()?.into_parts().0, &["localhost".into()]).ok()
}

#[test]
fn any_uri_names_a_key_and_a_query_that_reach_the_origin_unchanged() {
    let samples = [
        "GET /lake/a%20b//%C3%A9+?versionId=1&response-expires=a+b%2B\nhost: localhost:9400",
        "PUT /a/../b?X-Amz-Copy-Source=a%2Fb&AWSAccessKeyId=a&content-type=x&uploads\nhost: lake.localhost",
    ];
    let fuzzer = Fuzzer::new(samples).words(WORDS);
    fuzz!(fuzzer, |text| {
        let Some(mut request) = request(text) else { return false };
        assert_eq!(decode_path(&encode_path(&request.key).to_string()).unwrap(), request.key);
        let accepted = request.normalize_query().is_ok();
        let canonical = request.query.canonical();
        assert_eq!(Query::parse(&canonical).unwrap().canonical(), canonical);
        request.headers.values().for_each(|value| drop(parse_source(value)));
        accepted
    });
}

#[test]
fn a_signature_that_passes_is_for_the_call_that_was_signed() {
    let (id, secret) = ("AKIAIOSFODNN7EXAMPLE", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY");
    let at = |timestamp| sigv4::parse_timestamp(timestamp).unwrap();
    let (new, old) = (at("20130524T000000Z"), at("20070327T193642Z"));
    let signed =
        Request::put("/lake/a%20b?partNumber=1").header("host", "localhost").header("x-amz-meta-a", "1");
    let mut signed =
        signed.header(sigv4::CONTENT_SHA256, "STREAMING-AWS4-HMAC-SHA256-PAYLOAD").body(()).unwrap();
    sigv4::sign(&mut signed, &Credentials::new(id, secret, None, None, "test"), "us-east-1", new).unwrap();
    let headers =
        signed.headers().iter().map(|(name, value)| format!("\n{name}: {}", value.to_str().unwrap()));
    // The others are the worked examples in Amazon's S3 API reference.
    let samples = [
        format!("PUT {}{}", signed.uri(), headers.collect::<String>()),
        format!(
            "GET /test.txt?X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential={id}%2F20130524%2Fus-east-1%2Fs3%2F\
             aws4_request&X-Amz-Date=20130524T000000Z&X-Amz-Expires=86400&X-Amz-SignedHeaders=host&X-Amz-Signature=\
             aeeed9bbccd4d02ee5c0109b86d86835f995330da4c265957d157751f604d404\nhost: examplebucket.s3.amazonaws.com"
        ),
        format!(
            "GET /johnsmith/photos/puppy.jpg\ndate: Tue, 27 Mar 2007 19:36:42 +0000\n\
             authorization: AWS {id}:bWq2s1WEIj+Ydj0vQ697zp+IXMU="
        ),
        format!(
            "GET /johnsmith/photos/puppy.jpg?AWSAccessKeyId={id}&Signature=NpgCjnDzrM%2BWFzoENXmpNDUsSn8%3D&\
             Expires=1175139620"
        ),
    ];
    let call = |mut request: S3Request| {
        request.normalize_query().ok()?;
        let acted_on =
            |name: &&http::HeaderName| name.as_str().starts_with("x-amz-") && *name != sigv4::CONTENT_SHA256;
        let mut headers: Vec<_> = request.headers.keys().filter(acted_on).map(ToString::to_string).collect();
        headers.sort();
        Some((
            request.method,
            request.bucket,
            request.key,
            request.query.get("versionId").map(str::to_owned),
            headers,
        ))
    };
    let calls = samples.each_ref().map(|text| call(request(text.as_bytes()).unwrap()).unwrap());
    let clients = Clients::open(Some(ClientConfig::unrestricted(id.into(), secret.into())), None).unwrap();
    let fuzzer = Fuzzer::new(samples).words(WORDS);
    fuzz!(fuzzer, |text| {
        let Some(mut request) = request(text) else { return false };
        let passes = [new, old].into_iter().any(|now| auth::verify(&clients, &mut request, now).is_ok());
        assert!(!passes || call(request).is_none_or(|call| calls.contains(&call)));
        passes
    });
}

#[test]
fn any_range_and_conditions_select_bytes_of_the_object() {
    let samples = [
        "GET /a/b\nrange: bytes=2-7\nif-match: \"x\", \"e\"\nif-modified-since: Sat, 30 Dec 1989 00:00:00 GMT",
        "GET /a/b\nrange: bytes=-5\nif-range: \"e\"\nif-none-match: W/\"x\"",
        "GET /a/b\nrange: bytes=1-\nif-unmodified-since: Sunday, 06-Nov-94 08:49:37 GMT",
    ];
    let fuzzer = Fuzzer::new(samples).words(WORDS);
    fuzz!(fuzzer, |text| {
        let Some(request) = request(text) else { return false };
        let conditions = Conditions::parse(&request.headers);
        assert_ne!(conditions.named_etag(), Some("*"));
        let ranged = [0, 1, 10, u64::MAX].map(|size| {
            let mut info = ObjectInfo::new(size);
            info.etag = Some("\"e\"".into());
            info.last_modified = Some(SystemTime::UNIX_EPOCH + Duration::from_secs(700_000_000));
            let Verdict::Send(Some(range)) = conditions.evaluate(&info) else { return false };
            range
                .resolve(size)
                .inspect(|range| assert!(range.start < range.end && range.end <= size))
                .is_some()
        });
        ranged.contains(&true)
    });
}

#[test]
fn any_chunked_body_decodes_the_same_however_it_arrives() {
    let sample = "3\r\na\r\n\r\nA;chunk-signature=0\r\n0123456789\r\n0\r\nx-amz-checksum-crc32:AA==\r\n\
                  x-amz-trailer-signature:0\r\n\r\n";
    let fuzzer = Fuzzer::new([sample]).words("\r\n \n ; : 0\r\n + ffffffffffffffff");
    fuzz!(fuzzer, |body| {
        let decode = |piece: usize| {
            let (mut decoder, mut data) = (Decoder::new(None), Vec::new());
            for mut piece in body.chunks(piece).map(Bytes::copy_from_slice) {
                while let Some(part) = decoder.decode(&mut piece).ok()? {
                    data.extend_from_slice(&part);
                }
            }
            Some((data, decoder.finish(Some("x-amz-checksum-crc32")).ok()?.map(str::to_owned)))
        };
        let whole = decode(usize::MAX);
        assert_eq!(decode(1 + body.len() / 16), whole);
        whole.is_some()
    });
}

#[test]
fn any_xml_is_refused_or_has_text_that_can_be_written_back() {
    let sample = "<?xml version=\"1.0\"?><s:R xmlns:s=\"x\"><Contents><Key> a&amp;&#xe9;<![CDATA[<]]></Key><Size>7</Size>\
                  <LastModified>2024-01-31T00:00:00.000Z</LastModified><ETag/></Contents></s:R>";
    let fuzzer = Fuzzer::new([sample]).words("<a> </a> <a/> &#0; &#xffffffff; &x; <!-- --> ]]> <Version>");
    fuzz!(fuzzer, |document| {
        let listed = xml::listed_objects(document, |key, _| {
            let again = xml::text_at(format!("<a>{}</a>", xml::escape(&key)).as_bytes(), "a").unwrap();
            assert!(again == key || key.contains(char::is_control));
        });
        listed.is_some()
    },);
}
