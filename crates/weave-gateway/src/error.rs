use std::{io, net::SocketAddr};

/// Why a gateway did not start, or a sign-in failed. No message holds a token.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is wrong.
    #[error("`{key}` {problem}")]
    #[non_exhaustive]
    Setting {
        /// Its dotted name within the `gateway` section.
        key: String,
        /// What is wrong with it.
        problem: String,
    },
    /// The port cannot be opened.
    #[error("the gateway cannot listen on {0}")]
    Listen(SocketAddr, #[source] io::Error),
    /// The issuer has said no, so the person must sign in again.
    #[error("the issuer refused: {code}{}{description}", if description.is_empty() { "" } else { ", " })]
    #[non_exhaustive]
    Refused {
        /// OAuth's name for the reason, such as `invalid_grant`.
        code: String,
        /// The issuer's own words, if any.
        description: String,
    },
    /// The issuer or the gateway gave no answer that can be used. Asking again may help.
    #[error("{0}")]
    Unavailable(String),
}

impl Error {
    /// Whether the issuer has said no, rather than failed to answer.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Refused { .. })
    }

    pub(crate) fn setting(key: impl Into<String>, problem: impl ToString) -> Self {
        Self::Setting { key: key.into(), problem: problem.to_string() }
    }

    /// Keeps of the issuer's text only what OAuth allows there, which is safe in a terminal and a log.
    pub fn refused(code: &str, description: &str) -> Self {
        let printable = |text: &str| text.chars().filter(|c| matches!(c, ' '..='~')).take(300).collect();
        Self::Refused { code: printable(code), description: printable(description) }
    }
}
