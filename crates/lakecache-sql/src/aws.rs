//! The region and credentials with which a catalog on AWS is called.

use aws_config::sts::AssumeRoleProvider;
use aws_config::{Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::SharedCredentialsProvider;
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::{Connector, tls};
use datafusion::error::Result;

use crate::error::refuse;

/// What a catalog's properties say. The rest comes from the process's AWS configuration.
#[derive(Debug, Default)]
pub(crate) struct AwsIdentity {
    pub region: Option<String>,
    pub keys: Option<Credentials>,
    /// A role to assume, with the keys or else with the process's credentials.
    pub role_arn: Option<String>,
    pub external_id: Option<String>,
}

pub(crate) fn fixed_keys(
    access_key: Option<String>,
    secret_key: Option<String>,
    session_token: Option<String>,
) -> Result<Option<Credentials>> {
    match (access_key, secret_key) {
        (Some(access), Some(secret)) => {
            Ok(Some(Credentials::new(access, secret, session_token, None, "catalog")))
        }
        (None, None) if session_token.is_none() => Ok(None),
        _ => refuse!("give both the access key and the secret key, or neither"),
    }
}

impl AwsIdentity {
    /// Finding the region can take requests, so this waits for a catalog's first use.
    pub async fn load(&self) -> SdkConfig {
        let http = aws_smithy_http_client::Builder::new().build_with_connector_fn(|settings, runtime| {
            let mut builder = Connector::builder().proxy_config(https_proxy());
            builder.set_connector_settings(settings.cloned());
            builder.set_sleep_impl(runtime.and_then(|runtime| runtime.sleep_impl()));
            builder.tls_provider(tls::Provider::Rustls(tls::rustls_provider::CryptoMode::Ring)).build()
        });
        let mut loader = aws_config::from_env().http_client(http);
        if let Some(region) = &self.region {
            loader = loader.region(Region::new(region.clone()));
        }
        if let Some(keys) = &self.keys {
            loader = loader.credentials_provider(keys.clone());
        }
        let config = loader.load().await;
        let Some(arn) = &self.role_arn else { return config };
        let mut role = AssumeRoleProvider::builder(arn).session_name("lakecache").configure(&config);
        if let Some(id) = &self.external_id {
            role = role.external_id(id);
        }
        let provider = SharedCredentialsProvider::new(role.build().await);
        config.into_builder().credentials_provider(provider).build()
    }
}

/// Plain HTTP is never proxied, since the agents of EC2 and of containers speak it.
fn https_proxy() -> ProxyConfig {
    let variable = |name: &str| std::env::var(name).or_else(|_| std::env::var(name.to_lowercase())).ok();
    match variable("HTTPS_PROXY").and_then(|url| ProxyConfig::https(url.as_str()).ok()) {
        Some(proxy) => proxy.no_proxy(variable("NO_PROXY").unwrap_or_default()),
        None => ProxyConfig::disabled(),
    }
}
