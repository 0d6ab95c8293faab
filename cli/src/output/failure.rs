//! An error as people and programs are told it: a stable code, a message, and what to try.

use std::fmt;

use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct Failure {
    pub code: String,
    pub message: String,
    pub suggestions: Vec<&'static str>,
}

/// An error of the program's own that has a code.
#[derive(Debug)]
pub struct Coded(pub &'static str, pub String);

impl fmt::Display for Coded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.1)
    }
}

impl std::error::Error for Coded {}

/// Arguments that parse, but do not go together.
pub fn usage(message: impl fmt::Display) -> anyhow::Error {
    Coded("usage", message.to_string()).into()
}

/// The commonest codes, what each means, and what to try. Any refusal's own word can be a code too.
pub const CODES: [(&str, &str, &str); 25] = [
    ("usage", "the arguments are wrong", "see `hearth COMMAND --help`"),
    ("failed", "something else went wrong", ""),
    ("unreachable", "the API server does not answer", "is `hearth up` running?"),
    ("unauthorized", "the token is not valid", "use the kubeconfig in Hearth's data folder"),
    ("not_found", "there is no such object or file", ""),
    ("already_exists", "the name is taken", "choose another name, or delete the object first"),
    ("invalid", "the object breaks a rule", ""),
    ("suspended", "the Machine's user has suspended it", "`hearth resume NAME` lets it go on"),
    ("stopped", "the Machine's user has stopped it", "`hearth start NAME` starts it again"),
    ("finished", "the Machine has finished", "`hearth fork NAME` starts another with the same files"),
    ("terminating", "the Machine is being deleted", ""),
    ("stalled", "the Machine cannot start", "`hearth describe machine NAME` says more"),
    ("unplaceable", "no host can take the Machine", "`hearth get hosts` shows what there is"),
    ("too_large", "the input is past a limit", ""),
    ("build_failed", "a step of a build failed", ""),
    ("sync_failed", "a GitSync cannot fetch or apply its commit, or what it applied is Stalled", ""),
    ("deadline_exceeded", "a build or a rollout has not finished in time", ""),
    ("unknown_exec", "the Machine knows no such exec", "`hearth exec NAME --list` shows those that it knows"),
    ("still_running", "the exec has not ended", "`hearth attach NAME ID` waits for it"),
    ("spawn_failed", "the command could not be started", ""),
    ("output_lost", "some output was no longer kept", "start the command with a larger --replay-bytes"),
    ("disk_full", "the Machine's disk has no room", "remove files in the Machine, or on its host"),
    ("port_closed", "nothing listens on the port", ""),
    ("local_io", "a file on this computer cannot be read or written", ""),
    ("interrupted", "the command was stopped by a signal", ""),
];

impl Failure {
    pub fn new(code: &str, message: String) -> Self {
        let suggestions = CODES
            .iter()
            .filter(|(known, _, advice)| *known == code && !advice.is_empty())
            .map(|(_, _, advice)| *advice);
        Self { code: code.into(), message, suggestions: suggestions.collect() }
    }

    /// A refusal by the server is given in the server's words alone.
    pub fn of(error: anyhow::Error) -> Self {
        let mut code = None::<String>;
        let mut parts = Vec::<String>::new();
        for cause in error.chain() {
            let converted = cause.downcast_ref::<kube::Error>().and_then(hearth_client::Error::of_request);
            if let Some(error) = converted.as_ref().or(cause.downcast_ref()) {
                code = Some(error.code().into());
                parts.push(error.to_string());
                break;
            }
            let own = cause
                .downcast_ref::<Coded>()
                .map(|coded| coded.0)
                .or(cause.is::<std::io::Error>().then_some("local_io"));
            code = code.or(own.map(String::from));
            if !parts.last().is_some_and(|last| last.ends_with(&cause.to_string())) {
                parts.push(cause.to_string());
            }
        }
        Self::new(code.as_deref().unwrap_or("failed"), parts.join(": "))
    }
}

/// On one line.
impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&super::printable(&self.message))?;
        self.suggestions.iter().try_for_each(|suggestion| write!(f, "; {suggestion}"))
    }
}
