//! The cluster's certificate authority. Hearth's own certificates under it are never stored.

use std::sync::Arc;

use anyhow::Result;
use hearth_proto::{Credentials, Renewing};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose, SubjectPublicKeyInfo,
};
use time::{Duration, OffsetDateTime};

/// Of the authority itself.
const LIFETIME: Duration = Duration::days(3650);
/// For a peer whose clock is behind ours.
const BACKDATING: Duration = Duration::days(1);
const SERIAL_MARK: &[u8] = b"HRTH";
/// Between the groups in one organisation name, since rcgen writes only one.
pub const GROUP_SEPARATOR: &str = "\n";

#[derive(Clone)]
pub struct Authority {
    issuer: Arc<Issuer<'static, KeyPair>>,
    certificate: String,
}

impl Authority {
    pub(super) fn new_key() -> Result<String> {
        Ok(key_pair()?.serialize_pem())
    }

    pub(super) fn new_certificate(key: &str) -> Result<String> {
        Ok(Self::params()?.self_signed(&KeyPair::from_pem(key)?)?.pem())
    }

    pub(super) fn public_key(key: &str) -> Result<Vec<u8>> {
        Ok(KeyPair::from_pem(key)?.public_key_raw().into())
    }

    /// The public key in a certificate.
    pub(super) fn certified_key(certificate: &str) -> Result<Vec<u8>> {
        let (_, pem) = x509_parser::pem::parse_x509_pem(certificate.as_bytes())?;
        Ok(pem.parse_x509()?.public_key().subject_public_key.data.to_vec())
    }

    /// Whether less than half is left of a lifetime such as the authority's. Signed again with the same key, it stands
    /// for the same certificates.
    pub(super) fn is_due(certificate: &str) -> Result<bool> {
        let (_, pem) = x509_parser::pem::parse_x509_pem(certificate.as_bytes())?;
        Ok(pem.parse_x509()?.validity().not_after.to_datetime() < OffsetDateTime::now_utc() + LIFETIME / 2)
    }

    pub(super) fn new(key: &str, certificate: String) -> Result<Self> {
        Ok(Self { issuer: Issuer::new(Self::params()?, KeyPair::from_pem(key)?).into(), certificate })
    }

    /// The name here is how issued certificates point at stored authorities, so it can never change.
    fn params() -> Result<CertificateParams> {
        let mut params = params("Hearth CA", Vec::new(), LIFETIME)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        Ok(params)
    }

    /// Its own certificate, as PEM.
    pub fn certificate(&self) -> &str {
        &self.certificate
    }

    /// For serving TLS under these host names and addresses.
    pub fn for_server(&self, names: Vec<String>, lifetime: std::time::Duration) -> Result<Renewing> {
        self.renewing(
            params("Hearth", names, LIFETIME)?,
            ExtendedKeyUsagePurpose::ServerAuth,
            lifetime.try_into()?,
        )
    }

    /// For proving the host name `name` to an agent.
    pub fn for_client(&self, name: &str, lifetime: std::time::Duration) -> Result<Renewing> {
        self.renewing(
            params(name, vec![name.into()], LIFETIME)?,
            ExtendedKeyUsagePurpose::ClientAuth,
            lifetime.try_into()?,
        )
    }

    /// For proving who a user is to the API server.
    pub fn for_user(
        &self,
        name: &str,
        groups: &[String],
        lifetime: std::time::Duration,
    ) -> Result<Credentials> {
        let mut params = params(name, Vec::new(), LIFETIME.min(lifetime.try_into()?))?;
        params.serial_number = Some(serial_number().into());
        if !groups.is_empty() {
            params.distinguished_name.push(DnType::OrganizationName, groups.join(GROUP_SEPARATOR));
        }
        self.issue(params, ExtendedKeyUsagePurpose::ClientAuth)
    }

    /// For a part of Hearth on another computer, which keeps its key to itself. A node's agent also serves under `host_name`.
    pub(crate) fn for_member(
        &self,
        name: &str,
        group: &str,
        host_name: String,
        key: &SubjectPublicKeyInfo,
        lifetime: std::time::Duration,
    ) -> Result<String> {
        let mut params = params(name, vec![host_name], LIFETIME.min(lifetime.try_into()?))?;
        params.distinguished_name.push(DnType::OrganizationName, group);
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ClientAuth, ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        Ok(params.signed_by(key, &self.issuer)?.pem())
    }

    /// A new certificate is made on demand after a day, or half of `lifetime`. A timer would stand still while a laptop sleeps.
    fn renewing(
        &self,
        params: CertificateParams,
        purpose: ExtendedKeyUsagePurpose,
        lifetime: Duration,
    ) -> Result<Renewing> {
        let authority = self.clone();
        let lifetime = lifetime.min(LIFETIME);
        let issue = move || {
            let mut params = params.clone();
            let now = OffsetDateTime::now_utc();
            params.not_before = now - BACKDATING;
            params.not_after = now + lifetime;
            authority.issue(params, purpose.clone()).map(|credentials| (credentials, now))
        };
        let last = Mutex::new(issue()?);
        Ok(Arc::new(move || {
            let mut last = last.lock();
            if (OffsetDateTime::now_utc() - last.1).abs() > (lifetime / 2i32).min(BACKDATING) {
                match issue() {
                    Ok(next) => *last = next,
                    Err(error) => tracing::error!("a certificate cannot be renewed: {error:#}"),
                }
            }
            last.0.clone()
        }))
    }

    fn issue(&self, mut params: CertificateParams, purpose: ExtendedKeyUsagePurpose) -> Result<Credentials> {
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![purpose];
        params.use_authority_key_identifier_extension = true;
        let key = key_pair()?;
        let certificate = params.signed_by(&key, &self.issuer)?.pem();
        Ok(Credentials { authority: self.certificate.clone(), certificate, key: key.serialize_pem() })
    }
}

/// It has the time in it. A certificate's own times are in whole seconds, and are backdated.
fn serial_number() -> Vec<u8> {
    [SERIAL_MARK, &Timestamp::now().as_microsecond().to_be_bytes(), &fastrand::u64(..).to_be_bytes()].concat()
}

/// When the certificate with this serial number was made, if that says so.
pub fn time_of_issue(serial_number: &[u8]) -> Option<Timestamp> {
    let (micros, _) = serial_number.strip_prefix(SERIAL_MARK)?.split_first_chunk()?;
    Timestamp::from_microsecond(i64::from_be_bytes(*micros)).ok()
}

/// On P-256. With the default, P-384, a TLS handshake takes milliseconds on each side.
fn key_pair() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

fn params(common_name: &str, names: Vec<String>, lifetime: Duration) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    let now = OffsetDateTime::now_utc();
    params.not_before = now - BACKDATING;
    params.not_after = now + lifetime;
    Ok(params)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ageing_authority_is_signed_again_with_its_key_when_it_is_opened() {
        let folder = tempfile::tempdir().unwrap();
        let key = KeyPair::generate().unwrap();
        let old =
            params("Hearth CA", Vec::new(), Duration::days(30)).unwrap().self_signed(&key).unwrap().pem();
        std::fs::create_dir(folder.path().join("pki")).unwrap();
        std::fs::write(folder.path().join("pki/ca.key"), key.serialize_pem()).unwrap();
        std::fs::write(folder.path().join("pki/ca.crt"), &old).unwrap();
        let [first, second] =
            [(); 2].map(|()| crate::Keys::create(folder.path()).unwrap().authority.certificate);
        assert!(Authority::is_due(&old).unwrap() && !Authority::is_due(&first).unwrap());
        assert_eq!(first, second);
        assert_eq!(std::fs::read_to_string(folder.path().join("pki/ca.key")).unwrap(), key.serialize_pem());
    }
}
