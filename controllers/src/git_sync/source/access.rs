//! How git reaches one remote: where it may connect, and with what credentials.
//!
//! The host is looked up once, judged, and then given to git as an address, so its name cannot come to mean another.
//! Secrets stay in this process's memory, where git and ssh open them through `/proc`.

use std::collections::BTreeMap;
use std::fs::{File, Permissions};
use std::io::Write;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hearth_client::write::explain;
use hearth_types::git_sync::{Protocol, Remote};
use hearth_types::machine::METADATA_RANGES;
use hearth_types::{GitSync, text};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use rustix::fs::{MemfdFlags, memfd_create};
use tokio::process::Command;
use tokio::sync::OnceCell;

use super::program;
use super::relay::Relay;
use crate::git_sync::{Settings, Shared};

const PROXY_VARIABLES: [&str; 6] =
    ["http_proxy", "https_proxy", "HTTPS_PROXY", "all_proxy", "no_proxy", "NO_PROXY"];
/// Where one cloud serves its metadata over IPv6.
const METADATA: Ipv6Addr = Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254);
/// The first git that has `http.curloptResolve`.
const PINNING_GIT: [u32; 2] = [2, 37];
const LOCAL_ADVICE: &str = "is on the server's own computer, which needs its flag --local-git";

#[derive(Default)]
pub struct Access {
    /// Git's settings, as keys and values.
    pub config: Vec<(String, String)>,
    pub variables: Vec<(&'static str, String)>,
    secrets: Vec<File>,
    relay: Option<Relay>,
}

type Keys = BTreeMap<String, Vec<u8>>;

impl Access {
    pub async fn prepare(shared: &Shared, sync: &GitSync) -> Result<Self> {
        let mut access = Self::default();
        let Remote::Server { protocol, host, port } =
            sync.spec.url.parse().map_err(|rule| anyhow!("it {rule}"))?
        else {
            ensure!(shared.settings.allows_local, "it {LOCAL_ADVICE}");
            access.variables.push(("GIT_ALLOW_PROTOCOL", "file".into()));
            return Ok(access);
        };
        let keys = read_secret(shared, sync).await?;
        let proxies = Vec::from_iter(
            PROXY_VARIABLES.into_iter().filter_map(|name| Some((name, std::env::var(name).ok()?))),
        );
        let mut addresses = match tokio::net::lookup_host((&*host, port)).await {
            Ok(found) => Vec::from_iter(found.map(|found| found.ip().to_canonical())),
            // Only the proxy may know the name.
            Err(_) if protocol != Protocol::Ssh && !proxies.is_empty() => {
                vec![Ipv6Addr::from_bits(u128::MAX).into()]
            }
            Err(error) => bail!("cannot find the host {host}: {error}"),
        };
        addresses.iter().try_for_each(|address| judge(*address, &shared.settings))?;
        addresses.sort_by_key(IpAddr::is_ipv6);
        match protocol {
            Protocol::Ssh => access.for_ssh(
                &host,
                (*addresses.first().context("it has no address")?, port).into(),
                &keys,
            )?,
            Protocol::Http | Protocol::Https => {
                // A proxy of the operator's looks the host up itself.
                if host.parse::<IpAddr>().is_err() && !has_proxy(protocol, &proxies) && !git_can_pin().await?
                {
                    let relay =
                        Relay::to(addresses.iter().map(|address| (*address, port).into()).collect()).await?;
                    access.set("http.proxy", &relay.url);
                    access.relay = Some(relay);
                } else {
                    access.variables.extend(proxies);
                }
                access.for_http(&host, port, &addresses, &keys)?;
                access.variables.push((
                    "GIT_ALLOW_PROTOCOL",
                    if protocol == Protocol::Http { "http" } else { "https" }.into(),
                ));
            }
        }
        Ok(access)
    }

    fn for_http(&mut self, host: &str, port: u16, addresses: &[IpAddr], keys: &Keys) -> Result<()> {
        let shown =
            |address: &IpAddr| if address.is_ipv6() { format!("[{address}]") } else { address.to_string() };
        if host.parse::<IpAddr>().is_err() {
            self.set(
                "http.curloptResolve",
                format!("{host}:{port}:{}", Vec::from_iter(addresses.iter().map(shown)).join(",")),
            );
        }
        // That also keeps the credentials from any other server.
        self.set("http.followRedirects", "false");
        self.set("http.lowSpeedLimit", "1");
        self.set("http.lowSpeedTime", "30");
        if let Some(authority) = keys.get("ca.crt") {
            let path = self.hold(authority)?;
            self.set("http.sslCAInfo", path);
        }
        if let Some(password) = keys.get("password") {
            // `kubectl create secret --from-file` keeps the end of the line.
            let [user, password] = [keys.get("username").map_or(&b"git"[..], |user| user), password]
                .map(|value| text::decode(value).text.trim_end_matches(['\r', '\n']).to_owned());
            ensure!(
                !user.contains('\n') && !password.contains('\n'),
                "the Secret's username and password must be one line each"
            );
            let path = self.hold(format!("username={user}\npassword={password}\n").as_bytes())?;
            self.set("credential.helper", format!("!cat {path} #"));
        }
        Ok(())
    }

    fn for_ssh(&mut self, host: &str, address: SocketAddr, keys: &Keys) -> Result<()> {
        let [key, known_hosts] = ["ssh-privatekey", "known_hosts"].map(|name| {
            let value =
                keys.get(name).with_context(|| format!("SSH needs a secretRef whose Secret has `{name}`"))?;
            // ssh refuses a key that has Windows' line ends, or none after its last line.
            let lines = text::decode(value).text.replace('\r', "") + "\n";
            self.hold(lines.as_bytes())
        });
        let alias = if address.port() == 22 { host.into() } else { format!("[{host}]:{}", address.port()) };
        let options = [
            format!("HostName={}", address.ip()),
            format!("HostKeyAlias={alias}"),
            format!("IdentityFile={}", key?),
            format!("UserKnownHostsFile={}", known_hosts?),
        ];
        let fixed = "GlobalKnownHostsFile=/dev/null StrictHostKeyChecking=yes UpdateHostKeys=no IdentitiesOnly=yes \
            BatchMode=yes ConnectTimeout=20 ServerAliveInterval=10";
        // A `Remote` has nothing that the shell would act on between these quotes.
        let options = options
            .iter()
            .map(String::as_str)
            .chain(fixed.split(' '))
            .map(|option| format!(" -o '{option}'"));
        self.set("core.sshCommand", format!("ssh -F /dev/null{}", String::from_iter(options)));
        self.variables.push(("GIT_ALLOW_PROTOCOL", "ssh".into()));
        Ok(())
    }

    fn set(&mut self, key: &str, value: impl Into<String>) {
        self.config.push((key.into(), value.into()));
    }

    /// A path at which our children can read `bytes`, until this is dropped.
    fn hold(&mut self, bytes: &[u8]) -> Result<String> {
        let mut file = File::from(memfd_create("git-secret", MemfdFlags::CLOEXEC)?);
        file.set_permissions(Permissions::from_mode(0o600))?;
        file.write_all(bytes)?;
        let path = format!("/proc/{}/fd/{}", std::fs::read_link("/proc/self")?.display(), file.as_raw_fd());
        self.secrets.push(file);
        Ok(path)
    }
}

fn has_proxy(protocol: Protocol, variables: &[(&str, String)]) -> bool {
    let own = if protocol == Protocol::Http { "http_proxy" } else { "https_proxy" };
    variables
        .iter()
        .any(|(name, value)| !value.is_empty() && (name.eq_ignore_ascii_case(own) || *name == "all_proxy"))
}

async fn git_can_pin() -> Result<bool> {
    static CAN_PIN: OnceCell<bool> = OnceCell::const_new();
    let ask = async || {
        let printed = program::run(Command::new("git").arg("version"), b"").await?;
        let printed = String::from_utf8_lossy(&printed);
        let numbers = printed
            .trim_start_matches("git version ")
            .split('.')
            .map_while(|number| number.parse::<u32>().ok());
        anyhow::Ok(numbers.ge(PINNING_GIT))
    };
    CAN_PIN.get_or_try_init(ask).await.copied()
}

async fn read_secret(shared: &Shared, sync: &GitSync) -> Result<Keys> {
    let Some(named) = &sync.spec.secret_ref else { return Ok(Keys::new()) };
    let found = shared.client.api::<Secret>(&sync.namespace().unwrap_or_default()).get_opt(&named.name).await;
    let secret = found
        .map_err(|error| anyhow!(explain(&error)))?
        .with_context(|| format!("the Secret {} does not exist", named.name))?;
    Ok(secret.data.into_iter().flatten().map(|(key, value)| (key, value.0)).collect())
}

pub fn judge(address: IpAddr, settings: &Settings) -> Result<()> {
    let (is_link_local, is_machine) = match address {
        IpAddr::V4(address) => (
            METADATA_RANGES.iter().any(|range| range.contains(&address)),
            settings.cluster_ranges.iter().any(|range| range.contains(&address)),
        ),
        IpAddr::V6(address) => (address.is_unicast_link_local() || address == METADATA, false),
    };
    ensure!(
        !is_link_local,
        "{address} is a link-local address or that of a metadata service, which is never fetched from"
    );
    ensure!(!is_machine, "{address} is the address of a Machine; use the URL of its App");
    ensure!(
        settings.allows_local || !(address.is_loopback() || address.is_unspecified()),
        "{address} {LOCAL_ADVICE}"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_server_is_no_way_to_what_machines_cannot_reach() {
        let passes = |allows_local, address: &str| {
            let settings = Settings {
                memory: Default::default(),
                allows_local,
                cluster_ranges: vec!["10.214.0.0/15".parse().unwrap()],
                scratch: "".into(),
            };
            judge(address.parse().unwrap(), &settings).is_ok()
        };
        for (address, with_flag, without) in [
            ("192.0.2.1", true, true),
            ("10.0.0.1", true, true),
            ("127.0.0.2", true, false),
            ("0.0.0.0", true, false),
            ("::1", true, false),
            ("10.215.0.9", false, false),
            ("169.254.1.1", false, false),
            ("fe80::1", false, false),
        ] {
            assert_eq!([passes(true, address), passes(false, address)], [with_flag, without], "{address}");
        }
    }
}
