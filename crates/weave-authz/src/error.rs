use std::{io, path::PathBuf};

/// Why a policy could not be loaded, or a policy service set up.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PolicyError {
    /// Neither a policy file nor an inline policy was given.
    #[error("no policy was given")]
    NoPolicy,
    /// A file could not be read as UTF-8 text of a bounded size.
    #[error("cannot read {}: {cause}", path.display())]
    #[non_exhaustive]
    Unreadable {
        /// The file.
        path: PathBuf,
        /// What went wrong.
        cause: io::Error,
    },
    /// A policy does not compile. The message names the file and the line.
    #[error("invalid policy: {0}")]
    Invalid(String),
    /// A policy is written in the syntax from before OPA 1.0.
    #[error(
        "a rule is in old (v0) Rego; update it or, if all are, set `authorization.rego_version: v0`: {0}"
    )]
    OldSyntax(String),
    /// A policy calls a function that it does not define and the embedded engine does not have.
    #[error(
        "{file}:{line}: `{name}` is neither defined by the policy nor a builtin of the embedded engine; \
         a remote OPA has every builtin"
    )]
    #[non_exhaustive]
    UnknownFunction {
        /// The function.
        name: String,
        /// The policy that calls it.
        file: String,
        /// The line of the call.
        line: u32,
    },
    /// A data file is malformed or contradicts another.
    #[error("invalid data in {file}: {message}")]
    #[non_exhaustive]
    InvalidData {
        /// The data file.
        file: String,
        /// What is wrong with it.
        message: String,
    },
    /// The package's name is malformed.
    #[error("{0:?} is not a package name such as `weave/authz` or `weave.authz`")]
    InvalidPackage(String),
    /// The policies do not define the package that should decide.
    #[error(
        "the policy defines no package `{wanted}`; set `authorization.policy_path` to one of: {}",
        defined.join(", ")
    )]
    #[non_exhaustive]
    MissingPackage {
        /// The package that should decide.
        wanted: String,
        /// The packages that there are.
        defined: Vec<String>,
    },
    /// A bundle cannot be had, or was refused.
    #[error("cannot use the bundle: {0}")]
    Bundle(String),
    /// The settings for a remote OPA cannot be used.
    #[error("cannot use OPA: {0}")]
    InvalidOpaSetting(String),
}
