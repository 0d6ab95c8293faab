//! `hearth ports` and `ps`.

use anyhow::Result;
use serde_json::{Value, json};

use super::Named;
use crate::output::{say, table};

impl Named {
    pub async fn ports(self) -> Result<Value> {
        let ports = self.open().await?.1.listening_ports().await?;
        ports.iter().try_for_each(say)?;
        Ok(json!({"ports": ports}))
    }
}

#[derive(clap::Args)]
pub struct Ps {
    #[command(flatten)]
    machine: Named,
    /// Kill this process, and list none. It works also where no command can start
    #[arg(long, value_name = "PID")]
    kill: Option<i32>,
}

impl Ps {
    pub async fn run(self) -> Result<Value> {
        let (_, guest) = self.machine.open().await?;
        if let Some(pid) = self.kill {
            guest.signal_process(pid, "KILL").await?;
            return Ok(json!({"killed": pid}));
        }
        let processes = guest.processes().await?;
        let rows = processes.iter().map(|process| {
            let memory = format!("{}Mi", process.resident_bytes.div_ceil(1 << 20));
            vec![process.pid.to_string(), process.parent.to_string(), memory, process.name.clone()]
        });
        table(std::iter::once(["PID", "PARENT", "MEMORY", "NAME"].map(String::from).into()).chain(rows))?;
        Ok(json!({"processes": processes}))
    }
}
