//! `sslmode` and its certificates, with the meanings that libpq gives them.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::error::{Code, Error, Quoted, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl FromStr for Mode {
    type Err = Error;

    fn from_str(mode: &str) -> Result<Self> {
        match mode {
            "disable" => Ok(Self::Disable),
            "allow" | "prefer" => Ok(Self::Prefer),
            "require" => Ok(Self::Require),
            "verify-ca" => Ok(Self::VerifyCa),
            "verify-full" => Ok(Self::VerifyFull),
            _ => Err(bad("`sslmode` is disable, allow, prefer, require, verify-ca or verify-full")),
        }
    }
}

#[derive(Default)]
pub(super) struct TlsOptions {
    pub(super) mode: Option<Mode>,
    pub(super) roots: Option<PathBuf>,
    pub(super) certificate: Option<PathBuf>,
    pub(super) key: Option<PathBuf>,
}

impl TlsOptions {
    /// Whether to ask for TLS or insist on it, and how to make the connection.
    pub(super) fn connector(self) -> Result<(SslMode, MakeRustlsConnect)> {
        let wants_system = self.roots.as_deref() == Some(Path::new("system"));
        let mode = self.mode.unwrap_or(if wants_system { Mode::VerifyFull } else { Mode::Prefer });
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

        // Named here, so that the process's default provider is neither needed nor set.
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds anywhere")]
        let provider = Arc::new(crypto::ring::default_provider());
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Verifier { roots, checks_name: mode == Mode::VerifyFull, algorithms };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(Error::other)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match (self.certificate, self.key) {
            (None, None) => builder.with_no_client_auth(),
            (Some(certificate), Some(key)) => {
                let chain = certificates_in(&certificate)?;
                let secret = PrivateKeyDer::from_pem_slice(&read_pem(&key)?)
                    .map_err(|_| unusable(&key, "it holds no unencrypted private key in PEM"))?;
                builder.with_client_auth_cert(chain, secret).map_err(|why| unusable(&key, why))?
            }
            _ => return Err(bad("`sslcert` and `sslkey` go together")),
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];

        let ssl_mode = match mode {
            Mode::Disable => SslMode::Disable,
            Mode::Prefer => SslMode::Prefer,
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => SslMode::Require,
        };
        Ok((ssl_mode, MakeRustlsConnect::new(config)))
    }
}

fn system_roots() -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        return Err(bad("this system has no root certificates, so name a file in `sslrootcert`"));
    }
    Ok(roots)
}

fn roots_in(path: &Path) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates_in(path)? {
        roots.add(certificate).map_err(|why| unusable(path, why))?;
    }
    Ok(roots)
}

fn certificates_in(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(&read_pem(path)?).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(unusable(path, "it holds no certificate in PEM, or a damaged one")),
    }
}

fn read_pem(path: &Path) -> Result<Vec<u8>> {
    let bytes = std::fs::read(path).map_err(|why| unusable(path, why))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

fn unusable(path: &Path, why: impl Display) -> Error {
    bad(format_args!("{}: {why}", Quoted(&path.to_string_lossy())))
}

fn bad(why: impl Display) -> Error {
    Error::new(Code::InvalidInput, format!("TLS to the database cannot be set up: {why}"))
}

/// Checks as much of the server's certificate as the mode asks for, and always that the server
/// has that certificate's key.
#[derive(Debug)]
struct Verifier {
    roots: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let (parsed, all) = (ParsedCertificate::try_from(certificate)?, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, all)?;
            if self.checks_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
