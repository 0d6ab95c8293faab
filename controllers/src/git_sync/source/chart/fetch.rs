//! Fetches the archive of one version of a chart, from a chart repository or an OCI registry.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use hearth_registry::{Connection, Endpoint, Judge, MAX_DOCUMENT_BYTES, Url, Web, is_loopback};
use hearth_types::Digest;
use http::{HeaderMap, HeaderValue, Method, header};
use serde_json::Value;

use super::index;

const MOST_ARCHIVE_BYTES: usize = 20 << 20;
const MOST_INDEX_BYTES: usize = 64 << 20;
const CHART_LAYER: &str = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

pub async fn archive(repository: &str, name: &str, version: &str, judge: &Judge) -> Result<Bytes> {
    let repository = repository.trim_end_matches('/');
    let (bytes, digest) = match repository.strip_prefix("oci://") {
        Some(place) => from_registry(&format!("{place}/{name}"), version, judge).await?,
        None => from_repository(repository, name, version, judge).await?,
    };
    ensure!(Digest::of(&bytes).to_string().ends_with(&digest), "what was sent does not match its digest");
    Ok(bytes)
}

async fn from_repository(
    repository: &str,
    name: &str,
    version: &str,
    judge: &Judge,
) -> Result<(Bytes, String)> {
    let base =
        Url::parse(&format!("{repository}/")).context("its repository must be an https:// or oci:// URL")?;
    let web = Web::new(false, Some(judge.clone()))?;
    let listing =
        web.get(base.join("index.yaml")?, MOST_INDEX_BYTES).await.context("its repository's index.yaml")?;
    let wanted = [name, version].map(String::from);
    let entry = tokio::task::spawn_blocking(move || index::find(&listing, &wanted[0], &wanted[1])).await??;
    let entry = entry.context("its repository does not list it")?;
    match entry.url.strip_prefix("oci://").and_then(|reference| reference.rsplit_once(':')) {
        Some((place, tag)) => from_registry(place, tag, judge).await,
        None => Ok((web.get(base.join(&entry.url)?, MOST_ARCHIVE_BYTES).await?, entry.digest)),
    }
}

async fn from_registry(place: &str, version: &str, judge: &Judge) -> Result<(Bytes, String)> {
    let (server, repository) = place.split_once('/').context("it names no repository")?;
    let endpoint = Endpoint {
        server: if server == "docker.io" { "registry-1.docker.io" } else { server }.into(),
        repository: repository.into(),
        upstream: None,
        is_insecure: is_loopback(server),
        credentials: None,
    };
    let connection = Connection::new(endpoint, Some(judge.clone()))?;
    let get = async |path: String, most_bytes: usize| {
        let accept = HeaderMap::from_iter([(header::ACCEPT, HeaderValue::from_static(MANIFEST))]);
        hearth_registry::read(connection.send(Method::GET, &path, accept).await?, most_bytes).await
    };
    // A tag cannot have a plus sign.
    let manifest = get(format!("manifests/{}", version.replace('+', "_")), MAX_DOCUMENT_BYTES).await?;
    let manifest: Value = serde_json::from_slice(&manifest)?;
    let layer = manifest["layers"]
        .as_array()
        .and_then(|layers| layers.iter().find(|layer| layer["mediaType"] == CHART_LAYER));
    let digest: Digest =
        layer.and_then(|layer| layer["digest"].as_str()?.parse().ok()).context("it is not a chart")?;
    Ok((get(format!("blobs/{digest}"), MOST_ARCHIVE_BYTES).await?, digest.to_string()))
}
