//! Shows what the Machines of a build or of a run print, one after the other, while a command waits for its end.

use std::time::Duration;

use futures::StreamExt;
use futures::channel::mpsc;
use hearth_client::logs::Selection;
use indicatif::ProgressBar;
use serde_json::json;

use super::Cluster;
use crate::output;

/// How long the end of a log may take to arrive once the work is over.
const LINGER: Duration = Duration::from_secs(10);

/// The end that is told of Machines.
pub struct Relay {
    pub seen: Vec<String>,
    found: mpsc::UnboundedSender<String>,
}

pub struct Showing<'a> {
    cluster: &'a Cluster,
    machines: mpsc::UnboundedReceiver<String>,
}

impl Relay {
    pub fn new(cluster: &Cluster) -> (Self, Showing<'_>) {
        let (found, machines) = mpsc::unbounded();
        (Self { seen: Vec::new(), found }, Showing { cluster, machines })
    }

    /// Safe to repeat.
    pub fn add(&mut self, machine: &str) {
        if !self.seen.iter().any(|seen| seen == machine) {
            self.seen.push(machine.into());
            let _ = self.found.unbounded_send(machine.into());
        }
    }
}

impl Showing<'_> {
    /// `work` must own the [`Relay`]. `has_run` says whether its Machines have ended, so that their logs do too.
    pub async fn until<T>(
        mut self,
        work: impl Future<Output = T>,
        spinner: &ProgressBar,
        has_run: impl Fn(&T) -> bool,
    ) -> T {
        let mut showing = std::pin::pin!(async {
            while let Some(machine) = self.machines.next().await {
                let mut lines = self.cluster.hearth.log_lines(
                    &self.cluster.namespace,
                    &machine,
                    Selection { follow: true, ..Default::default() },
                );
                while let Some(line) = lines.next().await {
                    let line = match line {
                        Ok(line) => line,
                        Err(error) => {
                            spinner.suspend(|| {
                                output::remark(format_args!(
                                    "hearth: the log of {machine} broke off: {error}"
                                ))
                            });
                            break;
                        }
                    };
                    spinner.suspend(|| output::relay(&line.text));
                    let _ = output::event("log", output::with_bytes(json!({"machine": machine}), &line.text));
                }
            }
        });
        let result = tokio::select! {
            biased;
            result = work => result,
            () = &mut showing => unreachable!("the list of Machines ends only with the work"),
        };
        if has_run(&result) && tokio::time::timeout(LINGER, showing).await.is_err() {
            spinner.suspend(|| {
                output::remark("hearth: the end of the output has not arrived; `hearth logs` shows it")
            });
        }
        result
    }
}
