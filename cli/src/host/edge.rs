//! `hearth edge`, which only Hearth itself runs.

use std::path::PathBuf;

use anyhow::Result;
use hearth_agent::rootless::{Holder, is_rootless};
use serde_json::Value;
use tokio::runtime::Handle;

use super::data::agent_folder;
use super::inside::Inside;
use crate::signals::StopSignals;

pub async fn run(folder: PathBuf) -> Result<Value> {
    let mut stop = StopSignals::listen()?;
    let holder = is_rootless().then(|| Holder::find(&agent_folder(&folder))).transpose()?;
    let inside = Inside::start(holder)?;
    let edge = inside.handle().spawn(hearth_edge::process::run(folder, Handle::current()));
    tokio::select! {
        ended = edge => ended??,
        () = stop.next() => {}
    }
    Ok(Value::Null)
}
