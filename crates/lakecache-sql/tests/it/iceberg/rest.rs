//! A REST catalog of Iceberg tables.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use super::writer::Writer;
use crate::lake::Lake;

/// Serves `Sales.Orders`, with one row, to those who bring the token `sesameN`. Raising N expires it. The secret
/// `open` gets the current one.
pub async fn rest_catalog(lake: &Lake) -> (String, Arc<AtomicU32>) {
    let mut writer = Writer::new(lake, &[]);
    writer.append(1, &[7], &[]).await;
    let (metadata, epoch) = (writer.metadata, Arc::<AtomicU32>::default());
    let current = Arc::clone(&epoch);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let uri = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (mut socket, mut head) = (BufReader::new(socket), String::new());
            while socket.read_line(&mut head).await.unwrap() > 2 {}
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let (mut form, token) = (String::new(), format!("sesame{}", current.load(Ordering::SeqCst)));
            (&mut socket).take(length.unwrap_or(0)).read_to_string(&mut form).await.unwrap();
            let (status, body) = match head.split([' ', '?']).nth(1).unwrap() {
                "/v1/oauth/tokens" if form.contains("client_secret=open") => {
                    (200, json!({ "access_token": token, "token_type": "Bearer" }))
                }
                _ if !head.contains(&format!("Bearer {token}")) => {
                    (401, json!({ "error": { "message": "who?", "type": "NotAuthorized", "code": 401 } }))
                }
                "/v1/config" => (200, json!({ "defaults": {}, "overrides": {} })),
                "/v1/namespaces" => (200, json!({ "namespaces": [["Sales"]] })),
                "/v1/namespaces/Sales/tables" => {
                    (200, json!({ "identifiers": [{ "namespace": ["Sales"], "name": "Orders" }] }))
                }
                "/v1/namespaces/Sales/tables/Orders" => (
                    200,
                    json!({ "metadata-location": "s3://lake/t/metadata/v2.metadata.json", "metadata": metadata }),
                ),
                _ => (404, json!({})),
            };
            let reply = format!(
                "HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                body.to_string().len()
            );
            socket.write_all(reply.as_bytes()).await.unwrap();
        }
    });
    (uri, epoch)
}

#[tokio::test]
async fn a_catalogs_expired_token_is_renewed() {
    let lake = Lake::new().await;
    let (uri, epoch) = rest_catalog(&lake).await;
    lake.rows(&format!(
        "CREATE EXTERNAL CATALOG ice PROPERTIES ('type' = 'iceberg', 'iceberg.catalog.uri' = '{uri}', \
         'iceberg.catalog.oauth2.credential' = 'me:open', 'iceberg.catalog.oauth2-server-uri' = '{uri}/v1/oauth/tokens')"
    ))
    .await;
    epoch.store(1, Ordering::SeqCst);
    assert_eq!(lake.rows("SELECT id FROM ice.sales.orders").await, ["7"]);
}

#[tokio::test]
async fn a_rest_catalog_is_attached_listed_and_read_through_the_cache() {
    let lake = Lake::new().await;
    let (uri, _) = rest_catalog(&lake).await;
    let create = |kind: &str, token: &str| {
        format!(
            r#"CREATE EXTERNAL CATALOG ice PROPERTIES ("type" = "iceberg", "iceberg.catalog.type" = "{kind}",
            "iceberg.catalog.uri" = "{uri}", "iceberg.catalog.oauth2.token" = "{token}")"#
        )
    };
    lake.assert_refused(&create("jdbc", "sesame"), "rest, hive or glue").await;
    lake.assert_refused(&create("rest", "${LAKECACHE_TEST_UNSET}"), "LAKECACHE_TEST_UNSET").await;
    let refusal = lake.error(&create("rest", "guess")).await;
    assert!(refusal.contains(&uri) && !refusal.contains("guess"), "{refusal}");
    lake.rows(&create("rest", "sesame0")).await;
    assert_eq!(lake.rows("SHOW DATABASES FROM ice").await, ["Sales"]);
    lake.assert_cached("SELECT id FROM ice.sales.orders", &["7"]).await;
    lake.rows("USE ice.sales").await;
    assert_eq!(lake.rows("SHOW TABLES").await, ["Orders"]);
    lake.assert_refused("SELECT * FROM missing", "not found").await;
    lake.assert_refused("DROP TABLE orders", "cannot change ice.sales").await;
    lake.rows("DROP CATALOG ice").await;
    lake.assert_refused("SELECT * FROM orders", "not found").await;

    let stored = Lake::with(&[("warehouse", "s3://lake/warehouse")]).await;
    stored.assert_refused(&create("rest", "sesame0"), "would be stored").await;
    for (other, cause) in [("s3.secret-access-key", "own origin"), ("client.Secret", "would be stored")] {
        stored.assert_refused(&create("rest", "sesame0").replace("oauth2.token", other), cause).await;
    }
    stored
        .assert_refused(&create("rest", "").replace("://", "://me:sesame@"), "cannot carry a password")
        .await;
}

#[tokio::test]
async fn a_stored_catalog_opens_with_properties_that_a_new_one_may_not_have() {
    let lake = Lake::new().await;
    let (uri, _) = rest_catalog(&lake).await;
    let stored = format!(
        "CREATE EXTERNAL CATALOG ice PROPERTIES ('type' = 'iceberg', 'iceberg.catalog.uri' = '{uri}', \
         'iceberg.catalog.token' = 'sesame0', 's3.region' = 'us-east-1');"
    );
    lake.put("warehouse/_definitions.sql", stored);
    let lake = lake.restart(&[("warehouse", "s3://lake/warehouse")]).await;
    assert_eq!(lake.rows("SELECT id FROM ice.sales.orders").await, ["7"]);
}
