//! ListObjects, versions 1 and 2, over a mount. A continuation token is the last key, so none is stored.

use std::fmt::Display;
use std::time::{Duration, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use chrono::{DateTime, SecondsFormat, Utc};
use futures::TryStreamExt;
use lakecache::Result;

use super::walk::Entry;
use super::{Mounted, invalid};
use crate::s3::uri::{Query, encode_path};
use crate::s3::xml::escape;

const MAX_KEYS: usize = 1000;

struct Request<'a> {
    version_2: bool,
    prefix: &'a str,
    delimiter: &'a str,
    after: String,
    max_keys: usize,
    url_encoded: bool,
}

impl<'a> Request<'a> {
    fn parse(query: &'a Query) -> Result<Self> {
        let text = |name| query.get(name).unwrap_or_default();
        let version_2 = text("list-type") == "2";
        let after = match text("continuation-token") {
            _ if !version_2 => text("marker").to_owned(),
            "" => text("start-after").to_owned(),
            token => (URL_SAFE_NO_PAD.decode(token).ok().and_then(|key| String::from_utf8(key).ok()))
                .ok_or_else(|| invalid("the continuation token is not one that this bucket gave"))?,
        };
        let max_keys = match query.get("max-keys").map(str::parse::<usize>) {
            None => MAX_KEYS,
            Some(Ok(count)) => count.min(MAX_KEYS),
            Some(Err(_)) => return Err(invalid("max-keys must be a whole number that is not negative")),
        };
        let url_encoded = match text("encoding-type") {
            "" => false,
            "url" => true,
            _ => return Err(invalid("encoding-type must be url")),
        };
        Ok(Self {
            version_2,
            prefix: text("prefix"),
            delimiter: text("delimiter"),
            after,
            max_keys,
            url_encoded,
        })
    }

    /// The common prefix that stands for an entry, or else the entry.
    fn roll_up(&self, entry: Entry) -> Entry {
        match entry.key[self.prefix.len()..].find(self.delimiter).filter(|_| !self.delimiter.is_empty()) {
            Some(at) => {
                Entry { key: entry.key[..self.prefix.len() + at + self.delimiter.len()].into(), info: None }
            }
            None => entry,
        }
    }

    fn key_element(&self, name: &str, key: &str) -> String {
        if self.url_encoded { element(name, encode_path(key)) } else { element(name, key) }
    }

    fn entry_element(&self, Entry { key, info }: &Entry) -> String {
        let Some(info) = info else {
            return format!("<CommonPrefixes>{}</CommonPrefixes>", self.key_element("Prefix", key));
        };
        // A file's time can be any number, and a listing's ends with the year 9999.
        let last = UNIX_EPOCH + Duration::from_secs(253_402_300_799);
        let modified =
            DateTime::<Utc>::from(info.last_modified.unwrap_or(UNIX_EPOCH).clamp(UNIX_EPOCH, last));
        let fields = [
            self.key_element("Key", key),
            // Whole seconds, to agree with the Last-Modified header.
            element(
                "LastModified",
                modified.to_rfc3339_opts(SecondsFormat::Secs, true).replace('Z', ".000Z"),
            ),
            info.etag.as_ref().map(|etag| element("ETag", etag)).unwrap_or_default(),
            element("Size", info.size),
            element("StorageClass", "STANDARD"),
        ];
        format!("<Contents>{}</Contents>", fields.concat())
    }
}

fn element(name: &str, text: impl Display) -> String {
    format!("<{name}>{}</{name}>", escape(&text.to_string()))
}

/// The XML that answers a listing. A bad parameter is `InvalidSetting`.
pub(crate) async fn list_objects(mount: &Mounted, query: &Query) -> Result<String> {
    let request = Request::parse(query)?;
    let (mut page, truncated) = page(mount, &request).await?;
    let mut xml = element("Name", &mount.bucket) + &request.key_element("Prefix", request.prefix);
    xml += &(element("MaxKeys", request.max_keys) + &element("IsTruncated", truncated));
    if !request.delimiter.is_empty() {
        xml += &request.key_element("Delimiter", request.delimiter);
    }
    if request.url_encoded {
        xml += &element("EncodingType", "url");
    }
    let last = page.last().filter(|_| truncated).map(|entry| entry.key.as_str());
    if request.version_2 {
        xml += &element("KeyCount", page.len());
        xml.extend(query.get("start-after").map(|key| request.key_element("StartAfter", key)));
        xml.extend(query.get("continuation-token").map(|token| element("ContinuationToken", token)));
        xml.extend(last.map(|key| element("NextContinuationToken", URL_SAFE_NO_PAD.encode(key))));
    } else {
        xml += &request.key_element("Marker", &request.after);
        xml.extend(last.map(|key| request.key_element("NextMarker", key)));
    }
    page.sort_by_key(|entry| entry.info.is_none());
    xml.extend(page.iter().map(|entry| request.entry_element(entry)));
    Ok(format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n\
             <ListBucketResult xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">{xml}</ListBucketResult>"
    ))
}

/// A page's entries, and whether more follow.
async fn page(mount: &Mounted, request: &Request<'_>) -> Result<(Vec<Entry>, bool)> {
    let mut entries = mount.entries(request.prefix, &request.after, request.delimiter != "/");
    let mut page = Vec::<Entry>::new();
    while request.max_keys > 0
        && let Some(entry) = entries.try_next().await?
    {
        let entry = request.roll_up(entry);
        // As on S3, a common prefix must itself sort after the start key.
        if entry.key <= *page.last().map_or(&request.after, |last| &last.key) {
            continue;
        }
        if page.len() == request.max_keys {
            return Ok((page, true));
        }
        page.push(entry);
    }
    Ok((page, false))
}
