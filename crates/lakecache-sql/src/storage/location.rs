//! Where a file or folder is: a store and a raw key in it.

use std::fmt;
use std::path::Component;

use datafusion::error::Result;
use percent_encoding::percent_decode_str;

use crate::error::refuse;

pub(crate) const LOCAL: &str = "file://";

/// The key has no `.`, `..` or empty segment, so a prefix test tells what lies inside a folder.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Location {
    /// Scheme and authority, as in `s3://lake`.
    pub root: String,
    /// Empty or with a final `/` for a folder.
    pub key: String,
}

impl Location {
    /// Takes a URL or a local path. Keys are literal, as table formats write them, except over HTTP.
    pub fn parse(text: &str) -> Result<Self> {
        let (root, key) = match text.split_once("://") {
            Some((scheme, rest)) if !scheme.contains('/') => {
                let (authority, key) = rest.split_once('/').unwrap_or((rest, ""));
                match scheme.to_ascii_lowercase().as_str() {
                    "file" if authority.is_empty() => (LOCAL.to_owned(), key.to_owned()),
                    "file" => refuse!("the location {text:?} names a host: write file:///PATH"),
                    _ if authority.is_empty() => refuse!("the location {text:?} names no bucket or host"),
                    "s3" | "s3a" | "s3n" => (format!("s3://{authority}"), key.to_owned()),
                    "http" | "https" if authority.contains('@') || key.contains('?') => {
                        refuse!("an HTTP location cannot carry credentials or a query")
                    }
                    scheme @ ("http" | "https") => (
                        format!("{scheme}://{authority}"),
                        percent_decode_str(key).decode_utf8_lossy().into(),
                    ),
                    scheme => (format!("{scheme}://{authority}"), key.to_owned()),
                }
            }
            _ => (LOCAL.to_owned(), local_key(text.strip_prefix("file:").unwrap_or(text))?),
        };
        Self::new(root, key)
    }

    pub fn new(root: String, key: String) -> Result<Self> {
        let location = Self { root, key };
        let mut segments = location.key.split_terminator('/');
        if segments.any(|segment| matches!(segment, "" | "." | "..")) {
            refuse!("the location {location} has an empty, \".\" or \"..\" segment");
        }
        // URL parsers drop tabs and line breaks, which could make such a segment.
        if location.key.contains(|letter: char| letter.is_ascii_control()) {
            refuse!("the location {:?} has a control character", location.to_string());
        }
        Ok(location)
    }

    pub fn is_folder(&self) -> bool {
        self.key.is_empty() || self.key.ends_with('/')
    }

    pub fn as_folder(&self) -> Self {
        let slash = if self.is_folder() { "" } else { "/" };
        Self { root: self.root.clone(), key: format!("{}{slash}", self.key) }
    }

    pub fn join(&self, relative: &str) -> Result<Self> {
        Self::new(self.root.clone(), self.as_folder().key + relative)
    }

    /// The folder that holds this file.
    pub fn parent(&self) -> Self {
        Self { root: self.root.clone(), key: self.key[..self.key.len() - self.name().len()].to_owned() }
    }

    pub fn name(&self) -> &str {
        self.key.rsplit('/').next().unwrap_or_default()
    }

    pub fn contains(&self, other: &Self) -> bool {
        self.root == other.root && other.key.starts_with(&self.key)
    }

    pub fn path(&self) -> Result<object_store::path::Path> {
        object_store::path::Path::parse(&self.key).map_err(crate::error::external)
    }

    /// As a URL whose path decodes to the key.
    pub fn url(&self) -> Result<url::Url> {
        let mut url = url::Url::parse(&format!("{}/", self.root)).map_err(crate::error::external)?;
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(self.key.split('/'));
        }
        Ok(url)
    }
}

fn local_key(path: &str) -> Result<String> {
    if path.is_empty() {
        refuse!("the location is empty");
    }
    let absolute = std::path::absolute(path)?;
    let mut segments = Vec::new();
    for component in absolute.components() {
        match component {
            Component::Normal(segment) => segments.push(segment.to_string_lossy()),
            Component::ParentDir => drop(segments.pop()),
            _ => {}
        }
    }
    let slash = if path.ends_with('/') && !segments.is_empty() { "/" } else { "" };
    Ok(segments.join("/") + slash)
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.root, self.key)
    }
}
