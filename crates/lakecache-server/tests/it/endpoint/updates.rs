//! The part of object_store's suite that MinIO fails by itself. `scripts/clients` runs the rest.

use object_store::aws::AmazonS3Builder;

use super::*;

#[tokio::test]
async fn racing_conditional_updates_lose_nothing() {
    let (_origin, node) = start_with(&[], EndpointOptions::default().with_keys(KEYS.0, KEYS.1)).await;
    let client = AmazonS3Builder::new()
        .with_endpoint(format!("http://{}", node.address))
        .with_allow_http(true)
        .with_region("us-east-1")
        .with_bucket_name("lake")
        .with_access_key_id(KEYS.0)
        .with_secret_access_key(KEYS.1);
    object_store::integration::put_opts(&client.build().unwrap(), true).await;
}
