//! The flags of a gateway that faces the public, and those with which servers get its certificates.

use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use hearth_controllers::AcmeSettings;
use hearth_edge::gateway::Options;
use ipnet::IpNet;

const LETS_ENCRYPT: &str = "https://acme-v02.api.letsencrypt.org/directory";

#[derive(clap::Args)]
pub struct FrontDoor {
    /// Proxies in front of the gateway, whose X-Forwarded-For and X-Forwarded-Proto it believes
    #[arg(long, env = "HEARTH_TRUSTED_PROXY", value_name = "CIDR,..", value_delimiter = ',', value_parser = range)]
    trusted_proxy: Vec<IpNet>,
    /// Write a line of JSON to this file for each request to the gateway [default: none]
    #[arg(long, env = "HEARTH_ACCESS_LOG", value_name = "FILE")]
    access_log: Option<PathBuf>,
}

fn range(text: &str) -> Result<IpNet, &'static str> {
    let one_address = || text.parse::<IpAddr>().ok().map(IpNet::from);
    text.parse().ok().or_else(one_address).ok_or("must be an address, or a range such as 10.0.0.0/8")
}

impl FrontDoor {
    pub fn options(&self) -> Result<Options> {
        // The edge has another working folder, and nobody reads its errors.
        let access_log = self.access_log.as_ref().map(std::path::absolute).transpose()?;
        if let Some(path) = &access_log {
            hearth_disk::lines::open(path)
                .with_context(|| format!("cannot write the access log {}", path.display()))?;
        }
        Ok(Options { trusted_proxies: self.trusted_proxy.clone(), access_log })
    }
}

#[derive(clap::Args)]
pub struct Acme {
    /// Get certificates for Apps and Ingresses from this ACME server, and agree to its terms. With no URL it is Let's Encrypt
    #[arg(long, env = "HEARTH_ACME", value_name = "URL", num_args = 0..=1, default_missing_value = LETS_ENCRYPT, requires = "gateway_tls", value_parser = directory)]
    acme: Option<String>,
    /// The address at which the ACME server can write to you
    #[arg(long, env = "HEARTH_ACME_EMAIL", value_name = "ADDRESS", requires = "acme")]
    acme_email: Option<String>,
    /// The certificate, in PEM, by which a private ACME server is recognised [default: this computer's roots]
    #[arg(long, env = "HEARTH_ACME_ROOT", value_name = "FILE", requires = "acme")]
    acme_root: Option<PathBuf>,
}

fn directory(text: &str) -> Result<String, &'static str> {
    let is_https = text.parse::<http::Uri>().is_ok_and(|url| url.scheme_str() == Some("https"));
    is_https.then(|| text.into()).ok_or("must be the https URL of an ACME server's directory")
}

impl Acme {
    pub fn settings(&self) -> Result<Option<AcmeSettings>> {
        let Some(directory) = self.acme.clone() else { return Ok(None) };
        let find =
            |path: &PathBuf| path.canonicalize().with_context(|| format!("cannot read {}", path.display()));
        let root = self.acme_root.as_ref().map(find).transpose()?;
        Ok(Some(AcmeSettings { directory, email: self.acme_email.clone(), root }))
    }
}
