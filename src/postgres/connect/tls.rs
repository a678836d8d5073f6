//! libpq's `sslmode`s, on rustls.

use std::path::Path;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{
    CertificateDer, CertificateRevocationListDer, PrivateKeyDer, ServerName, UnixTime,
};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    SupportedProtocolVersion,
};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::conninfo::Conninfo;
use crate::{Error, Result};

#[derive(Clone)]
pub(super) struct Tls {
    pub(super) connector: MakeRustlsConnect,
    /// What to try, in order.
    pub(super) attempts: &'static [SslMode],
}

fn read_all<T: PemObject>(path: &Path) -> Result<Vec<T>> {
    let items = T::pem_file_iter(path).and_then(Iterator::collect);
    items.map_err(|error| Error::invalid(format!("cannot read {}: {error}", path.display())))
}

/// The versions of TLS that `info` allows, of the two that are still safe.
fn versions(info: &Conninfo) -> Result<Vec<&'static SupportedProtocolVersion>> {
    const NAMES: [&str; 4] = ["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"];
    let minor_version = |key: &str, usual: &str| {
        let given = info.get(key).unwrap_or(usual);
        let unknown = || Error::invalid(format!("{key} must be one of {}", NAMES.join(", ")));
        NAMES
            .iter()
            .position(|name| name.eq_ignore_ascii_case(given))
            .ok_or_else(unknown)
    };
    let allowed = minor_version("ssl_min_protocol_version", "TLSv1.2")?
        ..=minor_version("ssl_max_protocol_version", "TLSv1.3")?;
    let safe = [(3, &rustls::version::TLS13), (2, &rustls::version::TLS12)];
    Ok(safe
        .into_iter()
        .filter(|(minor, _)| allowed.contains(minor))
        .map(|(_, version)| version)
        .collect())
}

impl Tls {
    pub(super) fn try_new(info: &Conninfo) -> Result<Self> {
        let wrong =
            |error: &dyn std::fmt::Display| Error::invalid(format!("cannot set up TLS: {error}"));
        let uses_system_roots = info.get("sslrootcert") == Some("system");
        let mode = info.get("sslmode").unwrap_or(if uses_system_roots {
            "verify-full"
        } else {
            "prefer"
        });
        let attempts: &[SslMode] = match mode {
            _ if uses_system_roots && mode != "verify-full" => {
                return Err(Error::invalid(
                    "sslrootcert=system needs sslmode=verify-full",
                ));
            }
            "disable" => &[SslMode::Disable],
            "allow" => &[SslMode::Disable, SslMode::Require],
            "prefer" => &[SslMode::Prefer, SslMode::Disable],
            "require" | "verify-ca" | "verify-full" => &[SslMode::Require],
            _ => {
                return Err(Error::invalid(
                    "sslmode must be disable, allow, prefer, require, verify-ca or verify-full",
                ));
            }
        };
        let file = |key, default| info.file(key, default).filter(|_| mode != "disable");
        // As in libpq, a root certificate that is there is used, whatever the mode.
        let roots: Vec<CertificateDer> = match file("sslrootcert", ".postgresql/root.crt") {
            _ if uses_system_roots => rustls_native_certs::load_native_certs().certs,
            Some(path) if path.exists() || mode.starts_with("verify") => read_all(&path)?,
            _ => Vec::new(),
        };
        if roots.is_empty() && mode.starts_with("verify") {
            return Err(
                Error::invalid(format!("sslmode={mode} needs a root certificate")).with_help(
                    "name its file in sslrootcert, put it in ~/.postgresql/root.crt, or use \
                     sslrootcert=system",
                ),
            );
        }
        // The other provider would be a second library of cryptography beside the HTTP clients'
        // own.
        #[allow(deprecated)]
        let provider = Arc::new(ring::default_provider());
        let mut chain = None;
        if !roots.is_empty() {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(roots.iter().cloned());
            let revoked: Vec<CertificateRevocationListDer> = file("sslcrl", ".postgresql/root.crl")
                .map(|path| read_all(&path))
                .transpose()?
                .unwrap_or_default();
            chain = Some(
                WebPkiServerVerifier::builder_with_provider(Arc::new(store), Arc::clone(&provider))
                    .with_crls(revoked)
                    .build()
                    .map_err(|error| wrong(&error))?,
            );
        }
        let verifier = Verifier {
            accepts_unparsed: chain.is_none() && info.get("channel_binding") != Some("require"),
            chain,
            roots,
            checks_name: mode == "verify-full",
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions(info)?)
            .map_err(|error| wrong(&error))?;
        let builder = builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let certificate = match info.get("sslcertmode").unwrap_or("allow") {
            "allow" => file("sslcert", ".postgresql/postgresql.crt"),
            "disable" => None,
            _ => {
                return Err(Error::invalid(
                    "of the values of sslcertmode, only allow and disable are supported",
                ));
            }
        };
        let mut config = match certificate {
            Some(certificate) => {
                let key = file("sslkey", ".postgresql/postgresql.key")
                    .map(|path| read_all::<PrivateKeyDer>(&path))
                    .transpose()?
                    .and_then(|mut keys| keys.pop());
                builder
                    .with_client_auth_cert(
                        read_all(&certificate)?,
                        key.ok_or_else(|| wrong(&"sslcert needs an unencrypted key in sslkey"))?,
                    )
                    .map_err(|error| wrong(&error))?
            }
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = info.get("sslsni") != Some("0");
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(Self {
            connector: MakeRustlsConnect::new(config),
            attempts,
        })
    }
}

#[derive(Debug)]
struct Verifier {
    /// Without it, any certificate will do.
    chain: Option<Arc<WebPkiServerVerifier>>,
    roots: Vec<CertificateDer<'static>>,
    checks_name: bool,
    accepts_unparsed: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

type Checked<T> = Result<T, rustls::Error>;

impl Verifier {
    /// Certificates of X.509 version 1, which PostgreSQL's own manual makes, cannot be parsed here.
    /// That is no obstacle where nothing rests on the certificate.
    fn excuse(
        &self,
        certificate: &CertificateDer,
        error: rustls::Error,
    ) -> Checked<HandshakeSignatureValid> {
        if self.accepts_unparsed
            && rustls::server::ParsedCertificate::try_from(certificate).is_err()
        {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(error)
        }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Checked<ServerCertVerified> {
        use CertificateError::{NotValidForName, NotValidForNameContext, Other};
        let Some(chain) = &self.chain else {
            return Ok(ServerCertVerified::assertion());
        };
        match chain.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // The name is checked last, so the chain is good.
            Err(rustls::Error::InvalidCertificate(
                NotValidForName | NotValidForNameContext { .. },
            )) if !self.checks_name => Ok(ServerCertVerified::assertion()),
            // A self-signed server certificate that is itself the root is refused only for being a
            // CA.
            Err(rustls::Error::InvalidCertificate(Other(_)))
                if self.roots.contains(certificate) =>
            {
                if self.checks_name {
                    rustls::client::verify_server_name(&certificate.try_into()?, name)?;
                }
                Ok(ServerCertVerified::assertion())
            }
            checked => checked,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        rustls::crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms)
            .or_else(|error| self.excuse(certificate, error))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        rustls::crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms)
            .or_else(|error| self.excuse(certificate, error))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
