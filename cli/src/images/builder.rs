//! Has the user's own builder build a Dockerfile, and takes the image from it.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use hearth_types::Digest;
use hearth_types::image::contents::Contents;

use super::folder::suspect::{self, Suspect};
use super::folder::{self, IGNORE_FILE, listed};
use super::{Bundle, archive};
use crate::output::{Coded, remark};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Builder {
    Docker,
    Podman,
    Buildah,
    // Hearth itself, in Machines.
    Cluster,
}

impl Builder {
    fn program(self) -> &'static str {
        match self {
            Self::Docker => "docker",
            Self::Podman => "podman",
            Self::Buildah => "buildah",
            Self::Cluster => "hearth",
        }
    }

    /// `wanted`, or the first that works. Docker's client is often installed without an engine.
    pub fn choose(wanted: Option<Self>) -> Result<Self> {
        let Some(wanted) = wanted else {
            let local = [Self::Docker, Self::Podman, Self::Buildah];
            return Ok(local.into_iter().find(|builder| builder.lack().is_none()).unwrap_or(Self::Cluster));
        };
        match wanted.lack() {
            Some(lack) => bail!("{lack}; `--builder cluster` needs nothing on this computer"),
            None => Ok(wanted),
        }
    }

    /// Why it cannot build.
    fn lack(self) -> Option<String> {
        if self == Self::Cluster {
            return None;
        }
        let program = self.program();
        let _asking = crate::output::notice(format_args!("Asking {program} whether it can build"));
        match Command::new(program).arg("info").stdin(Stdio::null()).output() {
            Ok(output) if output.status.success() => None,
            Ok(_) => Some(format!("`{program} info` fails")),
            Err(_) => Some(format!("{program} is not installed")),
        }
    }

    /// For a builder on this computer.
    pub(super) fn build(
        self,
        dockerfile: &Path,
        folder: &Path,
        name: &str,
        flags: &[String],
    ) -> Result<Bundle> {
        let suspects = folder::suspects_in_context(folder, dockerfile)?;
        let scratch = tempfile::tempdir()?;
        let tag = format!("localhost/hearth/{name}:latest");
        let saved = scratch.path().join("image.tar");
        remark(format_args!("Building {} with {}", dockerfile.display(), self.program()));
        let cache = (self == Self::Buildah).then_some("--layers");
        // Their own format has no HEALTHCHECK and no SHELL.
        let format = (self != Self::Docker).then_some("--format=docker");
        let folder = folder.canonicalize()?;
        self.run(
            Command::new(self.program())
                .arg("build")
                .args(cache)
                .args(format)
                .args(flags)
                .args(["--tag", &tag, "--file"])
                .arg(dockerfile)
                .arg(&folder),
        )?;
        let _saving = crate::output::notice(format_args!("Taking the image from {}", self.program()));
        let mut save = Command::new(self.program());
        if self == Self::Buildah {
            save.args(["push", "--quiet", &tag]).arg(format!("docker-archive:{}", saved.display()));
        } else {
            save.args(["save", "--output"]).arg(&saved).arg(&tag);
        }
        self.run(&mut save)?;
        let (bundle, contents) = archive::open(&saved, None)
            .with_context(|| format!("cannot import what {} built", self.program()))?;
        refuse_copies(&folder, &suspects, &bundle, &contents)?;
        Ok(bundle)
    }

    fn run(self, command: &mut Command) -> Result<()> {
        // Standard output is for the result alone.
        let status = command.stdin(Stdio::null()).stdout(io::stderr()).status()?;
        if !status.success() {
            bail!(Coded("build_failed", format!("{} failed with {status}", self.program())));
        }
        Ok(())
    }
}

/// `COPY . .` takes a `.env` file along with all else. So the image is searched for the folder's suspect files.
fn refuse_copies(
    folder: &Path,
    suspects: &[(PathBuf, Suspect)],
    bundle: &Bundle,
    contents: &Contents,
) -> Result<()> {
    if suspects.is_empty() {
        return Ok(());
    }
    let mut sizes = Vec::new();
    let mut digests = Vec::new();
    for (name, _) in suspects {
        // What cannot be read has not been copied either.
        let bytes = fs::read(folder.join(name)).ok();
        sizes.extend(bytes.as_ref().map(|bytes| bytes.len() as u64));
        digests.push(bytes.as_deref().map(Digest::of));
    }
    let found = archive::digests_of_files(bundle, contents, &sizes)?;
    let mut secrets = Vec::new();
    let mut pointers = Vec::new();
    for ((name, suspect), digest) in suspects.iter().zip(digests) {
        if digest.is_some_and(|digest| found.contains(&digest)) {
            match suspect {
                Suspect::Secret => secrets.push(name.display().to_string()),
                Suspect::LfsPointer => pointers.push(name.display().to_string()),
            }
        }
    }
    if !secrets.is_empty() {
        let message = format!(
            "the Dockerfile copies a .env file or a private key into the image: {}; leave it out in .dockerignore, or \
             publish it with `!NAME` in {IGNORE_FILE}",
            listed(&secrets)
        );
        bail!(Coded("invalid", message));
    }
    if !pointers.is_empty() {
        bail!(suspect::unfetched(&pointers));
    }
    Ok(())
}
