//! This process's own standard input and terminal.

use std::io::{self, IsTerminal, Read};

use hearth_client::guest::TerminalSize;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::sync::mpsc;

const READ_BYTES: usize = 256 << 10;

/// The size of our terminal, or the usual one if there is none.
pub fn size() -> TerminalSize {
    let found =
        tcgetwinsize(io::stdout()).or_else(|_| tcgetwinsize(io::stdin())).ok().filter(|size| size.ws_col > 0);
    found.map_or(TerminalSize { rows: 24, cols: 80 }, |size| TerminalSize {
        rows: size.ws_row,
        cols: size.ws_col,
    })
}

/// While it lives, every key goes to the remote terminal, Ctrl-C too.
pub struct RawMode(Termios);

impl RawMode {
    pub fn enter() -> io::Result<Option<Self>> {
        if !io::stdin().is_terminal() {
            return Ok(None);
        }
        let before = tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Some(Self(before)))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), OptionalActions::Drain, &self.0);
    }
}

/// Standard input, read by a thread of its own: a read cannot be cancelled, and must not hold up our exit.
pub fn input() -> mpsc::Receiver<io::Result<Vec<u8>>> {
    let (sender, chunks) = mpsc::channel(2);
    std::thread::spawn(move || {
        let mut buffer = vec![0; READ_BYTES];
        loop {
            let chunk = io::stdin().read(&mut buffer).map(|count| buffer[..count].to_vec());
            if chunk.as_ref().is_ok_and(Vec::is_empty) || sender.blocking_send(chunk).is_err() {
                return;
            }
        }
    });
    chunks
}
