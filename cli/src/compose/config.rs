//! `hearth compose config` and `convert`, which contact no cluster.

use std::collections::BTreeSet;

use anyhow::Result;
use hearth_compose::{Build, Disk, Wishes};
use hearth_types::kubernetes::container::BUILT_IMAGE_PREFIX;
use hearth_types::manifest::to_yaml;
use serde_json::{Value, json};

use super::source::{Source, invalid, note};
use crate::output::say;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Yaml,
    Json,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("part").args(["quiet", "lists_services", "volumes", "images", "lists_profiles"]))]
pub struct Config {
    /// Only these, and those that they depend on
    #[arg(value_name = "SERVICE")]
    services: Vec<String>,
    /// The form in which it is printed
    #[arg(long, default_value = "yaml")]
    format: Format,
    /// Only check it
    #[arg(short, long)]
    quiet: bool,
    /// Print the names of its services
    #[arg(long = "services")]
    lists_services: bool,
    /// Print the names of its volumes
    #[arg(long)]
    volumes: bool,
    /// Print the names of its images
    #[arg(long)]
    images: bool,
    /// Print the names of its profiles
    #[arg(long = "profiles")]
    lists_profiles: bool,
}

impl Config {
    pub fn run(&self, source: &Source) -> Result<Value> {
        let project = source.load(&self.services)?;
        project.notes.iter().for_each(note);
        let config = project.config(&self.services, self.format == Format::Json).map_err(invalid)?;
        let section = |name: &str| config[name].as_object().into_iter().flatten();
        let image = |(name, service): (&String, &Value)| {
            service["image"].as_str().map_or(format!("{}-{name}", project.name), String::from)
        };
        let lines: BTreeSet<String> = match self {
            Self { quiet: true, .. } => BTreeSet::new(),
            Self { lists_services: true, .. } => section("services").map(|(name, _)| name.clone()).collect(),
            Self { volumes: true, .. } => section("volumes").map(|(name, _)| name.clone()).collect(),
            Self { images: true, .. } => section("services").map(image).collect(),
            Self { lists_profiles: true, .. } => project.profiles().into_iter().map(String::from).collect(),
            Self { format: Format::Json, .. } => [format!("{config:#}")].into(),
            Self { format: Format::Yaml, .. } => [to_yaml(&config).trim_end_matches('\n').into()].into(),
        };
        lines.iter().try_for_each(say)?;
        Ok(config)
    }
}

#[derive(clap::Args)]
pub struct Convert {
    /// Only these, and those that they depend on
    #[arg(value_name = "SERVICE")]
    services: Vec<String>,
    /// The form in which they are printed
    #[arg(long, default_value = "yaml")]
    format: Format,
}

impl Convert {
    pub fn run(&self, source: &Source) -> Result<Value> {
        let project = source.load(&self.services)?;
        let image_of = |build: &Build| Ok(format!("{BUILT_IMAGE_PREFIX}{}", build.name));
        let wishes = Wishes { services: &self.services, with_needs: true, image_of: &image_of };
        let plan = hearth_compose::convert(&project, &Disk, &wishes).map_err(invalid)?;
        plan.notes.iter().for_each(note);
        plan.units.iter().flat_map(|unit| &unit.uploads).for_each(|upload| note(&upload.refusal));
        for build in &plan.builds {
            note(format_args!(
                "{} is not built here, so its image lacks the digest that `hearth compose up` adds",
                build.place
            ));
        }
        let objects = Vec::from_iter(plan.objects().into_iter().map(|(_, object)| object));
        match self.format {
            Format::Yaml => say(Vec::from_iter(objects.iter().map(|object| to_yaml(object)))
                .join("---\n")
                .trim_end_matches('\n'))?,
            Format::Json => {
                say(format_args!("{:#}", json!({"apiVersion": "v1", "kind": "List", "items": objects})))?
            }
        }
        Ok(json!({"objects": objects}))
    }
}
