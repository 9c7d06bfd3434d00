//! Signs a REST catalog's requests with AWS Signature Version 4, as Glue's and S3 Tables' endpoints require.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::http_request::{PayloadChecksumKind, SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use http::HeaderValue;
use iceberg::{Error, ErrorKind, Result};
use iceberg_catalog_rest::{AuthManager, AuthSession, HttpClient, HttpRequest};
use tokio::sync::{Mutex, OnceCell};

use crate::aws::AwsIdentity;
use crate::error::with_causes;

/// Credentials are fetched again when they have less than this left.
const RENEWAL_MARGIN: Duration = Duration::from_secs(300);

#[derive(Debug, Clone)]
pub(super) struct Signer(Arc<SignerState>);

#[derive(Debug)]
struct SignerState {
    identity: AwsIdentity,
    service: String,
    config: OnceCell<SdkConfig>,
    credentials: Mutex<Option<Credentials>>,
}

fn cannot_sign(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unexpected, format!("cannot sign the request: {cause}"))
}

impl Signer {
    pub fn new(identity: AwsIdentity, service: String) -> Self {
        Self(Arc::new(SignerState {
            identity,
            service,
            config: OnceCell::new(),
            credentials: Mutex::default(),
        }))
    }

    async fn credentials(&self, config: &SdkConfig) -> Result<Credentials> {
        let mut known = self.0.credentials.lock().await;
        let lasts =
            |keys: &Credentials| keys.expiry().is_some_and(|end| end > SystemTime::now() + RENEWAL_MARGIN);
        if let Some(keys) = known.clone().filter(lasts) {
            return Ok(keys);
        }
        let provider =
            config.credentials_provider().ok_or_else(|| cannot_sign("there are no AWS credentials"))?;
        let keys = provider.provide_credentials().await.map_err(|error| cannot_sign(with_causes(&error)))?;
        Ok(known.insert(keys).clone())
    }
}

#[async_trait]
impl AuthSession for Signer {
    async fn authenticate(&self, request: &mut HttpRequest) -> Result<()> {
        let config = self.0.config.get_or_init(|| self.0.identity.load()).await;
        let region =
            config.region().ok_or_else(|| cannot_sign("set \"iceberg.catalog.rest.signing-region\""))?;
        let identity = self.credentials(config).await?.into();
        let mut settings = SigningSettings::default();
        settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(region.as_ref())
            .name(&self.0.service)
            .time(SystemTime::now())
            .settings(settings);
        let parameters = parameters.build().map_err(cannot_sign)?.into();
        let body = SignableBody::Bytes(
            request.body().as_bytes().ok_or_else(|| cannot_sign("its body is a stream"))?,
        );
        let signable =
            SignableRequest::new(request.method().as_str(), request.url_str(), std::iter::empty(), body);
        let (instructions, _) =
            sign(signable.map_err(cannot_sign)?, &parameters).map_err(cannot_sign)?.into_parts();
        for header in instructions.into_parts().0 {
            let mut value = HeaderValue::from_str(header.value()).map_err(cannot_sign)?;
            value.set_sensitive(true);
            request.headers_mut().insert(header.name(), value);
        }
        Ok(())
    }
}

#[async_trait]
impl AuthManager for Signer {
    async fn init_session(
        &self,
        _: &HttpClient,
        _: &HashMap<String, String>,
    ) -> Result<Box<dyn AuthSession>> {
        Ok(Box::new(self.clone()))
    }

    async fn catalog_session(
        &self,
        _: &HttpClient,
        _: &HashMap<String, String>,
    ) -> Result<Arc<dyn AuthSession>> {
        Ok(Arc::new(self.clone()))
    }
}
