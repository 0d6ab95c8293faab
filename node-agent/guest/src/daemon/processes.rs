//! The routes about the machine's processes and ports. They start no process, and so work when nothing else can.

use axum::Json;
use axum::extract::Path;
use axum::extract::rejection::BytesRejection;
use bytes::Bytes;
use hearth_sandbox::exec::Signal;
use hearth_sandbox::machine::{Ports, Process, Processes};
use http::StatusCode;
use rustix::process::{Pid, kill_process};

use super::refusal::{Answer, Refused, json_body};
use super::traffic;
use crate::{process, signal};

pub async fn list() -> Json<Processes> {
    let page_bytes = rustix::param::page_size() as u64;
    let mut processes = Vec::new();
    for (pid, found) in process::all() {
        // The kernel's own threads have no memory.
        if found.resident_pages > 0 {
            let resident_bytes = found.resident_pages * page_bytes;
            processes.push(Process { pid, parent: found.parent, name: found.name, resident_bytes });
        }
    }
    Json(Processes { processes })
}

pub async fn send_signal(Path(pid): Path<String>, body: Result<Bytes, BytesRejection>) -> Answer<StatusCode> {
    let Signal { signal: name } = json_body(body)?;
    let signal = signal::parse(&name)
        .ok_or_else(|| Refused::malformed(format_args!("there is no signal {name:?}")))?;
    let unknown =
        || Refused::new(StatusCode::NOT_FOUND, "not_found", format_args!("there is no process {pid}"));
    let target = pid.parse().ok().filter(|pid| *pid > 0).and_then(Pid::from_raw).ok_or_else(unknown)?;
    if target == rustix::process::getpid() {
        return Err(Refused::new(StatusCode::BAD_REQUEST, "not_permitted", "that is the machine's daemon"));
    }
    kill_process(target, signal).map_err(|_| unknown())?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn ports() -> Json<Ports> {
    Json(Ports { ports: traffic::listening_ports().into_iter().collect() })
}
