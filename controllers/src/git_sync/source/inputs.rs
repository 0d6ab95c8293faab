//! The Secrets that decide, beside the commit, which objects a GitSync has. They are read with its ServiceAccount's rights.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};
use hearth_client::write::explain;
use hearth_types::GitSync;
use hearth_types::image::SecretRef;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt};

use super::sops::Keys;
use crate::git_sync::Shared;
use crate::git_sync::account::Account;

#[derive(Default)]
pub struct Inputs {
    pub keys: Keys,
    /// For a compose file.
    pub variables: BTreeMap<String, String>,
    /// It changes when one of the Secrets does.
    pub version: String,
}

impl Inputs {
    pub async fn of(shared: &Shared, sync: &GitSync) -> Result<Self> {
        let mut inputs = Self::default();
        if let Some(decryption) = &sync.spec.decryption {
            let name = &decryption.secret_ref.name;
            for (key, file) in inputs.read(shared, sync, &decryption.secret_ref).await? {
                for line in file.lines().map(str::trim).filter(|line| line.starts_with("AGE-SECRET-KEY-1")) {
                    inputs.keys.0.push(
                        line.parse()
                            .map_err(|_| anyhow!("the age key in {key} of the Secret {name} is damaged"))?,
                    );
                }
            }
            ensure!(
                !inputs.keys.0.is_empty(),
                "the Secret {name} has no line that starts with AGE-SECRET-KEY-1"
            );
        }
        if let Some(secret) = sync.spec.compose.as_ref().and_then(|compose| compose.secret_ref.as_ref()) {
            inputs.variables = inputs.read(shared, sync, secret).await?;
        }
        Ok(inputs)
    }

    async fn read(
        &mut self,
        shared: &Shared,
        sync: &GitSync,
        SecretRef { name }: &SecretRef,
    ) -> Result<BTreeMap<String, String>> {
        let account =
            Account::of(sync, &shared.client).await.map_err(|trouble| anyhow!(trouble.outcome.message))?;
        let api = Api::<Secret>::namespaced(account.0, &sync.namespace().unwrap_or_default());
        let found = api.get_opt(name).await.map_err(|error| anyhow!(explain(&error)))?;
        let secret = found.with_context(|| format!("the Secret {name} does not exist"))?;
        self.version += &format!(" {}", secret.resource_version().unwrap_or_default());
        let values = secret.data.into_iter().flatten();
        Ok(values.map(|(key, value)| (key, hearth_types::text::decode(&value.0).text.into_owned())).collect())
    }
}
