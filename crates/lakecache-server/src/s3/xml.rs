//! Reads the few S3 documents that the node must understand. Text is kept exactly: keys may end in spaces.

use std::time::SystemTime;

use lakecache::ObjectInfo;
use quick_xml::Reader;
use quick_xml::escape::resolve_predefined_entity;
use quick_xml::events::Event;

use super::uri::decode_component;

const MAX_DEPTH: usize = 16;

/// Calls `visit` at the end of each element, with the names that lead to it (joined by `/`, without
/// namespace prefixes) and, if it has no children, its text. `None` if the XML is malformed.
pub(crate) fn walk(xml: &[u8], mut visit: impl FnMut(&str, &str)) -> Option<()> {
    let mut reader = Reader::from_reader(xml);
    reader.config_mut().expand_empty_elements = true;
    let mut path = String::new();
    let mut text = String::new();
    let mut parents = Vec::new();
    loop {
        match reader.read_event().ok()? {
            Event::Start(_) if parents.len() == MAX_DEPTH => return None,
            Event::Start(element) => {
                parents.push(path.len());
                if !path.is_empty() {
                    path.push('/');
                }
                path.push_str(std::str::from_utf8(element.local_name().into_inner()).ok()?);
                text.clear();
            }
            Event::Text(part) => text.push_str(&part.xml10_content().ok()?),
            Event::CData(part) => text.push_str(&part.xml10_content().ok()?),
            Event::GeneralRef(reference) => match reference.resolve_char_ref().ok()? {
                Some(letter) => text.push(letter),
                None => text.push_str(resolve_predefined_entity(&reference.decode().ok()?)?),
            },
            Event::End(_) => {
                visit(&path, &text);
                path.truncate(parents.pop()?);
                text.clear();
            }
            Event::Eof => return parents.is_empty().then_some(()),
            _ => {}
        }
    }
}

/// The text of the first element at `path`.
pub(crate) fn text_at(xml: &[u8], path: &str) -> Option<String> {
    let mut found = None;
    walk(xml, |at, text| {
        if at == path && found.is_none() {
            found = Some(text.to_owned());
        }
    });
    found
}

/// Calls `visit` with each current object in a listing of objects or of versions.
/// A key that has been deleted has a blank description.
pub(crate) fn listed_objects(xml: &[u8], mut visit: impl FnMut(String, ObjectInfo)) -> Option<()> {
    let mut key = String::new();
    let mut info = ObjectInfo::default();
    let mut latest = true;
    walk(xml, |path, text| match path.rsplit('/').next().unwrap_or(path) {
        "Key" => key = text.to_owned(),
        "Size" => info.size = text.trim().parse().unwrap_or_default(),
        "ETag" => info.etag = Some(text.to_owned()).filter(|etag| !etag.is_empty()),
        "VersionId" => info.version_id = Some(text.to_owned()),
        "IsLatest" => latest = text.trim() == "true",
        "LastModified" => {
            info.last_modified = chrono::DateTime::parse_from_rfc3339(text.trim()).ok().map(SystemTime::from);
        }
        "Contents" | "Version" | "DeleteMarker" => {
            let entry = (std::mem::take(&mut key), std::mem::take(&mut info));
            if std::mem::replace(&mut latest, true) {
                visit(entry.0, entry.1);
            }
        }
        _ => {}
    })
}

/// The current objects in a listing, with their keys decoded. `None` if the XML is malformed.
pub(crate) fn objects_in_listing(xml: &[u8]) -> Option<Vec<(String, ObjectInfo)>> {
    let mut is_encoded = false;
    walk(xml, |path, text| is_encoded |= path.ends_with("Result/EncodingType") && text == "url")?;
    let mut objects = Vec::new();
    listed_objects(xml, |key, info| {
        objects.push((if is_encoded { decode_component(&key).unwrap_or(key) } else { key }, info));
    })?;
    Some(objects)
}

/// Escapes `text` for an element. Control characters that XML cannot hold become U+FFFD.
pub(crate) fn escape(text: &str) -> String {
    quick_xml::escape::escape(text).replace(|letter| letter < ' ' && !"\t\n\r".contains(letter), "\u{fffd}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_keeps_its_spaces_and_resolves_references() {
        let xml = b"<?xml version=\"1.0\"?>\n<s:A xmlns:s=\"x\">\n <B> a&amp;&#13;&#xe9;<![CDATA[<]]><!-- -->z </B></s:A>";
        assert_eq!(text_at(xml, "A/B").unwrap(), " a&\ré<z ");
    }

    #[test]
    fn malformed_documents_are_refused() {
        let deep = "<a>".repeat(17) + &"</a>".repeat(17);
        for xml in ["<a>", "<a></b>", "</a>", "<a>&unknown;</a>", &deep] {
            assert_eq!(walk(xml.as_bytes(), |_, _| {}), None, "{xml}");
        }
    }

    #[test]
    fn only_the_latest_versions_are_listed() {
        let xml = "<Version><Key>a</Key><IsLatest>true</IsLatest><ETag>&quot;2&quot;</ETag><Size>7</Size></Version>\
            <Version><Key>a</Key><IsLatest>false</IsLatest><ETag>1</ETag></Version>\
            <DeleteMarker><Key>b</Key><IsLatest>true</IsLatest></DeleteMarker>";
        let mut seen = Vec::new();
        listed_objects(xml.as_bytes(), |key, info| seen.push((key, info.etag, info.size))).unwrap();
        assert_eq!(seen, [("a".into(), Some("\"2\"".into()), 7), ("b".into(), None, 0)]);
    }
}
