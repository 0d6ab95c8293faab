//! The threads that are on the same network as the machines. For root, those are all threads.

use anyhow::Result;
use hearth_agent::rootless::Holder;
use tokio::runtime::{Builder, Handle, Runtime};

pub struct Inside(Option<Runtime>);

impl Inside {
    pub fn start(holder: Option<Holder>) -> Result<Self> {
        let build = |holder: Holder| {
            let enter =
                move || holder.enter_network().expect("we are root in the namespace that owns this network");
            Builder::new_multi_thread().enable_all().on_thread_start(enter).build()
        };
        Ok(Self(holder.map(build).transpose()?))
    }

    pub fn handle(&self) -> Handle {
        self.0.as_ref().map_or_else(Handle::current, |runtime| runtime.handle().clone())
    }
}

impl Drop for Inside {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
