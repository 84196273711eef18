//! `sslmode` and its certificates, with the meanings that libpq gives them.

mod verifier;

use std::error::Error as StdError;
use std::fmt::Display;
use std::io;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{AlertDescription, CertificateError, ClientConfig, RootCertStore};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use self::verifier::{Roots, Verifier, public_key_of};
use crate::error::{Code, Error, Quoted, Result};

/// Each mode demands all that the ones before it do.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// What a URL says about TLS.
pub(super) struct TlsOptions {
    pub(super) mode: Option<Mode>,
    /// What parameters other than `sslmode` ask for. It can raise the mode, and never lowers it.
    pub(super) least_mode: Option<Mode>,
    pub(super) roots: Option<PathBuf>,
    pub(super) certificate: Option<PathBuf>,
    pub(super) key: Option<PathBuf>,
    pub(super) sends_name: bool,
    /// The versions that may be used, as the `x` of TLS 1.x.
    pub(super) minor_versions: RangeInclusive<u8>,
}

impl TlsOptions {
    /// Reads the files that the mode needs.
    pub(super) fn load(self) -> Result<Tls> {
        let wants_system = self.roots.as_deref() == Some(Path::new("system"));
        let mode = self.mode.unwrap_or(if wants_system { Mode::VerifyFull } else { Mode::Prefer });
        let mode = mode.max(self.least_mode.unwrap_or(mode));
        let roots = match (mode, self.roots.filter(|_| !wants_system)) {
            (Mode::VerifyFull, None) => Some(system_roots()?),
            // Anybody can get a certificate for some name from a public authority.
            _ if wants_system => {
                return Err(bad("`sslrootcert=system` needs `sslmode=verify-full`"));
            }
            (Mode::VerifyCa, None) => return Err(bad("`sslmode=verify-ca` needs `sslrootcert`")),
            (Mode::Disable, _) | (_, None) => None,
            (_, Some(path)) => Some(roots_in(&path)?),
        };
        let is_optional = mode == Mode::Prefer && roots.is_none() && self.certificate.is_none();

        // Named here, so that the process's default provider is neither needed nor set.
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds anywhere")]
        let provider = Arc::new(crypto::ring::default_provider());
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Verifier { roots, checks_name: mode == Mode::VerifyFull, algorithms };
        let versions = [(3, &TLS13), (2, &TLS12)].into_iter();
        let versions = versions.filter(|(minor, _)| self.minor_versions.contains(minor));
        let builder = ClientConfig::builder_with_provider(Arc::clone(&provider))
            .with_protocol_versions(&versions.map(|(_, version)| version).collect::<Vec<_>>())
            .map_err(|_| {
                bad("`ssl_min_protocol_version` and `ssl_max_protocol_version` must allow TLSv1.2 or TLSv1.3")
            })?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match (mode, self.certificate, self.key) {
            (Mode::Disable, ..) | (_, None, None) => builder.with_no_client_auth(),
            (_, Some(certificate), Some(key)) => {
                let identity = identity_in(&certificate, &key, &provider)?;
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
            }
            _ => {
                return Err(bad(
                    "`sslcert` and `sslkey` go together; the server's root goes in `sslrootcert`",
                ));
            }
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        config.enable_sni = self.sends_name;
        Ok(Tls { mode, is_optional, connector: MakeRustlsConnect::new(config) })
    }
}

pub(super) struct Tls {
    mode: Mode,
    is_optional: bool,
    connector: MakeRustlsConnect,
}

impl Tls {
    pub(super) fn connector(&self) -> MakeRustlsConnect {
        self.connector.clone()
    }

    /// Whether to ask for TLS, or to insist on it.
    pub(super) fn ssl_mode(&self) -> SslMode {
        match self.mode {
            Mode::Disable => SslMode::Disable,
            Mode::Prefer => SslMode::Prefer,
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => SslMode::Require,
        }
    }

    /// Whether TLS is only preferred, and the URL names no certificate that going without it would
    /// leave unused.
    pub(super) fn is_optional(&self) -> bool {
        self.is_optional
    }

    pub(super) fn checks_name(&self) -> bool {
        self.mode == Mode::VerifyFull
    }

    /// rustls needs a well-formed name even if it checks none, and then the address stands in.
    pub(super) fn server_name(&self, name: Option<&str>, address: IpAddr) -> String {
        let name = name.filter(|name| self.checks_name() || ServerName::try_from(*name).is_ok());
        name.map_or_else(|| address.to_string(), str::to_owned)
    }
}

/// What to do about a failed handshake, if `cause` is one whose remedy is known.
pub(super) fn advice(cause: &(dyn StdError + 'static)) -> Option<String> {
    use rustls::Error::{AlertReceived, InvalidCertificate};

    let advice = match cause.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref()? {
        InvalidCertificate(CertificateError::NotValidForNameContext { expected, .. }) => {
            let kind = if matches!(expected, ServerName::IpAddress(_)) { "IP" } else { "DNS" };
            return Some(format!(
                "A name in the certificate's CN does not count. Connect by a name in its \
                 subjectAltName, or reissue it with the extension `subjectAltName={kind}:{}`",
                expected.to_str()
            ));
        }
        InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => {
            "Give `sslrootcert` the root that the server's certificate comes from, or that \
             certificate itself if it is self-signed"
        }
        InvalidCertificate(
            CertificateError::ExpiredContext { .. } | CertificateError::NotValidYetContext { .. },
        ) => "Renew the server's certificate, or correct this machine's clock",
        InvalidCertificate(_) => {
            "Reissue the server's certificate as X.509 v3, signed with SHA-256, with the extensions \
             `basicConstraints=CA:FALSE`, `extendedKeyUsage=serverAuth` and `subjectAltName`"
        }
        AlertReceived(AlertDescription::HandshakeFailure) => {
            "The server needs a cipher with ECDHE and GCM or ChaCha20, and a key that is P-256, \
             P-384, Ed25519, or RSA of at least 2048 bits"
        }
        _ => return None,
    };
    Some(advice.to_owned())
}

fn system_roots() -> Result<Roots> {
    let certificates = rustls_native_certs::load_native_certs().certs;
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(certificates.iter().cloned());
    if store.is_empty() {
        return Err(bad("this system has no root certificates, so name a file in `sslrootcert`"));
    }
    Ok(Roots { store, certificates })
}

fn roots_in(path: &Path) -> Result<Roots> {
    let certificates = certificates_in(path)?;
    let mut store = RootCertStore::empty();
    for certificate in &certificates {
        store.add(certificate.clone()).map_err(|why| unusable(path, why))?;
    }
    Ok(Roots { store, certificates })
}

/// The client's certificate and key. rustls would pair them itself, but only for X.509 v3.
fn identity_in(certificate: &Path, key: &Path, provider: &CryptoProvider) -> Result<CertifiedKey> {
    let (chain, bytes) = (certificates_in(certificate)?, read_without_bom(key)?);
    let secret = PrivateKeyDer::from_pem_slice(&bytes).ok();
    let secret = secret.or_else(|| PrivateKeyDer::try_from(bytes).ok());
    let Some(Ok(signer)) = secret.map(|secret| provider.key_provider.load_private_key(secret))
    else {
        let why = "it holds no unencrypted RSA, P-256, P-384 or Ed25519 key; `sslpassword` cannot \
            be honoured, so decrypt an encrypted one with `openssl pkey`";
        return Err(unusable(key, why));
    };
    let certified = public_key_of(&chain[0]).map_err(|why| unusable(certificate, why))?;
    if signer.public_key().is_some_and(|public| public != certified) {
        return Err(unusable(key, "it is not the key of the certificate in `sslcert`"));
    }
    Ok(CertifiedKey::new(chain, signer))
}

/// Gives at least one certificate.
fn certificates_in(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(&read_without_bom(path)?).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(unusable(path, "it holds no certificate in PEM, or a damaged one")),
    }
}

fn read_without_bom(path: &Path) -> Result<Vec<u8>> {
    let bytes = std::fs::read(path).map_err(|why| unusable(path, why))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

fn unusable(path: &Path, why: impl Display) -> Error {
    bad(format_args!("{}: {why}", Quoted(&path.to_string_lossy())))
}

fn bad(why: impl Display) -> Error {
    Error::new(Code::InvalidInput, format!("TLS to the database cannot be set up: {why}"))
}
