use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt};

use super::{BLOCK, cached, object_store, read, write};

const CHANGES: [&str; 7] =
    ["put", "multipart", "copy", "rename onto", "rename away", "delete", "batch delete"];

/// Changes the object `a`, and returns what it then holds.
async fn change(store: &impl ObjectStore, how: &str) -> Option<&'static str> {
    let a = &Path::from("a");
    let b = &Path::from("b");
    store.put(b, "new".into()).await.unwrap();
    match how {
        "put" => drop(store.put(a, "new".into()).await.unwrap()),
        "multipart" => {
            let mut upload = store.put_multipart(a).await.unwrap();
            upload.put_part("new".into()).await.unwrap();
            upload.complete().await.unwrap();
        }
        "copy" => store.copy(b, a).await.unwrap(),
        "rename onto" => store.rename(b, a).await.unwrap(),
        "rename away" => return store.rename(a, b).await.map(|()| None).unwrap(),
        "delete" => return store.delete(a).await.map(|()| None).unwrap(),
        _ => {
            let deleted = store.delete_stream(stream::iter([Ok(b.clone()), Ok(a.clone())]).boxed());
            return deleted.try_collect::<Vec<_>>().await.map(|_| None).unwrap();
        }
    }
    Some("new")
}

fn assert_holds(result: object_store::Result<bytes::Bytes>, expected: Option<&str>, how: &str) {
    match expected {
        Some(text) => assert_eq!(result.unwrap(), text, "{how}"),
        None => assert!(matches!(result, Err(Error::NotFound { .. })), "{how}: {result:?}"),
    }
}

#[tokio::test]
async fn every_change_takes_effect_for_the_next_read_and_caching_resumes() {
    for how in CHANGES {
        let (store, inner) = cached();
        write(&store, "a", 1, BLOCK).await;
        read(&store, "a").await.unwrap();
        let expected = change(&store, how).await;
        assert_holds(read(&store, "a").await, expected, how);

        let data = write(&store, "a", 2, BLOCK).await;
        read(&store, "a").await.unwrap();
        inner.take_reads();
        assert_eq!(read(&store, "a").await.unwrap(), data);
        assert_eq!(inner.take_reads(), [""; 0], "{how}");
    }
}

#[tokio::test]
async fn a_fetch_that_began_before_a_change_does_not_undo_it() {
    for how in CHANGES {
        let (store, inner) = cached();
        write(&store, "a", 1, BLOCK).await;
        let (arrived, release) = inner.hold_next_read();
        let early = tokio::spawn({
            let store = store.clone();
            async move { read(&store, "a").await }
        });
        arrived.await.unwrap();
        let expected = change(&store, how).await;
        assert_holds(read(&store, "a").await, expected, how);
        release.send(()).unwrap();
        let _either_version = early.await.unwrap();
        assert_holds(read(&store, "a").await, expected, how);
    }
}

#[tokio::test]
async fn a_write_of_unknown_outcome_is_not_covered_by_the_old_object() {
    let (store, inner) = cached();
    write(&store, "a", 1, BLOCK).await;
    read(&store, "a").await.unwrap();
    inner.quirks.lock().loses_put_replies = true;
    store.put(&"a".into(), "new".into()).await.unwrap_err();
    assert_eq!(read(&store, "a").await.unwrap(), "new");
    // It might also have landed only now.
    inner.objects.put(&"a".into(), "late".into()).await.unwrap();
    assert_eq!(read(&store, "a").await.unwrap(), "late");
}

#[tokio::test]
async fn every_kind_of_listing_reveals_a_change_made_elsewhere() {
    let (store, inner) = cached();
    let mut current = write(&inner, "a", 9, BLOCK).await;
    read(&store, "a").await.unwrap();
    for kind in 0..3 {
        let new = write(&inner, "a", kind, BLOCK).await;
        assert_eq!(read(&store, "a").await.unwrap(), current);
        let listed = match kind {
            0 => store.list(None).count().await,
            1 => store.list_with_offset(None, &"0".into()).count().await,
            _ => store.list_with_delimiter(None).await.unwrap().objects.len(),
        };
        assert_eq!((listed, read(&store, "a").await.unwrap()), (1, new.clone()));
        current = new;
    }
}
