//! `hearth revoke`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hearth_types::{Digest, Host, Revocation, RevocationSpec};
use kube::Api;
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use crate::objects::Connection;
use crate::output::{remark, say};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true))]
pub struct Revoke {
    /// Every certificate that this user has got so far
    #[arg(long, value_name = "NAME", group = "what")]
    user: Option<String>,
    /// The certificate in this kubeconfig or PEM file
    #[arg(long, value_name = "FILE", group = "what")]
    certificate: Option<PathBuf>,
    /// One token of `hearth token create`. Hosts that have joined with it stay
    #[arg(long, value_name = "TOKEN", group = "what")]
    join_token: Option<String>,
    /// Every such token that has been made so far
    #[arg(long, group = "what")]
    all_join_tokens: bool,
    /// A host. Its Host is deleted, and its Machines are stopped
    #[arg(long, value_name = "NAME", group = "what")]
    host: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

impl Revoke {
    pub async fn run(self) -> Result<Value> {
        let certificate = self.certificate.as_deref().map(read_certificate).transpose()?;
        let client = self.connection.open().await?.client;
        if let Some(host) = self.host {
            Api::<Host>::all(client).delete(&host, &Default::default()).await?;
            remark(
                "It can join again with a token that has not expired; `hearth revoke --all-join-tokens` ends those.",
            );
            say(format_args!("the host {host} is revoked"))?;
            return Ok(json!({"host": host}));
        }
        let what = match (&self.user, &certificate) {
            (Some(user), _) => format!("every certificate that {user} has so far is"),
            (None, Some((user, _))) => format!("that certificate of {user} is"),
            (None, None) if self.all_join_tokens => "every join token so far is".into(),
            (None, None) => "that join token is".into(),
        };
        let spec = RevocationSpec {
            user: self.user,
            key: certificate.map(|(_, key)| key),
            join_token: self.join_token.as_deref().map(join_token_digest).transpose()?,
            all_join_tokens: self.all_join_tokens,
            issued_before: None,
        };
        let metadata = ObjectMeta { generate_name: Some("revoked-".into()), ..Default::default() };
        let revocation = Api::all(client).create(&Default::default(), &Revocation { metadata, spec }).await?;
        let name = revocation.metadata.name.unwrap_or_default();
        say(format_args!("{what} revoked, by the Revocation {name}"))?;
        Ok(json!({"revocation": name}))
    }
}

/// A part of one would be revoked without a word, and leave the token working.
fn join_token_digest(token: &str) -> Result<Digest> {
    let parts: Vec<&str> = token.trim().split('.').collect();
    let is_whole = parts.len() >= 4 && parts[0].len() == 64 && parts[parts.len() - 1].len() == 32;
    anyhow::ensure!(
        is_whole,
        "that is not a whole join token; give what follows --token in the line of `hearth token create`"
    );
    Ok(Digest::of(token.trim().as_bytes()))
}

/// Its user, and the digest of its key.
fn read_certificate(path: &Path) -> Result<(String, Digest)> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let text = hearth_types::text::decode(&bytes).whole()?;
    let in_kubeconfig = || {
        let users = kube::config::Kubeconfig::from_yaml(&text).ok()?.auth_infos;
        let [user] = &users[..] else { return None };
        BASE64_STANDARD.decode(user.auth_info.as_ref()?.client_certificate_data.as_ref()?).ok()
    };
    let pem = in_kubeconfig().unwrap_or_else(|| text.as_bytes().into());
    hearth_server::read_certificate(&pem).with_context(|| {
        format!(
            "{} is neither a certificate, nor a kubeconfig of one user that has one in it",
            path.display()
        )
    })
}
