//! PUT, copies, multipart uploads and deletes.

use bytes::Bytes;
use http::HeaderMap;

use crate::LoggedRequest;
use crate::listing::last_modified;
use crate::objects::{Objects, Upload, etag_of};
use crate::read::names;
use crate::reply::{Reply, element, texts};
use crate::request::decode;

pub(crate) fn write_object(objects: &mut Objects, request: &LoggedRequest, body: Bytes) -> Reply {
    let chunked = request.header("x-amz-content-sha256").is_some_and(|hash| hash.starts_with("STREAMING"));
    let Some(body) = (if chunked { join_chunks(&body) } else { Some(body) }) else {
        return Reply::error(400, "IncompleteBody");
    };
    if let Some(id) = request.parameter("uploadId") {
        return continue_upload(objects, request, &id, body);
    }
    match request.method.as_str() {
        "PUT" => put(objects, request, body),
        "POST" if request.parameter("uploads").is_some() => {
            let id = objects.next_id();
            objects.uploads.insert(id.clone(), Upload { headers: own_headers(request), ..Upload::default() });
            Reply::xml(200, "InitiateMultipartUploadResult", &element("UploadId", id))
        }
        "DELETE" => {
            match request.parameter("versionId") {
                Some(id) => objects.delete_version(&request.path, id),
                None => objects.delete(&request.path),
            }
            Reply::empty(204)
        }
        _ => Reply::usual_error(501),
    }
}

pub(crate) fn delete_objects(objects: &mut Objects, bucket: &str, body: &[u8]) -> Reply {
    let mut xml = String::new();
    for key in texts(body, "Key") {
        objects.delete(&format!("{bucket}/{key}"));
        xml += &format!("<Deleted>{}</Deleted>", element("Key", key));
    }
    Reply::xml(200, "DeleteResult", &xml)
}

fn put(objects: &mut Objects, request: &LoggedRequest, body: Bytes) -> Reply {
    if let Some(refusal) = failed_condition(objects, request) {
        return refusal;
    }
    let Some(source) = request.header("x-amz-copy-source") else {
        return Reply::empty(200).with_version_of(&objects.put(&request.path, body, own_headers(request)));
    };
    let source = objects.get(&decode(source.trim_start_matches('/')), None);
    let Some((Ok(data), source)) = source.map(|source| (source.read(0..source.size), source)) else {
        return Reply::usual_error(404);
    };
    let copy = objects.put(&request.path, data, source.headers.clone());
    Reply::xml(200, "CopyObjectResult", &(element("ETag", &copy.etag) + &last_modified(&copy)))
}

fn continue_upload(objects: &mut Objects, request: &LoggedRequest, id: &str, body: Bytes) -> Reply {
    let refusal = failed_condition(objects, request);
    let Some(upload) = objects.uploads.get_mut(id) else {
        return Reply::error(404, "NoSuchUpload");
    };
    match (request.method.as_str(), request.parameter("partNumber").and_then(|text| text.parse().ok())) {
        ("PUT", Some(number)) => {
            let etag = etag_of(&body);
            upload.parts.insert(number, body);
            Reply::empty(200).with("etag", etag)
        }
        ("POST", None) => {
            let part = |number: &String| upload.parts.get(&number.parse().ok()?).cloned();
            let Some(parts) = texts(&body, "PartNumber").iter().map(part).collect::<Option<Vec<_>>>() else {
                return Reply::error(400, "InvalidPart");
            };
            if let Some(refusal) = refusal {
                return refusal;
            }
            let headers = std::mem::take(&mut upload.headers);
            objects.uploads.remove(id);
            let object = objects.put(&request.path, parts.concat().into(), headers);
            Reply::xml(200, "CompleteMultipartUploadResult", &element("ETag", &object.etag))
                .with_version_of(&object)
        }
        ("DELETE", None) => {
            objects.uploads.remove(id);
            Reply::empty(204)
        }
        _ => Reply::usual_error(501),
    }
}

fn failed_condition(objects: &Objects, request: &LoggedRequest) -> Option<Reply> {
    let status = match (objects.get(&request.path, None), request.header("if-match")) {
        (None, Some(_)) => 404,
        (Some(object), Some(condition)) if !names(condition, &object) => 412,
        (Some(_), _) if request.header("if-none-match").is_some() => 412,
        _ => return None,
    };
    Some(Reply::usual_error(status))
}

fn own_headers(request: &LoggedRequest) -> HeaderMap {
    const KEPT: [&str; 5] =
        ["cache-control", "content-disposition", "content-encoding", "content-language", "content-type"];
    (request.headers.iter())
        .filter(|(name, _)| KEPT.contains(&name.as_str()) || name.as_str().starts_with("x-amz-meta-"))
        .filter(|(_, value)| *value != "aws-chunked")
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

/// The data of an `aws-chunked` body, without its signatures and trailers.
fn join_chunks(mut body: &[u8]) -> Option<Bytes> {
    let mut data = Vec::new();
    loop {
        let line_end = body.windows(2).position(|pair| pair == b"\r\n")?;
        let line = str::from_utf8(&body[..line_end]).ok()?;
        let length = usize::from_str_radix(line.split(';').next()?, 16).ok()?;
        if length == 0 {
            return Some(data.into());
        }
        let (chunk, rest) = body[line_end + 2..].split_at_checked(length)?;
        data.extend_from_slice(chunk);
        body = rest.strip_prefix(b"\r\n")?;
    }
}
