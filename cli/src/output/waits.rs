//! Says what a command is waiting for.
//!
//! The rule: **a command that waits says for what within two seconds,** on standard error. Each wait holds a
//! [`spinner`] with its reason. A terminal shows that at once. Anywhere else, and with `--json`, one thread prints
//! the reason as a line once the wait has lasted, and again when it changes. A [`notice`] is always such a line.
//! The connection to the cluster holds one for each request that is slow or is being tried again.

use std::collections::HashMap;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::Once;
use std::time::{Duration, Instant};

use hearth_types::condition::Standing;
use hearth_types::{Outcome, Reason};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle, WeakProgressBar};
use parking_lot::{Condvar, Mutex};
use serde_json::json;

use super::{event, is_json, printable, remark};

/// A shorter wait is not worth a line.
pub const QUIET: Duration = Duration::from_millis(1500);
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// Between two lines with the same words, such as two counts of bytes.
const REPEAT_INTERVAL: Duration = Duration::from_secs(15);

static WAITS: Mutex<Waits> = Mutex::new(Waits { open: Vec::new(), told: None, is_over: false });
static OPENED: Condvar = Condvar::new();

struct Waits {
    open: Vec<(Instant, WeakProgressBar)>,
    /// By its words, without numbers: each line that has been printed, and when.
    told: Option<HashMap<String, (String, Instant)>>,
    is_over: bool,
}

impl Waits {
    /// Notes that `reason` is being told, unless it has been.
    fn is_news(&mut self, reason: &str, now: Instant) -> bool {
        let words = reason.replace(|c: char| c.is_ascii_digit(), "");
        let told = self.told.get_or_insert_default();
        if told.get(&words).is_some_and(|(last, when)| last == reason || now - *when < REPEAT_INTERVAL) {
            return false;
        }
        told.insert(words, (reason.into(), now));
        true
    }

    fn tell_those_that_last(&mut self) {
        let now = Instant::now();
        self.open.retain(|(_, bar)| bar.upgrade().is_some_and(|bar| !bar.is_finished()));
        let mut on_terminal = None;
        let mut reasons = Vec::new();
        for (since, bar) in &self.open {
            match bar.upgrade() {
                Some(bar) if !bar.is_hidden() => on_terminal = Some(bar),
                Some(bar) if now - *since >= QUIET => reasons.push(bar.message()),
                _ => {}
            }
        }
        reasons.retain(|reason| !reason.is_empty() && self.is_news(reason, now));
        for reason in reasons {
            match &on_terminal {
                Some(bar) => bar.suspend(|| tell(&reason)),
                None => tell(&reason),
            }
        }
    }
}

/// Prints the line at once. It is for a process that may have no second thread.
pub fn tell(reason: &str) {
    // A terminal may be in raw mode, for a command in a Machine.
    let end = if io::stderr().is_terminal() { "\r\n" } else { "\n" };
    let _ = io::stderr().write_all(format!("Waiting: {}{end}", printable(reason)).as_bytes());
}

/// Nothing is printed after this, so that a command's last line stays its last.
pub(super) fn end() {
    WAITS.lock().is_over = true;
}

fn watch(bar: ProgressBar) -> ProgressBar {
    static THREAD: Once = Once::new();
    THREAD.call_once(|| {
        // Its own thread, because a command may be blocked in file work. Without it the command only says less.
        let _ = std::thread::Builder::new().spawn(|| {
            loop {
                std::thread::sleep(CHECK_INTERVAL);
                let mut waits = WAITS.lock();
                OPENED.wait_while(&mut waits, |waits| waits.open.is_empty());
                if waits.is_over {
                    return;
                }
                waits.tell_those_that_last();
            }
        });
    });
    WAITS.lock().open.push((Instant::now(), bar.downgrade()));
    OPENED.notify_one();
    bar
}

/// A wait that lasts until this is dropped, and is only ever told in lines. With no message it says nothing.
pub fn notice(message: impl Display) -> ProgressBar {
    watch(ProgressBar::hidden().with_message(message.to_string()))
}

/// A wait that lasts until this is dropped or finished.
pub fn spinner(message: impl Display) -> ProgressBar {
    if is_json() || !io::stderr().is_terminal() {
        return notice(message);
    }
    let spinner =
        ProgressBar::new_spinner().with_message(message.to_string()).with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(CHECK_INTERVAL);
    watch(spinner)
}

/// Adds each outcome's message to what `spinner` says now.
pub fn explaining(spinner: &ProgressBar) -> impl Fn(&Outcome) + use<> {
    let doing = spinner.message();
    let spinner = spinner.clone();
    move |outcome| spinner.set_message(format!("{doing}: {}", outcome.message))
}

/// Like [`explaining`]. With no terminal, a new reason that `is_trouble` gets its line at once, and an event.
pub fn waiting(
    spinner: &ProgressBar,
    doing: &'static str,
    is_trouble: fn(&Reason) -> bool,
) -> impl FnMut(&Outcome) + use<> {
    let spinner = spinner.clone();
    let mut told = Vec::new();
    move |Outcome { standing, reason, message }| {
        let text = format!("{doing}: {message}");
        if *standing == Standing::Reconciling
            && is_trouble(reason)
            && spinner.is_hidden()
            && !told.contains(message)
        {
            if !is_json() {
                WAITS.lock().is_news(&text, Instant::now());
            }
            remark(format_args!("Waiting: {message}"));
            let _ = event("waiting", json!({"reason": reason.as_str(), "message": message}));
            told.push(message.clone());
        }
        spinner.set_message(text);
    }
}

/// Shows on a terminal how many of `total` bytes are done, until it is dropped.
pub fn byte_bar(message: &'static str, total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {bar:30} {bytes} of {total_bytes}");
    let bar = spinner(message);
    bar.set_length(total);
    bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_reason_is_told_at_once_and_a_new_count_only_now_and_then() {
        let mut waits = Waits { open: Vec::new(), told: None, is_over: false };
        let start = Instant::now();
        let later = start + REPEAT_INTERVAL;
        let cases = [
            ("Copying: 1 MiB", start, true),
            ("Copying: 20 MiB", start, false),
            ("no answer", start, true),
            ("Copying: 30 MiB", later, true),
            ("no answer", later, false),
        ];
        for (reason, now, expected) in cases {
            assert_eq!(waits.is_news(reason, now), expected, "{reason}");
        }
    }
}
