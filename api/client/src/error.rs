//! Why a request failed.

use std::io;

use hearth_sandbox::Refusal;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The server or the machine answered, and said no. The refusal's `error` is a stable word.
    #[error("{}", refusal.detail)]
    Refused { status: u16, refusal: Refusal },
    /// No answer came, or it broke off. The request may have been carried out.
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
    /// The answer is not what the protocol allows.
    #[error("the machine's answer makes no sense: {0}")]
    Garbled(String),
    /// Something on this computer failed.
    #[error(transparent)]
    Local(#[from] io::Error),
}

impl Error {
    pub(crate) fn refused(status: u16, error: &str, detail: impl Into<String>) -> Self {
        Self::Refused {
            status,
            refusal: Refusal { error: error.into(), detail: detail.into(), exit_code: None },
        }
    }

    /// Reads a refusal in the daemon's form, or in Kubernetes'.
    pub(crate) fn from_answer(status: u16, body: &[u8]) -> Self {
        if let Ok(refusal) = serde_json::from_slice(body) {
            return Self::Refused { status, refusal };
        }
        match serde_json::from_slice::<kube::core::Status>(body) {
            Ok(said) if !said.message.is_empty() => {
                Self::refused(status, &snake_case(&said.reason), said.message)
            }
            _ => Self::refused(status, "failed", format!("the answer was {status}")),
        }
    }

    pub(crate) fn unreachable(error: &(dyn std::error::Error + 'static)) -> Self {
        Self::Unreachable(
            std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string(),
        )
    }

    /// What a kube error means, if it is about a request and not about setting a client up.
    pub fn of_request(error: &kube::Error) -> Option<Self> {
        match error {
            kube::Error::Api(said) => {
                Some(Self::refused(said.code, &snake_case(&said.reason), &said.message))
            }
            kube::Error::SerdeError(error) => Some(Self::Garbled(error.to_string())),
            kube::Error::Service(_) | kube::Error::HyperError(_) => Some(Self::unreachable(error)),
            _ => None,
        }
    }

    /// A stable word for programs, such as `suspended` or `not_found`.
    pub fn code(&self) -> &str {
        match self {
            Self::Refused { refusal, .. } => &refusal.error,
            Self::Unreachable(_) => "unreachable",
            Self::Garbled(_) => "garbled",
            Self::Local(_) => "local_io",
        }
    }

    /// Whether the same request may work in a moment.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Refused { status: 503 | 504, .. })
            || self.code() == "too_many_requests"
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        Self::of_request(&error).unwrap_or_else(|| Self::unreachable(&error))
    }
}

/// `NotFound` as `not_found`.
pub(crate) fn snake_case(reason: &str) -> String {
    let parts = reason.chars().enumerate().flat_map(|(index, c)| {
        [(index > 0 && c.is_uppercase()).then_some('_'), Some(c.to_ascii_lowercase())]
    });
    parts.flatten().collect()
}
