//! What can go wrong between Sirdar and the API server.

use sirdar_api::core::Kind;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot find a cluster: {0}. Pass --kubeconfig FILE, or start a local one with `sirdar lab up`"
    )]
    Config(String),
    /// No answer came. A write may or may not have happened.
    #[error(
        "cannot reach the cluster at {server}: {cause}. Check that it is up and that the kubeconfig is its own"
    )]
    Unreachable { server: String, cause: String },
    #[error(
        "the cluster does not serve {0}. Install the CRDs with `sirdar crds | kubectl apply -f -`"
    )]
    NotServed(Kind),
    /// The API server said no.
    #[error("cannot {action}: {message}")]
    Refused { action: String, code: u16, reason: String, message: String },
    #[error("{what} is malformed: {cause}")]
    Malformed { what: String, cause: String },
    #[error("this replica does not lead, so it writes nothing")]
    NotLeader,
}

impl Error {
    /// The HTTP status of a refusal.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// The object exists already, or is no longer the version or UID that the write named.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// The request itself is wrong, so sending it again cannot help.
    pub fn is_invalid(&self) -> bool {
        matches!(self.code(), Some(400 | 413 | 422))
    }

    /// A strict creation named a field that its kind does not have.
    pub fn is_unknown_field(&self) -> bool {
        matches!(self, Self::Refused { code: 400, message, .. } if message.contains("strict decoding error"))
    }

    /// The same request may work later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::NotLeader)
            || matches!(self.code(), Some(408 | 429 | 500..))
    }
}

/// The innermost cause, which is the one that says what happened: "Connection refused", not "client error".
pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source())
        .last()
        .map(ToString::to_string)
        .unwrap_or_default()
}
