//! The daemon as the init of a microVM, where no runtime has set the machine up for it.
//!
//! [`boot`] does what is the same for all machines, and the guest is saved as a template after it. Both disks
//! stay untouched until [`take_up`], so that a template fits a new disk and a kept one alike.

mod boot;
mod changes;
pub mod channel;
mod docker;
mod freezer;
mod moment;
mod network;
pub mod pod;
mod root;

use crate::failure::doing;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::Json;
use axum::extract::State;
use axum::extract::rejection::JsonRejection;
use http::StatusCode;
use rustix::system::{RebootCommand, reboot, sethostname};

pub use self::boot::boot;
pub use self::changes::changes;
use super::refusal::{Answer, Refused};
use super::{Daemon, Shared, setup};
use crate::protocol::{Bootstrap, Renewal, Vm};

/// Ends the microVM, with the reason as the last line of its console.
pub fn give_up(error: &io::Error) -> ! {
    let _ = writeln!(io::stderr(), "hearth-guest: {error}");
    let _ = rustix::termios::tcdrain(io::stderr());
    let _ = reboot(RebootCommand::Restart);
    std::process::exit(1)
}

/// Turns a guest that has only booted into one machine.
pub fn take_up(daemon: &Daemon, bootstrap: &Bootstrap, vm: &Vm) -> io::Result<()> {
    moment::catch_up(&vm.moment, true)?;
    let _ = daemon.upper.set(root::enter(vm, &bootstrap.volumes)?);
    docker::load_modules(vm.docker.as_deref().unwrap_or_default())?;
    take_name_and_address(bootstrap, vm)
}

fn take_name_and_address(bootstrap: &Bootstrap, vm: &Vm) -> io::Result<()> {
    doing("set the host name", sethostname(bootstrap.hostname.as_bytes()))?;
    doing("set the address", network::configure(bootstrap.address, vm.gateway))
}

fn not_a_vm() -> Refused {
    Refused::new(StatusCode::CONFLICT, "not_a_microvm", "a container has this done by its host")
}

/// Stops the workload and writes out its files, so that the disk is whole without the memory.
pub async fn freeze(State(daemon): Shared) -> Answer<StatusCode> {
    daemon.bootstrap()?.vm.as_ref().ok_or_else(not_a_vm)?;
    daemon.is_frozen.send_replace(true);
    freezer::freeze().map_err(|error| Refused::io("cannot freeze", &error))?;
    let _ = tokio::task::spawn_blocking(rustix::fs::sync).await;
    Ok(StatusCode::NO_CONTENT)
}

/// The workload goes on only when its clock, entropy and identity are right. Safe to repeat.
pub async fn renew(State(daemon): Shared, body: Result<Json<Renewal>, JsonRejection>) -> Answer<StatusCode> {
    daemon.bootstrap()?.vm.as_ref().ok_or_else(not_a_vm)?;
    let Renewal { moment, identity } = body?.0;
    let was_frozen = daemon.is_frozen.send_replace(false);
    let mut steps = vec![moment::catch_up(&moment, was_frozen)];
    if let Some(identity) = identity {
        steps.extend(identity.vm.as_ref().map(|vm| take_name_and_address(&identity, vm)));
        steps.push(setup::write_identity(&identity).map_err(io::Error::other));
        daemon.bootstrap.send_replace(Some(Arc::new(identity)));
        daemon.is_fork.store(true, Relaxed);
    }
    daemon.failed_steps.lock().extend(steps.into_iter().filter_map(|step| Some(step.err()?.to_string())));
    freezer::thaw().map_err(|error| Refused::io("cannot thaw", &error))?;
    Ok(StatusCode::NO_CONTENT)
}
