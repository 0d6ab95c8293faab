//! One order of a certificate, with a challenge over HTTP.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use hearth_client::write;
use hearth_types::app::Expose;
use hearth_types::{Digest, acme};
use instant_acme::{
    Account, AccountBuilder, AuthorizationStatus, ChallengeType, Identifier, NewAccount, NewOrder, Order,
    OrderStatus, RetryPolicy,
};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::Patch;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::Settings;

const DEADLINE: Duration = Duration::from_secs(180);
/// For every gateway's watch to bring the challenge.
const SPREADING: Duration = Duration::from_secs(2);
const POLLING: RetryPolicy = RetryPolicy::new().timeout(Duration::from_secs(80));
/// The key of an account's Secret.
const CREDENTIALS: &str = "credentials.json";

pub struct Issuer {
    pub settings: Settings,
    secrets: Api<Secret>,
    /// So that two orders do not each make an account.
    signing_up: Mutex<()>,
}

impl Issuer {
    pub fn new(settings: Settings, secrets: Api<Secret>) -> Self {
        Self { settings, secrets, signing_up: Mutex::default() }
    }

    pub async fn remove(&self, secret: &ObjectMeta) -> kube::Result<()> {
        write::delete(&self.secrets, secret).await
    }

    /// Writes only if that changes anything.
    pub async fn annotate(&self, secret: &ObjectMeta, wanted: &[(&str, Option<&str>)]) -> kube::Result<()> {
        let stored = |key: &str| secret.annotations.as_ref()?.get(key).map(String::as_str);
        if wanted.iter().all(|(key, value)| stored(key) == *value) {
            return Ok(());
        }
        let annotations = BTreeMap::from_iter(wanted.iter().copied());
        write::merge(&self.secrets, secret, json!({"metadata": {"annotations": annotations}})).await.map(drop)
    }

    /// Gives the Secret with the new certificate.
    pub async fn issue(&self, namespace: &str, host: &str) -> Result<Secret> {
        // First of all, so that a name which never gets one shows in the metrics.
        self.ensure_secret(namespace, host).await?;
        let ordered = tokio::time::timeout(DEADLINE, self.order(host)).await;
        let (chain, key) = ordered.map_err(|_| anyhow!("the ACME server does not finish the order"))??;
        let (start, end) = validity(&chain)?;
        let annotations = json!({
            acme::CHALLENGE: null,
            acme::DIRECTORY: self.settings.directory,
            acme::RENEW_AT: start + end.duration_since(start) * 2 / 3,
            acme::EXPIRES_AT: end,
        });
        let data = json!({"tls.crt": chain, "tls.key": key});
        self.change(host, json!({"metadata": {"annotations": annotations}, "stringData": data})).await
    }

    async fn ensure_secret(&self, namespace: &str, host: &str) -> Result<()> {
        let annotations = json!({acme::HOST: host, acme::NAMESPACE: namespace});
        let secret = json!({
            "metadata": {"name": acme::secret_name(host), "annotations": annotations},
            "type": Expose::SECRET_TYPE,
            "stringData": {"tls.crt": "", "tls.key": ""},
        });
        match self.secrets.create(&Default::default(), &serde_json::from_value(secret)?).await {
            Err(error) if !write::is_conflict(&error) => Err(error.into()),
            _ => Ok(()),
        }
    }

    async fn change(&self, host: &str, change: Value) -> Result<Secret> {
        Ok(self.secrets.patch(&acme::secret_name(host), &Default::default(), &Patch::Merge(change)).await?)
    }

    /// Gives the chain and its key, in PEM.
    async fn order(&self, host: &str) -> Result<(String, String)> {
        let account =
            self.account().await.with_context(|| format!("cannot use {}", self.settings.directory))?;
        let mut order = account.new_order(&NewOrder::new(&[Identifier::Dns(host.into())])).await?;
        let mut authorizations = order.authorizations();
        while let Some(authorization) = authorizations.next().await {
            let mut authorization = authorization?;
            if authorization.status == AuthorizationStatus::Valid {
                continue;
            }
            let challenge = authorization.challenge(ChallengeType::Http01);
            let mut challenge = challenge.context("the ACME server offers no challenge over HTTP")?;
            let annotations = json!({acme::CHALLENGE: challenge.key_authorization().as_str()});
            self.change(host, json!({"metadata": {"annotations": annotations}})).await?;
            tokio::time::sleep(SPREADING).await;
            challenge.set_ready().await?;
        }
        let status = order.poll_ready(&POLLING).await;
        if !matches!(status, Ok(OrderStatus::Ready)) {
            let why = refusal(&mut order).await.or(status.err().map(|error| error.to_string()));
            let why = why.unwrap_or_else(|| "the ACME server has given the order up".into());
            bail!("{why}; port 80 of that name must lead to a gateway");
        }
        let key = order.finalize().await?;
        Ok((order.poll_certificate(&POLLING).await?, key))
    }

    /// The cluster has one at each ACME server.
    async fn account(&self) -> Result<Account> {
        let _turn = self.signing_up.lock().await;
        let directory = &self.settings.directory;
        let name = format!("{}account-{}", acme::PREFIX, &Digest::of(directory.as_bytes()).hex()[..16]);
        if let Some(secret) = self.secrets.get_opt(&name).await? {
            let saved = secret.data.unwrap_or_default().remove(CREDENTIALS).unwrap_or_default();
            let credentials =
                serde_json::from_slice(&saved.0).with_context(|| format!("the Secret {name} is damaged"))?;
            return Ok(self.builder()?.from_credentials(credentials).await?);
        }
        let email = self.settings.email.as_ref().map(|email| format!("mailto:{email}"));
        let contact = Vec::from_iter(email.as_deref());
        let new =
            NewAccount { contact: &contact, terms_of_service_agreed: true, only_return_existing: false };
        let (account, credentials) = self.builder()?.create(&new, directory.clone(), None).await?;
        let secret =
            json!({"metadata": {"name": name}, "stringData": {CREDENTIALS: json!(credentials).to_string()}});
        self.secrets.create(&Default::default(), &serde_json::from_value(secret)?).await?;
        Ok(account)
    }

    fn builder(&self) -> Result<AccountBuilder> {
        Ok(self.settings.root.as_ref().map_or_else(Account::builder, Account::builder_with_root)?)
    }
}

/// Why a challenge has failed, in the ACME server's words.
async fn refusal(order: &mut Order) -> Option<String> {
    let mut authorizations = order.authorizations();
    let mut authorization = authorizations.next().await?.ok()?;
    let state = authorization.refresh().await.ok()?;
    state.challenges.iter().find_map(|challenge| challenge.error.as_ref()?.detail.clone())
}

fn validity(chain: &str) -> Result<(Timestamp, Timestamp)> {
    let unreadable = "the ACME server's answer is no certificate";
    let (_, pem) = x509_parser::pem::parse_x509_pem(chain.as_bytes()).context(unreadable)?;
    let leaf = pem.parse_x509().context(unreadable)?;
    let start = Timestamp::from_second(leaf.validity().not_before.timestamp())?;
    Ok((start, Timestamp::from_second(leaf.validity().not_after.timestamp())?))
}
