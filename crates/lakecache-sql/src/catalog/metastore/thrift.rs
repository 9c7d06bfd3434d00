//! Calls to a Hive Metastore, in Thrift's binary protocol over plain TCP.
//!
//! The messages are the `hive_metastore` crate's. Its client is not used, since that has no limit on a reply and
//! takes one fixed address.

use std::time::Duration;

use bytes::BytesMut;
use datafusion::error::Result;
use parking_lot::Mutex;
use pilota::thrift::binary::{TAsyncBinaryProtocol, TBinaryProtocol};
use pilota::thrift::{
    ApplicationException, ApplicationExceptionKind, Message, TAsyncInputProtocol, TMessageIdentifier,
    TMessageType, TOutputProtocol, ThriftException,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::error::{external, refuse};

const DEFAULT_PORT: u16 = 9083;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_IDLE_CONNECTIONS: usize = 8;
const MAX_REPLY_BYTES: u64 = 512 << 20;

/// A method's result, or the server's refusal to run it.
type Reply<T> = std::result::Result<T, ApplicationException>;

pub(super) struct ThriftClient {
    /// Each is `host:port`. They are tried in order.
    addresses: Vec<String>,
    timeout: Duration,
    /// Connections with no call under way.
    idle: Mutex<Vec<TcpStream>>,
}

impl ThriftClient {
    /// Takes URIs that are separated by commas.
    pub fn new(uris: &str, timeout: Duration) -> Result<Self> {
        let address = |uri: &str| {
            let url = url::Url::parse(uri.trim()).ok().filter(|url| url.scheme() == "thrift");
            match url.as_ref().and_then(|url| Some((url.host_str()?, url.port()))) {
                Some((host, port)) => Ok(format!("{host}:{}", port.unwrap_or(DEFAULT_PORT))),
                None => refuse!("{uri:?} in \"hive.metastore.uris\" is not of the form thrift://HOST:PORT"),
            }
        };
        Ok(Self {
            addresses: uris.split(',').map(address).collect::<Result<_>>()?,
            timeout,
            idle: Mutex::default(),
        })
    }

    pub fn describe(&self) -> String {
        format!("the Hive Metastore at {}", self.addresses.join(", "))
    }

    pub async fn call<T: Message>(&self, method: &'static str, arguments: impl Message) -> Result<T> {
        match self.call_if_known(method, arguments).await? {
            Some(result) => Ok(result),
            None => refuse!("{} does not have the method {method}", self.describe()),
        }
    }

    /// `None` if the server does not have the method.
    pub async fn call_if_known<T: Message>(
        &self,
        method: &'static str,
        arguments: impl Message,
    ) -> Result<Option<T>> {
        match self.send(&encode(method, arguments).map_err(external)?).await? {
            Ok(result) => Ok(Some(result)),
            Err(error) if error.kind() == ApplicationExceptionKind::UNKNOWN_METHOD => Ok(None),
            Err(error) => refuse!("{} failed in {method}: {}", self.describe(), error.message()),
        }
    }

    /// All our calls only read, so each may be sent again.
    async fn send<T: Message>(&self, request: &[u8]) -> Result<Reply<T>> {
        let idle = self.idle.lock().pop();
        if let Some(connection) = idle {
            match self.exchange(connection, request).await {
                Ok(reply) => return Ok(reply),
                // The server may have restarted, and then the other connections are dead too.
                Err(_) => self.idle.lock().clear(),
            }
        }
        let mut failures = Vec::new();
        for address in &self.addresses {
            let outcome = match timeout(CONNECT_TIMEOUT, TcpStream::connect(address.as_str())).await {
                Ok(Ok(connection)) => self.exchange(connection, request).await,
                Ok(Err(error)) => Err(error.to_string()),
                Err(_) => Err(format!("no connection in {CONNECT_TIMEOUT:?}")),
            };
            match outcome {
                Ok(reply) => return Ok(reply),
                Err(cause) => failures.push(format!("{address}: {cause}")),
            }
        }
        refuse!("cannot reach the Hive Metastore at {}", failures.join("; nor at "))
    }

    async fn exchange<T: Message>(
        &self,
        mut connection: TcpStream,
        request: &[u8],
    ) -> std::result::Result<Reply<T>, String> {
        match timeout(self.timeout, Box::pin(round_trip(&mut connection, request))).await {
            Ok(Ok(reply)) => {
                let mut idle = self.idle.lock();
                if idle.len() < MAX_IDLE_CONNECTIONS {
                    idle.push(connection);
                }
                Ok(reply)
            }
            Ok(Err(error)) => Err(format!(
                "it gave no whole Thrift reply of up to {MAX_REPLY_BYTES} bytes ({}). Kerberos, SASL, TLS and the \
                 framed transport are not supported",
                error.message()
            )),
            Err(_) => Err(format!("no answer in {:?}, which is \"hive.metastore.timeout\"", self.timeout)),
        }
    }
}

fn encode(method: &'static str, arguments: impl Message) -> std::result::Result<BytesMut, ThriftException> {
    let mut request = BytesMut::new();
    let mut protocol = TBinaryProtocol::new(&mut request, false);
    protocol.write_message_begin(&TMessageIdentifier::new(method.into(), TMessageType::Call, 0))?;
    arguments.encode(&mut protocol)?;
    protocol.write_message_end()?;
    Ok(request)
}

async fn round_trip<T: Message>(
    connection: &mut TcpStream,
    request: &[u8],
) -> std::result::Result<Reply<T>, ThriftException> {
    connection.set_nodelay(true)?;
    connection.write_all(request).await?;
    let mut protocol = TAsyncBinaryProtocol::new(BufReader::new(connection.take(MAX_REPLY_BYTES)));
    Ok(match protocol.read_message_begin().await?.message_type {
        TMessageType::Exception => Err(ApplicationException::decode_async(&mut protocol).await?),
        _ => Ok(T::decode_async(&mut protocol).await?),
    })
}
