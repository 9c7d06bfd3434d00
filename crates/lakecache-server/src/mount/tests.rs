use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use lakecache::ByteRange;
use lakecache_testkit::TestOrigin;
use object_store::ObjectStoreExt;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::*;
use crate::s3::uri::{Query, decode_component};
use crate::s3::xml;

fn mounted(url: impl fmt::Display, s3: Option<&S3Service>) -> Mounted {
    format!("lake={url}").parse::<Mount>().unwrap().open(s3, &Settings::default()).unwrap()
}

fn service(origin: &TestOrigin) -> S3Service {
    S3Service::with_keys(&origin.url(), "us-east-1", "id", "secret").unwrap()
}

fn write(path: impl AsRef<Path>, data: impl AsRef<[u8]>) {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    fs::write(path, data).unwrap();
}

async fn get(mount: &Mounted, key: &str, range: Option<ByteRange>) -> Result<OriginReply> {
    mount.get(OriginRequest { key, range, if_match: None, version_id: None }).await
}

async fn read(mount: &Mounted, key: &str) -> Result<Vec<u8>, ErrorKind> {
    let pieces = async { get(mount, key, None).await?.body.try_collect::<Vec<_>>().await };
    pieces.await.map(|pieces| pieces.concat()).map_err(|error| error.kind())
}

/// Follows a listing through all its pages, as a client would.
async fn list(
    mount: &Mounted,
    version_2: bool,
    [prefix, delimiter, after, max_keys]: [&str; 4],
) -> Vec<String> {
    let mut names = Vec::new();
    let mut next = None::<String>;
    loop {
        let query = Query::of([
            ("list-type", version_2.then_some("2")),
            ("encoding-type", Some("url")),
            ("prefix", Some(prefix)),
            ("delimiter", Some(delimiter)),
            ("max-keys", Some(max_keys)),
            ("start-after", version_2.then_some(after)),
            ("continuation-token", next.as_deref().filter(|_| version_2)),
            ("marker", (!version_2).then_some(next.as_deref().unwrap_or(after))),
        ]);
        let document = crate::mount::list_objects(mount, &query).await.unwrap();
        let mut page = Vec::new();
        next = None;
        let parsed =
            xml::walk(document.as_bytes(), |path, text| match path.split_once('/').map(|path| path.1) {
                Some("Contents/Key" | "CommonPrefixes/Prefix") => page.extend(decode_component(text)),
                Some("NextContinuationToken" | "NextMarker") => next = decode_component(text),
                _ => {}
            });
        assert!(parsed.is_some() && page.len() <= max_keys.parse().unwrap(), "{document}");
        page.sort();
        names.extend(page);
        if next.is_none() {
            return names;
        }
    }
}

async fn everything(mount: &Mounted) -> Vec<String> {
    list(mount, true, ["", "", "", "1000"]).await
}

#[tokio::test]
async fn listings_equal_a_model_of_s3() {
    let mut random = rand::rngs::StdRng::seed_from_u64(1);
    let folders = ["a", "a-b", "a b", "é"];
    let files = ["a.b", "a0", "a-", "<&+%>", "z-z"];
    let directory = tempfile::tempdir().unwrap();
    let origin = TestOrigin::start();
    let mut keys = BTreeSet::new();
    origin.put("data/before", "");
    origin.put("data/inside0", "");
    for _ in 0..60 {
        let mut segments: Vec<_> =
            (0..random.random_range(0..3)).map(|_| *folders.choose(&mut random).unwrap()).collect();
        segments.push(files.choose(&mut random).unwrap());
        let key = segments.join("/");
        write(directory.path().join(&key), "x");
        origin.put(&format!("data/inside/{key}"), "x");
        keys.insert(key);
    }
    let mounts =
        [mounted(directory.path().display(), None), mounted("s3://data/inside", Some(&service(&origin)))];
    let all: Vec<_> = keys.iter().collect();
    for round in 0..120 {
        let key = all.choose(&mut random).unwrap();
        let prefix: String = key.chars().take(random.random_range(0..5)).collect();
        let delimiter = *["", "/", "/", "-"].choose(&mut random).unwrap();
        let after = if random.random() { "" } else { all.choose(&mut random).unwrap() };
        let roll_up =
            |key: &String| match key[prefix.len()..].find(delimiter).filter(|_| !delimiter.is_empty()) {
                Some(at) => key[..=prefix.len() + at].to_owned(),
                None => key.clone(),
            };
        let matching = keys.iter().filter(|key| key.starts_with(&prefix) && key.as_str() > after);
        let expected: BTreeSet<_> = matching.map(roll_up).filter(|name| name.as_str() > after).collect();
        let request = [&prefix, delimiter, after, ["1", "7", "1000"][round % 3]];
        for mount in &mounts {
            assert_eq!(
                list(mount, round % 2 == 0, request).await,
                Vec::from_iter(expected.clone()),
                "{request:?} in {mount:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_large_folder_is_listed_whole() {
    let directory = tempfile::tempdir().unwrap();
    let origin = TestOrigin::start();
    let keys: Vec<_> = (0..4100).map(|number| format!("t/{number:04}")).collect();
    for key in &keys {
        write(directory.path().join(key), "");
        origin.put(&format!("data/{key}"), "");
    }
    for mount in [mounted(directory.path().display(), None), mounted("s3://data", Some(&service(&origin)))] {
        assert_eq!(everything(&mount).await, keys);
        assert_eq!(mount.list("t/").count().await, keys.len());
    }
}

#[tokio::test]
async fn bad_listing_parameters_are_named() {
    let directory = tempfile::tempdir().unwrap();
    let mount = mounted(directory.path().display(), None);
    for (query, name) in [
        ("max-keys=-1", "max-keys"),
        ("encoding-type=x", "encoding-type"),
        ("list-type=2&continuation-token=*", "token"),
    ] {
        let error = crate::mount::list_objects(&mount, &Query::parse(query).unwrap()).await.unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidSetting && error.to_string().contains(name), "{error}");
    }
}

#[tokio::test]
async fn links_are_followed_only_inside_a_directory() {
    let top = tempfile::tempdir().unwrap();
    let root = top.path().join("root");
    for (path, data) in [("secret", "outside"), ("root2/secret", "outside"), ("root/a/file", "inside")] {
        write(top.path().join(path), data);
    }
    fs::create_dir(root.join("b")).unwrap();
    let absolute_inside = root.join("a/file");
    let absolute_outside = top.path().join("secret");
    for (link, target) in [
        ("absolute", absolute_inside.to_str().unwrap()),
        ("a/to-b", "../b"),
        ("b/to-a", "../a"),
        ("a/top", ".."),
        ("out-absolute", absolute_outside.to_str().unwrap()),
        ("out-file", "../secret"),
        ("out-folder", ".."),
        ("out-sibling", "../root2"),
        ("dangling", "nowhere"),
        ("itself", "itself"),
    ] {
        symlink(target, root.join(link)).unwrap();
    }
    assert!(std::process::Command::new("mkfifo").arg(root.join("pipe")).status().unwrap().success());

    let mount = mounted(root.display(), None);
    assert_eq!(everything(&mount).await, ["a/file", "absolute", "b/to-a/file"]);
    for key in everything(&mount).await {
        assert_eq!(read(&mount, &key).await.unwrap(), b"inside");
    }
    let outside = [
        "out-absolute",
        "out-file",
        "out-folder/secret",
        "out-sibling/secret",
        "../secret",
        absolute_outside.to_str().unwrap(),
    ];
    for key in outside.into_iter().chain(["dangling", "itself", "pipe", "a", "a/file/x", &"n".repeat(300)]) {
        assert_eq!(read(&mount, key).await, Err(ErrorKind::NotFound), "{key}");
    }
    for prefix in ["out-folder/", "out-sibling/s", "../", "/", "a/../../", "pipe/"] {
        assert_eq!(list(&mount, true, [prefix, "/", "", "1000"]).await, [""; 0], "{prefix}");
    }

    let mount: Mount = format!("lake={}", root.display()).parse().unwrap();
    let store = mount.open_store(&service(&TestOrigin::start())).unwrap().store;
    let listed: Vec<_> =
        store.list(None).map_ok(|meta| String::from(meta.location)).try_collect().await.unwrap();
    assert_eq!(listed, ["a/file", "absolute", "b/to-a/file"]);
    assert_eq!(store.list_with_delimiter(None).await.unwrap().common_prefixes, ["a".into(), "b".into()]);
    assert_eq!(store.list(Some(&"out-sibling".into())).count().await, 0);
    let inside = &"a/to-b/new/file".into();
    store.put(inside, "written".into()).await.unwrap();
    assert_eq!(fs::read(root.join("b/new/file")).unwrap(), b"written");
    for key in ["out-file", "out-folder/secret", "out-sibling/new/file", "dangling/file"] {
        let path = &key.into();
        for outcome in [
            store.get(path).await.map(drop),
            store.put(path, "written".into()).await.map(drop),
            store.put_multipart(path).await.map(drop),
            store.copy(path, inside).await,
            store.rename(inside, path).await,
            store.delete(path).await,
        ] {
            assert!(
                matches!(outcome, Err(object_store::Error::PermissionDenied { .. })),
                "{key}: {outcome:?}"
            );
        }
    }
    assert_eq!(fs::read(absolute_outside).unwrap(), b"outside");
}

#[tokio::test]
async fn a_key_outside_the_prefix_never_reaches_the_server() {
    let origin = TestOrigin::start();
    origin.put("data/in/a b", "inside");
    for mount in [mounted("s3://data/in", Some(&service(&origin))), mounted(origin.url() + "/data/in", None)]
    {
        for key in ["../x", "%2e%2e/x", "..\\x", "/x", ""] {
            assert_eq!(read(&mount, key).await, Err(ErrorKind::NotFound));
        }
        assert_eq!(read(&mount, "a b").await.unwrap(), b"inside");
        assert_eq!(
            Vec::from_iter(origin.take_requests().into_iter().map(|request| request.path)),
            ["data/in/a b"]
        );
    }
}

#[tokio::test]
async fn a_file_that_changes_during_a_read_fails_it() {
    let directory = tempfile::tempdir().unwrap();
    write(directory.path().join("a"), vec![1; 600_000]);
    let mount = mounted(directory.path().display(), None);
    let mut reply = get(&mount, "a", Some(ByteRange::From(5))).await.unwrap();
    assert_eq!((reply.range, reply.body.try_next().await.unwrap().unwrap()[0]), (5..600_000, 1));
    write(directory.path().join("a"), vec![2; 600_001]);
    assert_eq!(reply.body.try_next().await.unwrap_err().kind(), ErrorKind::VersionChanged);
}

#[test]
fn a_mount_that_cannot_work_says_why() {
    for text in ["lake", "=dir", "lake=", "a/b=dir", "gs://bucket/a=b"] {
        assert!(text.parse::<Mount>().unwrap_err().to_string().contains("BUCKET=URL"), "{text}");
    }
    let missing = tempfile::tempdir().unwrap().path().join("missing");
    let mount: Mount = format!("lake={}", missing.display()).parse().unwrap();
    let message = mount.open(None, &Settings::default()).unwrap_err().to_string();
    assert!(message.contains("missing as lake: No such file"), "{message}");
}

#[tokio::test]
async fn an_s3_location_is_written_and_read_through_the_nodes_client() {
    let origin = TestOrigin::start();
    origin.create_bucket("data");
    let store = open_location("s3://data", &service(&origin)).unwrap().store;
    let path = object_store::path::Path::parse("t/a b+%20é").unwrap();
    let mut upload = store.put_multipart(&path).await.unwrap();
    upload.put_part("hello".into()).await.unwrap();
    upload.complete().await.unwrap();
    assert_eq!(origin.object("data/t/a b+%20é").unwrap(), "hello");
    assert_eq!(store.get_range(&path, 1..3).await.unwrap(), "el");
    assert_eq!(store.list(Some(&"t".into())).try_next().await.unwrap().unwrap().location, path);
    store.delete(&path).await.unwrap();
    assert!(matches!(store.head(&path).await, Err(object_store::Error::NotFound { .. })));
    assert!(origin.requests().iter().all(|request| request.header("authorization").is_some()));
}

#[tokio::test]
async fn a_files_absurd_time_is_listed_as_the_last_that_s3_has() {
    // Only some file systems keep such a time.
    let directory = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(1 << 60);
    fs::File::create(directory.path().join("a")).unwrap().set_modified(time).unwrap();
    let document = list_objects(&mounted(directory.path().display(), None), &Query::default()).await.unwrap();
    let modified = xml::text_at(document.as_bytes(), "ListBucketResult/Contents/LastModified").unwrap();
    assert!(chrono::DateTime::parse_from_rfc3339(&modified).is_ok(), "{modified}");
}

#[tokio::test]
async fn a_file_has_a_content_type_as_every_object_does() {
    let root = tempfile::tempdir().unwrap();
    write(root.path().join("a"), "text");
    let reply = get(&mounted(root.path().display(), None), "a", None).await.unwrap();
    assert_eq!(reply.info.headers, [("content-type".into(), b"application/octet-stream".to_vec())]);
}
