//! `hearth image`.

use std::path::PathBuf;

use anyhow::Result;
use hearth_types::name;
use serde_json::Value;

use super::import::Import;
use super::promote::Promote;
use crate::objects::Connection;
use crate::output::usage;

#[derive(clap::Args)]
pub struct Images {
    action: Action,
    /// To import: an OCI archive or layout, what `docker save` wrote, a root filesystem as tar or ext4, or - for standard
    /// input. To promote: an Image's NAME, or NAME@DIGEST
    source: PathBuf,
    /// The Image to create or replace [default, to promote: the same name]
    #[arg(long, value_parser = label, required_if_eq("action", "import"))]
    name: Option<String>,
    /// The namespace to promote it to
    #[arg(long, value_name = "NAMESPACE", value_parser = label, conflicts_with_all = ["tag", "start"])]
    to: Option<String>,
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
    /// Copy a build to another namespace, where it keeps its digest
    Promote,
}

fn label(text: &str) -> Result<String, &'static str> {
    name::dns_label(text).map(|()| text.to_owned())
}

impl Images {
    pub async fn run(self) -> Result<Value> {
        let Self { action, source, name, to, tag, start, connection } = self;
        match (action, to) {
            (Action::Import, None) => {
                Import { file: source, name: name.unwrap_or_default(), tag, start, connection }.run().await
            }
            (Action::Import, Some(_)) => Err(usage("--to is for `promote`; an import goes to --namespace")),
            (Action::Promote, None) => Err(usage("name the namespace that gets it with --to")),
            (Action::Promote, Some(to)) => {
                let given = source.to_string_lossy();
                let image =
                    given.parse().map_err(|rule| usage(format_args!("the Image {given:?} {rule}")))?;
                Promote { image, to, name, connection }.run().await
            }
        }
    }
}
