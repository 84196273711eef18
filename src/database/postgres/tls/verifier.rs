//! Checks as much of the server's certificate as the mode asks for, and always that the server has
//! that certificate's key.
//!
//! rustls keeps to the rules of the web, which refuse two kinds of certificate that PostgreSQL's
//! manual teaches people to make. For those two, trust is decided here:
//!
//! | The server's certificate | Is trusted if |
//! |---|---|
//! | self-signed, even as an authority | it is one of the roots, byte for byte, is in date, and is meant for a server |
//! | X.509 v1 | a root without name constraints signed it directly, and it is in date |
//! | any other | rustls finds a chain from it to a root |
//!
//! A name is only ever matched by rustls, against `subjectAltName`, which X.509 v1 cannot have.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::der::oid::db::rfc5280::ID_KP_SERVER_AUTH;
use x509_cert::der::{self, Decode, Encode, EncodeValue};
use x509_cert::ext::pkix::{ExtendedKeyUsage, NameConstraints};
use x509_cert::spki::SubjectPublicKeyInfoOwned;
use x509_cert::{Certificate, TbsCertificate, Version};

/// The same roots, as rustls takes them and as they were read.
#[derive(Debug)]
pub(super) struct Roots {
    pub(super) store: RootCertStore,
    pub(super) certificates: Vec<CertificateDer<'static>>,
}

#[derive(Debug)]
pub(super) struct Verifier {
    /// Without roots, any certificate will do.
    pub(super) roots: Option<Roots>,
    pub(super) checks_name: bool,
    pub(super) algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn check_trust(
        &self,
        roots: &Roots,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), Error> {
        let by_rustls = || {
            let (parsed, all) = (ParsedCertificate::try_from(certificate)?, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &roots.store,
                intermediates,
                now,
                all,
            )
        };
        let Err(refusal) = by_rustls() else { return Ok(()) };
        let Ok(decoded) = Certificate::from_der(certificate) else { return Err(refusal) };
        let content = &decoded.tbs_certificate;
        if content.subject == content.issuer && roots.certificates.contains(certificate) {
            if !is_v1(content) {
                // This refuses a critical extension that is not understood.
                ParsedCertificate::try_from(certificate)?;
            }
            check_purpose(content)?;
            check_dates(content, now)
        } else if is_v1(content)
            && roots.certificates.iter().any(|root| self.signed(root, &decoded))
        {
            check_dates(content, now)
        } else if content.subject == content.issuer || is_v1(content) && intermediates.is_empty() {
            // rustls would complain of the certificate's form, and mending that would not help.
            Err(CertificateError::UnknownIssuer.into())
        } else {
            Err(refusal)
        }
    }

    /// Whether `root` signed `certificate`, and may sign for any name.
    fn signed(&self, root: &CertificateDer<'_>, certificate: &Certificate) -> bool {
        let check = || -> der::Result<bool> {
            let root = Certificate::from_der(root)?.tbs_certificate;
            let content = &certificate.tbs_certificate;
            if root.subject != content.issuer || root.get::<NameConstraints>()?.is_some() {
                return Ok(false);
            }
            let id = encoded_value(&content.signature)?;
            let algorithms = self.algorithms.all.iter();
            let algorithms = algorithms.filter(|each| *each.signature_alg_id() == *id);
            let (key, signature) =
                (&root.subject_public_key_info, certificate.signature.raw_bytes());
            is_signature(algorithms, key, &content.to_der()?, signature)
        };
        check().unwrap_or(false)
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(roots) = &self.roots {
            self.check_trust(roots, certificate, intermediates, now)?;
        }
        if self.checks_name {
            // A trusted certificate that rustls cannot parse is X.509 v1, which lists no names.
            let parsed = ParsedCertificate::try_from(certificate).map_err(|_| {
                let (expected, presented) = (name.to_owned(), Vec::new());
                CertificateError::NotValidForNameContext { expected, presented }
            })?;
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        // For TLS 1.2, rustls has no function that takes a key without its certificate.
        let key = SubjectPublicKeyInfoOwned::from_der(&public_key_of(certificate)?);
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let algorithms = schemes.flat_map(|(_, algorithms)| *algorithms);
        match key.and_then(|key| is_signature(algorithms, &key, message, signed.signature())) {
            Ok(true) => Ok(HandshakeSignatureValid::assertion()),
            Ok(false) => Err(CertificateError::BadSignature.into()),
            Err(cause) => Err(bad_encoding(cause)),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key_of(certificate)?;
        crypto::verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// The key in a certificate of any version.
pub(super) fn public_key_of(
    certificate: &CertificateDer<'_>,
) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    if let Ok(parsed) = ParsedCertificate::try_from(certificate) {
        return Ok(parsed.subject_public_key_info());
    }
    let content = Certificate::from_der(certificate).map_err(bad_encoding)?.tbs_certificate;
    Ok(content.subject_public_key_info.to_der().map_err(bad_encoding)?.into())
}

fn is_v1(content: &TbsCertificate) -> bool {
    content.version == Version::V1 && content.extensions.is_none()
}

fn check_dates(content: &TbsCertificate, time: UnixTime) -> Result<(), Error> {
    let [not_before, not_after] = [content.validity.not_before, content.validity.not_after]
        .map(|date| UnixTime::since_unix_epoch(date.to_unix_duration()));
    if time < not_before {
        Err(CertificateError::NotValidYetContext { time, not_before }.into())
    } else if time > not_after {
        Err(CertificateError::ExpiredContext { time, not_after }.into())
    } else {
        Ok(())
    }
}

fn check_purpose(content: &TbsCertificate) -> Result<(), Error> {
    match content.get::<ExtendedKeyUsage>().map_err(bad_encoding)? {
        Some((_, purposes)) if !purposes.0.contains(&ID_KP_SERVER_AUTH) => {
            Err(CertificateError::InvalidPurpose.into())
        }
        _ => Ok(()),
    }
}

/// Whether `key` signed `message`, by one of the `algorithms` that is for its kind of key.
fn is_signature<'a>(
    algorithms: impl Iterator<Item = &'a &'static dyn SignatureVerificationAlgorithm>,
    key: &SubjectPublicKeyInfoOwned,
    message: &[u8],
    signature: &[u8],
) -> der::Result<bool> {
    let (kind, key) = (encoded_value(&key.algorithm)?, key.subject_public_key.raw_bytes());
    let mut algorithms = algorithms.filter(|each| *each.public_key_alg_id() == *kind);
    Ok(algorithms.any(|each| each.verify_signature(key, message, signature).is_ok()))
}

/// The DER of `value` without its tag and length, which is how rustls names an algorithm.
fn encoded_value(value: &impl EncodeValue) -> der::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    value.encode_value(&mut bytes)?;
    Ok(bytes)
}

fn bad_encoding(_: der::Error) -> Error {
    CertificateError::BadEncoding.into()
}
