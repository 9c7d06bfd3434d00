//! Shows hudi-core one table's files through the cache.
//!
//! hudi-core takes a URL, and no store. So this is a WebDAV server on loopback with the three requests that its
//! client sends. It answers only a client that knows its secret, and only for the table's folder.

use std::convert::Infallible;
use std::fmt::Write;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use datafusion::error::{DataFusionError, Result};
use http::header::{CONTENT_LENGTH, CONTENT_RANGE, RANGE, USER_AGENT};
use http::{Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use lakecache::{ByteRange, ReadOptions};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use tokio::runtime::{self, Handle};
use tokio::sync::OnceCell;
use tokio::task::{JoinHandle, JoinSet};

use crate::error::external;
use crate::storage::{File, Listing, Location, Reads, cannot_read};

/// The folder in which the client finds the table.
const ROOT: &str = "/table";
const MAX_CONNECTIONS: usize = 256;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// Escapes everything but letters, digits and `/`, so a path needs no XML escaping.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/');

/// It stops when it is dropped.
pub(super) struct Bridge {
    address: String,
    folder: Arc<Folder>,
    server: JoinHandle<()>,
    /// The server and the client's connections run on it.
    runtime: runtime::Id,
}

struct Folder {
    source: Mutex<Arc<Source>>,
    location: Location,
    secret: String,
    /// Of `.hoodie/`. It fixes the version of the table that the client sees.
    metadata: Arc<Listing>,
    /// Why the last request was refused.
    failure: Mutex<Option<DataFusionError>>,
}

struct Source {
    reads: Arc<Reads>,
    /// Of the whole table. One that has a metadata table is never listed.
    files: OnceCell<Arc<Listing>>,
}

impl Source {
    fn new(reads: Arc<Reads>) -> Arc<Self> {
        Arc::new(Self { reads, files: OnceCell::new() })
    }
}

impl Bridge {
    pub async fn start(reads: Arc<Reads>, location: Location, metadata: Arc<Listing>) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = format!("http://{}", listener.local_addr()?);
        let secret = hex::encode(rand::random::<[u8; 16]>());
        let source = Mutex::new(Source::new(reads));
        let folder = Arc::new(Folder { source, location, secret, metadata, failure: Mutex::default() });
        let server = tokio::spawn(serve(listener, Arc::clone(&folder)));
        Ok(Self { address, folder, server, runtime: Handle::current().id() })
    }

    /// Lets go of the loading statement's options and listing, since later statements use the bridge too.
    pub fn finish_loading(&self) {
        let mut source = self.folder.source.lock();
        *source = Source::new(source.reads.sibling(ReadOptions::default()));
    }

    pub fn url(&self) -> String {
        format!("{}{ROOT}/", self.address)
    }

    /// For the client's `object_store`.
    pub fn options(&self) -> [(&'static str, String); 4] {
        [
            ("allow_http", "true".to_owned()),
            ("user_agent", self.folder.secret.clone()),
            // Without a proxy of its own, the client would send the secret to the environment's.
            ("proxy_url", self.address.clone()),
            // The cache has its own time-outs, and a large table takes long to list.
            ("timeout", "1day".to_owned()),
        ]
    }

    /// Whether it shows this version of the table to the current runtime. Another runtime may be idle, or have ended.
    pub fn shows(&self, metadata: &Listing) -> bool {
        self.runtime == Handle::current().id() && *self.folder.metadata == *metadata
    }

    /// The cause of the client's error: our own failure if there was one.
    pub fn explain(&self, error: impl std::fmt::Display) -> DataFusionError {
        let location = &self.folder.location;
        let as_told = || external(error.to_string().replace(&self.url(), &location.to_string()));
        cannot_read(location, self.folder.failure.lock().take().unwrap_or_else(as_told))
    }
}

impl Drop for Bridge {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn serve(listener: TcpListener, folder: Arc<Folder>) {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() == MAX_CONNECTIONS {
            connections.join_next().await;
        }
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let folder = Arc::clone(&folder);
        let service = service_fn(move |request| Arc::clone(&folder).answer(request));
        connections.spawn(
            http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service),
        );
    }
}

fn reply(status: StatusCode, body: impl Into<Bytes>) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response
}

impl Folder {
    /// A failure is a 403, since the client repeats a request after a 5xx, and takes a 404 for an empty folder.
    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Full<Bytes>>, Infallible> {
        let given = request.headers().get(USER_AGENT).map_or(&[][..], |value| value.as_bytes());
        if !bool::from(given.ct_eq(self.secret.as_bytes())) {
            return Ok(reply(StatusCode::FORBIDDEN, ""));
        }
        Ok(self.route(&request).await.unwrap_or_else(|error| {
            *self.failure.lock() = Some(error);
            reply(StatusCode::FORBIDDEN, "")
        }))
    }

    async fn route(&self, request: &Request<Incoming>) -> Result<Response<Full<Bytes>>> {
        let path = percent_decode_str(request.uri().path()).decode_utf8().map_err(external)?;
        // hudi-core also looks for its defaults in /etc/hudi.
        let Some(relative) = path.strip_prefix(ROOT) else { return Ok(reply(StatusCode::NOT_FOUND, "")) };
        let location = self.location.join(relative.trim_matches('/'))?;
        if request.method() == "PROPFIND" {
            return Ok(reply(StatusCode::MULTI_STATUS, self.list(&location.as_folder()).await?));
        }
        let Some(file) = self.find(location).await? else { return Ok(reply(StatusCode::NOT_FOUND, "")) };
        let size = file.info.size;
        if request.method() == Method::HEAD {
            return Response::builder().header(CONTENT_LENGTH, size).body(Full::default()).map_err(external);
        }
        let asked =
            request.headers().get(RANGE).and_then(|value| ByteRange::from_header(value.to_str().ok()?));
        let Some(asked) = asked else { return Ok(reply(StatusCode::OK, self.read(&file, 0..size).await?)) };
        let Some(range) = asked.resolve(size) else {
            return Ok(reply(StatusCode::RANGE_NOT_SATISFIABLE, ""));
        };
        Response::builder()
            .status(StatusCode::PARTIAL_CONTENT)
            .header(CONTENT_RANGE, format!("bytes {}-{}/{size}", range.start, range.end - 1))
            .body(Full::new(self.read(&file, range).await?))
            .map_err(external)
    }

    fn is_metadata(&self, location: &Location) -> bool {
        location.key[self.location.key.len()..].starts_with(".hoodie/")
    }

    fn source(&self) -> Arc<Source> {
        Arc::clone(&self.source.lock())
    }

    async fn find(&self, location: Location) -> Result<Option<File>> {
        let Source { reads, files } = &*self.source();
        let listing = if self.is_metadata(&location) { Some(&self.metadata) } else { files.get() };
        let Some(listing) = listing else { return reads.try_find(&location).await };
        let root = reads.root(&location).await?;
        Ok(listing.get(&location.key).cloned().map(|info| File { root, location, info }))
    }

    async fn read(&self, file: &File, range: std::ops::Range<u64>) -> Result<Bytes> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        let object = self.source().reads.open(file);
        object.read(range).await.map_err(|error| cannot_read(&file.location, external(error)))
    }

    /// The files and folders right under `folder`, as a WebDAV document.
    async fn list(&self, folder: &Location) -> Result<String> {
        let Source { reads, files } = &*self.source();
        let listing = match self.is_metadata(folder) {
            true => &self.metadata,
            false => files.get_or_try_init(|| reads.list_again(&self.location)).await?,
        };
        let mut document = String::from("<multistatus>");
        let mut add = |key: &str, size: u64| {
            let path = utf8_percent_encode(&key[self.location.key.len()..], ESCAPED);
            let kind = if key.is_empty() || key.ends_with('/') { "<collection/>" } else { "" };
            let _ = write!(
                document,
                "<response><href>{ROOT}/{path}</href><propstat><status>HTTP/1.1 200 OK</status><prop>\
                 <getlastmodified>Thu, 01 Jan 1970 00:00:00 GMT</getlastmodified>\
                 <getcontentlength>{size}</getcontentlength><resourcetype>{kind}</resourcetype></prop></propstat></response>"
            );
        };
        let mut last = folder.key.as_str();
        add(last, 0);
        for (key, info) in
            listing.range(folder.key.clone()..).take_while(|(key, _)| key.starts_with(&folder.key))
        {
            let end =
                key[folder.key.len()..].find('/').map_or(key.len(), |slash| folder.key.len() + slash + 1);
            if std::mem::replace(&mut last, &key[..end]) != &key[..end] {
                add(&key[..end], info.size);
            }
        }
        Ok(document + "</multistatus>")
    }
}
