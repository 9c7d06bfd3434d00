use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use lakecache::{Counter, WarmOptions};
use lakecache_parquet::ColumnSelector;

use crate::files::*;
use crate::lake::*;

fn columns(names: &[&str]) -> WarmOptions {
    WarmOptions::default().with_selector(Arc::new(ColumnSelector::new(names.iter().copied())))
}

#[tokio::test]
async fn warming_columns_fetches_them_with_the_metadata_and_nothing_else() {
    let lake = Lake::new(&[]);
    let bytes = write(&orders(1, 6), zstd());
    let size = lake.put("table/part-0", &bytes).size();
    lake.put("table/_SUCCESS", &Bytes::new());
    let selector = Arc::new(ColumnSelector::new(["PRICE", "parts", "Comm", "added_later"]));
    lake.store.warm("table/", WarmOptions::default().with_selector(selector.clone())).await.unwrap();
    assert_eq!(selector.unmatched(), ["Comm", "added_later"]);
    let wanted = chunks(&bytes, 0..6, &[1, 4]).into_iter().chain(std::iter::once(size - (64 << 10)..size));
    assert_eq!(blocks(lake.requests().await), distinct_blocks(wanted));
    assert_eq!(lake.count(Counter::BytesRead), 0);

    let scan = lake.open("table/part-0").scan().with_projection(mask(&bytes, &[1, 4]));
    scan.build().await.unwrap().try_collect::<Vec<_>>().await.unwrap();
    assert_eq!(lake.requests().await, []);
}

#[tokio::test]
async fn other_objects_give_nothing_and_a_damaged_footer_is_named() {
    let lake = Lake::new(&[]);
    lake.put("table/notes", &vec![b'x'; 100_000].into());
    assert_eq!(lake.store.warm("table/", columns(&["id"])).await.unwrap().total_bytes, 0);
    assert!(lake.fetched_bytes().await <= BLOCK);

    lake.put("table/torn", &Bytes::from_static(b"PAR1\x1f\x01\0\0\0PAR1"));
    let error = lake.store.warm("table/", columns(&["id"])).await.unwrap_err().to_string();
    assert!(error.contains("table/torn") && error.contains("damaged"), "{error}");
}
