//! The cluster's certificate authority. Certificates under it are made at each start, and never stored.

use anyhow::Result;
use hearth_proto::Credentials;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose,
};
use time::{Duration, OffsetDateTime};

const LIFETIME: Duration = Duration::days(3650);
/// For a peer whose clock is behind ours.
const BACKDATING: Duration = Duration::days(1);

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: String,
}

impl Authority {
    pub(super) fn new_key() -> Result<String> {
        Ok(KeyPair::generate()?.serialize_pem())
    }

    pub(super) fn new_certificate(key: &str) -> Result<String> {
        Ok(Self::params()?.self_signed(&KeyPair::from_pem(key)?)?.pem())
    }

    pub(super) fn new(key: &str, certificate: String) -> Result<Self> {
        Ok(Self { issuer: Issuer::new(Self::params()?, KeyPair::from_pem(key)?), certificate })
    }

    /// The name here is how issued certificates point at stored authorities, so it can never change.
    fn params() -> Result<CertificateParams> {
        let mut params = params("Hearth CA", Vec::new())?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        Ok(params)
    }

    /// Its own certificate, as PEM.
    pub fn certificate(&self) -> &str {
        &self.certificate
    }

    /// For serving TLS under these host names and addresses.
    pub fn for_server(&self, names: Vec<String>) -> Result<Credentials> {
        self.issue(params("Hearth", names)?, ExtendedKeyUsagePurpose::ServerAuth)
    }

    /// For proving `name` to a server.
    pub fn for_client(&self, name: &str) -> Result<Credentials> {
        self.issue(params(name, vec![name.into()])?, ExtendedKeyUsagePurpose::ClientAuth)
    }

    fn issue(&self, mut params: CertificateParams, purpose: ExtendedKeyUsagePurpose) -> Result<Credentials> {
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![purpose];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let certificate = params.signed_by(&key, &self.issuer)?.pem();
        Ok(Credentials { authority: self.certificate.clone(), certificate, key: key.serialize_pem() })
    }
}

fn params(common_name: &str, names: Vec<String>) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    let now = OffsetDateTime::now_utc();
    (params.not_before, params.not_after) = (now - BACKDATING, now + LIFETIME);
    Ok(params)
}
