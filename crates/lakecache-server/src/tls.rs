//! TLS for listeners and for clients. A listener picks up a renewed certificate without a restart.

use std::path::Path;
use std::sync::Arc;

use lakecache::{Error, ErrorKind, Result, Settings};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::file_stamp::FileStamp;
use crate::settings::ServerSettings;

/// The TLS back end that the program installed, or else ring.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds quickly and without CMake")]
fn crypto() -> Arc<CryptoProvider> {
    CryptoProvider::get_default()
        .cloned()
        .unwrap_or_else(|| Arc::new(rustls::crypto::ring::default_provider()))
}

/// A listener's certificate, from `tls_certificate_path` and `tls_key_path`.
pub struct Tls {
    /// The certificate's file and the key's.
    paths: [String; 2],
    stamps: [FileStamp; 2],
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
        Ok(Some(Self { stamps: paths.each_ref().map(FileStamp::of), acceptor: load(&paths)?, paths }))
    }

    /// The acceptor for the next connection. While the certificate and the key do not match, the old certificate stays.
    pub fn acceptor(&mut self) -> TlsAcceptor {
        let now = self.paths.each_ref().map(FileStamp::of);
        if std::mem::replace(&mut self.stamps, now) != now {
            match load(&self.paths) {
                Ok(acceptor) => self.acceptor = acceptor,
                Err(error) => tracing::warn!("keeping the old certificate: {error}"),
            }
        }
        self.acceptor.clone()
    }
}

/// A client's configuration. It trusts the PEM file that `bundle_variable` names, or else the system's roots.
pub fn client_tls(bundle_variable: &str) -> Result<rustls::ClientConfig> {
    let certificates = match std::env::var_os(bundle_variable).filter(|path| !path.is_empty()) {
        None => rustls_native_certs::load_native_certs().certs,
        Some(path) => CertificateDer::pem_file_iter(&path).and_then(Iterator::collect).map_err(|error| {
            invalid(format!("cannot read {bundle_variable} {}: {error}", Path::new(&path).display()))
        })?,
    };
    let mut roots = rustls::RootCertStore::empty();
    if roots.add_parsable_certificates(certificates).0 == 0 {
        return Err(invalid(format!(
            "found no certificate to trust: install the system's CA certificates, or name a PEM file in {bundle_variable}"
        )));
    }
    client_trusting(roots)
}

pub(crate) fn client_trusting(roots: rustls::RootCertStore) -> Result<rustls::ClientConfig> {
    let builder = rustls::ClientConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| invalid(format!("cannot set up TLS: {error}")))?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

/// Whether a client's handshake failed because the server does not speak TLS.
pub fn is_plain_server(error: &(dyn std::error::Error + 'static)) -> bool {
    // `io::Error::source` skips the error that it wraps.
    let inner = match error.downcast_ref::<std::io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as _),
        None => error.source(),
    };
    matches!(error.downcast_ref(), Some(rustls::Error::InvalidMessage(_)))
        || inner.is_some_and(is_plain_server)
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
