//! `hearth doctor`.

use anyhow::Result;
use hearth_agent::doctor::{self, Check, Verdict};
use serde_json::json;

use super::DataFolder;
use super::data::agent_folder;
use super::vmm::Vmm;
use crate::output::{Done, spinner, table};

#[derive(clap::Args)]
pub struct Doctor {
    #[command(flatten)]
    data: DataFolder,
    #[command(flatten)]
    vmm: Vmm,
}

impl Doctor {
    /// Flags that are not given are as `hearth up` last had them in this data folder.
    pub async fn run(self) -> Result<Done> {
        let folder = std::path::absolute(self.data.path())?;
        let options = self.vmm.options(hearth_agent::last_vmm_options(&agent_folder(&folder)))?;
        let mut checks = doctor::examine(&folder);
        if rustix::process::geteuid().is_root() {
            checks.push(doctor::user_namespaces(&folder).await);
            checks.push(doctor::firewall().await);
        }
        let spinner = spinner("Trying out microVMs");
        checks.push(doctor::microvms(&folder, &options).await);
        drop(spinner);
        let rows = |check: &Check| {
            let verdict = match check.verdict {
                Verdict::Ok => "ok",
                Verdict::Warning => "note",
                Verdict::Failed => "FAILED",
            };
            let fix = (!check.fix.is_empty())
                .then(|| vec![String::new(), String::new(), format!("to mend it: {}", check.fix)]);
            std::iter::once(vec![verdict.into(), check.name.into(), check.detail.clone()]).chain(fix)
        };
        table(checks.iter().flat_map(rows))?;
        let can_run = !checks.iter().any(Check::is_fatal);
        Ok(Done {
            data: json!({"can_run": can_run, "checks": checks}),
            exit_code: if can_run { 0 } else { crate::FAILED },
        })
    }
}
