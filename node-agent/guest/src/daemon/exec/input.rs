//! An exec's standard input. It counts what it has written, so that a retry repeats no byte.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hearth_sandbox::exec::TerminalSize;
use hearth_sandbox::limits::STDIN_WRITE_TIMEOUT;
use http::StatusCode;
use rustix::termios::{Winsize, tcsetwinsize};

use crate::daemon::descriptor::Descriptor;
use crate::daemon::refusal::{Answer, Refused};

const CONTROL_D: &[u8] = b"\x04";

pub struct Input {
    /// `None` once it is closed.
    end: parking_lot::Mutex<Option<Arc<Descriptor>>>,
    /// For a terminal: whether a line is open, and the offset at which the input last ended.
    turn: tokio::sync::Mutex<(bool, Option<u64>)>,
    written: AtomicU64,
    is_terminal: bool,
}

impl Input {
    pub fn new(end: Descriptor, is_terminal: bool) -> Self {
        Self {
            end: Some(Arc::new(end)).into(),
            turn: Default::default(),
            written: AtomicU64::new(0),
            is_terminal,
        }
    }

    pub fn offset(&self) -> u64 {
        self.written.load(Relaxed)
    }

    pub fn close(&self) {
        self.end.lock().take();
    }

    /// Returns how many bytes were new.
    pub async fn write(&self, offset: Option<u64>, data: &[u8], is_last: bool) -> Answer<usize> {
        let late = |_| {
            let detail =
                format_args!("the command is not reading; it has taken {} bytes in all", self.offset());
            Err(Refused::new(StatusCode::REQUEST_TIMEOUT, "stdin_write_timeout", detail))
        };
        tokio::time::timeout(STDIN_WRITE_TIMEOUT, self.write_in_turn(offset, data, is_last))
            .await
            .unwrap_or_else(late)
    }

    async fn write_in_turn(&self, offset: Option<u64>, data: &[u8], is_last: bool) -> Answer<usize> {
        let (is_mid_line, ended_at) = &mut *self.turn.lock().await;
        let Some(repeated) = self.offset().checked_sub(offset.unwrap_or(self.offset())) else {
            return Err(Refused::malformed(format_args!(
                "offset would leave a hole: {} bytes have been written",
                self.offset()
            )));
        };
        let new = data.get(usize::try_from(repeated).unwrap_or(usize::MAX)..).unwrap_or_default();
        let closed =
            || Refused::new(StatusCode::GONE, "stdin_closed", "the command's standard input is closed");
        let Some(end) = self.end.lock().clone() else {
            // The retry of a write that went through, but whose answer was lost.
            return if offset.is_some() && new.is_empty() { Ok(0) } else { Err(closed()) };
        };
        let mut rest = new;
        while !rest.is_empty() {
            let count = end.write(rest).await.map_err(|_| closed())?;
            self.written.fetch_add(count as u64, Relaxed);
            *is_mid_line = !rest[..count].ends_with(b"\n");
            rest = &rest[count..];
        }
        if is_last && self.is_terminal {
            let is_retry = ended_at.replace(self.offset()) == Some(self.offset()) && offset.is_some();
            // In the middle of a line, the first one only sends that line off.
            for _ in (0..=u8::from(std::mem::take(is_mid_line))).filter(|_| !is_retry) {
                end.write(CONTROL_D).await.map_err(|_| closed())?;
            }
        } else if is_last {
            self.close();
        }
        Ok(new.len())
    }

    /// False if it is not an open terminal.
    pub fn resize(&self, size: TerminalSize) -> bool {
        self.end.lock().as_ref().is_some_and(|end| self.is_terminal && resize(&**end, size).is_ok())
    }
}

pub fn resize(terminal: impl AsFd, size: TerminalSize) -> io::Result<()> {
    Ok(tcsetwinsize(terminal, Winsize { ws_row: size.rows, ws_col: size.cols, ws_xpixel: 0, ws_ypixel: 0 })?)
}
