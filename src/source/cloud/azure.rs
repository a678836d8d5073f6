//! Azure's settings. Its own command line has other names for them than `object_store` has.

use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};

/// A builder for `bucket`. Where both kinds of variable are set, those of `object_store` win.
pub(super) fn builder(bucket: &str) -> MicrosoftAzureBuilder {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let connection = variable("AZURE_STORAGE_CONNECTION_STRING").unwrap_or_default();
    let part = |name: &str| {
        let mut pairs = connection
            .split(';')
            .filter_map(|pair| pair.split_once('='));
        let (_, value) = pairs.find(|(key, _)| key.trim().eq_ignore_ascii_case(name))?;
        Some(value.trim().to_owned())
    };
    let endpoint = part("BlobEndpoint").or_else(|| {
        let scheme = part("DefaultEndpointsProtocol").unwrap_or("https".to_owned());
        let suffix = part("EndpointSuffix")?;
        Some(format!("{scheme}://{}.blob.{suffix}", part("AccountName")?))
    });
    let mut builder = MicrosoftAzureBuilder::from_env().with_url(bucket);
    if endpoint
        .as_ref()
        .is_some_and(|own| own.starts_with("http://"))
    {
        builder = builder.with_allow_http(true);
    }
    let settings = [
        (
            AzureConfigKey::AccountName,
            part("AccountName").or(variable("AZURE_STORAGE_ACCOUNT")),
        ),
        (
            AzureConfigKey::AccessKey,
            part("AccountKey").or(variable("AZURE_STORAGE_KEY")),
        ),
        (AzureConfigKey::SasKey, part("SharedAccessSignature")),
        (AzureConfigKey::Endpoint, endpoint),
    ];
    for (key, value) in settings {
        if let Some(value) = value.filter(|_| builder.get_config_value(&key).is_none()) {
            builder = builder.with_config(key, value);
        }
    }
    builder
}
