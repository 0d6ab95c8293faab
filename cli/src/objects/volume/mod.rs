//! `hearth volume`.

mod archive;
mod backups;
mod deleted;
mod name;
mod restore;
pub mod transfer;

use anyhow::Result;
use serde_json::Value;

use self::name::Named;
use super::Connection;

#[derive(clap::Subcommand)]
pub enum Volumes {
    /// Write a Volume, as it is at one moment, to a tar archive
    Export(archive::Export),
    /// Fill a Volume from a tar archive
    Import(archive::Import),
    /// Back a Volume up to the blob store now
    Backup(Named),
    /// List a Volume's backups
    Backups(backups::List),
    /// Delete backups of a Volume, for good
    Forget(backups::Forget),
    /// Bring a Volume's data back, from a backup or from its deletion
    Restore(restore::Restore),
    /// Move a Volume to another host; what uses it is stopped meanwhile, and follows it
    Move(transfer::Move),
    /// Let a Volume start empty
    Reset(transfer::Reset),
    /// End a restore, an import or a move that is under way, and leave the Volume as it was
    Cancel(Named),
    /// List the deleted Volumes whose data is still kept
    Deleted(Connection),
    /// Erase the data of a deleted Volume now, for good
    Erase(deleted::Choice),
}

impl Volumes {
    pub async fn run(self) -> Result<Value> {
        match self {
            Self::Export(export) => export.run().await,
            Self::Import(import) => import.run().await,
            Self::Backup(volume) => backups::take(volume).await,
            Self::Backups(list) => list.run().await,
            Self::Forget(forget) => forget.run().await,
            Self::Restore(restore) => restore.run().await,
            Self::Move(request) => request.run().await,
            Self::Reset(reset) => reset.run().await,
            Self::Cancel(volume) => transfer::cancel(volume).await,
            Self::Deleted(connection) => deleted::list(connection).await,
            Self::Erase(choice) => deleted::erase(choice).await,
        }
    }
}
