//! The commands for Apps.

mod completion;
mod deploy;
mod rollout;
mod scale;
mod undo;

use hearth_types::name;

pub use self::deploy::Deploy;
pub use self::rollout::Rollout;
pub use self::scale::Scale;

/// Also as kubectl's `rollout` takes it.
fn app_name(text: &str) -> Result<String, &'static str> {
    let name =
        ["app/", "apps/", "app.hearth.dev/"].iter().find_map(|kind| text.strip_prefix(kind)).unwrap_or(text);
    name::dns_label(name).map(|()| name.into())
}
