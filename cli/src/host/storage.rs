//! The flags that say where objects and blobs are kept.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hearth_server::{Backend, BlobLocation, EtcdAccess, EtcdTls};

#[derive(clap::Args)]
pub struct Storage {
    /// Keep objects in this etcd, and not in a file in the data folder
    #[arg(long, env = "HEARTH_ETCD", value_name = "URL,..", value_delimiter = ',')]
    etcd: Vec<String>,
    /// The authority of etcd's certificates, for https URLs
    #[arg(long, env = "HEARTH_ETCD_CA", value_name = "FILE", requires = "etcd")]
    etcd_ca: Option<PathBuf>,
    /// The certificate to show to etcd
    #[arg(long, env = "HEARTH_ETCD_CERT", value_name = "FILE", requires_all = ["etcd_ca", "etcd_key"])]
    etcd_cert: Option<PathBuf>,
    /// Its key
    #[arg(long, env = "HEARTH_ETCD_KEY", value_name = "FILE", requires = "etcd_cert")]
    etcd_key: Option<PathBuf>,
    /// The user to log in to etcd as. It needs no more than to read and write under /hearth/
    #[arg(long, env = "HEARTH_ETCD_USER", value_name = "NAME", requires_all = ["etcd", "etcd_password_file"])]
    etcd_user: Option<String>,
    /// Has that user's password
    #[arg(long, env = "HEARTH_ETCD_PASSWORD_FILE", value_name = "FILE", requires = "etcd_user")]
    etcd_password_file: Option<PathBuf>,
    /// Keep images, Snapshots and logs in this bucket, and not in the data folder. It must be empty at first. The AWS_ variables or ~/.aws give its endpoint and credentials
    #[arg(long, env = "HEARTH_BLOBS", value_name = "s3://BUCKET/PREFIX", value_parser = bucket)]
    blobs: Option<String>,
}

fn bucket(url: &str) -> Result<String, &'static str> {
    url.strip_prefix("s3://")
        .filter(|rest| !rest.is_empty())
        .map(|_| url.into())
        .ok_or("must look like s3://BUCKET/PREFIX")
}

impl Storage {
    /// Whether several servers can use it.
    pub fn is_shared(&self) -> bool {
        !self.etcd.is_empty()
    }

    pub fn backend(&self, folder: &Path) -> Result<Backend> {
        if !self.is_shared() {
            return Ok(Backend::Embedded(folder.join("store.redb")));
        }
        let read = |path: &Option<PathBuf>| {
            path.as_ref()
                .map(|path| std::fs::read(path).with_context(|| format!("cannot read {}", path.display())))
                .transpose()
        };
        let identity = read(&self.etcd_cert)?.zip(read(&self.etcd_key)?);
        let tls = read(&self.etcd_ca)?.map(|authority| EtcdTls { authority, identity });
        anyhow::ensure!(
            self.etcd.iter().all(|url| url.starts_with("https://") == tls.is_some()),
            "https URLs in --etcd, and only those, go with --etcd-ca"
        );
        let password = read(&self.etcd_password_file)?
            .map(String::from_utf8)
            .transpose()
            .context("etcd's password is not UTF-8")?;
        let password = password.map(|line| line.trim_end_matches(['\r', '\n']).to_owned());
        Ok(Backend::Etcd(self.etcd.clone(), EtcdAccess { tls, login: self.etcd_user.clone().zip(password) }))
    }

    pub fn blobs(&self, folder: &Path) -> BlobLocation {
        self.blobs.clone().map_or_else(|| BlobLocation::Folder(folder.join("blobs")), BlobLocation::Bucket)
    }

    pub fn name(&self) -> String {
        if self.is_shared() {
            format!("etcd at {}", self.etcd.join(", "))
        } else {
            "the embedded store".into()
        }
    }
}
