//! What the machine's AWS configuration says: the endpoint, the region and where credentials come from.
//!
//! The SDK's providers read their files only once. So each provider here builds a new one for each call.

use std::path::PathBuf;

use aws_config::environment::EnvironmentVariableRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::{ProfileFileCredentialsProvider, ProfileFileRegionProvider};
use aws_config::provider_config::ProviderConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::{Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::credential_fn::provide_credentials_fn;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::{Connector, tls};
use aws_types::sdk_config::SharedHttpClient;
use aws_types::service_config::ServiceConfigKey;
use lakecache::{Error, ErrorKind, Result};

use super::proxy::Proxy;

const DEFAULT_REGION: &str = "us-east-1";

/// Who a client is at the origin. With neither field, it is the node.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct OriginIdentity {
    /// A profile in the node's AWS configuration.
    pub profile: Option<String>,
    /// A role to assume, with the profile's credentials or else the node's.
    pub role_arn: Option<String>,
}

impl OriginIdentity {
    pub fn is_the_node(&self) -> bool {
        self.profile.is_none() && self.role_arn.is_none()
    }
}

#[derive(Debug, Clone)]
pub(super) struct AwsConfig {
    pub endpoint: Option<String>,
    pub region: Region,
    http: SharedHttpClient,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// `AWS_SKIP_SIGNATURE`.
pub(super) fn is_anonymous() -> bool {
    let is_true =
        |value: String| ["1", "true", "on", "yes"].iter().any(|yes| value.eq_ignore_ascii_case(yes));
    variable("AWS_SKIP_SIGNATURE").is_some_and(is_true)
}

/// The files that the SDK reads profiles from.
pub(super) fn profile_files() -> Vec<PathBuf> {
    let home = std::env::home_dir().unwrap_or_default();
    let path = |(name, usual): (&str, &str)| {
        let path = variable(name).unwrap_or_else(|| format!("~/.aws/{usual}"));
        path.strip_prefix("~/").map_or_else(|| PathBuf::from(&path), |rest| home.join(rest))
    };
    [("AWS_SHARED_CREDENTIALS_FILE", "credentials"), ("AWS_CONFIG_FILE", "config")].map(path).into()
}

/// The kind of provider that gave `credentials`. The SDK shows it only in their `Debug` text.
pub(super) fn source_of(credentials: &Credentials) -> &'static str {
    let text = format!("{credentials:?}");
    let name = text.split_once("provider_name: \"").and_then(|(_, rest)| rest.split('"').next());
    match name.unwrap_or_default() {
        "EnvironmentVariable" => "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
        "ProfileFile" => "the AWS profile",
        "CredentialProcess" => "the profile's credential_process",
        "Login" => "the profile's session from aws login",
        "SSO" => "the profile's SSO session",
        "AssumeRoleProvider" => "an assumed role",
        "WebIdentityToken" => "a web identity token",
        "EcsContainer" => "the container's agent",
        "IMDSv2" => "the EC2 instance",
        _ => "the AWS configuration",
    }
}

impl AwsConfig {
    /// `endpoint` overrides the configured one.
    pub async fn load(endpoint: Option<&str>, proxy: Option<&Proxy>) -> Result<Self> {
        let http = http_client(proxy)?;
        let mut loader = aws_config::from_env().http_client(http.clone());
        if endpoint.is_some() || variable("AWS_ENDPOINT_URL").or(variable("AWS_ENDPOINT_URL_S3")).is_some() {
            // The default chain ends at EC2's metadata service, whose region says nothing of another store.
            let region = RegionProviderChain::first_try(EnvironmentVariableRegionProvider::new());
            loader = loader.region(region.or_else(ProfileFileRegionProvider::new()).or_else(DEFAULT_REGION));
        }
        let config = loader.load().await;
        let key =
            ServiceConfigKey::builder().service_id("S3").env("AWS_ENDPOINT_URL").profile("endpoint_url");
        let for_s3 = key.build().ok().and_then(|key| config.service_config()?.load_config(key));
        let endpoint = endpoint.or(for_s3.as_deref()).or(config.endpoint_url()).map(str::to_owned);
        let region = config.region().cloned().unwrap_or(Region::from_static(DEFAULT_REGION));
        Ok(Self { endpoint, region, http })
    }

    pub fn provider(&self, identity: OriginIdentity) -> SharedCredentialsProvider {
        let config = self.clone();
        SharedCredentialsProvider::new(provide_credentials_fn(move || {
            config.clone().credentials(identity.clone())
        }))
    }

    async fn credentials(self, identity: OriginIdentity) -> Result<Credentials, CredentialsError> {
        let sdk: SdkConfig =
            aws_config::from_env().http_client(self.http.clone()).region(self.region.clone()).load().await;
        let base = match &identity.profile {
            // Not the default chain, in which the node's variables would win over the profile.
            Some(name) => {
                let config = ProviderConfig::without_region()
                    .with_region(Some(self.region))
                    .with_http_client(self.http);
                let profile = ProfileFileCredentialsProvider::builder().configure(&config).profile_name(name);
                SharedCredentialsProvider::new(profile.build())
            }
            None => sdk.credentials_provider().ok_or_else(CredentialsError::not_loaded_no_source)?,
        };
        let credentials = match &identity.role_arn {
            Some(arn) => {
                let role = AssumeRoleProvider::builder(arn).session_name("lakecache").configure(&sdk);
                role.build_from_provider(base).await.provide_credentials().await
            }
            None => base.provide_credentials().await,
        };
        // Only the node itself reads unsigned when there are no credentials.
        match identity.is_the_node() {
            true => credentials,
            false => credentials.map_err(CredentialsError::provider_error),
        }
    }
}

/// The SDK's client for STS and SSO. The agents of EC2 and of containers speak plain HTTP, and are never proxied.
fn http_client(proxy: Option<&Proxy>) -> Result<SharedHttpClient> {
    let proxy = match proxy {
        Some(proxy) => ProxyConfig::https(proxy.url.as_str())
            .map_err(|_| Error::new(ErrorKind::InvalidSetting, "HTTPS_PROXY is not the URL of a proxy"))?
            .no_proxy(&proxy.exceptions),
        None => ProxyConfig::disabled(),
    };
    Ok(aws_smithy_http_client::Builder::new().build_with_connector_fn(move |settings, runtime| {
        let mut builder = Connector::builder().proxy_config(proxy.clone());
        builder.set_connector_settings(settings.cloned());
        builder.set_sleep_impl(runtime.and_then(|runtime| runtime.sleep_impl()));
        builder.tls_provider(tls::Provider::Rustls(tls::rustls_provider::CryptoMode::Ring)).build()
    }))
}
