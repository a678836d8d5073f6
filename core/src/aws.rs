//! AWS's usual environment: variables, profiles, single sign-on and roles.

use std::time::{Duration, SystemTime};

use aws_config::SdkConfig;
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_smithy_http_client::tls::Provider;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use tokio::sync::Mutex;

/// The settings and credentials that AWS's own tools would use.
#[derive(Debug)]
pub struct Aws {
    /// The region, and any endpoint.
    pub config: SdkConfig,
    /// The credentials that were fetched last.
    current: Mutex<Option<Credentials>>,
}

impl Aws {
    /// Reads the settings. Credentials are looked for only when they are first asked for.
    pub async fn load() -> Self {
        let http = aws_smithy_http_client::Builder::new()
            .tls_provider(Provider::Rustls(CryptoMode::Ring))
            .build_https();
        Self {
            config: aws_config::from_env().http_client(http).load().await,
            current: Mutex::default(),
        }
    }

    /// The credentials, which are fetched anew once they are within five minutes of expiring.
    pub async fn credentials(&self) -> Result<Credentials, CredentialsError> {
        let mut current = self.current.lock().await;
        let soon = SystemTime::now() + Duration::from_secs(300);
        if let Some(keys) = current
            .as_ref()
            .filter(|keys| keys.expiry().is_none_or(|expiry| expiry > soon))
        {
            return Ok(keys.clone());
        }
        let provider = self
            .config
            .credentials_provider()
            .ok_or_else(CredentialsError::not_loaded_no_source)?;
        Ok(current
            .insert(provider.provide_credentials().await?)
            .clone())
    }
}
