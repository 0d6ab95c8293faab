//! Runs `nft` and the other programs that change a firewall.

use std::io::ErrorKind;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::programs;

/// Every start on this host may be waiting for it.
const DEADLINE: Duration = Duration::from_secs(120);

fn command(name: &str) -> Command {
    let mut command = Command::new(name);
    command.env("PATH", programs::search_path()).kill_on_drop(true);
    command
}

/// What it printed, or `None` if it failed or is not installed.
pub async fn try_run(program: &str, arguments: &str) -> Result<Option<String>> {
    let output =
        tokio::time::timeout(DEADLINE, command(program).args(arguments.split_whitespace()).output()).await;
    match output.with_context(|| format!("{program} hangs"))? {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        output => {
            let output = output.with_context(|| format!("cannot run {program}"))?;
            Ok(output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into()))
        }
    }
}

/// Carries out a script whole, or not at all.
pub async fn nft(script: &str) -> Result<()> {
    let spawned = command("nft").args(["--file", "-"]).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = spawned.context("cannot run nft; install the package nftables")?;
    let exchange = async {
        if let Some(mut stdin) = child.stdin.take() {
            stdin.write_all(script.as_bytes()).await?;
        }
        child.wait_with_output().await
    };
    let output = tokio::time::timeout(DEADLINE, exchange).await.context("nft hangs")??;
    if !output.status.success() {
        bail!("nft failed: {}", String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or_default());
    }
    Ok(())
}
