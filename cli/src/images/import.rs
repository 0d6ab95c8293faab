//! `hearth image import`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use hearth_types::{Image, ImageSpec};
use serde_json::{Value, json};

use super::{archive, build, save};
use crate::objects::Connection;
use crate::output::{self, remark, say};

pub struct Import {
    pub file: PathBuf,
    pub name: String,
    pub tag: Option<String>,
    pub start: Option<String>,
    pub connection: Connection,
}

impl Import {
    pub async fn run(self) -> Result<Value> {
        let cluster = self.connection.open().await?;
        let spinner = output::spinner(format_args!("Checking {}", self.file.display()));
        let opened = archive::open(&self.file, self.tag.as_deref());
        let (bundle, contents) = opened.with_context(|| format!("cannot import {}", self.file.display()))?;
        drop(spinner);
        let spec = ImageSpec { archive: bundle.digest(), start: self.start.clone(), ..Default::default() };
        let change = |stored: Option<Image>| {
            let mut image = stored.unwrap_or_else(|| Image::new(&self.name, Default::default()));
            image.spec = ImageSpec { attempt: image.next_attempt(), ..spec.clone() };
            image
        };
        save(&cluster, &self.name, true, change).await?;
        bundle.upload(&cluster, &self.name).await?;
        let built = build(&cluster, &save(&cluster, &self.name, false, change).await?).await?;
        say(&built)?;
        let needs = if contents.is_disk() { " and `isolation: MicroVM`" } else { "" };
        remark(format_args!(
            "Machines run it with `imageRef: {0}`{needs}, and `hearth run --image image/{0}` tries it",
            self.name
        ));
        Ok(json!({"name": built.name, "digest": built.digest}))
    }
}
