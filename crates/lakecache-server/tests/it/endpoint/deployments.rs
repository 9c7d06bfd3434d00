use std::sync::Arc;

use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::*;

#[tokio::test]
async fn a_bucket_can_be_named_in_the_host() {
    let options = EndpointOptions::default().with_keys(KEYS.0, KEYS.1);
    let (origin, node) = start_with(&[("endpoint_domains", "cache.test")], options).await;
    let call = |method, host, target| node.call(method, target).with("host", host);
    assert_eq!(
        call("PUT", "lake.cache.test:9400", "/a/b").body("data").signed(KEYS).send().await.status,
        200
    );
    assert_eq!(origin.object("lake/a/b").unwrap(), "data");
    assert_eq!(call("GET", "lake.cache.test", "/a/b").presigned(KEYS).send().await.text(), "data");
    assert_eq!(call("GET", "cache.test", "/lake/a/b").signed(KEYS).send().await.text(), "data");
    assert_eq!(call("GET", "lake.cache.test", "/").signed(KEYS).send().await.element("Key"), "a/b");
}

#[tokio::test]
async fn a_bucket_in_another_region_is_found_once() {
    let log = Arc::new(Mutex::new(Vec::new()));
    let seen = log.clone();
    let url = scripted::origin(move |exchange| {
        let right = exchange.head.contains("/eu-west-2/s3/aws4_request");
        seen.lock().push(format!("{} {right}", exchange.head.split(" HTTP").next().unwrap()));
        async move {
            let opt_in = "<Error><Code>IllegalLocationConstraintException</Code></Error>";
            match (right, exchange.head.contains(" /old")) {
                (false, _) if exchange.head.contains("opt-in/") => exchange.answer(400, "", opt_in).await,
                (true, _) => exchange.answer(200, "etag: \"1\"\r\n", "data").await,
                (false, true) => exchange.answer(400, "", "<Error><Region>eu-west-2</Region></Error>").await,
                (false, false) => exchange.answer(301, "x-amz-bucket-region: eu-west-2\r\n", "").await,
            }
        }
    });
    let node = Node::start(&url.await, &[], EndpointOptions::default()).await;
    for (method, target, size, requests) in [
        ("GET", "/lake/a", 0, &["GET /lake/a false", "GET /lake/a true"][..]),
        ("PUT", "/lake/b", MIB, &["PUT /lake/b true"]),
        ("GET", "/opt-in/a", 0, &["GET /opt-in/a false", "HEAD /opt-in false", "GET /opt-in/a true"]),
        ("PUT", "/old/a", 9, &["PUT /old/a false", "PUT /old/a true"]),
        ("PUT", "/new/a", MIB, &["HEAD /new false", "HEAD /new true", "PUT /new/a true"]),
    ] {
        assert_eq!(node.call(method, target).body(vec![0; size]).send().await.text(), "data");
        assert_eq!(std::mem::take(&mut *log.lock()), requests);
    }
}

#[tokio::test]
async fn a_400_that_will_pass_is_tried_again() {
    for (code, status) in [
        ("RequestTimeout", 200),
        ("ExpiredToken", 200),
        ("TokenRefreshRequired", 200),
        ("InvalidArgument", 400),
    ] {
        let refusal = Mutex::new(Some(format!("<Error><Code>{code}</Code></Error>")));
        let url = scripted::origin(move |exchange| {
            let refusal = refusal.lock().take();
            async move {
                match refusal {
                    Some(document) => exchange.answer(400, "", &document).await,
                    None => exchange.answer(200, "etag: \"1\"\r\n", "data").await,
                }
            }
        });
        let node = Node::start(&url.await, &[], EndpointOptions::default()).await;
        assert_eq!(node.get("/lake/a").await.status, status, "{code}");
    }
}

#[tokio::test]
async fn a_mount_names_its_region_and_refuses_a_listing_that_cannot_go_on() {
    for token in ["", "<NextContinuationToken>same</NextContinuationToken>"] {
        let page = format!("<ListBucketResult><IsTruncated>true</IsTruncated>{token}</ListBucketResult>");
        let url = scripted::origin(move |exchange| {
            let page = page.clone();
            async move { exchange.answer(200, "", &page).await }
        });
        let service = S3Service::with_keys(&url.await, "us-east-1", "id", "secret").unwrap();
        let cache = Cache::new(Settings::default()).unwrap();
        let mount = "lake=s3://data".parse().unwrap();
        let buckets = Buckets::new(cache, Some(service), vec![mount]).unwrap();
        let endpoint =
            Endpoint::bind(([127, 0, 0, 1], 0).into(), buckets, EndpointOptions::default()).await.unwrap();
        let address = endpoint.local_addr();
        tokio::spawn(endpoint.serve(std::future::pending()));
        assert_eq!(
            Call::new(address, "HEAD", "/lake").send().await.header("x-amz-bucket-region"),
            Some("us-east-1")
        );
        assert!(
            Call::new(address, "GET", "/lake")
                .send()
                .await
                .element("Message")
                .contains("not a valid ListObjectsV2")
        );
    }
}

#[tokio::test]
async fn a_public_bucket_is_read_unsigned() {
    let (origin, node) = start(&[("anonymous_buckets", "public")]).await;
    for (bucket, signed) in [("public", false), ("lake", true)] {
        origin.put(&format!("{bucket}/a"), "data");
        assert_eq!(node.get(&format!("/{bucket}/a")).await.text(), "data");
        assert_eq!(origin.take_requests()[0].header("authorization").is_some(), signed);
    }
}

#[tokio::test]
async fn odd_replies_of_real_servers_are_understood() {
    let url =
        scripted::origin(
            async |mut exchange| match exchange.head.split(' ').take(2).collect::<Vec<_>>()[..] {
                ["GET", "/lake/empty"] => {
                    exchange.answer(206, "etag: \"e\"\r\ncontent-range: bytes 0--1/0\r\n", "").await
                }
                [_, "/lake/empty"] => exchange.answer(200, "etag: \"e\"\r\n", "").await,
                ["GET", "/lake/unsized"] => {
                    exchange.write("HTTP/1.1 200 OK\r\netag: \"u\"\r\nconnection: close\r\n\r\ndata").await
                }
                [_, "/lake/unsized"] => exchange.answer(200, "etag: \"u\"\r\n", "data").await,
                _ => exchange.answer(206, "etag: \"b\"\r\ncontent-range: bytes 0-8/4\r\n", "data").await,
            },
        );
    let node = Node::start(&url.await, &[], EndpointOptions::default()).await;
    let reply = node.call("GET", "/lake/empty").with("range", "bytes=-8").send().await;
    assert_eq!(reply.outcome(), (416, "InvalidRange"));
    assert_eq!(node.get("/lake/unsized").await.text(), "data");
    assert!(node.get("/lake/broken").await.element("Message").contains("Content-Range"));
}

#[tokio::test]
async fn a_node_cannot_be_its_own_origin() {
    let origin = TestOrigin::start();
    let error = Endpoint::bind(origin.addr(), buckets(&origin.url(), &[]).1, EndpointOptions::default())
        .await
        .unwrap_err();
    assert!(error.to_string().contains("the origin's address"), "{error}");
}

async fn get_over_tls(node: &Node, trusted: &CertificateDer<'static>) -> std::io::Result<Reply> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(trusted.clone()).unwrap();
    #[allow(deprecated)]
    let config =
        rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = config
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
    let stream = TcpStream::connect(node.address).await?;
    let mut stream = connector.connect("localhost".try_into().unwrap(), stream).await?;
    stream.write_all(&node.call("GET", "/lake/a").bytes()).await?;
    Ok(Reply::read(stream).await)
}

#[tokio::test]
async fn clients_get_tls_with_the_newest_good_certificate() {
    let folder = tempfile::tempdir().unwrap();
    let [certificate, key] =
        ["certificate.pem", "key.pem"].map(|name| folder.path().join(name).to_str().unwrap().to_owned());
    let write = |path: &str, text: String, day: u64| {
        std::fs::write(path, text).unwrap();
        let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(day * 86_400);
        std::fs::File::options().write(true).open(path).unwrap().set_modified(time).unwrap();
    };
    let [old, new] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());
    write(&certificate, old.cert.pem(), 1);
    write(&key, old.signing_key.serialize_pem(), 1);
    let (origin, node) = start(&[("tls_certificate_path", &certificate), ("tls_key_path", &key)]).await;
    let data = lakecache_testkit::random_bytes(1, 12 * MIB);
    origin.put("lake/a", data.clone());

    write(&certificate, new.cert.pem(), 2);
    assert!(
        get_over_tls(&node, old.cert.der()).await.unwrap().body == data,
        "half a renewal changes nothing"
    );
    write(&key, new.signing_key.serialize_pem(), 2);
    assert!(get_over_tls(&node, new.cert.der()).await.unwrap().body == data);
    assert!(get_over_tls(&node, old.cert.der()).await.is_err());

    for settings in [
        &[("tls_certificate_path", &*certificate)][..],
        &[("tls_certificate_path", &certificate), ("tls_key_path", &certificate)],
    ] {
        let bound = Endpoint::bind(
            ([127, 0, 0, 1], 0).into(),
            buckets(&origin.url(), settings).1,
            EndpointOptions::default(),
        );
        assert!(bound.await.unwrap_err().to_string().contains("tls_key_path"));
    }
}
