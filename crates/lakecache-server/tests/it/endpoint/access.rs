use futures::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};

use super::*;

fn with_keys() -> EndpointOptions {
    EndpointOptions::default().with_keys(KEYS.0, KEYS.1)
}

#[tokio::test]
async fn a_hit_needs_a_signature_as_a_miss_does() {
    let (origin, node) = start_with(&[], with_keys()).await;
    origin.put("lake/a b+%", "secret");
    let get = || node.call("GET", "/lake/a%20b%2B%25").with("range", "bytes=1-");
    for _ in 0..2 {
        assert_eq!(get().send().await.outcome(), (403, "AccessDenied"));
        assert_eq!(get().signed((KEYS.0, "wrong")).send().await.outcome(), (403, "SignatureDoesNotMatch"));
        assert_eq!(get().presigned(("wrong", KEYS.1)).send().await.outcome(), (403, "InvalidAccessKeyId"));
        assert_eq!(get().signed(KEYS).with("range", "bytes=0-").send().await.status, 403);
        assert_eq!(get().signed(KEYS).send().await.text(), "ecret");
        assert_eq!(get().presigned(KEYS).send().await.text(), "ecret");
    }
    assert_eq!(origin.requests().len(), 1);
}

#[tokio::test]
async fn a_presigned_upload_cannot_be_turned_into_a_copy() {
    let (origin, node) = start_with(&[], with_keys()).await;
    origin.put("lake/secret", "secret");
    let put = node.call("PUT", "/lake/a").presigned(KEYS);
    assert_eq!(
        put.clone().with("x-amz-copy-source", "lake/secret").send().await.outcome(),
        (403, "AccessDenied")
    );
    assert_eq!(put.body("mine").send().await.status, 200);
    assert_eq!(origin.requests().iter().map(|request| &request.target).collect::<Vec<_>>(), ["/lake/a"]);
}

#[tokio::test]
async fn object_stores_own_client_is_understood() {
    let (_origin, node) = start_with(&[], with_keys()).await;
    let client =
        AmazonS3Builder::new().with_endpoint(format!("http://{}", node.address)).with_allow_http(true);
    let client = client.with_region("us-east-1").with_access_key_id(KEYS.0).with_secret_access_key(KEYS.1);
    let client = client.with_bucket_name("lake").build().unwrap();
    let path = Path::parse("d=a b+%25é*'()/x~").unwrap();
    client.put(&path, "data".into()).await.unwrap();
    assert_eq!(client.get_range(&path, 1..3).await.unwrap(), "at");
    let listed: Vec<_> =
        client.list(path.parent().as_ref()).map_ok(|object| object.location).try_collect().await.unwrap();
    assert_eq!(listed, std::slice::from_ref(&path));
    client.delete(&path).await.unwrap();
    assert!(matches!(client.head(&path).await, Err(object_store::Error::NotFound { .. })));
}

#[tokio::test]
async fn without_keys_other_sites_are_refused_and_the_port_stays_on_loopback() {
    let (origin, node) = start(&[]).await;
    origin.put("lake/a", "data");
    for header in [("host", "site.test"), ("origin", "https://site.test"), ("sec-fetch-site", "cross-site")] {
        assert_eq!(
            node.call("GET", "/lake/a").with_all(&[header]).send().await.outcome(),
            (403, "AccessDenied")
        );
    }
    assert!(origin.requests().is_empty());
    let typed_in = node.call("GET", "/lake/a").with("sec-fetch-site", "none").send().await;
    assert_eq!((typed_in.text(), typed_in.header("content-security-policy")), ("data", Some("sandbox")));

    // The origin holds this port, so that nothing could open beyond loopback even if the check were lost.
    let anywhere = SocketAddr::from(([0, 0, 0, 0], origin.addr().port()));
    let error = Endpoint::bind(anywhere, buckets(&origin.url(), &[]).1, EndpointOptions::default())
        .await
        .unwrap_err();
    assert!(error.to_string().contains("LAKECACHE_ACCESS_KEY_ID"), "{error}");
}

#[tokio::test]
async fn the_allow_list_covers_hits_copies_and_the_list_of_buckets() {
    let (origin, node) = start(&[]).await;
    origin.put("secret/a", "secret");
    origin.put("lake/a", "data");
    assert_eq!(node.get("/secret/a").await.status, 200);
    node.cache.set("allowed_buckets", "lake, pond").unwrap();
    origin.take_requests();
    let copy = |source| node.call("PUT", "/lake/b").with("x-amz-copy-source", source);
    for call in [
        node.call("GET", "/secret/a"),
        node.call("GET", "/secret?list-type=2"),
        node.call("GET", "/a").with("host", "secret.localhost"),
        node.call("GET", "/lake/../secret/a"),
        node.call("GET", "/lake/x//%2E%2E/..%2Fsecret/a"),
        node.call("PUT", "/lake/b?x-amz-copy-source=secret%2Fa"),
        copy("/secret/a"),
        copy("%73ecret%2Fa?versionId=1"),
        copy("lake/../secret/a"),
        copy("lake/a?/../../secret/a"),
    ] {
        assert_eq!(
            call.clone().send().await.outcome(),
            (403, "AccessDenied"),
            "{:?}",
            String::from_utf8(call.bytes())
        );
    }
    assert!(origin.requests().is_empty());
    assert_eq!(copy("lake/a").send().await.status, 200);
    let listed = node.get("/").await;
    assert!(
        listed.text().contains("<Name>lake</Name>") && !listed.text().contains("secret"),
        "{}",
        listed.text()
    );
    assert!(node.cache.set("allowed_buckets", ",").is_err(), "that would allow all");
}
