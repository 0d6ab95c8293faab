//! Works out the template that an App's Machines are to have: its own, with its Image named by digest.

use hearth_types::image::ImageRef;
use hearth_types::{App, Image, Outcome};
use kube::{Api, Client, ResourceExt, Result};

pub struct Resolved {
    /// The App with that template. `None` if it has never had one that could run.
    pub app: Option<App>,
    /// Why that is the last template that could run, and not the one in its spec.
    pub held_back: Option<Outcome>,
}

pub fn followed_image(app: &App) -> Option<&str> {
    ImageRef::followed(app.spec.template.spec.image_ref.as_deref())
}

pub async fn resolve(client: &Client, app: &App) -> Result<Resolved> {
    let mut resolved = app.clone();
    let Some(name) = followed_image(app) else {
        return Ok(Resolved { app: Some(resolved), held_back: None });
    };
    let image =
        Api::<Image>::namespaced(client.clone(), &app.namespace().unwrap_or_default()).get_opt(name).await?;
    Ok(match ImageRef::latest(name, image.as_ref()) {
        Ok(pinned) => {
            resolved.spec.template.spec.image_ref = Some(pinned.to_string());
            Resolved { app: Some(resolved), held_back: None }
        }
        // A new template may fit only the new build. Meanwhile the App still scales, and replaces what it loses.
        Err(outcome) => {
            let last = app.history().last().cloned().map(|last| {
                (resolved.spec.template, resolved.spec.suspend_after_idle) =
                    (last.template, last.suspend_after_idle);
                resolved
            });
            Resolved { app: last, held_back: Some(outcome) }
        }
    })
}
