//! A node's or a gateway's place in a cluster: its key, its certificate, and the servers that it knows.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::StreamExt;
use hearth_client::servers::Servers;
use hearth_client::{Client, write};
use hearth_proto::{Credentials, Renewing};
use hearth_types::Digest;
use hearth_types::fleet::{self, JoinRequest, Role, Welcome};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::host::roster;
use crate::output::Coded;

const FILE: &str = "cluster.json";
const RETRY: Duration = Duration::from_secs(2);
/// A timer stands still while a computer sleeps, and certificates end by the clock.
const LONGEST_SLEEP: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub struct Joining {
    /// Servers of the cluster. It learns of the others, and remembers them
    #[arg(long, env = "HEARTH_JOIN", value_name = "URL,..", value_delimiter = ',', value_parser = https)]
    join: Vec<String>,
    /// From `hearth token create`. It is needed only the first time
    #[arg(long, env = "HEARTH_TOKEN", hide_env_values = true, requires = "join")]
    token: Option<String>,
}

fn https(url: &str) -> Result<String, &'static str> {
    let is_fine =
        url.parse::<http::Uri>().is_ok_and(|url| url.scheme_str() == Some("https") && url.port().is_some());
    if is_fine { Ok(url.trim_end_matches('/').into()) } else { Err("must look like https://192.0.2.1:7443") }
}

pub struct Membership {
    file: PathBuf,
    request: JoinRequest,
    key: String,
    welcome: Arc<Mutex<Welcome>>,
    servers: Servers,
}

impl Joining {
    /// With no token, it needs no server to be up.
    pub async fn open(&self, data: &Path, role: Role, name: String) -> Result<Membership> {
        let folder = data.join(format!("{}-identity", role.name()));
        let file = folder.join(FILE);
        let key_file = folder.join("key.pem");
        ensure!(
            key_file.exists() || !file.exists(),
            "{} is missing, and this computer's certificate is no good without it; put it back, or remove {} and join again",
            key_file.display(),
            folder.display()
        );
        let (key, public_key) = hearth_server::own_key(&key_file)?;
        let saved = std::fs::read(&file)
            .ok()
            .map(|bytes| serde_json::from_slice::<(String, Welcome)>(&bytes))
            .transpose()
            .with_context(|| format!("{} is damaged", file.display()))?;
        if let Some((first, _)) = saved.as_ref().filter(|(first, _)| *first != name) {
            anyhow::bail!(
                "this data folder belongs to the Host {first}; use --name {first}, or another --data-dir"
            );
        }
        // A token that stays in a unit's file is used once, or a Host that is deleted would join again by itself.
        let spent = folder.join("spent-token");
        let token_hash = self.token.as_ref().map(|token| Digest::of(token.as_bytes()).to_string());
        let is_spent = saved.is_some() && std::fs::read_to_string(&spent).ok() == token_hash;
        let mut request =
            JoinRequest { role, name, public_key, token: self.token.clone().filter(|_| !is_spent) };
        let saved = saved.map(|(_, welcome)| welcome);
        let redeemed = match request.token {
            Some(_) => self.redeem(&request, saved.as_ref()).await,
            None => Err(anyhow!(
                "this computer has not joined a cluster; run the line that `hearth token create` prints"
            )),
        };
        let token_hash = token_hash.filter(|_| redeemed.is_ok());
        if let (Err(error), Some(_), Some(_)) = (&redeemed, &saved, request.token.take()) {
            tracing::warn!("going on without the token: {error:#}");
        }
        let mut welcome = redeemed.or_else(|error| saved.ok_or(error))?;
        // These first: they are known to be in reach from here.
        welcome.servers.retain(|url| !self.join.contains(url));
        welcome.servers.splice(..0, self.join.clone());
        let servers = Servers::new(config(&welcome, &key)?, &welcome.servers)?;
        let membership =
            Membership { file, request, key, servers, welcome: Arc::new(welcome.clone().into()) };
        membership.adopt(welcome)?;
        token_hash.iter().try_for_each(|hash| hearth_server::write_private(&spent, hash))?;
        Ok(membership)
    }

    async fn redeem(&self, request: &JoinRequest, saved: Option<&Welcome>) -> Result<Welcome> {
        let _joining = crate::output::notice(format_args!("Asking {} to join", self.join.join(" or ")));
        // Nothing secret is sent until the server has shown the authority that the token names.
        let mut config = kube::Config::new(self.join[0].parse()?);
        config.accept_invalid_certs = true;
        let unverified = Client::over(Servers::new(config.clone(), &self.join)?).kube();
        let authority = unverified.request_text(http::Request::get("/ca.crt").body(Vec::new())?).await;
        let authority = authority.map_err(|error| {
            anyhow!("cannot reach {}: {}", self.join.join(" or "), write::explain(&error))
        })?;
        let pinned = request.token.as_deref().and_then(|token| token.split('.').next());
        ensure!(
            pinned == Some(Digest::of(authority.as_bytes()).hex()),
            "{} is not of the cluster that made this token, or the token is cut short",
            self.join[0]
        );
        ensure!(
            saved.is_none_or(|saved| saved.authority == authority),
            "it is for another cluster than this data folder has joined"
        );
        config.accept_invalid_certs = false;
        config.root_cert = Some(der(&authority)?);
        config.tls_server_name = Some(fleet::TLS_NAME.into());
        let verified = Client::over(Servers::new(config, &self.join)?).kube();
        Ok(super::post(&verified, "/join", request).await?)
    }
}

fn der(authority: &str) -> Result<Vec<Vec<u8>>> {
    Ok(vec![CertificateDer::from_pem_slice(authority.as_bytes())?.to_vec()])
}

fn config(welcome: &Welcome, key: &str) -> Result<kube::Config> {
    let mut config = kube::Config::new(
        welcome.servers.first().context("no server is known; name one with --join")?.parse()?,
    );
    config.root_cert = Some(der(&welcome.authority)?);
    config.tls_server_name = Some(fleet::TLS_NAME.into());
    config.auth_info.client_certificate_data = Some(BASE64_STANDARD.encode(&welcome.certificate));
    config.auth_info.client_key_data = Some(BASE64_STANDARD.encode(key).into());
    Ok(config)
}

impl Membership {
    pub fn client(&self) -> Client {
        Client::over(self.servers.clone())
    }

    pub fn welcome(&self) -> Welcome {
        self.welcome.lock().clone()
    }

    pub fn credentials(&self) -> Renewing {
        let welcome = self.welcome.clone();
        let key = self.key.clone();
        Arc::new(move || {
            let welcome = welcome.lock();
            Credentials {
                authority: welcome.authority.clone(),
                certificate: welcome.certificate.clone(),
                key: key.clone(),
            }
        })
    }

    /// Renews the certificate and follows the list of servers. It returns only when this member has been revoked.
    pub async fn maintain(&self) -> anyhow::Error {
        let mut lists = roster::follow(self.client().kube());
        loop {
            let left = self.welcome.lock().renew_at - Timestamp::now().as_second();
            let next = tokio::select! {
                Some(servers) = lists.next() => Ok(Welcome { servers, ..self.welcome() }),
                () = self.servers.refused() => self.renew().await,
                () = tokio::time::sleep(LONGEST_SLEEP.min(Duration::from_secs(left.max(0) as u64))) => if left > 0 { continue } else { self.renew().await },
            };
            match next {
                Err(kube::Error::Api(refusal)) if refusal.code == 401 => {
                    return Coded(
                        "revoked",
                        format!(
                            "{}; to join again, run the line that `hearth token create` prints",
                            refusal.message
                        ),
                    )
                    .into();
                }
                Err(error) => {
                    tracing::warn!(
                        "cannot renew the certificate: {}; if it has expired, join again with a token",
                        write::explain(&error)
                    );
                    tokio::time::sleep(RETRY).await;
                }
                Ok(mut next) => {
                    // The one that it was told to use may be a load balancer, which is on no list.
                    let first = self.welcome.lock().servers[0].clone();
                    next.servers.retain(|url| *url != first);
                    next.servers.insert(0, first);
                    self.adopt(next).unwrap_or_else(|error| tracing::error!("{error:#}"));
                }
            }
        }
    }

    async fn renew(&self) -> kube::Result<Welcome> {
        super::post(&self.client().kube(), "/join", &self.request).await
    }

    fn adopt(&self, welcome: Welcome) -> Result<()> {
        self.servers.change(config(&welcome, &self.key)?, &welcome.servers)?;
        let text = serde_json::json!([self.request.name, welcome]).to_string();
        *self.welcome.lock() = welcome;
        hearth_server::write_private(&self.file, &text)
    }
}
