//! The flags that say how a host runs microVMs.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use hearth_agent::{VmmChoice, VmmOptions};

const DEFAULT_DEADLINE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, clap::ValueEnum)]
enum Choice {
    /// Firecracker or else QEMU, if a guest boots with KVM
    Auto,
    Firecracker,
    Qemu,
    /// QEMU without KVM: slow, and no security boundary
    Emulated,
    None,
}

#[derive(clap::Args)]
pub struct Vmm {
    /// What runs microVMs [default: auto]
    #[arg(long, env = "HEARTH_VMM")]
    vmm: Option<Choice>,
    /// The kernel that microVMs boot: a distribution's vmlinuz with its modules, or an ELF file [default: the host's own]
    #[arg(long, env = "HEARTH_GUEST_KERNEL", value_name = "FILE")]
    guest_kernel: Option<PathBuf>,
    /// How long a microVM may take to boot, or be silent, before it has failed [default: 60s]
    #[arg(long, env = "HEARTH_GUEST_DEADLINE", value_name = "DURATION", value_parser = deadline)]
    guest_deadline: Option<Duration>,
}

fn deadline(text: &str) -> Result<Duration, String> {
    let length = text.parse::<hearth_types::Duration>().map_err(|error| error.to_string())?.get();
    (1..=3600).contains(&length.as_secs()).then_some(length).ok_or("must be from 1s to 1h".into())
}

impl Vmm {
    /// What is not given comes from `otherwise`, or is the default.
    pub fn options(&self, otherwise: Option<VmmOptions>) -> Result<VmmOptions> {
        let otherwise = otherwise.unwrap_or(VmmOptions {
            choice: VmmChoice::Auto,
            kernel: None,
            deadline: DEFAULT_DEADLINE,
        });
        let choice = self.vmm.map_or(otherwise.choice, |choice| match choice {
            Choice::Auto => VmmChoice::Auto,
            Choice::Firecracker => VmmChoice::Firecracker,
            Choice::Qemu => VmmChoice::Qemu,
            Choice::Emulated => VmmChoice::Emulated,
            Choice::None => VmmChoice::None,
        });
        let kernel = self.guest_kernel.as_ref().map(std::path::absolute).transpose()?.or(otherwise.kernel);
        Ok(VmmOptions { choice, kernel, deadline: self.guest_deadline.unwrap_or(otherwise.deadline) })
    }
}
