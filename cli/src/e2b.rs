//! `hearth e2b env`.

use anyhow::{Context, Result};
use hearth_e2b::PATH_PREFIX;
use hearth_types::machine::Isolation;
use hearth_types::sandbox_options::SandboxOptions;
use hearth_types::site::API_LABEL;
use hearth_types::{GROUP, Site, name};
use http::{Method, Request, header};
use serde_json::{Value, json};

use crate::objects::{Cluster, Connection};
use crate::output::{remark, say};

/// That of the ServiceAccount, its Role and its RoleBinding.
const ACCOUNT: &str = "e2b";
const RBAC: &str = "rbac.authorization.k8s.io";

#[derive(clap::Subcommand)]
pub enum E2b {
    /// Make an API key for the namespace, and print the variables that lead E2B's SDKs here, for `eval`
    Env(Env),
}

#[derive(clap::Args)]
pub struct Env {
    /// Make the key for this ServiceAccount, whose roles you have bound [default: `e2b`, which is made with the rights that it needs]
    #[arg(long, value_name = "NAME", value_parser = |text: &str| name::dns_subdomain(text).map(|()| text.to_owned()))]
    service_account: Option<String>,
    /// How long the key works. Deleting its ServiceAccount ends it sooner
    #[arg(long = "for", value_name = "DURATION", default_value = "8760h", value_parser = crate::flags::length)]
    lifetime: std::time::Duration,
    /// The gateway's URL, where clients cannot use the one that Hearth knows
    #[arg(long, value_name = "URL")]
    url: Option<http::Uri>,
    #[command(flatten)]
    connection: Connection,
}

impl E2b {
    pub async fn run(self) -> Result<Value> {
        let Self::Env(env) = self;
        let cluster = env.connection.open().await?;
        let options = cluster.hearth.sandbox_options(&cluster.namespace).await?;
        if env.service_account.is_none() {
            let made = make_account(&cluster).await;
            made.context(
                "cannot make the ServiceAccount e2b; an admin can, or name another with --service-account",
            )?;
        }
        let account = env.service_account.as_deref().unwrap_or(ACCOUNT);
        let path = format!("/api/v1/namespaces/{}/serviceaccounts/{account}/token", cluster.namespace);
        let request = json!({
            "apiVersion": "authentication.k8s.io/v1",
            "kind": "TokenRequest",
            "spec": {"expirationSeconds": env.lifetime.as_secs()},
        });
        let status = &post(&cluster, &path, &request).await?["status"];
        let key = hearth_e2b::key::of_token(status["token"].as_str().context("the server gave no token")?);

        let mut variables = addresses(&options, env.url.as_ref());
        variables.push(("E2B_API_KEY", Some(key)));
        for (name, value) in &variables {
            match value {
                Some(value) => say(format_args!("export {name}={}", shlex::try_quote(value)?))?,
                None => say(format_args!("unset {name}"))?,
            }
        }
        let expires = status["expirationTimestamp"].as_str().unwrap_or_default();
        remark(format_args!("hearth: the key is for the namespace {}, until {expires}", cluster.namespace));
        remark(format_args!("hearth: {}", isolation_note(&options)));
        let variables =
            Value::from_iter(variables.into_iter().filter_map(|(name, value)| Some((name, value?))));
        Ok(json!({"variables": variables, "isolation": options.isolation, "expires": expires}))
    }
}

/// Those without a value would override the others, if they were left over from another cluster.
fn addresses(options: &SandboxOptions, given: Option<&http::Uri>) -> Vec<(&'static str, Option<String>)> {
    let Site { domain, port, tls_port, .. } = &options.site;
    let with_port =
        |port: u16, usual: u16| if port == usual { domain.clone() } else { format!("{domain}:{port}") };
    let by_domain = tls_port.filter(|_| options.has_tls && given.is_none()).map(|port| with_port(port, 443));
    let gateway = match given {
        Some(url) => url.to_string().trim_end_matches('/').to_owned(),
        None if domain == "localhost" => format!("http://{}", with_port(*port, 80)),
        // Only the names beneath a domain need lead to the gateway.
        None => format!("http://{API_LABEL}.{}", with_port(*port, 80)),
    };
    let gateway = by_domain.is_none().then_some(gateway);
    let api = gateway.as_ref().map(|gateway| format!("{gateway}{PATH_PREFIX}"));
    vec![
        ("E2B_DOMAIN", by_domain),
        ("E2B_API_URL", api.clone()),
        ("E2B_VOLUME_API_URL", api),
        ("E2B_SANDBOX_URL", gateway),
    ]
}

fn isolation_note(options: &SandboxOptions) -> &'static str {
    match (options.has_host_image, options.isolation) {
        (true, Isolation::MicroVM) => {
            "until you build the template `base`, sandboxes are containers on the host's own programs; templates run in microVMs"
        }
        (true, Isolation::Container) => {
            "sandboxes are containers, which share the host's kernel; until you build the template `base`, they have its programs too"
        }
        (false, Isolation::MicroVM) => "sandboxes are microVMs",
        (false, Isolation::Container) => "sandboxes are containers, which share the host's kernel",
    }
}

async fn post(cluster: &Cluster, path: &str, body: &Value) -> kube::Result<Value> {
    let request =
        Request::builder().method(Method::POST).uri(path).header(header::CONTENT_TYPE, "application/json");
    cluster.client.request(request.body(body.to_string().into_bytes()).map_err(kube::Error::HttpError)?).await
}

/// What exists is left as it is, since an admin may have narrowed it.
async fn make_account(cluster: &Cluster) -> kube::Result<()> {
    let all = ["get", "list", "watch", "create", "update", "patch", "delete"];
    let rules = json!([
        {"apiGroups": [GROUP], "resources": ["machines", "snapshots", "images", "volumes"], "verbs": all},
        {"apiGroups": [GROUP], "resources": ["machines/exec", "machines/wake", "machines/portforward"], "verbs": ["create"]},
        {"apiGroups": [GROUP], "resources": ["machines/preview", "machines/log"], "verbs": ["get"]},
        {"apiGroups": [GROUP], "resources": ["machines/files"], "verbs": ["get", "update", "delete"]},
        {"apiGroups": [GROUP], "resources": ["images/blobs"], "verbs": ["get", "update"]},
        {"apiGroups": [""], "resources": ["secrets", "configmaps"], "verbs": all},
    ]);
    let binding = json!({
        "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": ACCOUNT},
        "subjects": [{"kind": "ServiceAccount", "name": ACCOUNT, "namespace": cluster.namespace}],
    });
    let rbac = format!("{RBAC}/v1");
    for (root, version, kind, mut object) in [
        ("apis", rbac.as_str(), "Role", json!({"rules": rules})),
        ("apis", rbac.as_str(), "RoleBinding", binding),
        ("api", "v1", "ServiceAccount", json!({})),
    ] {
        object["apiVersion"] = version.into();
        object["kind"] = kind.into();
        object["metadata"] = json!({"name": ACCOUNT});
        let path = format!("/{root}/{version}/namespaces/{}/{}s", cluster.namespace, kind.to_lowercase());
        match post(cluster, &path, &object).await {
            Err(error) if hearth_client::write::is_conflict(&error) => {}
            // Whoever may not write roles can still get a key for the account that an admin has made.
            Err(error) => {
                let account = format!("/api/v1/namespaces/{}/serviceaccounts/{ACCOUNT}", cluster.namespace);
                return cluster.get(&account, "application/json").await.map(drop).or(Err(error));
            }
            Ok(_) => {}
        }
    }
    Ok(())
}
