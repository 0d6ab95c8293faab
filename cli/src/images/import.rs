//! `hearth image import`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use hearth_types::{Image, ImageSpec, name};
use serde_json::{Value, json};

use super::{archive, build, save};
use crate::objects::Connection;
use crate::output::{self, remark, say};

#[derive(clap::Args)]
pub struct Import {
    action: Action,
    /// An OCI archive or layout, what `docker save` wrote, a root filesystem as tar or ext4, or - for standard input
    file: PathBuf,
    /// The Image to create or replace
    #[arg(long, value_parser = |text: &str| name::dns_label(text).map(|()| text.to_owned()))]
    name: String,
    /// Which image to take from an archive that has several
    #[arg(long)]
    tag: Option<String>,
    /// The shell command that Machines run [default: the image's own]
    #[arg(long, value_name = "COMMAND")]
    start: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Action {
    /// Check the file, upload it, and wait until Machines can run it
    Import,
}

impl Import {
    pub async fn run(self) -> Result<Value> {
        let Action::Import = self.action;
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
