//! The certificate that clients see. A renewed one is picked up without a restart.

use std::sync::Arc;
use std::time::SystemTime;

use lakecache::{Error, ErrorKind, Result, Settings};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::settings::ServerSettings;

/// The TLS back end that the program installed, or else ring.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds quickly and without CMake")]
pub(crate) fn crypto() -> Arc<CryptoProvider> {
    CryptoProvider::get_default()
        .cloned()
        .unwrap_or_else(|| Arc::new(rustls::crypto::ring::default_provider()))
}

/// A listener's certificate, from `tls_certificate_path` and `tls_key_path`.
pub struct Tls {
    /// The certificate's file and the key's.
    paths: [String; 2],
    modified: [Option<SystemTime>; 2],
    acceptor: TlsAcceptor,
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidSetting, message)
}

impl Tls {
    /// `None` if the settings name no certificate.
    pub fn from_settings(settings: &Settings) -> Result<Option<Self>> {
        let paths = match (settings.tls_certificate_path(), settings.tls_key_path()) {
            (None, None) => return Ok(None),
            (Some(certificate), Some(key)) => [certificate.to_owned(), key.to_owned()],
            _ => return Err(invalid("tls_certificate_path and tls_key_path must be set together".into())),
        };
        Ok(Some(Self { modified: modified(&paths), acceptor: load(&paths)?, paths }))
    }

    /// The acceptor for the next connection. While the certificate and the key do not match, the old certificate stays.
    pub fn acceptor(&mut self) -> TlsAcceptor {
        let now = modified(&self.paths);
        if std::mem::replace(&mut self.modified, now) != now {
            match load(&self.paths) {
                Ok(acceptor) => self.acceptor = acceptor,
                Err(error) => tracing::warn!("keeping the old certificate: {error}"),
            }
        }
        self.acceptor.clone()
    }
}

fn modified(paths: &[String; 2]) -> [Option<SystemTime>; 2] {
    paths.each_ref().map(|path| std::fs::metadata(path).and_then(|file| file.modified()).ok())
}

fn load([certificate, key]: &[String; 2]) -> Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
    let chain = chain
        .map_err(|error| invalid(format!("cannot read tls_certificate_path {certificate:?}: {error}")))?;
    let secret = PrivateKeyDer::from_pem_file(key);
    let secret = secret.map_err(|error| invalid(format!("cannot read tls_key_path {key:?}: {error}")))?;
    let mut config = rustls::ServerConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, secret))
        .map_err(|error| {
            invalid(format!(
                "cannot use tls_certificate_path {certificate:?} with tls_key_path {key:?}: {error}"
            ))
        })?;
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(TlsAcceptor::from(Arc::new(config)))
}
