//! TLS between nodes. It adds secrecy; who is a member is still settled by the cluster secret.

use std::io;
use std::path::Path;
use std::sync::Arc;

use lakecache::Result;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::channel::Wire;

/// Nodes have no stable names or addresses, so every node's certificate is for this one.
const NODE_NAME: &str = "lakecache";

pub(crate) struct Tls {
    connector: TlsConnector,
    acceptor: TlsAcceptor,
}

impl Tls {
    /// `None` if no folder is set.
    pub fn load(folder: &str) -> Result<Option<Self>> {
        let refusal = |error| crate::refusal(format!("cannot use cluster_tls_path {folder}: {error:#}"));
        (!folder.is_empty()).then(|| Self::read(Path::new(folder)).map_err(refusal)).transpose()
    }

    fn read(folder: &Path) -> anyhow::Result<Self> {
        use anyhow::Context;
        let certificates = |name: &'static str| {
            let all = CertificateDer::pem_file_iter(folder.join(name))
                .and_then(Iterator::collect::<Result<Vec<_>, _>>);
            Some(all.context(name)?)
                .filter(|all| !all.is_empty())
                .context("it has no certificate")
                .context(name)
        };
        let mut roots = RootCertStore::empty();
        certificates("ca.crt")?.into_iter().try_for_each(|root| roots.add(root)).context("ca.crt")?;
        let key = PrivateKeyDer::from_pem_file(folder.join("tls.key")).context("tls.key")?;
        #[allow(deprecated, reason = "ring is the back end that all our crates share")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let client =
            ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
        let client = client.with_root_certificates(roots).with_no_client_auth();
        let server = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let server = server.with_no_client_auth().with_single_cert(certificates("tls.crt")?, key)?;
        Ok(Self { connector: Arc::new(client).into(), acceptor: Arc::new(server).into() })
    }

    pub async fn connect(&self, stream: TcpStream) -> io::Result<Box<dyn Wire>> {
        let name = ServerName::try_from(NODE_NAME).map_err(io::Error::other)?;
        Ok(Box::new(self.connector.connect(name, stream).await?))
    }

    pub async fn accept(&self, stream: TcpStream) -> io::Result<Box<dyn Wire>> {
        Ok(Box::new(self.acceptor.accept(stream).await?))
    }
}
