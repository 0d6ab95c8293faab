//! Works out the template that an App's Machines are to have: its own, with its Image named by digest, and with a
//! fingerprint of what it reads from Secrets and ConfigMaps. So the App rolls when one of those changes.

use hearth_client::inputs::{self, Fingerprints, Kind, Need};
use hearth_types::app::Revision;
use hearth_types::machine::MachineTemplate;
use hearth_types::{App, Digest, MachineSpec, Outcome, Volume, labels};
use kube::{Api, Client, ResourceExt, Result};

use crate::template;

/// An App with a template that can run.
pub struct Runnable {
    pub app: App,
    pub fingerprints: Option<Fingerprints>,
}

pub struct Resolved {
    /// `None` if it has never had a template that could run.
    pub runnable: Option<Runnable>,
    /// Why that is the last template that could run, and not the one in its spec.
    pub held_back: Option<Outcome>,
}

/// The fingerprints that the data which an App reads has had. A Secret that is made again gives the same data another.
#[derive(Default)]
pub struct SameInputs {
    data: Option<Digest>,
    fingerprints: Vec<String>,
}

impl SameInputs {
    pub fn with(&mut self, latest: Option<&Fingerprints>) -> Vec<String> {
        let Some(latest) = latest else { return Vec::new() };
        if self.data.as_ref() != Some(&latest.unsalted) {
            *self = Self { data: Some(latest.unsalted.clone()), fingerprints: Vec::new() };
        }
        if !self.fingerprints.contains(&short(&latest.read)) {
            self.fingerprints.push(short(&latest.read));
        }
        // The first release recorded this one.
        self.fingerprints.iter().cloned().chain([short(&latest.whole)]).collect()
    }
}

fn short(fingerprint: &Digest) -> String {
    fingerprint.hex()[..16].into()
}

pub fn names(app: &App, kind: Kind, name: &str) -> bool {
    let is_named_in = |template: &MachineTemplate| {
        Need::all(&template.spec).any(|need| need.source.0 == kind && need.source.1 == name)
    };
    // While it is held back, it runs the last template in its history.
    is_named_in(&app.spec.template) || app.history().last().is_some_and(|last| is_named_in(&last.template))
}

pub async fn resolve(client: &Client, app: &App) -> Result<Resolved> {
    let outcome = match runnable(client, app.clone()).await? {
        Ok(runnable) => return Ok(Resolved { runnable: Some(runnable), held_back: None }),
        Err(outcome) => outcome,
    };
    // No Machine makes way for one that cannot start. Meanwhile the App still scales, and replaces what it loses.
    let Some(last) = app.history().last() else {
        return Ok(Resolved { runnable: None, held_back: Some(outcome) });
    };
    // And it still follows its Secrets.
    let as_it_was = at_revision(app, last);
    let runnable =
        runnable(client, as_it_was.clone()).await?.unwrap_or(Runnable { app: as_it_was, fingerprints: None });
    Ok(Resolved { runnable: Some(runnable), held_back: Some(outcome) })
}

pub fn at_revision(app: &App, revision: &Revision) -> App {
    let mut app = app.clone();
    app.spec.template = revision.template.clone();
    app.spec.suspend_after_idle = revision.suspend_after_idle.clone();
    app
}

pub async fn runnable(client: &Client, mut app: App) -> Result<Result<Runnable, Outcome>> {
    let namespace = app.namespace().unwrap_or_default();
    let mut template =
        match template::pinned(client, &namespace, &app.spec.template, template::Build::Latest).await? {
            Ok(template) => template,
            Err(outcome) => return Ok(Err(outcome)),
        };
    for mount in &template.spec.volumes {
        let volume = Api::<Volume>::namespaced(client.clone(), &namespace).get_opt(&mount.name).await?;
        if let Err(outcome) = crate::volume::usable(&mount.name, volume.as_ref(), &template.spec) {
            return Ok(Err(outcome));
        }
    }
    // New credentials for a registry change nothing in a Machine that runs.
    let spec = MachineSpec { image_pull_secret: None, ..template.spec.clone() };
    let fingerprints = match inputs::fetch(client, &namespace, &spec).await? {
        Ok(inputs) => inputs.fingerprints,
        Err(missing) => return Ok(Err(missing.outcome)),
    };
    template.annotations.remove(labels::INPUTS);
    if let Some(fingerprints) = &fingerprints {
        template.annotations.insert(labels::INPUTS.into(), short(&fingerprints.read));
    }
    app.spec.template = template;
    Ok(Ok(Runnable { app, fingerprints }))
}
