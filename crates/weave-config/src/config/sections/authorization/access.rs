//! `authorization.opa_access`: what OPA is shown, and how it is verified.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
#[cfg(any(feature = "rego", feature = "opa"))]
use weave_authz::ServerAccess;
use weave_id::SpiffeId;

use crate::config::{
    problem::{Checked, Problem, refuse_unused},
    sections::secret,
};

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a section of keys")]
pub(super) struct OpaAccess {
    /// The file that holds a bearer token.
    token_file: Option<PathBuf>,
    /// Or the name of the variable that holds it.
    token_env: Option<String>,
    /// Whether our SVID is the client certificate. Default: true with `spiffe_id`, else false.
    svid: Option<bool>,
    /// The ID that OPA's own SVID must have.
    #[schemars(with = "Option<String>")]
    spiffe_id: Option<SpiffeId>,
    /// Or the CAs of OPA's certificate for its host name. Default: the system's.
    ca_cert_path: Option<PathBuf>,
}

impl OpaAccess {
    pub(super) fn validate(&self, section: &str) -> Checked {
        secret::optional(section, "token", Path::new(""), &self.token_file, &self.token_env)?;
        let keys = [("ca_cert_path", self.ca_cert_path.is_some()), ("svid", self.svid == Some(false))];
        refuse_unused(section, if self.spiffe_id.is_some() { &keys } else { &[] }, "beside `spiffe_id`")?;
        if self.svid == Some(true) && self.spiffe_id.is_none() && self.ca_cert_path.is_none() {
            return Err(Problem::new(
                format!("{section}.svid"),
                "needs `spiffe_id` or `ca_cert_path`, to verify OPA by",
            ));
        }
        Ok(())
    }

    #[cfg(feature = "opa")]
    pub(super) fn settings(&self, section: &str, context: &super::PolicyContext) -> Checked<ServerAccess> {
        use weave_identity::ExpectedServer;

        let directory = context.config.directory();
        let access = with_token(secret::source(directory, &self.token_file, &self.token_env));
        let server = match (self.spiffe_id.clone(), roots(section, directory, &self.ca_cert_path)?) {
            (Some(id), _) => ExpectedServer::Svid(id),
            (None, Some(roots)) if self.svid == Some(true) => ExpectedServer::HostName(roots),
            (None, roots) => return Ok(roots.into_iter().fold(access, ServerAccess::roots)),
        };
        let context = context.clone();
        Ok(access.tls(move || {
            let (context, server) = (context.clone(), server.clone());
            async move {
                context
                    .identity()
                    .await
                    .map_err(|error| error.to_string())?
                    .client_tls(server)
                    .map_err(|error| error.to_string())
            }
        }))
    }
}

#[cfg(any(feature = "rego", feature = "opa"))]
pub(super) fn with_token(token: Option<weave_agent::SecretSource>) -> ServerAccess {
    token.into_iter().fold(ServerAccess::default(), |access, token| access.bearer_token(move || token.read()))
}

#[cfg(any(feature = "rego", feature = "opa"))]
pub(super) fn roots(
    section: &str,
    directory: &Path,
    path: &Option<PathBuf>,
) -> Checked<Option<Vec<rustls_pki_types::CertificateDer<'static>>>> {
    let roots = path.as_ref().map(|path| weave_identity::read_certificates(&directory.join(path)));
    roots.transpose().map_err(|error| Problem::new(format!("{section}.ca_cert_path"), error))
}
