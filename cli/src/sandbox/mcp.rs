//! `hearth mcp`.

use std::net::SocketAddr;

use anyhow::Result;
use hearth_mcp::{PATH, Sandboxes};
use serde_json::{Value, json};

use super::template::Template;
use crate::listen::bind;
use crate::objects::Connection;
use crate::output::{self, event, say, usage};
use crate::signals::StopSignals;

const TOKEN_VARIABLE: &str = "HEARTH_MCP_TOKEN";
const SHORTEST_TOKEN: usize = 16;

#[derive(clap::Args)]
pub struct Mcp {
    /// Serve HTTP here, in place of standard input and output. Clients must show $HEARTH_MCP_TOKEN, or else the token that it prints
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    template: Template,
    #[command(flatten)]
    connection: Connection,
}

impl Mcp {
    pub async fn run(self) -> Result<Value> {
        if self.listen.is_none() && output::is_json() {
            return Err(usage("--json needs --listen, since standard output is the client's"));
        }
        let mut stop = StopSignals::listen()?;
        let cluster = self.connection.open().await?;
        let sandboxes = Sandboxes {
            client: cluster.hearth,
            namespace: cluster.namespace,
            template: self.template.spec(),
        };
        let serving = async {
            match self.listen {
                Some(address) => serve_http(sandboxes, address).await,
                None => hearth_mcp::serve_stdio(sandboxes).await,
            }
        };
        tokio::select! {
            ended = serving => ended?,
            () = stop.next() => {}
        }
        Ok(json!({}))
    }
}

async fn serve_http(sandboxes: Sandboxes, address: SocketAddr) -> Result<()> {
    let given = std::env::var(TOKEN_VARIABLE).ok();
    if given.as_ref().is_some_and(|token| token.len() < SHORTEST_TOKEN) {
        return Err(usage(format_args!("{TOKEN_VARIABLE} must have at least {SHORTEST_TOKEN} characters")));
    }
    let listener = bind(address, "the MCP server", "--listen").await?;
    let url = format!("http://{}{PATH}", listener.local_addr()?);
    let made = given.is_none().then(|| uuid::Uuid::new_v4().simple().to_string());
    let shown = made.clone().unwrap_or_else(|| format!("${TOKEN_VARIABLE}"));
    say(format_args!("The MCP server is at {url}, for clients that send `Authorization: Bearer {shown}`."))?;
    event("ready", json!({"url": url, "token": made}))?;
    hearth_mcp::serve_http(sandboxes, listener, &given.or(made).unwrap_or_default()).await
}
