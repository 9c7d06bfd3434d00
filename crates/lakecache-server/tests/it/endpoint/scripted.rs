//! An origin that says exactly what a test tells it to, for what real servers do and the test origin does not.

use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::wire::read_until;

/// One request, read whole, and the connection on which to answer it.
pub struct Exchange {
    pub head: String,
    pub body: Vec<u8>,
    pub stream: TcpStream,
}

impl Exchange {
    pub async fn answer(mut self, status: u16, headers: &str, body: &str) {
        let head = format!(
            "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n",
            body.len()
        );
        self.write(&(head + if self.head.starts_with("HEAD") { "" } else { body })).await;
    }

    pub async fn write(&mut self, text: &str) {
        self.stream.write_all(text.as_bytes()).await.unwrap();
    }
}

/// Returns the origin's URL.
pub async fn origin<F>(script: impl Fn(Exchange) -> F + Send + Sync + 'static) -> String
where
    F: Future<Output = ()> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let script = Arc::new(script);
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let script = script.clone();
            tokio::spawn(async move {
                let head = read_until(&mut stream, "\r\n\r\n").await;
                let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
                let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
                stream.read_exact(&mut body).await.unwrap();
                script(Exchange { head, body, stream }).await;
            });
        }
    });
    url
}
