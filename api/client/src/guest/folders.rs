//! Makes, moves, lists and watches folders in a Machine.

use hearth_sandbox::files::{Changes, Entry, Listing, Watch};
use http::Method;

use super::{FileOptions, Guest};
use crate::Result;
use crate::transport::encoded;

impl Guest {
    /// What is in a folder, and `depth` levels beneath it in all.
    pub async fn list_tree(&self, path: &str, depth: u32) -> Result<Vec<Entry>> {
        Ok(self.get::<Listing>(&self.target("list", path, &format!("&depth={depth}"))).await?.entries)
    }

    /// With those above it. It fails with `already_exists` if it is there.
    pub async fn make_folder(&self, path: &str, options: &FileOptions) -> Result<Entry> {
        self.ask_once(Method::POST, &self.target("folder", path, &options.query()), Vec::new()).await
    }

    /// It replaces what is at `to`.
    pub async fn rename(&self, path: &str, to: &str) -> Result<Entry> {
        self.ask_once(Method::POST, &self.target("move", path, &format!("&to={}", encoded(to))), Vec::new())
            .await
    }

    /// Sets the mode or the owner of a file or a folder.
    pub async fn change(&self, path: &str, options: &FileOptions) -> Result<Entry> {
        self.ask_once(Method::PUT, &self.target("stat", path, &options.query()), Vec::new()).await
    }

    /// Gives the watch's ID. With `has_entries`, each change describes its file.
    pub async fn watch(&self, path: &str, is_recursive: bool, has_entries: bool) -> Result<u64> {
        let target = self.target("watch", path, &format!("&recursive={is_recursive}&entries={has_entries}"));
        Ok(self.post::<Watch>(&target, &()).await?.id)
    }

    /// The changes since the last call. It is tried once, since the Machine does not keep them.
    pub async fn take_changes(&self, watch: u64) -> Result<Changes> {
        self.ask_once(Method::GET, &format!("guest/v1/fs/watch/{watch}"), Vec::new()).await
    }

    /// Waits a while for the changes after the first `offset`.
    pub async fn next_changes(&self, watch: u64, offset: u64) -> Result<Changes> {
        self.get(&format!("guest/v1/fs/watch/{watch}?offset={offset}&wait=true")).await
    }

    pub async fn end_watch(&self, watch: u64) -> Result<()> {
        self.ask_once(Method::DELETE, &format!("guest/v1/fs/watch/{watch}"), Vec::new()).await
    }
}
