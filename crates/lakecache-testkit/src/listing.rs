//! ListBuckets and both versions of ListObjects.

use chrono::{DateTime, SecondsFormat, Utc};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::LoggedRequest;
use crate::objects::{Object, Objects};
use crate::reply::{Reply, element};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_');

pub(crate) fn list_buckets(objects: &Objects) -> Reply {
    let bucket = |name| format!("<Bucket>{}</Bucket>", element("Name", name));
    let buckets: String = objects.buckets.iter().map(bucket).collect();
    Reply::xml(200, "ListAllMyBucketsResult", &format!("<Buckets>{buckets}</Buckets>"))
}

pub(crate) fn last_modified(object: &Object) -> String {
    element(
        "LastModified",
        DateTime::<Utc>::from(object.modified).to_rfc3339_opts(SecondsFormat::Millis, true),
    )
}

pub(crate) fn list_objects(objects: &Objects, request: &LoggedRequest) -> Reply {
    let (bucket, _) = request.bucket_and_key();
    let prefix = request.parameter("prefix").unwrap_or_default();
    let delimiter = request.parameter("delimiter").filter(|delimiter| !delimiter.is_empty());
    let after =
        ["continuation-token", "start-after", "marker"].iter().find_map(|name| request.parameter(name));
    let limit = request.parameter("max-keys").and_then(|text| text.parse().ok()).unwrap_or(1000).min(1000);
    let url_encoded = request.parameter("encoding-type").is_some();
    let name = |tag, text: &str| match url_encoded {
        true => element(tag, utf8_percent_encode(text, ESCAPED)),
        false => element(tag, text),
    };

    let start = format!("{bucket}/{prefix}");
    let mut contents = String::new();
    let mut folders = String::new();
    let mut last = after.as_deref().unwrap_or_default();
    let mut count = 0;
    let mut truncated = false;
    for (path, object) in
        objects.current.range(start.clone()..).take_while(|(path, _)| path.starts_with(&start))
    {
        let key = &path[bucket.len() + 1..];
        let folder = delimiter.as_ref().and_then(|delimiter| {
            Some(&key[..prefix.len() + key[prefix.len()..].find(delimiter)? + delimiter.len()])
        });
        if key <= last || folder == Some(last) {
            continue;
        }
        if count == limit {
            truncated = true;
            break;
        }
        (last, count) = (folder.unwrap_or(key), count + 1);
        if let Some(folder) = folder {
            folders += &format!("<CommonPrefixes>{}</CommonPrefixes>", name("Prefix", folder));
        } else {
            let fields = [
                name("Key", key),
                last_modified(object),
                element("ETag", &object.etag),
                element("Size", object.size),
            ];
            contents += &format!("<Contents>{}</Contents>", fields.concat());
        }
    }

    let mut xml = element("Name", bucket) + &name("Prefix", &prefix) + &element("KeyCount", count);
    xml += &(element("MaxKeys", limit) + &element("IsTruncated", truncated));
    if url_encoded {
        xml += &element("EncodingType", "url");
    }
    match (truncated, request.parameter("list-type").is_some()) {
        (true, true) => xml += &element("NextContinuationToken", last),
        (true, false) => xml += &name("NextMarker", last),
        (false, _) => {}
    }
    Reply::xml(200, "ListBucketResult", &(xml + &contents + &folders))
}
