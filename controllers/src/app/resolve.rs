//! Works out the template that an App's Machines are to have: its own, with its Image named by digest, and with a
//! hash of its Secrets and ConfigMaps. So the App rolls when one of those changes.

use hearth_client::inputs::{self, Kind, Need};
use hearth_types::machine::MachineTemplate;
use hearth_types::{App, MachineSpec, Outcome, Volume, labels};
use kube::{Api, Client, ResourceExt, Result};

use crate::template;

pub struct Resolved {
    /// The App with that template. `None` if it has never had one that could run.
    pub app: Option<App>,
    /// Why that is the last template that could run, and not the one in its spec.
    pub held_back: Option<Outcome>,
}

pub fn names(app: &App, kind: Kind, name: &str) -> bool {
    Need::all(&app.spec.template.spec).any(|need| need.source.0 == kind && need.source.1 == name)
}

pub async fn resolve(client: &Client, app: &App) -> Result<Resolved> {
    let mut resolved = app.clone();
    Ok(match runnable(client, app, &app.spec.template).await? {
        Ok(template) => {
            resolved.spec.template = template;
            Resolved { app: Some(resolved), held_back: None }
        }
        // No Machine makes way for one that cannot start. Meanwhile the App still scales, and replaces what it loses.
        Err(outcome) => {
            let Some(last) = app.history().last().cloned() else {
                return Ok(Resolved { app: None, held_back: Some(outcome) });
            };
            // And it still follows its Secrets.
            resolved.spec.template = runnable(client, app, &last.template).await?.unwrap_or(last.template);
            resolved.spec.suspend_after_idle = last.suspend_after_idle;
            Resolved { app: Some(resolved), held_back: Some(outcome) }
        }
    })
}

async fn runnable(
    client: &Client,
    app: &App,
    template: &MachineTemplate,
) -> Result<Result<MachineTemplate, Outcome>> {
    let namespace = app.namespace().unwrap_or_default();
    let mut template = match template::pinned(client, &namespace, template, template::Build::Latest).await? {
        Ok(template) => template,
        waiting => return Ok(waiting),
    };
    for mount in &template.spec.volumes {
        let volume = Api::<Volume>::namespaced(client.clone(), &namespace).get_opt(&mount.name).await?;
        if let Err(outcome) = crate::volume::usable(&mount.name, volume.as_ref(), &template.spec) {
            return Ok(Err(outcome));
        }
    }
    // New credentials for a registry change nothing in a Machine that runs.
    let spec = MachineSpec { image_pull_secret: None, ..template.spec.clone() };
    Ok(inputs::fetch(client, &namespace, &spec).await?.map_err(|missing| missing.outcome).map(|inputs| {
        template.annotations.remove(labels::INPUTS);
        template
            .annotations
            .extend(inputs.fingerprint.map(|hash| (labels::INPUTS.into(), hash.hex()[..16].into())));
        template
    }))
}
