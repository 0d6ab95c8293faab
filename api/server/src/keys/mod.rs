//! The cluster's keys, and the files in the data folder that hold them.
//!
//! A key is made only for a cluster that has none. Once something depends on it, a missing key is refused by name: a new
//! one would look right, and open nothing.

mod authority;
mod seal;

use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hearth_disk::Survives;
use hearth_types::{labels, manifest};
use ring::rand::{SecureRandom, SystemRandom};
use serde_json::{Value, json};

pub use self::authority::Authority;
pub(crate) use self::authority::{GROUP_SEPARATOR, time_of_issue};
pub use self::seal::Seal;

const MIN_TOKEN_CHARS: usize = 16;
const CA_KEY: &str = "pki/ca.key";
const CA_CERTIFICATE: &str = "pki/ca.crt";
pub(crate) const SECRETS_KEY: &str = "pki/secrets.key";
const KUBECONFIG: &str = "kubeconfig";

#[derive(Clone)]
pub struct Keys {
    pub authority: Authority,
    pub seal: Seal,
    pub admin_token: String,
    folder: PathBuf,
}

impl Keys {
    /// For a new store: makes the keys that the data folder lacks.
    pub(crate) fn create(folder: &Path) -> Result<Self> {
        require_authority_key(folder)?;
        read_or_make(&folder.join(SECRETS_KEY), random_hex)?;
        Self::open(folder)
    }

    /// Reads the keys of a cluster that exists.
    pub fn open(folder: &Path) -> Result<Self> {
        ensure!(
            folder.join(SECRETS_KEY).exists(),
            "the store belongs to a cluster with other keys than this folder has: {} is missing; copy `pki` from another server of that cluster, or take it from a backup",
            folder.join(SECRETS_KEY).display()
        );
        require_authority_key(folder)?;
        let key = read_or_make(&folder.join(CA_KEY), Authority::new_key)?;
        let public_key = Authority::public_key(&key).context("pki/ca.key is damaged")?;
        let mut certificate =
            read_or_make(&folder.join(CA_CERTIFICATE), || Authority::new_certificate(&key))?;
        ensure!(
            Authority::certified_key(&certificate).context("pki/ca.crt is damaged")? == public_key,
            "{} is not the key of {CA_CERTIFICATE}; {}",
            folder.join(CA_KEY).display(),
            HOW_TO_MEND_THE_AUTHORITY
        );
        if Authority::is_due(&certificate)? {
            certificate = Authority::new_certificate(&key)?;
            write_private(&folder.join(CA_CERTIFICATE), &certificate)?;
        }
        let admin_token = read_or_make(&folder.join("admin.token"), random_hex)?.trim().to_owned();
        ensure!(
            admin_token.len() >= MIN_TOKEN_CHARS,
            "admin.token is too short: remove it, and a new one is made"
        );
        Ok(Self {
            authority: Authority::new(&key, certificate).context("pki/ca.key is damaged")?,
            seal: Seal::new(&read_or_make(&folder.join(SECRETS_KEY), random_hex)?)
                .context("pki/secrets.key is damaged")?,
            admin_token,
            folder: folder.into(),
        })
    }

    /// Writes the admin's kubeconfig for a server at `url`, and returns its path.
    pub fn write_kubeconfig(&self, url: &str, servers: &[String]) -> Result<PathBuf> {
        let config = self.kubeconfig(
            url,
            servers,
            "hearth-admin",
            labels::DEFAULT_NAMESPACE,
            &json!({"token": self.admin_token}),
        );
        let path = self.folder.join(KUBECONFIG);
        write_private(&path, &manifest::to_yaml(&config))?;
        Ok(path)
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// Hearth's own clients go on to the other `servers` when the one at `url` fails.
    pub fn kubeconfig(
        &self,
        url: &str,
        servers: &[String],
        user: &str,
        namespace: &str,
        credentials: &Value,
    ) -> Value {
        let mut cluster = json!({"server": url, "certificate-authority-data": BASE64_STANDARD.encode(self.authority.certificate())});
        if !servers.is_empty() {
            cluster["extensions"] =
                json!([{"name": hearth_types::fleet::KUBECONFIG_SERVERS, "extension": {"urls": servers}}]);
        }
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "hearth", "cluster": cluster}],
            "users": [{"name": user, "user": credentials}],
            "contexts": [{"name": "hearth", "context": {"cluster": "hearth", "user": user, "namespace": namespace}}],
            "current-context": "hearth",
        })
    }
}

const HOW_TO_MEND_THE_AUTHORITY: &str = "copy it from another server or take it from a backup; or remove pki/ca.crt and kubeconfig for a new authority, and then make every kubeconfig and join every host again";

/// Fails if the authority's key is missing, and something is left that trusts it.
fn require_authority_key(folder: &Path) -> Result<()> {
    let is_trusted = [CA_CERTIFICATE, KUBECONFIG].iter().any(|file| folder.join(file).exists());
    let key = folder.join(CA_KEY);
    ensure!(key.exists() || !is_trusted, "{} is missing; {HOW_TO_MEND_THE_AUTHORITY}", key.display());
    Ok(())
}

fn random_hex() -> Result<String> {
    let mut bytes = [0; 32];
    SystemRandom::new().fill(&mut bytes).map_err(|_| anyhow!("the system gave no random bytes"))?;
    Ok(hex::encode(bytes) + "\n")
}

fn read_or_make(path: &Path, make: impl FnOnce() -> Result<String>) -> Result<String> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let text = make()?;
            write_private(path, &text)?;
            Ok(text)
        }
        read => {
            // A copy from another server may have come with a looser mode. One on a read-only mount stays as it is.
            let _ = fs::set_permissions(path, fs::Permissions::from_mode(0o600));
            read.with_context(|| format!("cannot read {}", path.display()))
        }
    }
}

/// Replaces a file, whole or not at all, with one that only its owner can read.
pub fn write_private(path: &Path, text: &str) -> Result<()> {
    let write = || {
        let folder = path.parent().unwrap_or(path);
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        hearth_disk::replace(path, text.as_bytes(), 0o600, Survives::PowerLoss)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// The private key in a file, which is made if it is missing, and its public key. Both are PEM.
pub fn own_key(path: &Path) -> Result<(String, String)> {
    let key = read_or_make(path, Authority::new_key)?;
    let public = rcgen::KeyPair::from_pem(&key)
        .with_context(|| format!("{} is damaged", path.display()))?
        .public_key_pem();
    Ok((key, public))
}
