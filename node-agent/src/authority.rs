//! The certificate authority with which this host's edge stands in for the names that machines have headers added for.
//!
//! Only those machines trust it, and its key never leaves the host.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde::{Deserialize, Serialize};

use crate::files::{self, Survives};

const FILE: &str = "egress-authority.json";

/// Both are in PEM.
#[derive(Serialize, Deserialize)]
pub struct Authority {
    pub certificate: String,
    key: String,
}

impl Authority {
    pub fn load(agent_folder: &Path) -> std::io::Result<Self> {
        Ok(serde_json::from_slice(&fs::read(agent_folder.join(FILE))?)?)
    }

    /// Makes it when the first machine needs it.
    pub(crate) fn ensure(agent_folder: &Path) -> Result<Self> {
        static MAKING: Mutex<()> = Mutex::new(());
        let _alone = MAKING.lock();
        match Self::load(agent_folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            loaded => return loaded.with_context(|| format!("cannot read {FILE}")),
        }
        let key = KeyPair::generate()?;
        let mut params = CertificateParams::default();
        // A machine that has been on several hosts trusts them all, and must tell them apart.
        params
            .distinguished_name
            .push(DnType::CommonName, format!("Hearth egress {:08x}", fastrand::u32(..)));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = Self { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() };
        files::replace(
            &agent_folder.join(FILE),
            &serde_json::to_vec(&authority)?,
            0o600,
            Survives::PowerLoss,
        )?;
        Ok(authority)
    }

    pub fn certify(&self, host: &str) -> Result<(CertificateDer<'static>, PrivateKeyDer<'static>)> {
        let issuer = Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(&self.key)?)?;
        let key = KeyPair::generate()?;
        let mut params = CertificateParams::new([host.to_owned()])?;
        params.distinguished_name.push(DnType::CommonName, "Hearth egress");
        params.use_authority_key_identifier_extension = true;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        Ok((params.signed_by(&key, &issuer)?.into(), key.into()))
    }
}
