//! Clients with their own keys and rights.

use std::path::PathBuf;

use super::*;

const READER: (&str, &str) = ("reader-key", "reader-secret");
const WRITER: (&str, &str) = ("writer-key", "writer-secret");
const FILE: &str = "\
[reader]
access_key_id = reader-key
secret_access_key = reader-secret
read = lake/sales

[writer]
access_key_id = writer-key
secret_access_key = writer-secret
read = lake/sales/
write = lake/out/
";

struct Team {
    origin: TestOrigin,
    node: Node,
    file: PathBuf,
    folder: tempfile::TempDir,
}

/// Every object is cached, by the client of the environment's keys.
async fn team() -> Team {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("clients");
    std::fs::write(&file, FILE).unwrap();
    let log = folder.path().join("access.log");
    let settings = [("clients_path", file.to_str().unwrap()), ("access_log_path", log.to_str().unwrap())];
    let (origin, node) = start_with(&settings, EndpointOptions::default().with_keys(KEYS.0, KEYS.1)).await;
    for path in ["lake/sales/a", "lake/sales_old/a", "lake/hr/a", "other/a"] {
        origin.put(path, path);
        assert_eq!(node.call("GET", &format!("/{path}")).signed(KEYS).send().await.text(), path);
    }
    origin.take_requests();
    Team { origin, node, file, folder }
}

#[tokio::test]
async fn a_client_reaches_nothing_beyond_its_rights_cached_or_not() {
    let Team { origin, node, folder: _folder, .. } = team().await;
    let copy = |source| node.call("PUT", "/lake/out/b").with("x-amz-copy-source", source);
    let delete = |key: &str| {
        let body =
            format!("<Delete><Object><Key>out/a</Key></Object><Object><Key>{key}</Key></Object></Delete>");
        node.call("POST", "/lake?delete").body(body)
    };
    let mut refused = vec![
        node.call("HEAD", "/lake/hr/a"),
        node.call("HEAD", "/other"),
        node.call("PUT", "/lake/sales/a"),
        node.call("DELETE", "/lake/hr/a"),
        node.call("DELETE", "/lake"),
        node.call("PUT", "/lake?policy").body("{}"),
        node.call("PUT", "/lake/out/a?acl"),
        node.call("PUT", "/lake/out/a?compose"),
        node.call("PUT", "/lake/out/a?x-amz-copy-source=lake%2Fhr%2Fa"),
        node.call("PUT", "/lake/out/a").with("x-amz-rename-source", "hr/a"),
        node.call("PUT", "/lake/out/a").with("x-amz-meta-snowball-auto-extract", "true"),
        node.call("PUT", "/lake/out/a").with("x-goog-copy-source", "lake/hr/a"),
        copy("lake/hr/a"),
        copy("other/a"),
        copy("lake/sales/../hr/a"),
        copy("lake/sales/a?/../../hr/a"),
        delete("hr/a"),
    ];
    let reads = [
        "/lake/hr/a",
        "/lake/hr/a?tagging",
        "/lake/hr/uncached",
        "/lake/sales_old/a",
        "/lake/sales/../hr/a",
        "/lake/out/a",
        "/other/a",
        "/lake?list-type=2",
        "/lake?list-type=2&prefix=sales",
        "/lake?prefix=sales/&prefix=hr/",
        "/lake?versions&prefix=hr/",
        "/lake?uploads",
        "/lake?policy&prefix=sales/",
    ];
    refused.extend(reads.map(|target| node.call("GET", target)));
    for call in refused {
        for call in [call.clone().signed(WRITER), call.presigned(WRITER)] {
            let text = String::from_utf8(call.bytes()).unwrap();
            assert_eq!(call.send().await.status, 403, "{text}");
        }
    }
    assert_eq!(delete("hr/a<x/>out/a").signed(WRITER).send().await.outcome(), (400, "MalformedXML"));
    assert!(origin.requests().is_empty());

    assert_eq!(node.call("GET", "/lake/sales/a").presigned(READER).send().await.text(), "lake/sales/a");
    assert!(origin.requests().is_empty(), "cached bytes are shared");
    for call in [
        node.call("GET", "/lake?list-type=2&prefix=sales/"),
        node.call("HEAD", "/lake"),
        node.call("PUT", "/lake/out/a").body("data"),
        copy("/lake/sales/a"),
        delete("out/b"),
    ] {
        assert_eq!(call.signed(WRITER).send().await.status, 200);
    }
    let buckets = node.call("GET", "/").signed(READER).send().await;
    assert!(buckets.text().contains("<Name>lake</Name>") && !buckets.text().contains("other"));
}

#[tokio::test]
async fn a_change_to_the_file_holds_from_the_next_request_unless_it_is_malformed() {
    let Team { node, file, origin: _origin, folder: _folder } = team().await;
    let url = node.call("GET", "/lake/sales/a").presigned(READER);
    for (text, status) in [
        (FILE.to_owned(), 200),
        (FILE.replace("reader-key", "reader-new"), 403),
        (FILE.to_owned(), 200),
        (FILE.replace("[writer]", "[writer"), 200),
        (FILE.replacen("lake/sales", "lake/other", 1), 403),
        (FILE.to_owned(), 200),
        (String::new(), 403),
    ] {
        std::fs::write(&file, &text).unwrap();
        assert_eq!(url.clone().send().await.status, status, "{text}");
    }
}

#[tokio::test]
async fn the_access_log_has_a_line_for_each_request() {
    let Team { node, folder, origin: _origin, .. } = team().await;
    node.call("GET", "/lake/sales/a").with("range", "bytes=0-3").presigned(READER).send().await;
    node.call("GET", "/lake/hr/%22%0A").signed(READER).send().await;
    node.call("GET", "/lake/sales/a?partNumber=1").signed(READER).send().await;
    node.get("/lake/sales/a").await;
    node.stop.send(()).unwrap();
    node.stopped.await.unwrap();
    let log = std::fs::read_to_string(folder.path().join("access.log")).unwrap();
    let summary = |line: &str| {
        let line: serde_json::Value = serde_json::from_str(line).unwrap();
        assert!(line["milliseconds"].is_f64() && line["time"].is_string());
        ["client", "call", "key", "range", "status", "cache"].map(|name| line[name].to_string()).join(" ")
    };
    assert_eq!(
        log.lines().skip(3).map(summary).collect::<Vec<_>>(),
        [
            r#""default" "GetObject" "a" null 200 "miss""#,
            r#""reader" "GetObject" "sales/a" "bytes=0-3" 206 "hit""#,
            r#""reader" "GetObject" "hr/\"\n" null 403 null"#,
            r#""reader" "GetObject" "sales/a" null 200 "bypass""#,
            r#"null "GetObject" "sales/a" null 403 null"#,
        ]
    );
    assert!(log.contains(r#""bytes":4,"#) && !log.contains("Signature"));
}

#[tokio::test]
async fn a_right_to_every_bucket_does_not_reach_the_origins_admin_api() {
    let Team { origin, node, file, folder: _folder } = team().await;
    std::fs::write(&file, FILE.replace("read = lake/sales\n", "read = *\n")).unwrap();
    for path in ["/minio/admin/v3/export-iam?any", "/admin/user?uid=a"] {
        assert_eq!(node.call("GET", path).signed(READER).send().await.status, 403);
    }
    assert!(origin.take_requests().is_empty());
    assert_eq!(node.call("GET", "/other/a").signed(READER).send().await.status, 200);
}

#[tokio::test]
async fn once_a_client_has_its_own_credentials_the_origin_decides_on_every_clients_hits() {
    let Team { origin, node, file, folder: _folder } = team().await;
    std::fs::write(&file, format!("{FILE}profile = own\n")).unwrap();
    origin.inject(lakecache_testkit::Fault::Status(403));
    assert_eq!(node.call("GET", "/lake/sales/a").signed(READER).send().await.status, 403);
}
