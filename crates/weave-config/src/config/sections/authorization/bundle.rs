//! `authorization.bundle`: policies and data from a bundle, as `opa build` makes it.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{
    problem::{Checked, Problem, refuse_unused},
    sections::secret,
    value::Seconds,
};

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a section of keys")]
pub(super) struct Bundle {
    /// A `.tar.gz` file.
    path: Option<PathBuf>,
    /// Or its HTTPS address.
    pub(super) url: Option<String>,
    /// The signer's public keys or certificates, in PEM. With a key, an unsigned or older bundle is refused.
    public_key_path: Option<PathBuf>,
    /// Or the file that holds a secret shared with the signer.
    secret_file: Option<PathBuf>,
    /// Or the name of the variable that holds it.
    secret_env: Option<String>,
    /// The scope that the signature must name. Default: none.
    scope: Option<String>,
    /// The file that holds a bearer token for the server.
    token_file: Option<PathBuf>,
    /// Or the name of the variable that holds it.
    token_env: Option<String>,
    /// The CAs of the server's certificate. Default: the system's.
    ca_cert_path: Option<PathBuf>,
    /// How often the server is asked. Default: 10.
    poll_interval_seconds: Option<Seconds<250>>,
}

impl Bundle {
    pub(super) fn validate(&self, section: &str) -> Checked {
        if self.path.is_some() == self.url.is_some() {
            return Err(Problem::new(section, "needs one of `path` and `url`"));
        }
        let here = Path::new("");
        let secret = secret::optional(section, "secret", here, &self.secret_file, &self.secret_env)?;
        secret::optional(section, "token", here, &self.token_file, &self.token_env)?;
        let has_public_key = self.public_key_path.is_some();
        refuse_unused(
            section,
            &[("public_key_path", has_public_key && secret.is_some())],
            "beside a secret",
        )?;
        let has_key = has_public_key || secret.is_some();
        refuse_unused(section, &[("scope", self.scope.is_some() && !has_key)], "without a key")?;
        let for_a_server = [
            ("token_file", self.token_file.is_some()),
            ("token_env", self.token_env.is_some()),
            ("ca_cert_path", self.ca_cert_path.is_some()),
            ("poll_interval_seconds", self.poll_interval_seconds.is_some()),
        ];
        refuse_unused(section, if self.url.is_none() { &for_a_server } else { &[] }, "without `url`")
    }

    /// It reads the CA file, and nothing else yet.
    #[cfg(feature = "rego")]
    pub(super) fn settings(&self, section: &str, directory: &Path) -> Checked<weave_authz::Bundle> {
        use weave_authz::Bundle;

        let mut bundle = match &self.url {
            Some(url) => {
                let token = secret::source(directory, &self.token_file, &self.token_env);
                let access = super::access::with_token(token);
                let roots = super::access::roots(section, directory, &self.ca_cert_path)?;
                let access = roots.into_iter().fold(access, weave_authz::ServerAccess::roots);
                Bundle::url(url, access).map_err(|error| Problem::new(format!("{section}.url"), error))?
            }
            None => Bundle::file(directory.join(self.path.clone().unwrap_or_default())),
        };
        if let Some(path) = &self.public_key_path {
            bundle = bundle.public_key(directory.join(path));
        }
        if let Some(secret) = secret::source(directory, &self.secret_file, &self.secret_env) {
            bundle = bundle.secret(move || secret.read());
        }
        let bundle = self.scope.iter().fold(bundle, Bundle::scope);
        Ok(self.poll_interval_seconds.iter().fold(bundle, |bundle, time| bundle.poll_interval(time.0)))
    }
}
