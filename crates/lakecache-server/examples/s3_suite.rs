//! Runs object_store's `integration` suite through its S3 client, for `scripts/clients`.
//!
//! It deletes everything in the bucket. The `AWS_` variables give the keys.

use object_store::aws::{AmazonS3Builder, S3CopyIfNotExists};
use object_store::integration::*;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, endpoint, bucket] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: s3_suite ENDPOINT_URL SCRATCH_BUCKET".into());
    };
    let builder = AmazonS3Builder::from_env().with_endpoint(endpoint).with_bucket_name(bucket);
    let store = &builder.with_copy_if_not_exists(S3CopyIfNotExists::Multipart).build()?;
    macro_rules! run {
        ($($check:ident($($argument:expr),*);)*) => {$(
            println!("{}", stringify!($check));
            $check(store, $($argument),*).await;
        )*};
    }
    // MinIO accepts an If-Match on a missing key, so `put_opts` runs in tests/it/endpoint/updates.rs instead.
    run! {
        put_get_delete_list();
        get_opts();
        list_uses_directories_correctly();
        list_with_delimiter();
        list_with_offset_exclusivity();
        rename_and_copy();
        copy_if_not_exists();
        copy_rename_nonexistent_object();
        stream_get();
        multipart(store);
        multipart_race_condition(true);
        multipart_out_of_order();
        put_get_attributes();
        list_paginated(store);
    }
    assert!(matches!(get_nonexistent_object(store, None).await, Err(object_store::Error::NotFound { .. })));
    Ok(())
}
