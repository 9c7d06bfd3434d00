//! An HTTP client that sends exactly what it is told to, right or wrong.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    PercentEncodingMode, SignableBody, SignableRequest, SignatureLocation, SigningSettings,
    UriPathNormalizationMode, sign,
};
use http::HeaderMap;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::Pairs;

#[derive(Clone)]
pub struct Call {
    address: SocketAddr,
    method: String,
    target: String,
    headers: Vec<(String, String)>,
    body: Vec<u8>,
}

impl Call {
    pub fn new(address: SocketAddr, method: &str, target: &str) -> Self {
        let call = Self {
            address,
            method: method.into(),
            target: target.into(),
            headers: Vec::new(),
            body: Vec::new(),
        };
        call.with("host", &address.to_string()).with("connection", "close")
    }

    /// Sets a header, in place of any of that name.
    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.headers.retain(|header| header.0 != name);
        self.headers.push((name.into(), value.into()));
        self
    }

    pub fn with_all(self, headers: Pairs<'_>) -> Self {
        headers.iter().fold(self, |call, (name, value)| call.with(name, value))
    }

    pub fn body(mut self, body: impl AsRef<[u8]>) -> Self {
        self.body = body.as_ref().to_vec();
        self.with("content-length", &body.as_ref().len().to_string())
    }

    /// Signed by the AWS SDK, in a header.
    pub fn signed(self, keys: (&str, &str)) -> Self {
        self.signed_as(keys, "UNSIGNED-PAYLOAD")
    }

    pub fn signed_as(self, keys: (&str, &str), payload: &str) -> Self {
        self.with("x-amz-content-sha256", payload).sign(keys, SignatureLocation::Headers, payload)
    }

    pub fn presigned(self, keys: (&str, &str)) -> Self {
        self.sign(keys, SignatureLocation::QueryParams, "UNSIGNED-PAYLOAD")
    }

    fn sign(mut self, (id, secret): (&str, &str), location: SignatureLocation, payload: &str) -> Self {
        let mut settings = SigningSettings::default();
        settings.percent_encoding_mode = PercentEncodingMode::Single;
        settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
        settings.signature_location = location;
        settings.expires_in = Some(Duration::from_secs(3600));
        let identity = Credentials::new(id, secret, None, None, "test").into();
        let parameters =
            aws_sigv4::sign::v4::SigningParams::builder().identity(&identity).region("eu-north-1");
        let parameters = parameters.name("s3").time(SystemTime::now()).settings(settings).build().unwrap();
        let url = format!("http://{}{}", self.address, self.target);
        let headers = self.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let request =
            SignableRequest::new(&self.method, &url, headers, SignableBody::Precomputed(payload.into()))
                .unwrap();
        let mut signed = http::Request::get(&url).body(()).unwrap();
        sign(request, &parameters.into()).unwrap().into_parts().0.apply_to_request_http1x(&mut signed);
        self.target = signed.uri().path_and_query().unwrap().to_string();
        signed
            .headers()
            .iter()
            .fold(self, |call, (name, value)| call.with(name.as_str(), value.to_str().unwrap()))
    }

    pub fn bytes(&self) -> Vec<u8> {
        let headers: String =
            self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        [format!("{} {} HTTP/1.1\r\n{headers}\r\n", self.method, self.target).as_bytes(), &self.body].concat()
    }

    /// Sends all of it before it reads, as Python's clients do.
    pub async fn open(self) -> TcpStream {
        let mut stream = TcpStream::connect(self.address).await.unwrap();
        stream.write_all(&self.bytes()).await.unwrap();
        stream
    }

    pub async fn send(self) -> Reply {
        Reply::read(self.open().await).await
    }
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    /// As it came, with any chunk framing.
    pub body: Vec<u8>,
}

/// Reads up to and including `end`.
pub async fn read_until(stream: &mut (impl AsyncRead + Unpin), end: &str) -> String {
    let mut text = Vec::new();
    while !text.ends_with(end.as_bytes()) {
        text.push(stream.read_u8().await.unwrap());
    }
    String::from_utf8(text).unwrap()
}

impl Reply {
    /// Reads until the connection ends, cleanly or not.
    pub async fn read(mut stream: impl AsyncRead + Unpin) -> Self {
        let head = read_until(&mut stream, "\r\n\r\n").await;
        let mut body = Vec::new();
        let _ = stream.read_to_end(&mut body).await;
        let headers = head.lines().filter_map(|line| line.split_once(": "));
        let headers = headers.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        Self { status: head[9..12].parse().unwrap(), headers, body }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn text(&self) -> &str {
        std::str::from_utf8(&self.body).unwrap()
    }

    pub fn element(&self, name: &str) -> &str {
        let rest = self.text().split_once(&format!("<{name}>")).unwrap_or_default().1;
        rest.split('<').next().unwrap()
    }

    /// The status, and the S3 error code if there is one.
    pub fn outcome(&self) -> (u16, &str) {
        (self.status, if self.status >= 300 { self.element("Code") } else { "" })
    }
}
