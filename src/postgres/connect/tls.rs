//! TLS as libpq's parameters configure it (`sslmode`, certificates and versions), on rustls.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, ring};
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

/// How the connections to one database use TLS.
#[derive(Clone)]
pub(super) struct Tls {
    pub(super) connector: MakeRustlsConnect,
    /// The driver's modes to try, in order.
    pub(super) attempts: &'static [SslMode],
}

/// Every item of one kind in a PEM file.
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
    /// Checks the TLS parameters of `info`, and reads the files that they name.
    pub(super) fn try_new(info: &Conninfo) -> Result<Self> {
        let mode = Mode::of(info)?;
        // The other provider would be a second library of cryptography beside the HTTP clients'
        // own.
        #[allow(deprecated)]
        let provider = Arc::new(ring::default_provider());
        let verifier = Verifier::try_new(info, mode, &provider)?;
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions(info)?)
            .map_err(setup_error)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match client_certificate(info, mode)? {
            Some(certificate) => {
                let key = match mode.file(info, "sslkey", ".postgresql/postgresql.key") {
                    Some(path) => read_all::<PrivateKeyDer>(&path)?.pop(),
                    None => None,
                };
                let chain = read_all(&certificate)?;
                let key =
                    key.ok_or_else(|| setup_error("sslcert needs an unencrypted key in sslkey"))?;
                builder
                    .with_client_auth_cert(chain, key)
                    .map_err(setup_error)?
            }
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = info.get("sslsni") != Some("0");
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(Self {
            connector: MakeRustlsConnect::new(config),
            attempts: mode.attempts(),
        })
    }
}

fn setup_error(error: impl Display) -> Error {
    Error::invalid(format!("cannot set up TLS: {error}"))
}

fn uses_system_roots(info: &Conninfo) -> bool {
    info.get("sslrootcert") == Some("system")
}

/// A value of `sslmode`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl Mode {
    fn of(info: &Conninfo) -> Result<Self> {
        Ok(match info.get("sslmode") {
            None if uses_system_roots(info) => Self::VerifyFull,
            Some("verify-full") => Self::VerifyFull,
            _ if uses_system_roots(info) => {
                return Err(Error::invalid(
                    "sslrootcert=system needs sslmode=verify-full",
                ));
            }
            Some("disable") => Self::Disable,
            Some("allow") => Self::Allow,
            None | Some("prefer") => Self::Prefer,
            Some("require") => Self::Require,
            Some("verify-ca") => Self::VerifyCa,
            Some(_) => {
                return Err(Error::invalid(
                    "sslmode must be disable, allow, prefer, require, verify-ca or verify-full",
                ));
            }
        })
    }

    /// The driver's modes to try, in order.
    fn attempts(self) -> &'static [SslMode] {
        match self {
            Self::Disable => &[SslMode::Disable],
            Self::Allow => &[SslMode::Disable, SslMode::Require],
            Self::Prefer => &[SslMode::Prefer, SslMode::Disable],
            Self::Require | Self::VerifyCa | Self::VerifyFull => &[SslMode::Require],
        }
    }

    /// The file that the parameter `key` names, or its `default`. Without TLS no file is read.
    fn file(self, info: &Conninfo, key: &str, default: &str) -> Option<PathBuf> {
        if self == Self::Disable {
            None
        } else {
            info.file(key, default)
        }
    }
}

/// The certificates to trust. As in libpq, a root certificate that is there is used, whatever the
/// mode.
fn root_certificates(info: &Conninfo, mode: Mode) -> Result<Vec<CertificateDer<'static>>> {
    let needs_root = matches!(mode, Mode::VerifyCa | Mode::VerifyFull);
    let roots = match mode.file(info, "sslrootcert", ".postgresql/root.crt") {
        _ if uses_system_roots(info) => rustls_native_certs::load_native_certs().certs,
        Some(path) if path.exists() || needs_root => read_all(&path)?,
        _ => Vec::new(),
    };
    if roots.is_empty() && needs_root {
        let name = if mode == Mode::VerifyCa {
            "verify-ca"
        } else {
            "verify-full"
        };
        let error = Error::invalid(format!("sslmode={name} needs a root certificate"));
        return Err(error.with_help(
            "name its file in sslrootcert, put it in ~/.postgresql/root.crt, or use \
             sslrootcert=system",
        ));
    }
    Ok(roots)
}

/// The file of the certificate that we show to the server, if there is one.
fn client_certificate(info: &Conninfo, mode: Mode) -> Result<Option<PathBuf>> {
    match info.get("sslcertmode").unwrap_or("allow") {
        "allow" => Ok(mode.file(info, "sslcert", ".postgresql/postgresql.crt")),
        "disable" => Ok(None),
        _ => Err(Error::invalid(
            "of the values of sslcertmode, only allow and disable are supported",
        )),
    }
}

/// Checks a server's certificate as strictly as libpq would, which is less strictly than rustls
/// does.
#[derive(Debug)]
struct Verifier {
    /// Checks it against `roots`. Without any roots, every certificate is accepted.
    chain: Option<Arc<WebPkiServerVerifier>>,
    roots: Vec<CertificateDer<'static>>,
    /// It must be for the host that we asked for.
    checks_name: bool,
    /// Nothing rests on it, so one that cannot be parsed is accepted.
    accepts_unparsed: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

type Checked<T> = Result<T, rustls::Error>;

impl Verifier {
    fn try_new(info: &Conninfo, mode: Mode, provider: &Arc<CryptoProvider>) -> Result<Self> {
        let roots = root_certificates(info, mode)?;
        let mut chain = None;
        if !roots.is_empty() {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(roots.iter().cloned());
            let revoked: Vec<CertificateRevocationListDer> =
                match mode.file(info, "sslcrl", ".postgresql/root.crl") {
                    Some(path) => read_all(&path)?,
                    None => Vec::new(),
                };
            let builder =
                WebPkiServerVerifier::builder_with_provider(Arc::new(store), Arc::clone(provider));
            chain = Some(builder.with_crls(revoked).build().map_err(setup_error)?);
        }
        Ok(Self {
            accepts_unparsed: chain.is_none() && info.get("channel_binding") != Some("require"),
            chain,
            roots,
            checks_name: mode == Mode::VerifyFull,
            algorithms: provider.signature_verification_algorithms,
        })
    }
    /// Overrides the `error` of a signature check if the certificate cannot be parsed, and nothing
    /// rests on it. Those of X.509 version 1, which PostgreSQL's own manual makes, are such.
    fn accept_if_unparsed(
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
            .or_else(|error| self.accept_if_unparsed(certificate, error))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        rustls::crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms)
            .or_else(|error| self.accept_if_unparsed(certificate, error))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
