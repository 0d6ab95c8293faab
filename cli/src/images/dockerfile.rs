//! Has the user's own builder build a Dockerfile, and takes the image from it.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use clap::ValueEnum;

use super::{Bundle, archive};
use crate::output::{Coded, remark};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Builder {
    Docker,
    Podman,
    Buildah,
}

pub fn find(folder: &Path) -> Option<PathBuf> {
    ["Dockerfile", "Containerfile"].iter().map(|name| folder.join(name)).find(|path| path.is_file())
}

impl Builder {
    fn program(self) -> &'static str {
        match self {
            Self::Docker => "docker",
            Self::Podman => "podman",
            Self::Buildah => "buildah",
        }
    }

    /// `wanted`, or the first that works. Docker's client is often installed without an engine.
    pub fn choose(wanted: Option<Self>) -> Result<Self> {
        let mut lacks = Vec::new();
        for builder in
            Self::value_variants().iter().filter(|builder| wanted.is_none_or(|wanted| wanted == **builder))
        {
            let program = builder.program();
            match Command::new(program).arg("info").stdin(Stdio::null()).output() {
                Ok(output) if output.status.success() => return Ok(*builder),
                Ok(_) => lacks.push(format!("`{program} info` fails")),
                Err(_) => lacks.push(format!("{program} is not installed")),
            }
        }
        bail!(
            "its Dockerfile needs a builder, but {}; `hearth init` writes a build file, which needs none",
            lacks.join(", ")
        )
    }

    pub fn build(self, dockerfile: &Path, folder: &Path, name: &str, flags: &[String]) -> Result<Bundle> {
        let (scratch, tag) = (tempfile::tempdir()?, format!("localhost/hearth/{name}:latest"));
        let saved = scratch.path().join("image.tar");
        remark(format_args!("Building {} with {}", dockerfile.display(), self.program()));
        let cache = (self == Self::Buildah).then_some("--layers");
        let folder = folder.canonicalize()?;
        self.run(
            Command::new(self.program())
                .arg("build")
                .args(cache)
                .args(flags)
                .args(["--tag", &tag, "--file"])
                .arg(dockerfile)
                .arg(folder),
        )?;
        let mut save = Command::new(self.program());
        match self {
            Self::Docker | Self::Podman => save.args(["save", "--output"]).arg(&saved).arg(&tag),
            Self::Buildah => {
                save.args(["push", "--quiet", &tag]).arg(format!("docker-archive:{}", saved.display()))
            }
        };
        self.run(&mut save)?;
        Ok(archive::open(&saved, None)
            .with_context(|| format!("cannot import what {} built", self.program()))?
            .0)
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
