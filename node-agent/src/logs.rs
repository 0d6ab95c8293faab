//! Reads a machine's log for the API server, from the files on this host.
//!
//! They are there whether the machine runs, is suspended or is down, and whichever release its daemon is of.
//! A log is followed until the caller goes or the files do. The server knows when the Machine has finished.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use hearth_guest::log;
use hearth_sandbox::log::{Gap, Query};
use http_body_util::BodyExt;
use tokio::time::{Instant, sleep, timeout};

use crate::folder::Folder;
use crate::guest::{CopyFailed, Guest};
use crate::ledger::Life;
use crate::uid::Uid;
use crate::{Node, threads};

/// Between two looks at a log that does not grow. It starts short, so that a flood is kept up with.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// After this long with nothing new, a line is shown although its end has not come.
const SILENCE: Duration = Duration::from_millis(50);
/// How long a reader waits for a microVM's newest output. One that is being saved does not answer.
const GUEST_PATIENCE: Duration = Duration::from_secs(10);

pub async fn read(node: Arc<Node>, uid: Uid, query: Query) -> Result<BoxStream<'static, Result<Bytes>>> {
    let folder = node.ledger.folder(&uid);
    let microvm = running_microvm(&node, &uid);
    if let Some(guest) = &microvm
        && let Ok(Err(error)) = timeout(GUEST_PATIENCE, guest.copy_log()).await
        && error.is::<CopyFailed>()
    {
        // This host's disk is full, and only the guest has all of the log.
        let text = guest.log(query).await?;
        return Ok(text.into_data_stream().err_into().boxed());
    }
    let state = folder.state();
    let follows = query.follow && !query.previous;
    let reading = Reading {
        was_cut_off: !follows && was_cut_off(&folder, microvm.as_ref()).await,
        reader: threads::blocking(move || Ok(log::open(&state, query)?)).await?,
        folder,
        microvm,
        follows,
    };
    let chunks = stream::try_unfold(Some(reading), |reading| async {
        match reading {
            Some(reading) => reading.next().await.map(Some),
            None => Ok(None),
        }
    });
    Ok(chunks.boxed())
}

fn running_microvm(node: &Node, uid: &Uid) -> Option<Guest> {
    // A log is still read when its machine's record cannot be.
    let record = node.ledger.load(uid).ok()?;
    let is_running = if record.is_in_pods_microvm() {
        record.life == Life::Started
    } else {
        record.vm.is_some() && record.suspension.is_none()
    };
    is_running.then(|| record.guest(&node.ledger.folder(uid)).within(GUEST_PATIENCE))
}

async fn was_cut_off(folder: &Folder, microvm: Option<&Guest>) -> bool {
    let guest = microvm.cloned().unwrap_or_else(|| Guest::new(folder.clone(), ""));
    // In this order: a daemon that ends in peace closes its log first.
    let is_down = matches!(guest.is_up().await, Ok(false));
    is_down && log::is_open(&folder.state())
}

struct Reading {
    reader: log::Reader,
    folder: Folder,
    /// Until it first fails to answer. Its worker goes on copying its log in any case, only less often.
    microvm: Option<Guest>,
    follows: bool,
    /// Its end may be missing, and nothing will be added.
    was_cut_off: bool,
}

impl Reading {
    /// The next text, and this again unless that was the last.
    async fn next(mut self) -> Result<(Bytes, Option<Self>)> {
        let since = Instant::now();
        let mut pause = FIRST_PAUSE;
        loop {
            // Before the read, so that the read finds all that there was by then.
            let is_last = !self.follows || !self.folder.state().exists();
            let mut text;
            (text, self) = threads::blocking(move || Ok((self.reader.read()?, self))).await?;
            if text.is_empty() && is_last {
                if self.was_cut_off {
                    self.reader.note_gap(Gap::NotWritten);
                }
                return Ok((self.reader.flush().into(), None));
            }
            if text.is_empty() && since.elapsed() > SILENCE {
                text = self.reader.flush();
            }
            if !text.is_empty() {
                return Ok((text.into(), Some(self)));
            }
            self.wait(pause).await?;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    async fn wait(&mut self, pause: Duration) -> Result<()> {
        let Some(guest) = &self.microvm else {
            sleep(pause).await;
            return Ok(());
        };
        // The guest answers as soon as it has more, so it can be given longer.
        match guest.copy_log_piece(pause * 4).await {
            Ok(_) => {}
            Err(error) if error.is::<CopyFailed>() => return Err(error),
            Err(_) => self.microvm = None,
        }
        Ok(())
    }
}
