//! The cluster's keys, and the files in the data folder that hold them.

mod authority;
mod seal;

use std::fs::{self, DirBuilder, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hearth_types::{labels, manifest};
use ring::rand::{SecureRandom, SystemRandom};
use serde_json::{Value, json};

pub use self::authority::Authority;
pub(crate) use self::authority::GROUP_SEPARATOR;
pub use self::seal::Seal;

const MIN_TOKEN_CHARS: usize = 16;

#[derive(Clone)]
pub struct Keys {
    pub authority: Authority,
    pub seal: Seal,
    pub admin_token: String,
    folder: PathBuf,
}

impl Keys {
    /// Reads the keys in a data folder, and makes those that are missing.
    pub fn open(folder: &Path) -> Result<Self> {
        let pki = folder.join("pki");
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&pki)
            .with_context(|| format!("cannot make {}", pki.display()))?;
        let key = read_or_make(&pki.join("ca.key"), Authority::new_key)?;
        let mut certificate = read_or_make(&pki.join("ca.crt"), || Authority::new_certificate(&key))?;
        if Authority::is_due(&certificate).context("pki/ca.crt is damaged")? {
            certificate = Authority::new_certificate(&key)?;
            write_private(&pki.join("ca.crt"), &certificate)?;
        }
        let admin_token = read_or_make(&folder.join("admin.token"), random_hex)?.trim().to_owned();
        ensure!(
            admin_token.len() >= MIN_TOKEN_CHARS,
            "admin.token is too short: remove it, and a new one is made"
        );
        Ok(Self {
            authority: Authority::new(&key, certificate).context("pki/ca.key is damaged")?,
            seal: Seal::new(&read_or_make(&pki.join("secrets.key"), random_hex)?)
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
        let path = self.folder.join("kubeconfig");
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
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(folder)?.sync_all()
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
