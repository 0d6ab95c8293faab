//! `hearth compose run`.
//!
//! The Pod holds its command back, and an exec runs that. So no output is lost, however soon the command ends.

use anyhow::{Context, Result};
use hearth_client::guest::Start;
use hearth_client::write;
use hearth_compose::{literal, split_command};
use hearth_types::kubernetes::Pod;
use hearth_types::kubernetes::container::GUEST_TOOL;
use hearth_types::kubernetes::pod::{HELD, USER};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::exec::{Options, service_and_command};
use super::rollout::{Manner, Rollout};
use super::source::{Source, invalid};
use super::stack::Stack;
use super::upload::{create_pod, until_running};
use crate::objects::Connection;
use crate::output::{Coded, Done, say, usage};
use crate::signals::StopSignals;

#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    options: Options,
    /// In place of the service's
    #[arg(long, value_name = "COMMAND")]
    entrypoint: Option<String>,
    /// Do not start the services that it depends on
    #[arg(long)]
    no_deps: bool,
    /// Build the images, also those that have been built before
    #[arg(long)]
    build: bool,
    /// Remove the Pod afterwards, which is the default
    #[arg(long, conflicts_with = "detach")]
    rm: bool,
    /// The service, and then a command in place of its own
    #[arg(required = true, num_args = 1.., trailing_var_arg = true, value_names = ["SERVICE", "COMMAND"])]
    words: Vec<String>,
}

impl Run {
    pub async fn run(&self, source: &Source, connection: &Connection) -> Result<Done> {
        let (services, command) = service_and_command(&self.words);
        let service = services.concat();
        let entrypoint = self.entrypoint.as_deref().map(split_command).transpose().map_err(invalid)?;
        if entrypoint.as_ref().is_some_and(Vec::is_empty) && command.is_empty() {
            return Err(usage("with an empty --entrypoint, give a command"));
        }
        let project = source.load(services)?;
        let stack = Stack::open(project.name.clone(), connection).await?;
        let manner =
            Manner { keeps_builds: !self.build, prepares_only: Some(service.clone()), ..Default::default() };
        let (plan, _) =
            Rollout { stack: &stack, project: &project, services, with_needs: !self.no_deps, manner }
                .run()
                .await?;
        let unit = plan.unit(&service).context("the service is not active")?;
        let template = unit.workload["spec"]["template"].clone();
        let entrypoint = entrypoint.or((unit.has_no_entrypoint && !command.is_empty()).then(Vec::new));

        let mut signals = StopSignals::listen()?;
        let pod = create_pod(&stack, &service, "run", self.pod(template, entrypoint, command)).await?;
        let name = pod.name_any();
        let mut result = tokio::select! {
            running = until_running(&stack, &name) => running.map(|()| json!({"pod": name}).into()),
            () = signals.next() => Err(Coded("interrupted", "the command has not run".into()).into()),
        };
        if result.is_ok() && self.options.detach {
            say(&name)?;
            return result;
        }
        if result.is_ok() {
            let command = GUEST_TOOL.into_iter().chain(["resume"]).map(String::from).collect();
            result = self.options.attend(&stack, &name, Start { command, ..Default::default() }).await;
        }
        write::delete(&stack.api::<Pod>(), &pod.metadata).await?;
        stack.until_no_pod(|other| other.uid() == pod.uid()).await?;
        result
    }

    fn pod(&self, mut pod: Value, entrypoint: Option<Vec<String>>, command: &[String]) -> Value {
        let Options { detach, env, user, workdir, .. } = &self.options;
        let words = |words: &[String]| json!(Vec::from_iter(words.iter().map(|word| literal(word))));
        pod["spec"]["restartPolicy"] = "Never".into();
        // With the service's own name, it could not reach the service.
        remove(&mut pod["spec"], &["hostname"]);
        if !detach {
            pod["metadata"]["annotations"][HELD] = "true".into();
            pod["spec"]["terminationGracePeriodSeconds"] = 0.into();
            remove(&mut pod["spec"], &["shareProcessNamespace"]);
        }
        if let Some(user) = user {
            pod["metadata"]["annotations"][USER] = user.as_str().into();
        }
        let container = &mut pod["spec"]["containers"][0];
        remove(container, &["readinessProbe", "lifecycle", "ports", "tty", "stdin"]);
        if let Some(security) = container.get_mut("securityContext").filter(|_| user.is_some()) {
            remove(security, &["runAsUser", "runAsGroup"]);
        }
        match entrypoint {
            Some(entrypoint) => {
                remove(container, &["args"]);
                container["command"] = words(&[&entrypoint[..], command].concat());
            }
            None if command.is_empty() => {}
            None => container["args"] = words(command),
        }
        if let Some(folder) = workdir {
            container["workingDir"] = folder.as_str().into();
        }
        let own = container["env"].as_array().into_iter().flatten().cloned();
        container["env"] = own
            .chain(env.iter().map(|(name, value)| json!({"name": name, "value": literal(value)})))
            .collect();
        pod
    }
}

fn remove(map: &mut Value, keys: &[&str]) {
    if let Some(fields) = map.as_object_mut() {
        fields.retain(|key, _| !keys.contains(&key.as_str()));
    }
}
