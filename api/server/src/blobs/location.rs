//! Opens the folder or the bucket in which the blobs are kept.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Setting, resolve_bucket_region};
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use object_store::{ClientOptions, ObjectStore, RetryConfig};

use super::shape;

/// What AWS's own programs read from `~/.aws`, under the names that it has there. The first three go only together.
const CREDENTIALS: [(&str, Setting); 3] = [
    ("aws_access_key_id", Setting::AccessKeyId),
    ("aws_secret_access_key", Setting::SecretAccessKey),
    ("aws_session_token", Setting::Token),
];
const PLACE: [(&str, Setting); 2] = [("region", Setting::Region), ("endpoint_url", Setting::Endpoint)];

#[derive(Clone)]
pub enum Location {
    Folder(PathBuf),
    /// `s3://BUCKET/PREFIX`. The `AWS_` variables, and then `~/.aws`, give the endpoint and the credentials.
    Bucket(String),
}

impl Location {
    pub async fn open(&self) -> Result<Box<dyn ObjectStore>> {
        match self {
            Self::Folder(folder) => {
                std::fs::create_dir_all(folder)?;
                remove_staged(folder, folder)?;
                Ok(Box::new(
                    LocalFileSystem::new_with_prefix(folder)?.with_fsync(true).with_automatic_cleanup(true),
                ))
            }
            Self::Bucket(url) => open_bucket(url).await.with_context(|| format!("cannot use {url}")),
        }
    }
}

impl Location {
    /// The URL of a bucket's server, unless that is Amazon's, whose addresses serve everyone's buckets.
    pub(crate) fn endpoint(&self) -> Option<String> {
        let Self::Bucket(_) = self else { return None };
        let builder = with_profile(AmazonS3Builder::from_env()).ok()?;
        let endpoint = builder
            .get_config_value(&Setting::S3Endpoint)
            .or_else(|| builder.get_config_value(&Setting::Endpoint));
        endpoint.filter(|url| !url.contains(".amazonaws.com"))
    }
}

impl std::fmt::Display for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Folder(folder) => folder.display().fmt(f),
            Self::Bucket(url) => url.fmt(f),
        }
    }
}

/// An upload that was cut short by a crash is left as `KEY#NUMBER`, which no listing shows.
fn remove_staged(top: &Path, folder: &Path) -> Result<()> {
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        if entry.file_type()?.is_dir() {
            remove_staged(top, &path)?;
        } else if let Some((key, _)) = path.strip_prefix(top)?.to_string_lossy().rsplit_once('#')
            && (shape::is_ours(key) || shape::is_of_backups(key))
        {
            std::fs::remove_file(&path)?;
        }
    }
    Ok(())
}

async fn open_bucket(url: &str) -> Result<Box<dyn ObjectStore>> {
    let path = url.trim_start_matches("s3://");
    let (bucket, prefix) = path.split_once('/').unwrap_or((path, ""));
    let client = client_options();
    let retry = RetryConfig { max_retries: 4, retry_timeout: Duration::from_secs(15), ..Default::default() };
    let mut builder = with_profile(AmazonS3Builder::from_env())?
        .with_url(url)
        .with_client_options(client.clone())
        .with_retry(retry)
        // We delete one key at a time, and Google's S3 endpoint has no other way.
        .with_disable_bulk_delete(true);
    let is_set = |setting| builder.get_config_value(&setting).is_some();
    if ![Setting::Region, Setting::Endpoint, Setting::S3Endpoint].into_iter().any(is_set) {
        let region = resolve_bucket_region(bucket, &client).await;
        builder = builder.with_region(region.context("cannot find out its region; set AWS_REGION")?);
    }
    Ok(Box::new(PrefixStore::new(builder.build()?, prefix)))
}

/// Ours, under those of the environment, such as `AWS_PROXY_URL`.
fn client_options() -> ClientOptions {
    // A part of a large blob may take long, and a request that has stalled must not.
    let mut options = ClientOptions::new().with_timeout_disabled().with_read_timeout(Duration::from_secs(60));
    for (name, value) in std::env::vars_os() {
        let name = name.to_string_lossy();
        if name.starts_with("AWS_")
            && let Ok(Setting::Client(setting)) = name.to_ascii_lowercase().parse()
        {
            options = options.with_config(setting, value.to_string_lossy());
        }
    }
    options
}

/// Fills in what the environment leaves open from the profile `AWS_PROFILE`.
fn with_profile(mut builder: AmazonS3Builder) -> Result<AmazonS3Builder> {
    let profile = std::env::var("AWS_PROFILE").unwrap_or_else(|_| "default".into());
    let in_config = if profile == "default" { profile.clone() } else { format!("profile {profile}") };
    let files =
        [("AWS_SHARED_CREDENTIALS_FILE", "credentials", profile), ("AWS_CONFIG_FILE", "config", in_config)];
    for (variable, name, section) in files {
        let usual = || Some(std::env::home_dir()?.join(".aws").join(name));
        let Some(path) = std::env::var_os(variable).map(PathBuf::from).or_else(usual) else { continue };
        let file = match ini::Ini::load_from_file_noescape(&path) {
            // A unit with ProtectHome sees a home that it may not enter.
            Err(ini::Error::Io(error))
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) =>
            {
                continue;
            }
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let is_set = |setting: &Setting| builder.get_config_value(setting).is_some();
        let has_credentials = is_set(&Setting::AccessKeyId);
        let open = CREDENTIALS
            .iter()
            .filter(|_| !has_credentials)
            .chain(PLACE.iter().filter(|(_, setting)| !is_set(setting)));
        for (key, setting) in open.collect::<Vec<_>>() {
            if let Some(value) = file.get_from(Some(&section), key) {
                builder = builder.with_config(*setting, value);
            }
        }
    }
    Ok(builder)
}
