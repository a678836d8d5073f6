//! The settings that all of pramen's HTTP clients share.

use std::time::Duration;

use reqwest::Client;

/// The settings of a client that sends users' rows to `url`.
pub fn http_client(url: &str) -> reqwest::ClientBuilder {
    Client::builder()
        .user_agent(concat!("pramen/", env!("CARGO_PKG_VERSION")))
        // A redirect would send the rows to a host that nobody named.
        .redirect(reqwest::redirect::Policy::none())
        .tls_built_in_root_certs(url.starts_with("https:"))
        .connect_timeout(Duration::from_secs(10))
}
