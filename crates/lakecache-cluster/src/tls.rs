//! TLS between nodes.
//!
//! Every node derives the same Ed25519 key from the cluster secret, and signs a certificate with it. That
//! certificate is the only one that either side of a connection trusts. So a TLS 1.3 handshake proves that both
//! have the secret, and gives the connection keys of its own.

use std::io;
use std::num::NonZeroU32;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use ring::pbkdf2;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::version::TLS13;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{TlsAcceptor, TlsConnector};

/// Nodes have no stable names or addresses, so every node's certificate is for this name.
const NODE_NAME: &str = "lakecache";

/// Anyone who connects sees the public key, and can test guesses of the secret against it. This slows them.
const KEY_DERIVATION_ROUNDS: NonZeroU32 = NonZeroU32::new(100_000).unwrap();

/// What precedes the 32-byte seed in a PKCS #8 document for Ed25519 (RFC 8410).
const ED25519_PKCS8_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Both ends of a TLS connection between nodes.
pub(crate) struct Tls {
    connector: TlsConnector,
    acceptor: TlsAcceptor,
}

impl Tls {
    /// Mutual TLS between the nodes that have this secret and offer this ALPN protocol.
    pub fn from_secret(secret: &str, protocol: &str) -> Result<Self> {
        let mut seed = [0; 32];
        let salt = b"lakecache cluster key";
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, KEY_DERIVATION_ROUNDS, salt, secret.as_bytes(), &mut seed);
        let key = PrivatePkcs8KeyDer::from([ED25519_PKCS8_PREFIX, &seed].concat());
        let signer = rcgen::KeyPair::from_pkcs8_der_and_sign_algo(&key, &rcgen::PKCS_ED25519)?;
        let certificate = rcgen::CertificateParams::new([NODE_NAME.to_owned()])?.self_signed(&signer)?;
        let chain = vec![certificate.der().clone()];
        let roots = trust(chain.clone())?;

        let mut client = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .with_root_certificates(roots.clone())
            .with_client_auth_cert(chain.clone(), key.clone_key().into())?;
        client.alpn_protocols = vec![protocol.into()];
        let mut server = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(
                WebPkiClientVerifier::builder_with_provider(roots, provider()).build()?,
            )
            .with_single_cert(chain, key.into())?;
        server.alpn_protocols = vec![protocol.into()];
        server.send_tls13_tickets = 0;
        Ok(Self::new(client, server))
    }

    /// TLS with the operator's own `ca.crt`, `tls.crt` and `tls.key`.
    pub fn from_folder(folder: &Path) -> Result<Self> {
        let roots = read_certificates(&folder.join("ca.crt")).and_then(trust).context("ca.crt")?;
        let chain = read_certificates(&folder.join("tls.crt")).context("tls.crt")?;
        let key = PrivateKeyDer::from_pem_file(folder.join("tls.key")).context("tls.key")?;
        let client = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let server = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .with_no_client_auth()
            .with_single_cert(chain, key)?;
        Ok(Self::new(client, server))
    }

    fn new(client: ClientConfig, server: ServerConfig) -> Self {
        Self { connector: Arc::new(client).into(), acceptor: Arc::new(server).into() }
    }

    pub async fn connect(&self, stream: Box<dyn Stream>) -> io::Result<Box<dyn Stream>> {
        let name = ServerName::try_from(NODE_NAME).map_err(io::Error::other)?;
        Ok(Box::new(self.connector.connect(name, stream).await.map_err(explain)?))
    }

    pub async fn accept(&self, stream: Box<dyn Stream>) -> io::Result<Box<dyn Stream>> {
        Ok(Box::new(self.acceptor.accept(stream).await.map_err(explain)?))
    }
}

/// Turns a handshake that TLS refused into a `PermissionDenied` that names the likely cause.
fn explain(error: io::Error) -> io::Error {
    let cause = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        None => return error,
        Some(
            rustls::Error::NoApplicationProtocol
            | rustls::Error::AlertReceived(rustls::AlertDescription::NoApplicationProtocol),
        ) => "it has another datacache_block_size, or another version of the cluster protocol",
        Some(rustls::Error::InvalidMessage(_)) => "it does not speak this version of the cluster protocol",
        Some(_) => "it has another secret, or differs in cluster_tls_path",
    };
    io::Error::new(io::ErrorKind::PermissionDenied, format!("{cause} ({error})"))
}

#[allow(deprecated, reason = "ring is the back end that all our crates share")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let certificates = CertificateDer::pem_file_iter(path)?.collect::<Result<Vec<_>, _>>()?;
    ensure!(!certificates.is_empty(), "it has no certificate");
    Ok(certificates)
}

fn trust(certificates: Vec<CertificateDer<'static>>) -> Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    certificates.into_iter().try_for_each(|certificate| roots.add(certificate))?;
    Ok(Arc::new(roots))
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn handshake(caller: &Tls, called: &Tls) -> [Option<String>; 2] {
        let (near, far) = tokio::io::duplex(1 << 16);
        let ends = tokio::join!(caller.connect(Box::new(near)), called.accept(Box::new(far)));
        [ends.0, ends.1].map(|end| end.err().map(|error| error.to_string()))
    }

    #[tokio::test]
    async fn only_the_same_secret_and_protocol_connect() {
        let member = Tls::from_secret("secret", "a").unwrap();
        assert_eq!(handshake(&Tls::from_secret("secret", "a").unwrap(), &member).await, [None, None]);
        for (secret, protocol, cause) in [("other", "a", "another secret"), ("secret", "b", "block_size")] {
            let errors = handshake(&Tls::from_secret(secret, protocol).unwrap(), &member).await;
            assert!(errors.iter().all(|error| error.as_ref().unwrap().contains(cause)), "{errors:?}");
        }
    }

    #[tokio::test]
    async fn a_caller_that_trusts_the_cluster_still_needs_the_secret() {
        let member = Tls::from_secret("secret", "a").unwrap();
        let mut config = ClientConfig::clone(member.connector.config());
        config.client_auth_cert_resolver =
            Tls::from_secret("other", "a").unwrap().connector.config().client_auth_cert_resolver.clone();
        let stranger = Tls { connector: Arc::new(config).into(), acceptor: member.acceptor.clone() };
        let [_, refusal] = handshake(&stranger, &member).await;
        assert!(refusal.unwrap().contains("another secret"));
    }
}
