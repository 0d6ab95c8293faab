//! The commands that work inside a Machine, and that suspend, save and copy one.

mod cp;
mod exec;
mod forward;
mod inspect;
mod lifecycle;
mod mcp;
mod one_off;
mod run;
pub mod session;
mod target;
mod template;
pub mod terminal;

use anyhow::Result;
use hearth_client::guest::Guest;
use hearth_types::machine::Isolation;
use hearth_types::name;

pub use self::cp::Cp;
pub use self::exec::{Attach, Exec};
pub use self::forward::PortForward;
pub use self::inspect::Ps;
pub use self::lifecycle::{Fork, Resize, Save};
pub use self::mcp::Mcp;
pub use self::run::Run;
use self::target::{Target, target};
use crate::objects::{Cluster, Connection};

// A Machine, as an argument.
#[derive(clap::Args)]
pub struct Named {
    /// The Machine, or an App
    #[arg(value_parser = target)]
    name: Target,
    #[command(flatten)]
    connection: Connection,
}

impl Named {
    async fn open(&self) -> Result<(Cluster, Guest)> {
        let cluster = self.connection.open().await?;
        let guest = cluster.hearth.guest(&cluster.namespace, &self.name.machine(&cluster).await?);
        Ok((cluster, guest))
    }
}

/// Also as `get -o name` prints it.
fn machine_name(text: &str) -> Result<String, &'static str> {
    let name = ["machine/", "machines/", "machine.hearth.dev/"]
        .iter()
        .find_map(|kind| text.strip_prefix(kind))
        .unwrap_or(text);
    name::dns_label(name).map(|()| name.into())
}

/// The exit code that a shell would give for this failure, if it would have one of its own.
pub fn exit_code_of(error: &anyhow::Error) -> Option<u8> {
    if let Some(hearth_client::Error::Refused { refusal, .. }) = error.downcast_ref() {
        return refusal.exit_code.and_then(|code| code.try_into().ok());
    }
    error.downcast_ref::<crate::output::Coded>().filter(|coded| coded.0 == "interrupted").map(|_| 130)
}

pub fn isolation(text: &str) -> Result<Isolation, &'static str> {
    let known = [Isolation::Container, Isolation::MicroVM];
    known
        .into_iter()
        .find(|known| format!("{known:?}").eq_ignore_ascii_case(text))
        .ok_or("must be Container or MicroVM")
}
