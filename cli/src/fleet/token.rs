//! `hearth token create`.

use std::time::Duration;

use anyhow::Result;
use hearth_types::fleet::{Role, TokenRequest};
use serde_json::{Value, json};

use crate::flags::length;
use crate::objects::Connection;
use crate::output::{remark, say};

#[derive(clap::Args)]
pub struct Token {
    action: Action,
    /// Let a gateway in, and not a node
    #[arg(long)]
    gateway: bool,
    /// For how long any number of hosts can join with it
    #[arg(long = "for", value_name = "DURATION", default_value = "1h", value_parser = length)]
    lifetime: Duration,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Action {
    /// Print the line with which a host joins
    Create,
}

#[derive(serde::Deserialize)]
struct Issued {
    token: String,
    servers: Vec<String>,
}

impl Token {
    pub async fn run(self) -> Result<Value> {
        let Action::Create = self.action;
        let role = if self.gateway { Role::Gateway } else { Role::Node };
        let request = TokenRequest { role, seconds: self.lifetime.as_secs().try_into().unwrap_or(u32::MAX) };
        let Issued { token, servers } =
            super::post(&self.connection.open().await?.client, "/join-token", &request).await?;
        if servers.iter().all(|url| url.starts_with("https://127.")) {
            remark("No other computer can reach this server. Start it with `--listen 0.0.0.0:7443`.");
        }
        let command = format!("hearth {} --join {} --token {token}", role.name(), servers.join(","));
        say(&command)?;
        Ok(json!({"command": command, "token": token, "servers": servers}))
    }
}
