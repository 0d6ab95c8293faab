//! Readiness and liveness probes, in the shape of a Kubernetes container's.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::validate::{exactly_one, no_nul, port};
use crate::validation::Problems;

/// A repeated check. Set exactly one of `exec`, `httpGet` and `tcpSocket`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Probe {
    /// Passes if a command exits with 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exec: Option<ExecProbe>,
    /// Passes if a GET is answered with a status from 200 to 399.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http_get: Option<HttpProbe>,
    /// Passes if a port accepts a connection.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tcp_socket: Option<TcpProbe>,
    /// Seconds from the command's start to the first check. The default is 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub initial_delay_seconds: Option<u32>,
    /// Seconds between checks. The default is 10. Until it first passes, readiness is checked sooner.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub period_seconds: Option<u32>,
    /// Seconds after which a check has failed. The default is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_seconds: Option<u32>,
    /// Passes in a row that make the probe pass. The default is 1, and liveness allows no other.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub success_threshold: Option<u32>,
    /// Failures in a row that make the probe fail. The default is 3.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure_threshold: Option<u32>,
}

/// A command to run inside the Machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ExecProbe {
    /// The program and its arguments. No shell is involved.
    pub command: Vec<String>,
}

/// An HTTP request to the Machine's own address.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HttpProbe {
    /// The path to ask for. The default is `/`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// The default is the Machine's `port`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// Only `HTTP`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheme: Option<String>,
    /// Headers to send.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub http_headers: Vec<HttpHeader>,
}

/// One header of a request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HttpHeader {
    /// The header's name.
    pub name: String,
    /// The header's value.
    pub value: String,
}

/// A connection to the Machine's own address.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TcpProbe {
    /// The default is the Machine's `port`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
}

impl Probe {
    pub(super) fn validate(&self, default_port: Option<u16>, problems: &mut Problems) {
        let set = [self.exec.is_some(), self.http_get.is_some(), self.tcp_socket.is_some()];
        exactly_one("exec, httpGet and tcpSocket", &set, problems);
        if let Some(exec) = &self.exec {
            if exec.command.is_empty() {
                problems.required("exec.command", "name the program to run");
            }
            problems.each("exec.command", &exec.command, |word, problems| no_nul("", word, problems));
        }
        let ports = [
            ("httpGet.port", self.http_get.as_ref().map(|http| http.port)),
            ("tcpSocket.port", self.tcp_socket.as_ref().map(|tcp| tcp.port)),
        ];
        for (field, given) in ports {
            match given {
                Some(None) if default_port.is_none() => {
                    problems.required(field, "set it, or the Machine's `port`")
                }
                given => port(field, given.flatten(), problems),
            }
        }
        let Some(http) = &self.http_get else { return };
        if let Some(scheme) = http.scheme.as_deref().filter(|scheme| *scheme != "HTTP") {
            problems.invalid(
                "httpGet.scheme",
                scheme,
                "must be HTTP; check a TLS port with tcpSocket or exec",
            );
        }
        if let Some(path) =
            http.path.as_deref().filter(|path| !path.bytes().all(|byte| byte.is_ascii_graphic()))
        {
            problems.invalid("httpGet.path", path, "must be percent-encoded, with no spaces");
        }
        problems.each("httpGet.httpHeaders", &http.http_headers, |header, problems| {
            let in_token = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
            if header.name.is_empty() || !header.name.bytes().all(in_token) {
                problems.invalid("name", &header.name, "must be letters, digits, '-', '_' and '.'");
            }
            if header.value.contains(char::is_control) {
                problems.forbidden("value", "must not hold control characters");
            }
        });
    }
}
